"""The runs that make up one sweep over several clusters: starting them, and finding them again."""

import json
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from trainlane.analysis.load_results import LATEST
from trainlane.client.argo.reconnect import with_reconnect
from trainlane.client.clusters.division import require_own_names
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.states import RunState, global_output, run_state
from trainlane.client.runs.stored_runs import check_name
from trainlane.configs.errors import InputError, TrainlaneError, WorkError
from trainlane.configs.loading.pipeline_file import LoadedPipeline
from trainlane.configs.plan import Bundle
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records.contracts import name_on
from trainlane.core.threads import for_each
from trainlane.steps.prepare.shared_pins import REVISIONS_OUTPUT, shared_inputs

PIN_TIMEOUT_S = 600
POLL_S = 0.5

Log = Callable[[str], None]


@dataclass
class Part:
    """One cluster's run."""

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
    parts: list[Part]
    bundle: Bundle | None = None
    """Any one part's, since each plans the whole sweep."""

    def on_each(self, action: Callable[[Part], object]) -> None:
        """Act on all reachable parts at once. One that fails keeps its error, and stops no other."""

        def guarded(part: Part) -> None:
            try:
                action(part)
            except TrainlaneError as error:
                part.error = str(error)

        for_each([part for part in self.parts if not part.error], guarded, len(self.parts))


def start_sweep(
    shares: Sequence[LoadedPipeline], submitted: Callable[[Part], None], log: Log
) -> ClusterSweep:
    """Submit each cluster's share in turn. Each gets the revisions that those before it have pinned."""
    name = f"{shares[0].plan.pipeline.name}-{secrets.token_hex(3)}"
    clients = [ArgoRuns(share.bundle.cluster) for share in shares]
    parts = [Part(client, name_on(client.cluster.name, name)) for client in clients]
    needs = [shared_inputs(share.plan.runnable).keys() for share in shares]
    revisions: dict[str, str] = {}
    for number, (part, share) in enumerate(zip(parts, shares, strict=True)):
        try:
            part.runs.submit(_with_revisions(share, revisions), part.run)
        except TrainlaneError as error:
            part.error = str(error)
            log(f"{part.cluster}: not submitted: {error}")
            continue
        submitted(part)
        if any(needs[number] & later - revisions.keys() for later in needs[number + 1 :]):
            log(f"Waiting for {part.cluster} to pin the inputs, so that the others get the same revisions.")
            revisions |= _pinned_by(part, log)
    return ClusterSweep(name, parts, shares[0].bundle)


def find_sweep(run: str, clusters: Sequence[Cluster]) -> ClusterSweep:
    """Find a sweep by its name or by that of one of its runs.

    `latest` is the newest sweep; or, if that is a scheduled run, its pipeline's newest on each cluster.
    """
    require_own_names(clusters)
    name = _sweep_name(check_name(run), clusters)
    sweep = ClusterSweep(name, [Part(ArgoRuns(each), name_on(each.name, name)) for each in clusters])
    if run == LATEST:
        _choose_latest(sweep, clusters)
    sweep.on_each(_look_up)
    sweep.parts = [part for part in sweep.parts if part.state or part.error]
    if not any(part.state for part in sweep.parts):
        if sweep.parts:
            raise WorkError("; ".join(f"{part.cluster}: {part.error}" for part in sweep.parts))
        names = " or ".join(cluster.name for cluster in clusters)
        raise InputError(f"there is no sweep {run} on {names}; `trainlane list --cluster C` shows the runs")
    return sweep


def _with_revisions(share: LoadedPipeline, revisions: dict[str, str]) -> LoadedPipeline:
    assert share.bundle.spread
    spread = share.bundle.spread.model_copy(update={"revisions": dict(revisions)})
    return replace(share, bundle=share.bundle.model_copy(update={"spread": spread}))


def _pinned_by(part: Part, log: Log) -> dict[str, str]:
    """Wait for a run's revisions. If it gives none, the next cluster pins in its place."""
    deadline, why = time.monotonic() + PIN_TIMEOUT_S, f"it has not pinned them in {PIN_TIMEOUT_S} s"
    try:
        while time.monotonic() < deadline:
            workflow = with_reconnect(lambda: part.runs.transport.get("Workflow", part.run), False)
            if workflow and (found := global_output(workflow, REVISIONS_OUTPUT)):
                return dict(json.loads(found))
            if not workflow or run_state(workflow).ended:
                why = "its run has ended"
                break
            time.sleep(POLL_S)
    except WorkError as error:
        why = str(error)
    log(f"Going on without the revisions of {part.cluster}: {why}")
    return {}


def _sweep_name(run: str, clusters: Sequence[Cluster]) -> str:
    stems = (run.removesuffix(f"-{cluster.name}") for cluster in clusters)
    return min(stems, key=len)


def _look_up(part: Part) -> None:
    try:
        part.state = part.runs.state(part.run)
    except InputError:
        part.state = None  # it got no point, or was not reached when the sweep began


def _choose_latest(sweep: ClusterSweep, clusters: Sequence[Cluster]) -> None:
    found: dict[str, list[RunState]] = {}
    sweep.on_each(lambda part: found.update({part.cluster: part.runs.runs()}))
    every = [state for states in found.values() for state in states]
    if not every:
        return
    newest = max(every, key=lambda state: state.started_at or "")
    sweep.name = _sweep_name(newest.run, clusters)
    for part in sweep.parts:
        alike = [state.run for state in found.get(part.cluster, []) if state.pipeline == newest.pipeline]
        is_scheduled = sweep.name == newest.run
        part.run = alike[-1] if is_scheduled and alike else name_on(part.cluster, sweep.name)
    if sweep.name == newest.run:
        sweep.name = f"{newest.run}-all"
