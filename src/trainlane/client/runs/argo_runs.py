"""Submitting, following and steering runs on Argo."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING

from trainlane.client.argo.apply import Change, publish
from trainlane.client.argo.connection import connect, with_namespace
from trainlane.client.argo.reconnect import with_reconnect
from trainlane.client.argo.transport import Manifest
from trainlane.client.runs.job_states import ArgoJobs, JobState
from trainlane.client.runs.logs import Emit, Selection, show_pod_logs, show_stored_logs
from trainlane.client.runs.states import RunState, global_output, run_state
from trainlane.client.runs.stored_runs import StoredRuns, check_name
from trainlane.configs.errors import InputError, TrainlaneError, TransientError, WorkError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records.contracts import PIPELINE_LABEL, RUN_LABEL, Owner
from trainlane.core.records.results import RunResult
from trainlane.core.storage.open import open_store

if TYPE_CHECKING:
    from trainlane.configs.loading.pipeline_file import LoadedPipeline
    from trainlane.configs.plan import Bundle

SHORTEST_POLL_S = 0.5
LONGEST_POLL_S = 5.0

_log = logging.getLogger(__name__)


class ArgoRuns:
    """One namespace of Argo. With no cluster, `ARGO_*` and the kubeconfig say which."""

    volume = None

    def __init__(self, cluster: Cluster | None = None) -> None:
        self.cluster = with_namespace(cluster)
        """Load pipelines with this one: its namespace is settled."""
        self.transport = connect(self.cluster)
        self._jobs = ArgoJobs(self.transport)
        self._reached = False

    @property
    def place(self) -> str:
        return f"the namespace {self.cluster.namespace}"

    @cached_property
    def stored(self) -> StoredRuns | None:
        store = self.cluster.store
        return StoredRuns(open_store(store, self.cluster.buckets)) if store else None

    def submit(self, loaded: LoadedPipeline, name: str | None = None) -> str:
        """Start a run and return its name. Argo makes one up, unless `name` is given."""
        from trainlane.pipelines.argo.workflow import workflow
        from trainlane.pipelines.packing import pack

        loaded.require_complete()
        return self.create(workflow(pack(loaded, upload=True), loaded.plan, name))

    def apply(self, loaded: LoadedPipeline) -> list[Change]:
        """Publish the pipeline for the Argo UI, and bring its schedule in line with the file."""
        from trainlane.pipelines.argo.cron import cron_workflow
        from trainlane.pipelines.argo.workflow import workflow_template
        from trainlane.pipelines.packing import pack

        loaded.require_complete()
        bundle = pack(loaded, upload=True)
        return publish(
            self.transport,
            workflow_template(bundle, loaded.plan),
            cron_workflow(bundle.cluster, loaded.plan.pipeline),
        )

    def create(self, workflow: Manifest) -> str:
        """Start any Workflow. It is sent once, since a second try could start a second run."""
        metadata = {**workflow["metadata"], "namespace": self.cluster.namespace}
        try:
            created = self.transport.create({**workflow, "metadata": metadata})
        except TransientError as error:
            raise WorkError(f"{error}; if the request did arrive, `trainlane list` shows the run") from None
        self._reached = True
        return str(created["metadata"]["name"])

    def state(self, run: str) -> RunState:
        if workflow := self._workflow(run):
            return run_state(workflow)
        if state := self.stored and self.stored.state(run):
            return state
        raise self._unknown(run)

    def jobs(self, state: RunState) -> list[JobState]:
        return self._jobs.states(state)

    def watch(self, run: str) -> Iterator[RunState]:
        """Yield each new state, up to the last. The longer a run is quiet, the less often it is polled."""
        state = with_reconnect(partial(self.state, run), self._reached)
        quiet_since = time.monotonic()
        yield state
        while state.workflow and not state.ended:
            time.sleep(min(LONGEST_POLL_S, max(SHORTEST_POLL_S, (time.monotonic() - quiet_since) / 20)))
            workflow = with_reconnect(partial(self._get_surely, state.workflow))
            newer = run_state(workflow) if workflow else self._deleted(state)
            if newer != state:
                state, quiet_since = newer, time.monotonic()
                yield state

    def wait(self, run: str) -> RunState:
        """Block until the run has ended, well or badly."""
        return next(state for state in self.watch(run) if state.ended)

    def result(self, run: str) -> RunResult | None:
        """Return the result; None while the run goes on, and if it ended before its report."""
        workflow = self._workflow(run)
        if not workflow:
            if self.stored and self.stored.state(run):
                return self.stored.result(run)
            raise self._unknown(run)
        state, summary = run_state(workflow), global_output(workflow, "summary")
        if not (state.ended and state.pipeline and summary):
            return None
        return self._whole(RunResult.parse(summary.encode(), f"the summary of {state.workflow}"))

    def show_logs(self, run: str, selection: Selection, follow: bool, emit: Emit) -> RunState:
        state = self.state(run)
        if state.ended and self._shown_from_store(state, selection, emit):
            return state
        return show_pod_logs(self.transport, self.watch(run) if follow else [state], selection, follow, emit)

    def runs(self, pipeline: str | None = None, *, stored_too: bool = False) -> list[RunState]:
        selector = f"{PIPELINE_LABEL}={check_name(pipeline)}" if pipeline else PIPELINE_LABEL
        workflows = sorted(self.transport.find("Workflow", selector), key=_age)
        states = (
            run_state({**item, "status": {**(item.get("status") or {}), "nodes": {}}}) for item in workflows
        )
        found = {state.run: state for state in states}
        if stored_too:
            if not self.stored:
                raise InputError(
                    "--all reads the store, and the cluster file names none; add `store: oss://...`"
                )
            gone = self.stored.states(sorted(set(self.stored.names()) - found.keys()))
            found |= {state.run: state for state in gone if pipeline in (None, state.pipeline)}
        return sorted(found.values(), key=lambda state: state.started_at or "")

    def stop(self, run: str) -> RunState:
        """Ask Argo to stop a run, and return its state from before. `wait` returns once its jobs are gone."""
        state = self.state(run)
        if state.workflow and not state.ended:
            self.transport.stop(state.workflow)
        return state

    def remove_leftovers(self, state: RunState) -> list[str]:
        """Delete and name the jobs that an ended run's exit handler did not, as after `argo terminate`."""
        from trainlane.steps.train.backends.choose import choose_platform

        cleaned = any(step.name == "clean-up" and step.status == "succeeded" for step in state.steps)
        if cleaned or state.status == "succeeded" or not (state.workflow and state.pipeline):
            return []
        workflow = self.transport.get("Workflow", state.workflow)
        if workflow is None:
            return []
        platform = choose_platform(self.cluster)
        try:
            return platform.clean_up(Owner(uid=workflow["metadata"]["uid"], workflow=state.workflow))
        except TrainlaneError as error:
            raise WorkError(
                f"{state.run} has ended, but its exit handler did not clean up, and this machine cannot: "
                f"{error}; if it has left jobs, {platform.manual_clean_up}"
            ) from None

    def resume(self, run: str) -> str:
        """Start a Workflow that does what the run left undone, and return that Workflow's name."""
        from trainlane.configs.resolve.resolver import resolve
        from trainlane.pipelines.argo.workflow import workflow

        state = self.state(run)
        if not state.ended:
            raise InputError(
                f"{state.run} is still {state.status}; wait for it, or `trainlane stop {state.run}`"
            )
        if not state.pipeline:
            raise InputError(f"{run} was not made from a pipeline file; `argo retry {run}` runs it again")
        bundle = self.bundle(state).model_copy(update={"resumes": state.run})
        return self.create(workflow(bundle, resolve(bundle)))

    def bundle(self, state: RunState) -> Bundle:
        """Return what a run was asked."""
        from trainlane.pipelines.argo.workflow import bundle_of

        if old := state.workflow and self.transport.get("Workflow", state.workflow):
            return bundle_of(old)
        if record := self.stored and self.stored.record(state.run):
            return record.bundle
        raise WorkError(f"the Workflow of {state.run} is gone, and the store has no run.json for it")

    def link(self, state: RunState) -> str | None:
        return self.transport.link("Workflow", state.workflow) if state.workflow else None

    def location(self, result: RunResult) -> str:
        return result.store or ""

    def _shown_from_store(self, state: RunState, selection: Selection, emit: Emit) -> bool:
        """Emit the logs from the store, if it has them. A kubelet keeps only a log's last megabytes."""
        if not (state.pipeline and self.cluster.store) or (state.workflow and state.status == "stopped"):
            return False
        try:
            return bool(self.stored and show_stored_logs(self.stored, state.run, selection, emit))
        except TrainlaneError as error:
            if not state.workflow:
                raise
            _log.warning("%s; reading the pods' logs instead", error)
            return False

    def _workflow(self, run: str) -> Manifest | None:
        """Return the newest Workflow that resumes the run, else the one of that name."""
        resumed = self.transport.find("Workflow", f"{RUN_LABEL}={check_name(run)}")
        self._reached = True
        newest = max(resumed, key=_age)["metadata"]["name"] if resumed else run
        return self.transport.get("Workflow", newest)

    def _get_surely(self, name: str) -> Manifest | None:
        """Return the Workflow, or None only if it has really been deleted.

        A starting API server answers 404 for a whole kind, and only a list shows that this is no deletion.
        """
        if workflow := self.transport.get("Workflow", name):
            return workflow
        self.transport.find("Workflow", f"{RUN_LABEL}={name}")
        return self.transport.get("Workflow", name)

    def _deleted(self, state: RunState) -> RunState:
        return RunState(
            state.run, state.pipeline, "stopped", state.started_at, message="its Workflow was deleted"
        )

    def _whole(self, summary: RunResult) -> RunResult:
        """Return the store's full result in place of the Workflow's summary, if both are of one try."""
        try:
            whole = self.stored and self.stored.result(summary.run)
        except TrainlaneError as error:
            if summary.left_out:
                _log.warning("%s; so these are only the points that fit in the Workflow", error)
            return summary
        return whole if whole and whole.finished_at == summary.finished_at else summary

    def _unknown(self, run: str) -> InputError:
        places = self.place + (f" or {self.cluster.store}" if self.stored else "")
        return InputError(f"there is no run {run} in {places}; `trainlane list` shows the runs")


def _age(workflow: Manifest) -> str:
    return str(workflow["metadata"].get("creationTimestamp", ""))
