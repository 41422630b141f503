"""Making a bundle that can leave this machine: its local folders travel with it, or through the store."""

import base64
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trainlane.configs.errors import InputError
from trainlane.configs.loading.pipeline_file import LoadedPipeline, local_path
from trainlane.configs.plan import Bundle, PackedFolder, PlannedInput, Point
from trainlane.configs.problems import ProblemsError
from trainlane.configs.resolve.overrides import mapping
from trainlane.configs.resolve.resolver import resolve
from trainlane.configs.schema.inputs import SECTIONS, is_local
from trainlane.core.storage import packed_folders
from trainlane.core.storage.credential_files import has_credential_name
from trainlane.core.storage.local_files import files_and_credentials, local_files
from trainlane.core.storage.paths import Selection, some_of

# Together, so that the bundle still fits in one variable of a pod.
MAX_INLINE_BYTES = 64 * 1024
# A packed folder is held in memory. Data of that size belongs in a bucket.
MAX_FOLDER_BYTES = 512 * 1024 * 1024
MOST_NAMED = 20


def pack(loaded: LoadedPipeline, upload: bool) -> Bundle:
    """Return the bundle with its local folders packed. Only with `upload` are large ones put in the store."""
    bundle, cluster = loaded.bundle, loaded.bundle.cluster
    if bundle.base is None:  # a rerun's, which has its folders already
        return bundle
    folders: dict[str, PackedFolder] = {}
    bytes_left = MAX_INLINE_BYTES
    for key, planned in _inputs_to_pack(loaded).items():
        archive = _archive(planned, _folder(planned, bundle))
        sha256 = hashlib.sha256(archive).hexdigest()
        if len(archive) <= bytes_left:
            bytes_left -= len(archive)
            folders[key] = PackedFolder(sha256=sha256, data=base64.b64encode(archive).decode())
            continue
        if not cluster.store:
            raise InputError(
                f"{planned.spec.source} packs to {len(archive) // 1024:,} KiB, and a Workflow carries "
                f"{MAX_INLINE_BYTES // 1024} KiB of local folders; give the cluster a `store`, or take the "
                "folder from git+URL@REF or a bucket"
            )
        stored = f"folders/{sha256}.tar.gz"
        folders[key] = PackedFolder(sha256=sha256, key=stored)
        if upload:
            from trainlane.core.storage.open import open_store

            open_store(cluster.store, cluster.buckets).put(stored, archive)
    return bundle.model_copy(update={"folders": folders, "base": None})


def credential_warnings(loaded: LoadedPipeline) -> Iterator[str]:
    """Name the credentials that each local code folder leaves out."""
    for planned in (each for each in _inputs_to_pack(loaded).values() if each.section == "code"):
        folder, selection = (
            _folder(planned, loaded.bundle),
            Selection(planned.spec.include, planned.spec.exclude),
        )
        with suppress(InputError):  # staging and packing report a folder that cannot be read
            names = (file.relative_to(folder).as_posix() for file in files_and_credentials(folder, "code")[1])
            if left_out := [name for name in names if name in selection]:
                more = f" and {len(left_out) - MOST_NAMED} more" if left_out[MOST_NAMED:] else ""
                yield (
                    f"{planned.spec.source}: left out for holding credentials, tokens or private keys: "
                    f"{', '.join(left_out[:MOST_NAMED])}{more}. Give a job what it needs through its "
                    "`secrets`, and name these in .gitignore or `exclude`"
                )


def _inputs_to_pack(loaded: LoadedPipeline) -> dict[str, PlannedInput]:
    bundle = loaded.bundle
    chosen = _local_inputs(_points_the_form_can_choose(bundle.model_copy(update={"sharding": None})))
    # A folder that is absent is no error yet: `prepare` reports it if that accelerator is chosen.
    return _local_inputs(loaded.plan.runnable) | {
        key: planned for key, planned in chosen.items() if _folder(planned, bundle).exists()
    }


def _local_inputs(points: list[Point]) -> dict[str, PlannedInput]:
    every = (each for point in points for each in point.inputs.values() if is_local(each.spec.source))
    return {packed_folders.key_of(each): each for each in every}


def _folder(planned: PlannedInput, bundle: Bundle) -> Path:
    return local_path(str(planned.spec.source), bundle.base or ".")


def _points_the_form_can_choose(bundle: Bundle) -> list[Point]:
    """Return the points of each accelerator that the Argo UI offers, if their inputs can differ.

    One accelerator with no `per_accelerator` entry stands for all such.
    """
    special = mapping(bundle.pipeline.get("per_accelerator"))
    if not any(section in mapping(part) for part in special.values() for section in SECTIONS):
        return []
    points = []
    for accelerator in dict.fromkeys([*special, *bundle.profiles]):
        try:
            points += resolve(bundle, {"accelerator": accelerator}).runnable
        except ProblemsError:
            continue  # `prepare` will say the same to whoever chooses it
        if accelerator not in special:
            break
    return points


def _archive(planned: PlannedInput, folder: Path) -> bytes:
    selection = Selection(planned.spec.include, planned.spec.exclude)
    root = folder.parent if folder.is_file() else folder
    files = [
        path
        for path in local_files(folder, planned.section)
        if path.relative_to(root).as_posix() in selection
    ]
    if not files:
        raise InputError(f"{planned.spec.source} has no file left after .gitignore, `include` and `exclude`")
    # Only code leaves them out, since a model or a dataset is never changed unasked.
    keys = [path.relative_to(root).as_posix() for path in files if has_credential_name(path, root)]
    if keys and folder.is_dir():
        raise InputError(
            f"{planned.spec.source} holds credentials, which would be stored with the Workflow: "
            f"{some_of(keys)}; name them in its `exclude`"
        )
    size = sum(path.stat().st_size for path in files)
    if size > MAX_FOLDER_BYTES:
        raise InputError(
            f"{planned.spec.source} holds {size >> 20:,} MiB, and the limit is {MAX_FOLDER_BYTES >> 20}; "
            "leave files out with .gitignore or `exclude`, or copy it to a bucket and name that"
        )
    return packed_folders.pack(files, folder.parent)
