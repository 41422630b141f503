"""Copying a job's logs and results to the store, under the keys that they have on the volume."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from trainlane.analysis.probe.usage import USAGE_FILE
from trainlane.configs.errors import TrainlaneError
from trainlane.core.nfs import fresh
from trainlane.core.records import seen_secrets
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.contracts import RESULT_FILE, STEPS_FILE, JobRequest
from trainlane.core.records.explanation import EXPLAIN_FOLDER
from trainlane.core.redact import can_mask, mask_stream, mask_table, secret_values, stream_holds_any
from trainlane.core.storage.open import open_store
from trainlane.core.storage.store import Store
from trainlane.core.threads import for_each
from trainlane.steps.collect.upload import lies_in

FILES_AT_ONCE = 4
CHUNK_BYTES = 1 << 20


def mirror_job(request: JobRequest, volume: Path, log: Callable[[str], None]) -> str | None:
    """Copy the job's files, and return what went wrong, if anything did."""
    if not request.cluster.store:
        return None
    folder = volume / request.folder
    summaries = sorted(fresh(folder / EXPLAIN_FOLDER).glob("*"))
    attempts = AttemptDir.all_in(folder)
    if (summaries or job_logs(folder)) and not can_mask(request.job.secrets):
        log("the logs stay on the volume alone: this step lacks a value of the job's secrets to mask")
        attempts, summaries = [], []
    others = [*summaries, folder / STEPS_FILE, folder / USAGE_FILE]
    try:
        store = open_store(request.cluster.store, request.cluster.buckets)
        secrets = secret_values(request.job.secrets)  # now with the store's own keys
        holds = {path: _holds_any(path, secrets) for path in others if _is_own_file(path, folder)}
        for attempt in attempts:
            holds |= _maskable_logs(attempt, secrets, log)
        # First and alone, so that a store that is unreachable costs one round of retries.
        store.put_file(f"{request.folder}/{RESULT_FILE}", folder / RESULT_FILE)  # masked when it was written
        for_each(list(holds), lambda it: _put(store, volume, secrets if holds[it] else (), it), FILES_AT_ONCE)
    except (TrainlaneError, OSError) as error:
        log(problem := f"{request.folder} is on the volume, but not all of it is in the store: {error}")
        return problem
    return None


def job_logs(folder: Path) -> list[Path]:
    """Of all attempts and roles."""
    return [log for attempt in AttemptDir.all_in(folder) for log in attempt.logs()]


def _maskable_logs(
    attempt: AttemptDir, secrets: Sequence[str], log: Callable[[str], None]
) -> dict[Path, bool]:
    """Return the attempt's logs that may be copied, and whether each holds a secret."""
    if not seen_secrets.are_among(attempt, secrets):
        log(f"the logs of {attempt.path.name} are not copied now: {seen_secrets.CHANGED}")
        return {}
    holds = {path: _holds_any(path, secrets) for path in attempt.logs()}
    if not any(holds.values()):  # so a wrong key of the store can be mended, and `resume` stores them
        seen_secrets.forget(attempt)
    return holds


def _holds_any(path: Path, secrets: Sequence[str]) -> bool:
    return bool(secrets) and stream_holds_any(_chunks(path), secrets)


def _is_own_file(path: Path, folder: Path) -> bool:
    return path.is_file() and lies_in(path, folder)


def _put(store: Store, volume: Path, secrets: Sequence[str], path: Path) -> None:
    key = path.relative_to(volume).as_posix()
    if not secrets:
        store.put_file(key, path)
        return
    with path.open("rb") as lines, tempfile.NamedTemporaryFile() as masked:
        is_table = path.suffix == ".csv"
        masked.writelines(mask_table(lines, secrets) if is_table else mask_stream(_chunks(path), secrets))
        masked.flush()
        store.put_file(key, Path(masked.name))


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, CHUNK_BYTES), b"")
