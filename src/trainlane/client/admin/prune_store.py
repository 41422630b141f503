"""Deletes runs from a store. Other clusters may share it, and its `history/` is never touched."""

from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from trainlane.client.admin.kept_runs import Policy, whole_success
from trainlane.client.admin.volume_usage import baseline_names
from trainlane.client.runs.stored_runs import READS_AT_ONCE, StoredRuns
from trainlane.configs.errors import DamagedError
from trainlane.core import clock
from trainlane.core.records.contracts import RESULTS_FILE, RUN_FILE, run_folder
from trainlane.core.storage.paths import UPLOAD_MANIFEST
from trainlane.core.storage.store import Store


@dataclass(frozen=True)
class RunInStore:
    """All but its name is unknown if its files are damaged."""

    name: str
    cluster: str | None = None
    pipeline: str = ""
    started_at: str = ""
    finished_at: str | None = None
    succeeded: bool = False
    baseline_names: tuple[str, ...] = ()


def prune_store(store: Store, cluster: str, policy: Policy, stay: Collection[str], delete: bool) -> list[str]:
    """Return the addresses of the runs that have expired, and with `delete` remove them."""
    names = expired(read_store(store), cluster, policy, stay)
    for name in names if delete else ():
        delete_keys(store, name, own_keys(store, name))
    return [store.url(run_folder(name)) for name in names]


def read_store(store: Store) -> list[RunInStore]:
    stored = StoredRuns(store)

    def read(name: str) -> RunInStore:
        try:
            record, result = stored.record(name), stored.result(name)
        except DamagedError:
            return RunInStore(name)
        baselines = baseline_names(record.parity) if record else ()
        if result:
            times = result.started_at, result.finished_at
            jobs = (job for point in result.points for job in point.jobs.values())
            succeeded = result.status == "succeeded" and all(map(whole_success, jobs))
            return RunInStore(name, result.cluster, result.pipeline, *times, succeeded, baselines)
        return RunInStore(name, record.bundle.cluster.name if record else None, baseline_names=baselines)

    with ThreadPoolExecutor(READS_AT_ONCE) as pool:
        return list(pool.map(read, stored.names()))


def expired(runs: Sequence[RunInStore], cluster: str, policy: Policy, stay: Collection[str]) -> list[str]:
    """Return the cluster's old runs that can go. `stay` are those that the volume keeps, by its rules.

    The newest stay here by themselves too, since a volume may be new and empty.
    """
    older_than = policy.store_older_than
    assert older_than is not None
    old, newer, succeeded = set(), Counter[str](), set[str]()
    for run in sorted(runs, key=lambda run: run.started_at, reverse=True):
        if run.cluster != cluster or not run.finished_at:
            continue
        is_newest = newer[run.pipeline] < policy.keep or (run.succeeded and run.pipeline not in succeeded)
        if not is_newest and clock.now() - clock.parse(run.finished_at) >= older_than:
            old.add(run.name)
        newer[run.pipeline] += 1
        succeeded |= {run.pipeline} if run.succeeded else set()
    old -= {*stay, *policy.keep_runs}
    while needed := old & {name for run in runs if run.name not in old for name in run.baseline_names}:
        old -= needed
    return sorted(old)


def own_keys(store: Store, run: str) -> list[str]:
    """Return the keys of a run. An `upload` whose address lies in its folder is not among them."""
    keys = store.list(run_folder(run))
    uploads = [key.removesuffix(UPLOAD_MANIFEST) for key in keys if key.endswith(f"/{UPLOAD_MANIFEST}")]
    return [key for key in keys if not key.startswith(tuple(uploads))]


def delete_keys(store: Store, run: str, keys: Sequence[str]) -> None:
    """The run's records go last, so that a second try still finds what an interrupted one has left."""
    records = [f"{run_folder(run)}/{name}" for name in (RUN_FILE, RESULTS_FILE)]
    store.delete([key for key in keys if key not in records])
    for key in (key for key in records if key in keys):
        store.delete([key])
