"""A job's `upload`: parts of its output, copied to object storage."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from trainlane.analysis.runs.series import UPLOAD
from trainlane.configs.errors import DamagedError, InputError, TrainlaneError, WorkError
from trainlane.core.nfs import fresh
from trainlane.core.records.contracts import JobRequest
from trainlane.core.records.output_sizes import require_whole
from trainlane.core.records.results import Failure
from trainlane.core.records.upload_manifest import UploadOwner
from trainlane.core.storage.open import open_store
from trainlane.core.storage.paths import UPLOAD_MANIFEST, problem_with, some_of
from trainlane.core.storage.store import files_below
from trainlane.core.threads import for_each
from trainlane.steps.collect.upload_address import Occupied, UploadAddress

Log = Callable[[str], None]
CHECKS_AT_ONCE = 16


def upload(request: JobRequest, output: Path, volume: Path, log: Log) -> Failure | None:
    """Replace what each address holds. None is touched unless all can be."""
    parts = _parts_by_url(request)
    ready: dict[str, tuple[UploadAddress, dict[str, Path]]] = {}
    try:
        for url in parts:
            files, address = _files(parts[url], output, volume), _address(request, url, log)
            for part in parts[url]:
                require_whole(output.parent, part)
            if ready:  # the first is checked as it is replaced
                address.leftovers(files)
            ready[url] = address, files
        for url, (address, files) in ready.items():
            old = address.last_run()
            address.replace(request.run, files)
            over = f", in place of the upload of {old}" if old not in (None, request.run) else ""
            log(f"uploaded {' and '.join(parts[url])} to {url}{over}")
    except (TrainlaneError, OSError) as error:
        reason = str(error).encode(errors="backslashreplace").decode()  # a file's name may not be UTF-8
        return Failure(
            message=f"{' and '.join(parts[url])} was not uploaded to {url}: {reason}",
            cause=UPLOAD,
            advice=f"The output is still in {request.folder}/output on the volume. "
            f"Put the cause right, then: trainlane resume {request.run}",
        )
    return None


def check_addresses(requests: Iterable[JobRequest], log: Log) -> None:
    """Refuse, before any training, an upload that would fail whatever the job writes."""
    users: dict[str, JobRequest] = {}
    for request in requests:
        for url in _parts_by_url(request):
            if (other := users.setdefault(url, request).job.name) != request.job.name:
                raise InputError(
                    f"the jobs {other} and {request.job.name} both upload to {url}; give each its own"
                )

    def check(url: str) -> None:
        where = f"jobs.{users[url].job.name}.upload: {url}"
        try:
            unlisted = _address(users[url], url, None).contents().unlisted
        except (Occupied, DamagedError) as error:
            raise InputError(f"{where}: {error}") from None
        if unlisted:
            log(f"warning: {where} is refused unless the job replaces, or you remove, {some_of(unlisted)}")

    try:
        for_each(list(users), check, CHECKS_AT_ONCE)
    except WorkError as error:  # the bucket may be back by then, and `resume` repeats an upload
        log(f"warning: the address of an upload could not be checked: {error}")


def lies_in(path: Path, folder: Path) -> bool:
    """Return whether a path, with its links followed, is inside a folder.

    A job's link that leads off the volume would name a file of this step's, such as a key.
    """
    return path.resolve().is_relative_to(folder.resolve())


def _parts_by_url(request: JobRequest) -> dict[str, list[str]]:
    parts = defaultdict(list)
    for part, url in request.job.upload.items():
        parts[url.rstrip("/")].append(part)
    return parts


def _address(request: JobRequest, url: str, waiting: Log | None) -> UploadAddress:
    inner = (f"{it[len(url) + 1 :]}/" for it in _parts_by_url(request) if it.startswith(f"{url}/"))
    owner = UploadOwner(pipeline=request.pipeline, job=request.job.name)
    return UploadAddress(open_store(url, request.cluster.buckets, waiting), owner, tuple(inner))


def _files(parts: list[str], output: Path, volume: Path) -> dict[str, Path]:
    """Return the files of the parts, by their names at the address."""
    found: dict[str, Path] = {}
    for part in parts:
        for name, path in _files_of(output / part, volume).items():
            if problem := problem_with(name):
                raise WorkError(f"{name!r} {problem}; rename it")
            if found.setdefault(name, path) != path:
                raise WorkError(f"two parts have a file {name}; give each its own address")
    return found


def _files_of(source: Path, volume: Path) -> dict[str, Path]:
    """Return a file, or those below a folder. A manifest that the job copied with a model is left out."""
    if not fresh(source).exists():
        present = sorted(path.name for path in source.parent.iterdir()) if source.parent.is_dir() else []
        raise WorkError(f"the job did not write it (beside it: {', '.join(present[:10]) or 'nothing'})")
    files = (
        {name: source / name for name in files_below(source)} if source.is_dir() else {source.name: source}
    )
    files = {name: path for name, path in files.items() if path.name != UPLOAD_MANIFEST}
    if not files:
        raise WorkError("the job left it empty")
    # Resolving a path is slow, and only a link can lead a file away from its folder.
    places = dict.fromkeys(path if path.is_symlink() else path.parent for path in files.values())
    if stray := next((path for path in places if not lies_in(path, volume)), None):
        raise WorkError(
            f"{stray.relative_to(source.parent)} leads off the volume by a link; have the job copy it"
        )
    return files
