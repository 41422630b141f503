"""Applying over somebody's pipeline, removing one, expiry, and what an upgrade leaves to do."""

import copy
import json

import pytest

import trainlane as api
from tests.support.argo_server import workflow
from tests.support.folder_buckets import buckets
from tests.support.laptop import trainlane
from tests.support.small_cluster import SmallCluster
from trainlane.client.admin.doctor import upgrade
from trainlane.client.admin.doctor.argo import check_installation
from trainlane.client.admin.install import install, installation
from trainlane.client.argo.connection import with_namespace
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.configs.errors import InputError
from trainlane.configs.loading.cluster_file import require_cluster
from trainlane.configs.loading.pipeline_file import LoadedPipeline

__all__ = ["buckets"]
PIPELINE = "name: demo\nparams: {CODE: 0}\njobs: {train: {image: i, probe: false, run: exit $CODE}}\n"
CLUSTER = "name: c\nvolume: {claim: nas}\n"
STORE = "store: s3://b/store\n"


@pytest.fixture(autouse=True)
def _files(laptop, buckets, monkeypatch):
    (laptop / "nightly.yaml").write_text(PIPELINE + "schedule: {cron: '@daily'}\n")
    (laptop / "theirs.yaml").write_text(PIPELINE.replace("exit", "echo"))
    (laptop / "c.yaml").write_text(CLUSTER + STORE)
    monkeypatch.setenv("TRAINLANE_CLUSTER", "c.yaml")
    monkeypatch.setenv("TRAINLANE_USER", "first")


def cluster(laptop, keys):
    (laptop / "c.yaml").write_text(CLUSTER + keys)
    return with_namespace(require_cluster("c.yaml"))


def actions(*arguments):
    return [change["action"] for change in json.loads(trainlane(*arguments, "--json").stdout)["changes"]]


def test_a_dry_run_shows_the_change_and_another_persons_pipeline_needs_force(argo, monkeypatch):
    assert actions("apply", "nightly.yaml", "--dry-run") == ["created", "created"]
    assert not argo.objects
    trainlane("apply", "nightly.yaml")
    assert actions("apply", "nightly.yaml", "--dry-run") == ["unchanged", "unchanged"]
    before = copy.deepcopy(argo.objects)
    monkeypatch.setenv("TRAINLANE_USER", "second")

    shown = trainlane("apply", "theirs.yaml", "--dry-run")
    for command in (["apply", "theirs.yaml"], ["remove", "demo"]):
        assert "applied by first, and you are second" in trainlane(*command, status=2).stderr

    assert argo.objects == before
    assert "-      run: exit $CODE\n" in shown.stdout
    assert "+      run: echo $CODE\n" in shown.stdout
    assert "CronWorkflow demo-c would be deleted" in shown.stdout
    assert "needs --force" in shown.stderr
    assert actions("apply", "theirs.yaml", "--force") == ["updated", "deleted"]
    assert actions("apply", "theirs.yaml") == ["unchanged"]


def test_a_removed_pipeline_leaves_the_checks_until_it_runs_again(argo, laptop):
    failing = ["run", "nightly.yaml", "--cluster=c.yaml", "--set=CODE=1"]
    checks = [[name, "--check", "--cluster=c.yaml"] for name in ("history", "board")]
    trainlane("apply", "nightly.yaml")
    trainlane(*failing, status=1)
    argo.add(workflow("night", "Pending"))

    assert "night may still need the template" in trainlane("remove", "demo", status=1).stderr
    trainlane(*checks[1], status=1)
    argo.add(workflow("night"))
    assert "night goes on" in trainlane("remove", "demo").stderr

    assert list(argo.objects) == [("workflows", "night")]
    for check in checks:
        trainlane(*check)
    trainlane(*failing, status=1)
    for check in checks:
        trainlane(*check, status=1)
    trainlane("remove", "demo", "--volume=.trainlane")
    trainlane("history", "--check", "--volume=.trainlane")
    assert "no applied pipeline other" in trainlane("remove", "other", status=2).stderr


@pytest.mark.parametrize(
    ("keys", "kept_s"),
    [
        ("", None),
        (STORE, 7 * 86400),
        (STORE + "keep_workflows: forever", None),
        (STORE + "argo: {templates_only: true}", None),
        ("keep_workflows: 2h", 7200),
    ],
)
def test_workflows_expire_by_default_only_with_a_store(laptop, keys, kept_s):
    template, _ = api.render(api.load("nightly.yaml", cluster=cluster(laptop, keys)))

    assert template["spec"].get("ttlStrategy") == (kept_s and {"secondsAfterCompletion": kept_s})


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ("keep_workflows: 7", "not a duration"),
        ("prune: {cron: weekly}", "needs five fields"),
        ("prune: {cron: '@weekly', store_older_than: 1d}", "needs a `store`"),
    ],
)
def test_mistakes_in_the_cluster_file(laptop, keys, text):
    with pytest.raises(InputError, match=text):
        cluster(laptop, keys)


def test_doctor_names_an_old_image_and_the_pipelines_to_apply_again(argo, laptop):
    def told(check, keys):
        return [f"{each.status}: {each.detail}" for each in check(cluster(laptop, STORE + keys))]

    trainlane("apply", "nightly.yaml")
    assert told(upgrade.check_pipelines, "prune: {cron: '@weekly'}") == [
        "ok: demo (applied by first) is up to date"
    ]
    assert told(upgrade.check_pipelines, "image: r/i")[0].endswith("this cluster file for `image`")
    loaded = api.load("nightly.yaml", cluster=cluster(laptop, STORE))
    for version in ("0.1.0", "0.10.0"):
        ArgoRuns(loaded.bundle.cluster).apply(
            LoadedPipeline(loaded.bundle.model_copy(update={"version": version}), loaded.plan)
        )
        assert (
            f"warning: demo (applied by first) is from trainlane {version}"
            in told(upgrade.check_pipelines, "")[0]
        )
    assert "applied with trainlane 0.10.0" in trainlane("apply", "nightly.yaml", status=2).stderr

    assert "is older than" in told(upgrade.check_image_version, "image: r:5000/i:v0.1.0")[0]
    for image in ("r:5000/i", "r/i:latest", "r/i:0.10.0"):
        assert told(upgrade.check_image_version, f"image: {image}") == []


def test_a_newer_installation_is_not_downgraded_in_silence(laptop):
    here = cluster(laptop, "")
    newer = installation(here)[-1]
    newer["metadata"]["labels"] = {"app.kubernetes.io/version": "0.10.0"}
    kube = SmallCluster(serves=["workflowtemplates"], workflowtemplates=[newer])

    with pytest.raises(InputError, match=r"has trainlane 0\.10\.0.*--force"):
        install(kube, here)
    assert [each.fix[:22] for each in check_installation(kube, here)] == ["upgrade this machine's"]
