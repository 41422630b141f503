import json
import subprocess

import pytest

from tests.support.laptop import argo, laptop, trainlane
from trainlane.pipelines.argo.workflow import bundle_of
from trainlane.pipelines.origin import signed
from trainlane.pipelines.recipe_index import load_pipeline

__all__ = ["argo", "laptop"]
PIPELINE = "name: p\ncode: {SRC: ./src}\njobs: {train: {run: 'true', image: i, probe: false}}\n"


def git(*arguments):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def commit(laptop, monkeypatch):
    monkeypatch.setenv("TRAINLANE_USER", "first@example.com")
    (laptop / "src").mkdir()
    (laptop / "src/train.py").write_text("one")
    (laptop / "p.yaml").write_text(PIPELINE)
    git("init")
    git("add", "src")
    git("commit", "-m", "first")
    return git("rev-parse", "HEAD")


def commits(**overrides):
    return signed(load_pipeline("p.yaml", overrides=overrides)).bundle.origin.commits


def test_a_result_has_its_origin(commit):
    ran = trainlane("run", "p.yaml", "--tag=a", "--tag=基线", "--tag=a", "--note={{x}} $$ <b>", "--json")

    assert json.loads(ran.stdout)["origin"] == {
        "user": "first@example.com",
        "commits": {"SRC": commit},
        "tags": ["a", "基线"],
        "note": "{{x}} $$ <b>",
    }


@pytest.mark.parametrize("file", ["train.py", "new.py"])
def test_only_a_change_in_the_folder_makes_it_dirty(commit, laptop, file):
    (laptop / "elsewhere").write_text("two")
    assert commits() == {"SRC": commit}
    (laptop / "src" / file).write_text("two")
    assert commits() == {"SRC": f"{commit}-dirty"}


def test_a_folder_that_git_does_not_track_has_no_commit(commit, laptop):
    (laptop / ".gitignore").write_text("other\n")
    (laptop / "other").mkdir()
    (laptop / "other/train.py").touch()

    assert commits(**{"code.SRC": "./other"}) == {}


@pytest.mark.parametrize("flag", ["--tag=a b", "--tag=", "--tag=a,b", "--tag=\x1b", "--note=" + "x" * 401])
def test_a_bad_tag_or_note_is_refused(flag):
    assert "Invalid value" in trainlane("run", "p.yaml", flag, status=2).stderr


@pytest.mark.parametrize(
    ("labels", "user"),
    [
        ({"creator": "the-token"}, "first@example.com"),
        ({"workflow-template": "p"}, "first@example.com"),
        ({"workflow-template": "p", "creator": "id-7", "creator-preferred-username": "second"}, "second"),
        ({"resubmitted-from-workflow": "p-1", "creator": "id-7"}, "id-7"),
        ({"cron-workflow": "p", "workflow-template": "p", "creator": "id-7"}, "first@example.com"),
    ],
)
def test_a_run_from_the_ui_is_its_submitters(commit, argo, labels, user):
    trainlane("submit", "p.yaml", "--tag=a")
    (workflow,) = argo.objects.values()
    workflow["metadata"]["labels"] |= {f"workflows.argoproj.io/{key}": it for key, it in labels.items()}

    origin = bundle_of(workflow).origin

    assert (origin.user, origin.commits, origin.tags) == (user, {"SRC": commit}, ["a"])
