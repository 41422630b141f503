"""Fixtures and helpers of the staging tests."""

import json
import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.support.hubs import HuggingFaceServer, ModelScopeServer
from tests.support.loopback import FileServer
from tests.support.object_storage import OssServer, S3Server
from trainlane.configs.schema.inputs import Input
from trainlane.core.http import retries
from trainlane.core.storage.paths import SYNC_FOLDER
from trainlane.steps.staging import api

MIB = 1 << 20
SERVERS = {
    "hf": (HuggingFaceServer, "hf://team/model"),
    "modelscope": (ModelScopeServer, "modelscope://team/model"),
    "s3": (S3Server, "s3://bucket"),
    "oss": (OssServer, "oss://bucket"),
    "url": (FileServer, None),
}
_AMBIENT = (
    "AWS_",
    "OSS",
    "ALIBABA_",
    "HF_",
    "HUGGING_",
    "MODELSCOPE_",
    "GIT_",
    "XDG_",
    "ARGO_",
    "TRAINLANE_",
)


@dataclass
class Lab:
    """A volume, and the servers that a test starts."""

    folder: Path
    monkeypatch: pytest.MonkeyPatch
    servers: ExitStack
    source: str | list[str] = ""
    buckets: dict = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    shared: bool = False

    @property
    def volume(self) -> Path:
        return self.folder / "volume"

    @property
    def target(self) -> Path:
        return self.folder / "target"

    @property
    def site(self) -> api.StagingContext:
        return api.StagingContext(self.volume, self.buckets, self.notices.append, self.shared)

    def serve(self, scheme: str, files: dict[str, bytes]):
        """Start that kind of server, and make it the default source."""
        server_class, source = SERVERS[scheme]
        server = self.servers.enter_context(server_class(files))
        self.set(**getattr(server, "environment", {}))
        self.source = source or [f"{server.url}/{name}" for name in files]
        return server

    def set(self, **variables: str | None) -> None:
        for name, value in variables.items():
            if value is None:
                self.monkeypatch.delenv(name, raising=False)
            else:
                self.monkeypatch.setenv(name, value)

    def spec(self, **keys) -> Input:
        return Input(**{"source": self.source, **keys})

    def pin(self, kind="models", **keys) -> api.Pin:
        return api.pin(self.spec(**keys), kind, self.site)

    def stage(self, kind="models", pin=None, progress=None, **keys) -> api.Staged:
        return api.stage(self.spec(**keys), kind, self.site, pin, progress)

    def sync(self, kind="models", **keys) -> api.Staged:
        return api.sync_to(self.spec(**keys), kind, self.target, self.site)

    def published(self) -> list[Path]:
        return sorted(path for path in self.volume.glob("*/*/[!.]*") if path.is_dir())


def open_lab(folder: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Lab]:
    """With none of this machine's keys or proxies, and no long pauses between tries."""
    for name in list(os.environ):
        if (name.startswith(_AMBIENT) and "METADATA_DISABLED" not in name) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    (folder / "home").mkdir()
    monkeypatch.setenv("HOME", str(folder / "home"))
    monkeypatch.setattr(retries, "LONGEST_PAUSE_S", 0.002)
    with ExitStack() as servers:
        yield Lab(folder, monkeypatch, servers)


def noise(size: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(size)


def write_tree(folder: Path, files: dict[str, bytes]) -> Path:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def read_tree(folder: Path) -> dict[str, bytes]:
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return {name: (folder / name).read_bytes() for name in names if not name.startswith(SYNC_FOLDER)}


def checks_of(staged: api.Staged) -> dict[str, str]:
    manifest = json.loads(staged.path.with_suffix(".json").read_text())
    return {file["path"]: file["check"] for file in manifest["files"]}


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
