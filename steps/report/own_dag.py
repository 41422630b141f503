"""A run in somebody's own DAG. Nothing has planned it, so its record is made of the jobs that have begun."""

from collections.abc import Callable
from pathlib import Path

from trainlane.configs.errors import TrainlaneError
from trainlane.configs.plan import Bundle
from trainlane.core import clock
from trainlane.core.nfs import fresh
from trainlane.core.records import contracts
from trainlane.core.records.contracts import JobRequest, Owner, PinnedInput, PlannedPoint, RunRecord
from trainlane.core.storage.open import open_store

Log = Callable[[str], None]


def add_job(request: JobRequest, volume: Path, owner: Owner, log: Log) -> None:
    """Record that a job begins. The run is in progress again, so it has no results, also in the store."""
    request.save(volume / request.folder / contracts.REQUEST_FILE)
    if _is_planned(request.run, volume):
        return
    _save_record(_requests(request.run, volume), volume, owner)
    record, results = (
        f"{contracts.run_folder(request.run)}/{file}" for file in (contracts.RUN_FILE, contracts.RESULTS_FILE)
    )
    (volume / results).unlink(missing_ok=True)
    if request.cluster.store:
        try:
            store = open_store(request.cluster.store, request.cluster.buckets)
            store.delete([results])
            store.put_file(record, volume / record)
        except TrainlaneError as error:
            log(f"the store does not have this run yet: {error}")


def report_if_complete(run: str, volume: Path, owner: Owner, log: Log) -> None:
    """Report the run if each job so far has a result. Of two that end together, one sees the other."""
    from trainlane.steps.report.step import record_and_judge, report

    if _is_planned(run, volume):
        return
    requests = _requests(run, volume)
    if not all(fresh(volume / each.folder / contracts.RESULT_FILE).exists() for each in requests):
        return
    record = _save_record(requests, volume, owner)
    result, names = report(run, volume, log), {each.point: each.pipeline for each in requests}
    for name in sorted(set(names.values()) - {record.pipeline}):
        points = [point for point in result.points if names[point.id] == name]
        part = result.model_copy(update={"pipeline": name, "points": points})
        record_and_judge(part, None, record.bundle.cluster, volume, log)
    log(f"the report is {volume / contracts.run_folder(run) / contracts.REPORT_FILE}")


def _is_planned(run: str, volume: Path) -> bool:
    """Return whether the run is a pipeline's, as when `collect` is given one of its folders."""
    record = RunRecord.load_intact(volume / contracts.run_folder(run) / contracts.RUN_FILE)
    return bool(record and not record.own_dag)


def _requests(run: str, volume: Path) -> list[JobRequest]:
    jobs = (
        job
        for point in fresh(volume / contracts.run_folder(run)).glob("*/")
        for job in fresh(point).glob("*/")
    )
    return [found for job in sorted(jobs) if (found := JobRequest.load(job / contracts.REQUEST_FILE))]


def _save_record(requests: list[JobRequest], volume: Path, owner: Owner) -> RunRecord:
    first = requests[0]
    path = volume / contracts.run_folder(first.run) / contracts.RUN_FILE
    earlier = RunRecord.load_intact(path)
    name = earlier.pipeline if earlier else first.pipeline
    record = RunRecord(
        run=first.run,
        pipeline=name,
        started_at=earlier.started_at if earlier else clock.timestamp(),
        owner=owner,
        bundle=Bundle(pipeline={"name": name}, profiles={}, cluster=first.cluster),
        own_dag=True,
        inputs={
            given.path: PinnedInput(section=given.section, source=given.source, path=given.path)
            for each in requests
            for given in each.inputs.values()
            if given.section
        },
        points=[
            PlannedPoint(
                id=each.point,
                accelerator=each.job.accelerator,
                params=each.params,
                varied=each.params,
                jobs={each.job.name: each.folder},
            )
            for each in requests
        ],
    )
    record.save(path)
    return record
