"""The report step: a run's status, files, history and notices. It runs again after a stop and a resume."""

import shlex
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from trainlane.analysis.history.reader import read_history
from trainlane.analysis.history.series import worst_first
from trainlane.analysis.history.store import History, open_history, share_history
from trainlane.analysis.join import Joined, join
from trainlane.analysis.load_results import find_run
from trainlane.analysis.report.render import render
from trainlane.analysis.runs.ranking import rankings_of
from trainlane.analysis.runs.rows import rows_of
from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.configs.errors import TrainlaneError, WorkError
from trainlane.configs.plan import Bundle
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.schema.pipeline import Pipeline, Schedule
from trainlane.core import clock
from trainlane.core.atomic import write_atomic
from trainlane.core.records.contracts import (
    REPORT_FILE,
    REQUEST_FILE,
    RESULT_FILE,
    RESULTS_FILE,
    RUN_FILE,
    JobRequest,
    RunRecord,
    run_folder,
)
from trainlane.core.records.results import InputRevision, RunResult, Trend, combined_status
from trainlane.core.redact import mask, mask_setting, secret_values
from trainlane.core.storage.open import open_store
from trainlane.steps.collect.mirror import job_logs, mirror_job
from trainlane.steps.report.gather import gather_points, staging_errors
from trainlane.steps.report.notify import notify
from trainlane.steps.report.settle import settle
from trainlane.steps.report.shards import ended_shards, store_verdicts, with_stored_parity
from trainlane.steps.report.share import export_run, refresh_board

FILES = {RESULTS_FILE: "json", "results.csv": "csv", REPORT_FILE: "html", "report.md": "md"}


def report(name: str, volume: Path, log: Callable[[str], None]) -> RunResult:
    folder = volume / run_folder(name)
    record = RunRecord.load(folder / RUN_FILE)
    if record is None:
        raise WorkError(
            f"there is nothing to report: {folder / RUN_FILE} is absent, so `prepare` did not finish"
        )
    cluster = record.bundle.cluster
    find = partial(find_run, places=[str(volume), *filter(None, [cluster.store])], buckets=cluster.buckets)
    gathered = StoredRun(_gathered(record, volume, log), open_store(str(volume)), run_folder(name))
    (run,) = join([with_stored_parity(gathered, record, log)], find).runs
    try:
        run = _publish(run, record, volume, log)
        # Only now, so that of two shards that end together, at least one sees the other.
        if others := ended_shards(record, log):
            joined = join([run, *others], find)
            if joined.runs[0].result != run.result:
                run = _publish(joined.runs[0], record, volume, log)
            _update_shards(others, joined, record, folder, log)
    except OSError as error:
        raise WorkError(f"cannot write the report in {folder}: {error.strerror}") from None
    finally:
        if record.notify:
            notify(run.result, record.notify, cluster.notify, folder, log)
    if run.result.store:
        refresh_board(cluster, volume, log)
    if not run.result.explain_steps:
        export_run(run, cluster, log)
    return run.result


def _publish(run: StoredRun, record: RunRecord, volume: Path, log: Callable[[str], None]) -> StoredRun:
    """Store the verdicts, make the uploads, and write the run's history and files, in that order."""
    cluster = record.bundle.cluster
    run = settle(run, record, volume, log)
    trends, outage = record_and_judge(run.result, record.schedule, cluster, volume, log)
    link = f"{cluster.store.rstrip('/')}/{run.folder}" if cluster.store else None
    run = run.updated(trends=trends, store=link)
    lost = outage or _mirror_jobs(record, volume, log)
    run = run.updated(rankings=rankings_of(run.result), warnings=[_not_stored(lost, record)] if lost else [])
    try:
        write_report(run.result, volume / run.folder, cluster)
    except TrainlaneError as error:
        problem = f"the results are only on the volume, since the store refused them: {error}"
        run = run.updated(store=None, warnings=[_not_stored(problem, record)])
        log(run.result.warnings[0])
        write_report(run.result, volume / run.folder)
    return run


def _not_stored(problem: str, record: RunRecord) -> str:
    return f"{mask(problem, secret_values())}; once it works, `trainlane resume {record.run}` stores them"


def _update_shards(
    others: list[StoredRun], joined: Joined, record: RunRecord, folder: Path, log: Callable[[str], None]
) -> None:
    """Store the verdicts that other shards have waited for, and post the joined result if it is bad news."""
    changed = [
        new
        for old, new in zip(others, joined.runs[1:], strict=True)
        if new.result.points != old.result.points
    ]
    for run in changed:
        try:
            if run.store:
                if not run.result.explain_steps:
                    History(run.store, record.pipeline, log).record(run.result, record.schedule)
                store_verdicts(run)
                for file, form in FILES.items():
                    run.store.put(f"{run.folder}/{file}", render(run.result, form).encode())
        except TrainlaneError as error:
            log(f"the parity of {run.result.run} was judged, but not stored: {error}")
    inputs_differ = len(joined.result.errors) > sum(len(run.result.errors) for run in joined.runs)
    if record.notify and (
        inputs_differ
        or any(row.unranked or row.status == "failed" for run in changed for row in rows_of(run.result))
    ):
        notify(joined.result, record.notify, record.bundle.cluster.notify, folder, log)


