"""`git+URL@REF`, with submodules. The files are staged without `.git`."""

from __future__ import annotations

import builtins
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from trainlane.configs.errors import InputError, TransientError, WorkError
from trainlane.core.http.retries import retry
from trainlane.core.http.tokens import host_of, may_receive, named_origins, withheld
from trainlane.core.http.urls import without_secrets
from trainlane.core.storage.paths import some_of
from trainlane.steps.staging.context import StagingContext
from trainlane.steps.staging.sources.base import SourceFile
from trainlane.steps.staging.sources.folder import OnDisk

if TYPE_CHECKING:
    from trainlane.configs.schema.inputs import Input, Section

ADDRESS = re.compile(r"git\+(?P<origin>(?:https?|ssh|git|file)://[^/]*)(?P<path>/.+)")
NETWORK_TROUBLE = re.compile(
    r"resolve host|connect|timed out|reset|early EOF|hung up|TLS|error: (429|5\d\d)", re.I
)
NEEDS_LOGIN = re.compile(r"Username|Authentication failed|error: 40[13]")
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
TOKEN_HELPER = '!f() { echo "username=${GIT_USERNAME:-git}"; echo "password=$GIT_TOKEN"; }; f'
OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # set when we run inside a git hook


class GitRepository(OnDisk):
    has_commits = True
    listing_is_free = False

    def __init__(self, spec: Input, kind: Section, site: StagingContext) -> None:
        super().__init__(spec, kind, site)
        address = ADDRESS.fullmatch(str(spec.source))
        if not address:
            raise InputError("a git source reads git+https://HOST/REPOSITORY.git@REF (or ssh://, or file://)")
        self._origin = address["origin"]
        self._url = self._origin + self._take_revision(address["path"])
        self.label = f"git+{without_secrets(self._url)}"
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def resolve(self) -> str:
        ref = self.revision or "HEAD"
        advertised = (line.split("\t") for line in self._git("ls-remote", "--", self._url).splitlines())
        commits = {name: commit for commit, name in advertised}
        for name in (f"{ref}^{{}}", ref, f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}"):
            if name in commits:
                return commits[name]
        if re.fullmatch(r"[0-9a-f]{7,64}", ref):
            return next((commit for commit in commits.values() if commit.startswith(ref)), ref)
        branches = [name.removeprefix("refs/heads/") for name in commits if name.startswith("refs/heads/")]
        raise WorkError(f"there is no revision {ref!r}; its branches are: {some_of(branches) or 'none'}")

    def list(self, commit: str | None) -> builtins.list[SourceFile]:
        self._scratch = tempfile.TemporaryDirectory(prefix="trainlane-git-")
        self._root = Path(self._scratch.name)
        self._check_out(str(commit))
        names = self._git("ls-files", "-z", "--recurse-submodules").split("\0")[:-1]
        # A submodule that is marked `update = none` is listed as a folder.
        files = [file for name in names if (file := self._root / name).is_symlink() or file.is_file()]
        entries = self._entries(files)
        self._check_large_files(entries)
        return entries

    def close(self) -> None:
        if self._scratch:
            self._scratch.cleanup()

    def _entry(self, file: Path) -> SourceFile:
        if not file.is_symlink():
            return super()._entry(file)
        target = str(file.readlink())
        return SourceFile(file.relative_to(self._root).as_posix(), 0, f"link:{target}", link=target)

    def _check_out(self, commit: str) -> None:
        self._git("init", "-q")
        self._git("remote", "add", "origin", "--", self._url)
        try:
            self._git("fetch", "-q", "--depth=1", "origin", commit)
        except WorkError:  # a short commit, or a server that hands out only branches
            self._git("fetch", "-q", "--tags", "origin")
        try:
            self._git("rev-parse", "--verify", f"{commit}^{{commit}}")
        except WorkError:
            raise WorkError(f"there is no revision {commit!r}; give a branch, a tag or a commit") from None
        self._git("checkout", "-q", "--detach", commit)
        if (self._root / ".gitmodules").exists():
            self._git("submodule", "update", "-q", "--init", "--recursive", "--jobs=4")

    def _check_large_files(self, entries: builtins.list[SourceFile]) -> None:
        small = (entry.path for entry in entries if entry.size and 100 < entry.size < 200)
        if pointers := [path for path in small if (self._root / path).read_bytes().startswith(LFS_POINTER)]:
            problem = f"{some_of(pointers)} came as Git LFS pointers; run `git lfs install`, or exclude them"
            if self.kind != "code":
                raise WorkError(problem)
            self.site.log(f"{self.label}: {problem}")

    def _git(self, *arguments: str) -> str:
        settings = ["core.autocrlf=false", "http.lowSpeedLimit=1", "http.lowSpeedTime=120"]
        if self._origin == "file://":
            settings.append("protocol.file.allow=always")
        advice = "For a private repository, set GIT_TOKEN (and GIT_USERNAME)"
        if os.environ.get("GIT_TOKEN"):
            origins = named_origins("GIT_TOKEN")  # submodules may be there
            if self._origin.startswith("http"):
                hosts = self.site.git_hosts or [host_of(self._origin)]
                if may_receive(self._origin, "GIT_TOKEN", hosts if len(hosts) == 1 else ()):
                    origins.append(without_secrets(self._origin))
                else:
                    advice = withheld(self._origin, "GIT_TOKEN")
            settings += [f"credential.{origin}.helper={TOKEN_HELPER}" for origin in origins]
        command = ["git", *(part for setting in settings for part in ("-c", setting)), *arguments]
        return retry(lambda: _run(command, self._root if self._scratch else None, advice))


def _run(command: list[str], folder: Path | None, login_advice: str) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in OTHER_REPOSITORY}
    environment |= {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
    except FileNotFoundError:
        raise WorkError("git is not installed here") from None
    if done.returncode == 0:
        return os.fsdecode(done.stdout)
    message = without_secrets(" ".join(done.stderr.decode(errors="replace").split()))[-600:]
    if NEEDS_LOGIN.search(message):
        raise WorkError(f"git: {message}. {login_advice}")
    raise (
        TransientError(f"git: {message}", attempts=6)
        if NETWORK_TROUBLE.search(message)
        else WorkError(f"git: {message}")
    )
