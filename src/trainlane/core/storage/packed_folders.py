"""A local folder as an archive that depends on its content alone, and back."""

import base64
import gzip
import hashlib
import io
import tarfile
from collections.abc import Iterable
from pathlib import Path

from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.plan import Bundle, PlannedInput
from trainlane.core.records.contracts import digest
from trainlane.core.storage.open import open_store


def key_of(planned: PlannedInput) -> str:
    """Return the input's key in `Bundle.folders`. Filters and ignore rules apply before packing."""
    spec = planned.spec
    return digest([planned.section, spec.source, spec.include, spec.exclude])[:16]


def pack(files: Iterable[Path], under: Path) -> bytes:
    archive = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=archive, mode="wb", mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w") as tar,
    ):
        for path in sorted(files):
            status = path.stat()
            member = tarfile.TarInfo(path.relative_to(under).as_posix())
            member.size, member.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
            with path.open("rb") as content:
                tar.addfile(member, content)
    return archive.getvalue()


def unpack(planned: PlannedInput, bundle: Bundle, scratch: Path) -> Path:
    """Unpack an input into `scratch`, and return the archive's one top-level folder, or file."""
    spec, packed = planned.spec, bundle.folders.get(key_of(planned))
    if packed is None:
        raise InputError(
            f"{spec.source} was not packed with this pipeline; `submit` or `apply` the file with the "
            "accelerator or source that needs it"
        )
    cluster = bundle.cluster
    archive = None
    if packed.data:
        archive = base64.b64decode(packed.data)
    elif packed.key and cluster.store:
        archive = open_store(cluster.store, cluster.buckets).get(packed.key)
    if archive is None or hashlib.sha256(archive).hexdigest() != packed.sha256:
        raise WorkError(
            f"the packed copy of {spec.source} is gone or damaged; `submit` or `apply` the file again"
        )
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            target = scratch / member.name
            content = tar.extractfile(member) if member.isfile() else None
            if content is None or not target.resolve().is_relative_to(scratch.resolve()):
                raise WorkError(
                    f"the packed copy of {spec.source} holds {member.name!r}, which is no file in it"
                )
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content.read())
            target.chmod(member.mode & 0o755)
    return next(scratch.iterdir())