def write_report(result: RunResult, folder: Path, cluster: Cluster | None = None) -> None:
    """Write a run's files. The cluster's store gets them first, since they link to it."""
    files = {file: render(result, form).encode() for file, form in FILES.items()}
    if cluster and cluster.store:
        store = open_store(cluster.store, cluster.buckets)
        if (folder / RUN_FILE).exists():
            store.put_file(f"{run_folder(folder.name)}/{RUN_FILE}", folder / RUN_FILE)
        for file, content in files.items():
            store.put(f"{run_folder(folder.name)}/{file}", content)
    for file, content in files.items():
        write_atomic(folder / file, content)


def report_failed_start(
    result: RunResult, pipeline: Pipeline, cluster: Cluster, volume: Path, log: Callable[[str], None]
) -> None:
    """Record and post a run that failed before it had a run.json, as when an input cannot be found.

    Nothing here raises, since the caller has the run's own error to show.
    """
    folder = volume / run_folder(result.run)
    try:
        write_report(result, folder)
        write_report(result, folder, cluster)
    except (OSError, TrainlaneError) as error:
        log(f"the failed run was not recorded everywhere: {error}")
    record_and_judge(result, pipeline.schedule, cluster, volume, log)
    if pipeline.notify:
        notify(result, pipeline.notify, cluster.notify, folder, log)
    refresh_board(cluster, volume, log)


def store_early_failure(result: RunResult, bundle: Bundle, log: Callable[[str], None]) -> None:
    """Report a run to the store alone, unless that has anything of it. An error is only logged.

    Otherwise the run before it would pass for the latest, in `report`, in `history` and on the board.
    """
    cluster = bundle.cluster
    if not cluster.store:
        return
    try:
        if open_store(cluster.store, cluster.buckets).children(run_folder(result.run)):
            return
    except TrainlaneError as error:
        log(f"the failed run is not in the store: {error}")
        return
    pipeline = Pipeline.model_validate({**bundle.pipeline, "notify": None})  # the caller has posted it
    with tempfile.TemporaryDirectory() as in_place_of_the_volume:
        report_failed_start(result, pipeline, cluster, Path(in_place_of_the_volume), log)


def _gathered(record: RunRecord, volume: Path, log: Callable[[str], None]) -> RunResult:
    cluster = record.bundle.cluster
    unstaged = staging_errors(record, volume)
    points = gather_points(record, volume, unstaged, log)
    pins = {(pinned.source, pinned.revision): None for pinned in record.inputs.values()}
    return RunResult(
        run=record.run,
        pipeline=record.pipeline,
        cluster=cluster.name,
        status=combined_status(point.status for point in points),
        started_at=record.started_at,
        finished_at=clock.timestamp(),
        points=points,
        explain_steps=record.bundle.explain_steps,
        origin=record.bundle.origin,
        command=_command(record),
        errors=list(unstaged.values()),
        inputs=[InputRevision(source=source, revision=revision) for source, revision in pins],
    )


def record_and_judge(
    result: RunResult, schedule: Schedule | None, cluster: Cluster, volume: Path, log: Callable[[str], None]
) -> tuple[list[Trend], str | None]:
    """Add the run to its pipeline's history. Return its series' trends, and what went wrong, if anything."""
    if result.explain_steps:
        return [], None
    try:
        file = open_history(str(volume), {}, result.pipeline, log).record(result, schedule)
        history, outage = share_history(volume, cluster, result.pipeline, log)
        every = read_history(history, cluster=file.cluster, until=file).series
        own = (each.trend() for each in every if each.measured and each.measured[-1].file == file)
        return worst_first(list(own)), outage
    except TrainlaneError as error:
        log(problem := f"this run was not judged against its history: {error}")
        return [], problem


def _mirror_jobs(record: RunRecord, volume: Path, log: Callable[[str], None]) -> str | None:
    """Copy what the store lacks of the jobs, or has from before their parity. Return what went wrong."""
    cluster = record.bundle.cluster
    if not cluster.store:
        return None
    try:
        store = open_store(cluster.store, cluster.buckets)
        stored = {volume / key for key in store.list(run_folder(record.run))}
        for key in dict.fromkeys(job for point in record.points for job in point.jobs.values()):
            job = volume / key
            if not (job / RESULT_FILE).exists():
                continue
            if not stored.issuperset([job / RESULT_FILE, *job_logs(job)]):
                if problem := mirror_job(JobRequest.require(job / REQUEST_FILE), volume, log):
                    return problem
            elif store.get(f"{key}/{RESULT_FILE}") != (job / RESULT_FILE).read_bytes():
                store.put_file(f"{key}/{RESULT_FILE}", job / RESULT_FILE)
    except TrainlaneError as error:
        return f"not all of the run is in the store: {error}"
    return None


def _command(record: RunRecord) -> str:
    typed = record.bundle.typed or ["submit" if record.owner.workflow else "run", "FILE"]
    given = (f"{key}={mask_setting(key, value)}" for key, value in record.bundle.overrides.items())
    words = ["trainlane", *typed, *(word for each in given for word in ("--set", each))]
    return shlex.join(mask(word, secret_values()) for word in words)
