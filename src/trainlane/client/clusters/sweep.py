"""The runs that make up one sweep over several clusters: starting them, and finding them again."""

import json
import logging
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from trainlane.analysis.load_results import LATEST
from trainlane.client.argo.reconnect import with_reconnect
from trainlane.client.clusters.sharding import require_own_names
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.protocol import Log
from trainlane.client.runs.states import RunState, global_output, run_state
from trainlane.client.runs.stored_runs import check_name
from trainlane.configs.errors import InputError, TrainlaneError, WorkError
from trainlane.configs.loading.pipeline_file import LoadedPipeline
from trainlane.configs.plan import Bundle
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records.contracts import name_on
from trainlane.core.threads import for_each
from trainlane.steps.pin_inputs.shared_pins import REVISIONS_OUTPUT, shared_inputs

PIN_TIMEOUT_S = 600
POLL_S = 0.5

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


@dataclass
class Shard:
    """The run of one cluster's points."""

    runs: ArgoRuns
    run: str
    state: RunState | None = None
    error: str | None = None
    """Why it could not be started or reached. Nothing more is asked of it."""

    @property
    def cluster(self) -> str:
        return self.runs.cluster.name


@dataclass
class ClusterSweep:
    name: str
    shards: list[Shard]
    bundle: Bundle | None = None
    """Any one shard's, since each plans the whole sweep."""

    def on_each(self, action: Callable[[Shard], _T], *, in_turn: bool = False) -> dict[str, _T]:
        """Return each reachable shard's answer, by cluster. One that fails keeps its error instead."""
        reachable, answers = [shard for shard in self.shards if not shard.error], {}

        def guarded(shard: Shard) -> None:
            try:
                answers[shard.cluster] = action(shard)
            except TrainlaneError as error:
                shard.error = str(error)
                _log.warning("%s: %s", shard.cluster, error)

        for_each(reachable, guarded, 1 if in_turn else len(self.shards))
        return answers

    def update(self, action: Callable[[Shard], RunState | None], *, in_turn: bool = False) -> None:
        """As `on_each`, and keep what the action returns as the shard's state."""
        self.on_each(lambda shard: setattr(shard, "state", action(shard)), in_turn=in_turn)


def start_sweep(pipelines: Sequence[LoadedPipeline], log: Log) -> ClusterSweep:
    """Submit each cluster's shard in turn. Each gets the revisions that those before it have pinned."""
    name = f"{pipelines[0].plan.pipeline.name}-{secrets.token_hex(3)}"
    clients = [ArgoRuns(loaded.bundle.cluster) for loaded in pipelines]
    shards = [Shard(client, name_on(client.cluster.name, name)) for client in clients]
    needs = [shared_inputs(loaded.plan.runnable).keys() for loaded in pipelines]
    revisions: dict[str, str] = {}
    for number, (shard, loaded) in enumerate(zip(shards, pipelines, strict=True)):
        try:
            shard.state = shard.runs.submit(_in_sweep(loaded, name, revisions), log, shard.run)
        except TrainlaneError as error:
            shard.error = str(error)
            log(f"{shard.cluster}: not submitted: {error}")
            continue
        if any(needs[number] & later - revisions.keys() for later in needs[number + 1 :]):
            log(f"Waiting for {shard.cluster} to pin the inputs, so that the others get the same revisions.")
            revisions |= _pinned_by(shard, log)
    return ClusterSweep(name, shards, pipelines[0].bundle)


def find_sweep(run: str, clusters: Sequence[Cluster]) -> ClusterSweep:
    """Find a sweep by its name or by that of one of its runs.

    `latest` is the sweep of the run that started last on any of the clusters. Scheduled runs share no name,
    so such a run is joined with its pipeline's latest on each other cluster.
    """
    require_own_names(clusters)
    name = _sweep_name(check_name(run), clusters)
    sweep = ClusterSweep(name, [Shard(ArgoRuns(each), name_on(each.name, name)) for each in clusters])
    if run == LATEST:
        _choose_latest(sweep, clusters)
    sweep.update(_look_up)
    sweep.shards = [shard for shard in sweep.shards if shard.state or shard.error]
    if not any(shard.state for shard in sweep.shards):
        if sweep.shards:
            raise WorkError("; ".join(f"{shard.cluster}: {shard.error}" for shard in sweep.shards))
        names = " or ".join(cluster.name for cluster in clusters)
        raise InputError(f"there is no sweep {run} on {names}; `trainlane list --cluster C` shows the runs")
    return sweep


def _in_sweep(loaded: LoadedPipeline, name: str, revisions: dict[str, str]) -> LoadedPipeline:
    assert loaded.bundle.sharding
    sharding = loaded.bundle.sharding.model_copy(update={"sweep": name, "revisions": dict(revisions)})
    return replace(loaded, bundle=loaded.bundle.model_copy(update={"sharding": sharding}))


def _pinned_by(shard: Shard, log: Log) -> dict[str, str]:
    """Wait for a run's revisions. If it gives none, the next cluster pins in its place."""
    deadline, why = time.monotonic() + PIN_TIMEOUT_S, f"it has not pinned them in {PIN_TIMEOUT_S} s"
    try:
        while time.monotonic() < deadline:
            workflow = with_reconnect(lambda: shard.runs.transport.get("Workflow", shard.run), False)
            if workflow and (found := global_output(workflow, REVISIONS_OUTPUT)):
                return dict(json.loads(found))
            if not workflow or run_state(workflow).ended:
                why = "its run has ended"
                break
            time.sleep(POLL_S)
    except WorkError as error:
        why = str(error)
    log(f"Going on without the revisions of {shard.cluster}: {why}")
    return {}


def _sweep_name(run: str, clusters: Sequence[Cluster]) -> str:
    stems = (run.removesuffix(f"-{cluster.name}") for cluster in clusters)
    return min(stems, key=len)


def _look_up(shard: Shard) -> RunState | None:
    try:
        return shard.runs.state(shard.run)
    except InputError:
        return None  # the cluster got no point, or was not reached when the sweep began


def _choose_latest(sweep: ClusterSweep, clusters: Sequence[Cluster]) -> None:
    found = sweep.on_each(lambda shard: shard.runs.runs())
    every = [state for states in found.values() for state in states]
    if not every:
        return
    newest = max(every, key=lambda state: state.start_time)
    name = _sweep_name(newest.run, clusters)
    is_scheduled = name == newest.run
    sweep.name = f"{name}-all" if is_scheduled else name
    for shard in sweep.shards:
        alike = [state.run for state in found.get(shard.cluster, []) if state.pipeline == newest.pipeline]
        shard.run = alike[-1] if is_scheduled and alike else name_on(shard.cluster, name)
