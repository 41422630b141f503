"""Opening the project, volume and bucket that a release left."""

import json
import math
import shutil
from contextlib import contextmanager
from pathlib import Path

from tests.support.laptop import trainlane
from tests.support.object_storage import S3Server

VOLUME = ("--volume", "volume")
STORE = ("--store", "s3://bucket/store")


@contextmanager
def unpacked(release, monkeypatch):
    """Unpack a release's project into the current folder, and serve its bucket."""
    (archive,) = (Path(__file__).parent / release).glob("project.tar.*")
    shutil.unpack_archive(archive)
    files = (path for path in Path("bucket").rglob("*") if path.is_file())
    with S3Server({path.relative_to("bucket").as_posix(): path.read_bytes() for path in files}) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("signal.signal", lambda *_: None)  # `run` must not take over pytest's signals
        yield server


def printed(*arguments, status=0):
    return json.loads(trainlane(*arguments, "--json", status=status).stdout)


def stored(run):
    return json.loads(Path(f"volume/runs/{run}/results.json").read_text())


def lost(old, new, path=""):
    """The paths of the old document's values that the new one lacks or has changed."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [it for key in old for it in lost(old[key], new.get(key, "absent"), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [it for n, pair in enumerate(zip(old, new, strict=True)) for it in lost(*pair, f"{path}[{n}]")]
    if isinstance(old, float) and isinstance(new, float):  # `sum` rounds differently since Python 3.12
        return [] if math.isclose(old, new, abs_tol=1e-12, rel_tol=1e-12) else [path]
    return [] if old == new else [path]
