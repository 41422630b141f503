"""Our two layers, which together are a virtual environment: the dependencies, and trainlane itself."""

import gzip
import hashlib
import io
import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from trainlane.client.image.base import Runtime
from trainlane.client.image.registry import LAYER, Document, descriptor
from trainlane.core.atomic import replacing

PREFIX = "/opt/trainlane"
_SCRIPT = f"#!{PREFIX}/bin/python\nfrom trainlane.cli.main import main\n\nmain()\n"


@dataclass(frozen=True)
class Layer:
    file: Path
    blob: Document
    diff_id: str
    """The digest of its content before compression."""

    @classmethod
    def read(cls, file: Path) -> "Layer":
        packed = file.read_bytes()
        digest = hashlib.sha256()
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as content:
            while block := content.read(1 << 20):
                digest.update(block)
        return cls(file, descriptor(LAYER, packed), f"sha256:{digest.hexdigest()}")


@cache
def own_files() -> dict[str, bytes]:
    """Return the files of this installation's package, read once so that they match their digest."""
    package = Path(__file__).parents[2]
    files = {}
    for folder, inner, names in os.walk(package, followlinks=True):  # a checkout has links to its top
        inner[:] = [name for name in inner if name != "__pycache__" and not name.startswith(".")]
        for path in (Path(folder, name) for name in names if not name.startswith(".")):
            files[path.relative_to(package.parent).as_posix()] = path.read_bytes()
    return dict(sorted(files.items()))


def own_digest() -> str:
    return hashlib.sha256(repr(own_files()).encode()).hexdigest()


def site_packages(root: Path, runtime: Runtime) -> Path:
    return root / PREFIX[1:] / f"lib/python{runtime.version}/site-packages"


def can_compile(runtime: Runtime) -> bool:
    return sys.implementation.cache_tag == f"cpython-{runtime.version.replace('.', '')}"


def lay_out_trainlane(root: Path, runtime: Runtime) -> None:
    for name, content in own_files().items():
        path = site_packages(root, runtime) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    prefix = root / PREFIX[1:]
    (prefix / "pyvenv.cfg").write_text(
        f"home = {PurePosixPath(runtime.python).parent}\ninclude-system-site-packages = false\n"
    )
    (prefix / "bin").mkdir()
    for name in ("python", "python3"):
        (prefix / "bin" / name).symlink_to(runtime.python)
    (prefix / "bin/trainlane").write_text(_SCRIPT)
    (prefix / "bin/trainlane").chmod(0o755)


def pack(root: Path, runtime: Runtime, file: Path) -> None:
    """Write a folder as a layer with no times or owners, and delete it.

    It gets bytecode, as a step that is not root could save none, and would compile its imports at each start.
    """
    if can_compile(runtime):
        options = ["-qq", "-j0", "--invalidation-mode=unchecked-hash", "-s", str(root), "-p", "/"]
        # Its status says only that some package ships a file that is not valid Python.
        subprocess.run([sys.executable, "-I", "-m", "compileall", *options, str(root)], capture_output=True)
    file.parent.mkdir(parents=True, exist_ok=True)
    with (
        replacing(file, sync=False) as raw,
        gzip.GzipFile("", "wb", 4, raw, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w|") as archive,
    ):
        archive.add(root / "opt", "opt", filter=_anonymous)
    shutil.rmtree(root)


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member
