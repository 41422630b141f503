import base64
import os
import subprocess

import pytest

from tests.support.documents import loaded
from tests.support.loopback import Reply
from tests.support.staging import read_tree, write_tree
from trainlane.configs.errors import WorkError
from trainlane.steps.pin_inputs.pins import pin_inputs
from trainlane.steps.staging.step import stage

__all__ = ["loaded"]


def git(folder, *arguments):
    settings = [
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "-c",
        "protocol.file.allow=always",
    ]
    done = subprocess.run(
        ["git", *settings, *arguments], cwd=folder, check=True, capture_output=True, text=True
    )
    return done.stdout.strip()


def commit(folder, files):
    write_tree(folder, files)
    git(folder, "init", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-m", "change")
    return git(folder, "rev-parse", "HEAD")


def test_a_pinned_commit_comes_with_submodules_modes_and_links_but_no_git_folder(lab):
    repository = lab.folder / "repo"
    commit(lab.folder / "library", {"lib.py": b"lib"})
    commit(repository, {"run.sh": b"echo\r\n"})
    git(repository, "submodule", "add", "../library", "third party/lib")
    (repository / "run.sh").chmod(0o755)
    (repository / "link").symlink_to("run.sh")
    head = commit(repository, {})
    lab.source = f"git+file://{repository}"
    pin = lab.pin("code")
    commit(repository, {"later": b""})
    root = lab.stage("code", pin).path
    assert pin.revision == head
    assert set(read_tree(root)) == {".gitmodules", "run.sh", "link", "third party/lib/lib.py"}
    assert (root / "link").is_symlink()
    assert os.access(root / "run.sh", os.X_OK)
    assert lab.sync("code").path.joinpath("link").read_bytes() == b"echo\r\n"
    assert lab.sync("code").reused


def test_each_kind_of_ref(lab):
    repository = lab.folder / "repo"
    untagged, first = commit(repository, {"a": b"0"}), commit(repository, {"a": b"1"})
    git(repository, "tag", "-a", "v1", "-m", "v1")
    git(repository, "branch", "release/1")
    commit(repository, {"a": b"2"})
    source = f"git+file://{repository}"
    assert {lab.pin("code", source=f"{source}@{ref}").revision for ref in ("v1", "release/1", first[:8])} == {
        first
    }
    assert read_tree(lab.stage("code", source=f"{source}@{untagged[:9]}").path) == {"a": b"0"}
    with pytest.raises(WorkError, match="no revision 'v2'; its branches are: main, release/1"):
        lab.pin("code", source=f"{source}@v2")
    with pytest.raises(WorkError, match="no revision"):
        lab.stage("code", source=f"{source}@{'f' * 40}")


def test_lfs_pointers_are_not_a_model_and_links_may_not_leave(lab):
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"
    commit(lab.folder / "repo", {"model.bin": pointer})
    lab.source = f"git+file://{lab.folder}/repo"
    with pytest.raises(WorkError, match=r"model\.bin came as Git LFS pointers"):
        lab.stage()
    (lab.folder / "repo/out").symlink_to(lab.folder)
    commit(lab.folder / "repo", {})
    with pytest.raises(WorkError, match="'out' leads outside"):
        lab.stage("code")
    assert lab.stage("code", exclude="out").path.is_dir()


def test_a_private_repository_takes_git_token(lab):
    head = commit(lab.folder / "repo", {"a": b"a"})
    git(lab.folder / "repo", "update-server-info")
    server = lab.serve("url", read_tree(lab.folder / "repo/.git"))
    login = f"Basic {base64.b64encode(b'git:sesame').decode()}"
    ask = Reply(401, headers={"WWW-Authenticate": "Basic"})
    server.fail(lambda request, reply: None if request.headers["Authorization"] == login else ask)
    lab.source = f"git+{server.url}/."
    with pytest.raises(WorkError, match="set GIT_TOKEN"):
        lab.pin("code")
    lab.set(GIT_TOKEN="sesame")
    staged = lab.stage("code")
    assert (staged.pin.revision, read_tree(staged.path)) == (head, {"a": b"a"})


def test_git_token_goes_to_no_host_of_several_unless_it_is_named(lab, loaded):
    commit(lab.folder / "repo", {"a": b"a"})
    git(lab.folder / "repo", "update-server-info")
    ours, theirs = (lab.serve("url", read_tree(lab.folder / "repo/.git")) for _ in range(2))
    ask = Reply(401, headers={"WWW-Authenticate": "Basic"})
    ours.fail(lambda request, reply: None if request.headers["Authorization"] else ask)
    code = f"code: {{A: 'git+{ours.url}/.', B: 'git+{theirs.url}/.'}}"
    pipeline = loaded(f"name: p\n{code}\njobs: {{train: {{run: x}}}}\n")
    lab.set(GIT_TOKEN="sesame")
    with pytest.raises(WorkError, match=f"add {ours.url} to GIT_TOKEN_HOSTS"):
        pin_inputs("r", pipeline.bundle, pipeline.plan, lab.volume, print)
    lab.set(GIT_TOKEN_HOSTS=ours.url.removeprefix("http://"))
    first, second = pin_inputs("r", pipeline.bundle, pipeline.plan, lab.volume, print).values()
    assert read_tree(stage(first, lab.volume, print).path) == {"a": b"a"}
    theirs.fail(ask)
    for hosts in (ours.url, None):
        lab.set(GIT_TOKEN_HOSTS=hosts)
        with pytest.raises(WorkError, match="GIT_TOKEN was not sent"):
            stage(second, lab.volume, print)
    assert not any(request.headers["Authorization"] for request in theirs.requests)
