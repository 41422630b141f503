"""The download-model, sync-dataset and fetch-code steps of a prepared run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from trainlane.configs.errors import TrainlaneError
from trainlane.core.http.retries import SourceChanged
from trainlane.core.nfs import fresh
from trainlane.core.records import contracts
from trainlane.core.records.contracts import StageRequest, StageResult
from trainlane.steps.staging import api as staging

SHARD_MARK = ".shard-"


def stage(
    request: StageRequest, volume: Path, log: Callable[[str], None], shared: bool = False
) -> staging.Staged:
    """Stage a whole input. A failure is also left on the volume, for its jobs and for the report."""
    with _recording_failure(request, volume), staging.progress_bar(request.source) as progress:
        staged = staging.stage(
            request.spec, request.section, _site(request, volume, log, shared), request.pin, progress
        )
    return _record(request, volume, staged)


def pod_ids(run: str, ids: list[str], volume: Path) -> list[str]:
    """Return an id for each pod that stages these inputs: an input's own, or one for each of its shards."""
    found = []
    for name in ids:
        request = StageRequest.require(volume / contracts.stage_request_file(run, name))
        count = 1 if fresh(volume / request.pin.path).exists() else _shard_count(request)  # one pod repairs
        found += [f"{name}{SHARD_MARK}{number + 1}" for number in range(count)] if count > 1 else [name]
    return found


def stage_in_pod(run: str, pod_id: str, volume: Path, log: Callable[[str], None]) -> StageRequest:
    """Do the work that one of `pod_ids` stands for, and return its input's request."""
    name, _, number = pod_id.partition(SHARD_MARK)
    request = StageRequest.require(volume / contracts.stage_request_file(run, name))
    if not number:
        stage(request, volume, log, shared=True)
        return request
    site, shard = _site(request, volume, log, shared=True), (int(number), _shard_count(request))
    with _recording_failure(request, volume), staging.progress_bar(request.source) as progress:
        staged = staging.stage_shard(request.spec, request.section, site, request.pin, shard, progress)
    if staged:
        _record(request, volume, staged)
    return request


def _shard_count(request: StageRequest) -> int:
    return min(request.spec.shards, request.pin.files or 1)


def _site(
    request: StageRequest, volume: Path, log: Callable[[str], None], shared: bool
) -> staging.StagingContext:
    return staging.StagingContext(volume, request.buckets, log, shared, request.git_hosts)


def _record(request: StageRequest, volume: Path, staged: staging.Staged) -> staging.Staged:
    StageResult(downloaded_bytes=staged.downloaded_bytes).save(_result_file(request, volume))
    return staged


@contextmanager
def _recording_failure(request: StageRequest, volume: Path) -> Iterator[None]:
    try:
        yield
    except TrainlaneError as error:
        folder = volume / request.pin.path
        StageResult(
            error=str(error),
            damaged=bool(fresh(folder).exists() and staging.damaged_files(folder)),
            source_changed=isinstance(error, SourceChanged),
        ).save(_result_file(request, volume))
        raise


def _result_file(request: StageRequest, volume: Path) -> Path:
    return volume / contracts.stage_result_file(request.run, request.pin.path)
