"""The other shards of a sweep over several clusters, as the report step finds them in their stores."""

from collections.abc import Callable
from datetime import datetime, timezone

from trainlane.analysis.history.store import History
from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.analysis.runs.verdict import decide
from trainlane.configs.errors import TrainlaneError
from trainlane.configs.schema.cron import next_two_times
from trainlane.core.atomic import to_json
from trainlane.core.records.contracts import RESULT_FILE, RunRecord, name_on, scheduled_time
from trainlane.core.records.results import PointResult
from trainlane.core.storage.open import open_store
from trainlane.core.storage.store import Store


def ended_shards(record: RunRecord, log: Callable[[str], None]) -> list[StoredRun]:
    """Return those of the sweep's other runs that have a result. One that failed to start has no points."""
    own, sharding = record.bundle.cluster, record.bundle.sharding
    found = []
    for cluster, location in sharding.stores.items() if sharding else ():
        try:
            store = open_store(location, own.buckets)
            if cluster != own.name and (name := _run_on(cluster, store, record)):
                found.append(StoredRun.open(store, name))
        except TrainlaneError as error:
            log(f"parity with the cluster {cluster} waits, since its store cannot be read: {error}")
    return [run for run in found if run and run.result.points]


def store_verdicts(run: StoredRun) -> None:
    """Write another shard's verdicts to its jobs' results in its store. Its volume is out of reach."""
    if not (run.store and run.record):
        return
    folders = {point.id: point.jobs for point in run.record.points}
    for point in run.result.points:
        for name, job in point.jobs.items():
            run.store.put(f"{folders[point.id][name]}/{RESULT_FILE}", to_json(job.model_dump()).encode())


def with_stored_parity(run: StoredRun, record: RunRecord, log: Callable[[str], None]) -> StoredRun:
    """Return the run with the verdicts that another shard has stored for it since it was last reported."""
    cluster = record.bundle.cluster
    if not (record.bundle.sharding and cluster.store):
        return run
    try:
        stored = StoredRun.open(open_store(cluster.store, cluster.buckets), record.run)
    except TrainlaneError as error:
        log(f"what other clusters have judged of this run cannot be read: {error}")
        return run
    judged = {
        (it.id, name): job for it in (stored.result.points if stored else ()) for name, job in it.jobs.items()
    }

    def adopted(point: PointResult) -> PointResult:
        jobs = dict(point.jobs)
        for name, job in point.jobs.items():
            known = judged.get((point.id, name), job)
            is_same = (known.attempts, known.amended) == (job.attempts, job.amended)
            if is_same and known.parity and job.parity and job.parity.verdict == "pending":
                job = job.model_copy(update={"parity": known.parity})
            jobs[name] = decide(job, jobs)
        return point.with_jobs(jobs)

    return run.with_points([adopted(point) for point in run.result.points])


def _run_on(cluster: str, store: Store, record: RunRecord) -> str | None:
    """Return a cluster's shard: that of the same submission or scheduled time, or else its latest run."""
    if record.bundle.sharding and record.bundle.sharding.sweep:
        return name_on(cluster, record.bundle.sharding.sweep)
    if record.bundle.explain_steps:  # started in one cluster's UI; the history has ordinary runs alone
        return None
    runs = [file.run for file in History(store, record.pipeline, lambda _: None).files(cluster)]
    if record.schedule and (due := scheduled_time(record.run)):
        # With `@every`, each cluster counts from its own start, so their times differ by up to half a period.
        cron, zone = record.schedule.cron, record.schedule.timezone
        first, second = next_two_times(cron, zone, datetime.fromtimestamp(due, timezone.utc))
        reach = (second - first).total_seconds() / 2 if cron.startswith("@every") else 0
        runs = [run for run in runs if abs((scheduled_time(run) or 0) - due) <= reach]
    return runs[-1] if runs else None
