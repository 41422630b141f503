"""Deletes one run from a volume and from the store. Its history stays, so a failure is not undone."""

from datetime import timedelta
from pathlib import Path
from typing import Any

from trainlane.client.admin import prune, prune_store
from trainlane.client.admin.kept_runs import KeptRuns, Policy
from trainlane.client.admin.volume_usage import RunsStartedSince, bytes_in, read_runs, real_folders
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records import contracts
from trainlane.core.records.contracts import RunRecord
from trainlane.core.storage.open import open_store
from trainlane.core.storage.store import Store

Item = dict[str, Any]


def delete_run(volume: Path, name: str, on_argo: Cluster | None, *, delete: bool, force: bool) -> list[Item]:
    """Return what the run has here, and with `delete` remove that. Raises InputError if it is in use.

    `on_argo` is the cluster whose Argo has said that the run is not running.
    """
    path, new_runs = contracts.run_folder(name), RunsStartedSince(volume)
    record = RunRecord.load_intact(volume / path / contracts.RUN_FILE)
    if on_argo and record and record.bundle.cluster.name != on_argo.name:
        raise _other_cluster(name, record.bundle.cluster.name)
    is_here = _check_volume(volume, name, force, has_ended=bool(on_argo and record and record.owner.workflow))
    cluster = on_argo or (record.bundle.cluster if record else None)
    store = open_store(cluster.store, cluster.buckets) if cluster and cluster.store else None
    keys = _check_store(store, name, cluster.name) if store and cluster else []
    items: list[Item] = []
    if is_here:
        removal = prune.Removal(path, "run", bytes_in(volume / path), new_runs)
        if delete and new_runs.need(path):
            raise WorkError(f"a run has just begun to use {name}, so it stays")
        items.append({"path": path, "what": "run", "bytes": removal.bytes})
    # The store first: on a laptop, only the volume's record says where it is.
    if store and keys:
        items.append({"path": store.url(path), "what": "stored run", "bytes": None})
        if delete:
            prune_store.delete_keys(store, name, keys)
    if delete and is_here and not prune.remove(volume, removal):
        raise WorkError(f"a run has just begun to use {name}, so it stays on the volume")
    return items


def _check_volume(volume: Path, name: str, force: bool, *, has_ended: bool) -> bool:
    """Raise unless the run may go, and return whether the volume has it."""
    path, runs = contracts.run_folder(name), read_runs(volume)
    others = {Path(run.path).name for run in runs} - {name}
    kept = KeptRuns(volume, runs, Policy(timedelta(0), 0, timedelta(0), keep_runs=others))
    run = next((run for run in runs if run.path == path), None)
    if run and run.state == "running":
        raise InputError(f"{name} is still running; `trainlane stop {name}` stops it")
    if why := kept.why_others_need(path):
        raise InputError(f"{name} is in use: {why}; delete that run first")
    if run is None:  # one that failed before it planned a job has only its report
        return path in real_folders(volume, "runs/*") and (volume / path / contracts.RESULTS_FILE).exists()
    if force:
        return True
    if run.damage or (run.state == "unknown" and not has_ended):
        raise InputError(f"{name} is not deleted, since {kept.why[path]}; if it has ended, add --force")
    if kept.may_hold_only_model(path):
        raise InputError(
            f"{name} may hold the only copy of its pipeline's newest model; `trainlane cp` fetches that, "
            "and --force deletes it"
        )
    return True


def _check_store(store: Store, name: str, cluster: str) -> list[str]:
    """Raise unless the run may go, and return its keys."""
    keys = prune_store.own_keys(store, name)
    for run in prune_store.read_store(store) if keys else ():
        if run.name == name and run.cluster not in (None, cluster):
            raise _other_cluster(name, str(run.cluster))
        if run.name != name and name in run.baseline_names:
            raise InputError(
                f"{name} is in use: it is the parity baseline of {run.name}; delete that run first"
            )
    return keys


def _other_cluster(name: str, cluster: str) -> InputError:
    return InputError(f"{name} is a run of the cluster {cluster}; delete it with that cluster's file")
