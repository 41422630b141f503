"""Submitting, following and steering runs on Argo."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from trainlane.analysis.runs.main_result import main_result
from trainlane.client.argo.apply import Change, publish
from trainlane.client.argo.connection import connect, with_namespace
from trainlane.client.argo.proven import is_proven
from trainlane.client.argo.reconnect import with_reconnect
from trainlane.client.argo.transport import Manifest
from trainlane.client.runs.job_states import ArgoJobs, JobSpecs, JobState
from trainlane.client.runs.logs import Emit, Selection, show_pod_logs, show_stored_logs
from trainlane.client.runs.protocol import Log, RunningJob, Runs
from trainlane.client.runs.stalls import Stalls
from trainlane.client.runs.states import RunState, global_output, is_picked_up, run_state
from trainlane.client.runs.stored_runs import StoredRuns, check_name
from trainlane.configs.errors import InputError, TrainlaneError, TransientError, WorkError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records.contracts import PIPELINE_LABEL, RUN_LABEL, Owner
from trainlane.core.records.results import NOT_STARTED, RunResult
from trainlane.core.storage.open import open_store

if TYPE_CHECKING:
    from trainlane.client.runs.receive_files import Copied
    from trainlane.configs.loading.pipeline_file import LoadedPipeline
    from trainlane.configs.plan import Bundle
    from trainlane.pipelines.rerun import Rerun
    from trainlane.steps.volume_files import JobPath

SHORTEST_POLL_S = 0.5
LONGEST_POLL_S = 5.0

_log = logging.getLogger(__name__)


class ArgoRuns(Runs):
    """One namespace of Argo. With no cluster, `ARGO_*` and the kubeconfig say which."""

    def __init__(self, cluster: Cluster | None = None) -> None:
        self.cluster = with_namespace(cluster)
        """With its namespace resolved. Load pipelines with this one."""
        self.place = f"the namespace {self.cluster.namespace}"
        self.transport = connect(self.cluster)
        self._jobs = ArgoJobs(self.transport)
        self._reached = False
        self._stopped: set[str] = set()

    @cached_property
    def stored(self) -> StoredRuns | None:
        store = self.cluster.store
        return StoredRuns(open_store(store, self.cluster.buckets)) if store else None

    def submit(self, loaded: LoadedPipeline, log: Log, name: str | None = None) -> RunState:
        """Start a run. Argo generates its name, unless `name` is given."""
        from trainlane.pipelines.argo.workflow import workflow
        from trainlane.pipelines.origin import signed
        from trainlane.pipelines.packing import pack

        loaded.require_complete()
        bundle = pack(signed(loaded), upload=True)
        return self.create(workflow(bundle, loaded.plan, name, proven=is_proven(bundle.cluster)), log)

    def apply(self, loaded: LoadedPipeline, *, force: bool = False, dry_run: bool = False) -> list[Change]:
        """Publish the pipeline for the Argo UI, and bring its schedule in line with the file."""
        from trainlane.pipelines.argo.cron import cron_workflow
        from trainlane.pipelines.argo.workflow import workflow_template
        from trainlane.pipelines.origin import signed
        from trainlane.pipelines.packing import pack

        loaded.require_complete()
        bundle = pack(signed(loaded), upload=not dry_run)
        return publish(
            self.transport,
            workflow_template(bundle, loaded.plan),
            cron_workflow(bundle.cluster, loaded.plan.pipeline),
            force=force,
            dry_run=dry_run,
        )

    def create(self, workflow: Manifest, log: Log) -> RunState:
        """Start any Workflow. It is sent once, since a second try could start a second run."""
        metadata = {**workflow["metadata"], "namespace": self.cluster.namespace}
        try:
            created = self.transport.create({**workflow, "metadata": metadata})
        except TransientError as error:
            raise WorkError(f"{error}; if the request did arrive, `trainlane list` shows the run") from None
        self._reached = True
        state = self._state(created)
        log(f"Submitted {state.name} to {self.place}" + (f"\n  {state.url}" if state.url else ""))
        return state

    def state(self, run: str) -> RunState:
        if workflow := self._workflow(run):
            return self._state(workflow)
        if state := self.stored and self.stored.state(run):
            return state
        raise self._unknown(run)

    def jobs(self, state: RunState) -> list[JobState]:
        return self._jobs.states(state)

    def job_specs(self, state: RunState) -> JobSpecs:
        from trainlane.configs.resolve.resolver import resolve

        points = resolve(self.bundle(state)).runnable if state.pipeline else []
        return {(point.id, name): job for point in points for name, job in point.jobs.items()}

    def running_jobs(self, state: RunState) -> list[RunningJob]:
        from trainlane.client.runs.running_jobs import ClusterJob

        return [
            ClusterJob(
                step.point, step.job, step.pods[-1], self.cluster, state, partial(self.job_specs, state)
            )
            for step in state.steps
            if step.job and step.status == "running"
        ]

    def watch(self, run: str) -> Iterator[RunState]:
        """The longer a run's state stays the same, the less often it is polled.

        It terminates a run whose first pod can never start, and one that `stop` alone does not end.
        """
        stalls = Stalls()
        state = with_reconnect(partial(self.state, run), self._reached)
        quiet_since = time.monotonic()
        yield state
        while state.workflow and not state.ended:
            time.sleep(min(LONGEST_POLL_S, max(SHORTEST_POLL_S, (time.monotonic() - quiet_since) / 20)))
            workflow = with_reconnect(partial(self._get_surely, state.workflow))
            gone = RunState(state.run, state.pipeline, "stopped", state.started_at)
            newer = self._state(workflow) if workflow else replace(gone, message="its Workflow was deleted")
            if newer != state:
                state, quiet_since = newer, time.monotonic()
            stopped = state.name in self._stopped
            if (stopped or state.pipeline) and stalls.is_stuck(state, stopped):
                with suppress(TrainlaneError):  # whoever may only read runs goes on watching
                    self.transport.stop(state.name, terminate=True)
            yield stalls.explained(state)

    def result(self, run: str) -> RunResult | None:
        workflow = self._workflow(run)
        if not workflow:
            return self.stored.result(run) if self.stored else None
        state, summary = run_state(workflow), global_output(workflow, "summary")
        if state.ended and not state.pipeline:
            return self._of_own_dag(state)
        if not (state.ended and summary):
            return None
        return self._whole(RunResult.parse(summary.encode(), f"the summary of {state.workflow}"))

    def show_logs(self, run: str, selection: Selection, follow: bool, emit: Emit) -> RunState:
        state = self.state(run)
        if state.ended and self._shown_from_store(state, selection, emit):
            return state
        return show_pod_logs(self.transport, self.watch(run) if follow else [state], selection, follow, emit)

    def copy(self, source: JobPath, folder: Path, log: Log) -> Copied:
        from trainlane.client.runs.copy import copy_from_cluster

        check_name(source.run)
        with suppress(InputError):  # the volume may keep a run that Argo and the store do not know
            source = source.model_copy(update={"run": self.state(source.run).run})
        return copy_from_cluster(self.transport, self.cluster, source, folder, log)

    def runs(self, pipeline: str | None = None, *, stored_too: bool = False) -> list[RunState]:
        selector = f"{PIPELINE_LABEL}={check_name(pipeline)}" if pipeline else PIPELINE_LABEL
        workflows = sorted(self.transport.find("Workflow", selector), key=_age)
        found = {state.run: state for state in map(_listed, workflows)}
        if stored_too:
            if not self.stored:
                raise InputError(
                    "--all reads the store, and the cluster file names none; add `store: oss://...`"
                )
            gone = self.stored.states(sorted(set(self.stored.names()) - found.keys()))
            found |= {state.run: state for state in gone if pipeline in (None, state.pipeline)}
        return sorted(found.values(), key=lambda state: state.start_time)

    def stop(self, run: str) -> RunState:
        state = self.state(run)
        if state.workflow and not state.ended:
            self.transport.stop(state.workflow)
            self._stopped.add(state.workflow)
        return state

    def remove_leftovers(self, state: RunState) -> list[str]:
        """The exit handler leaves jobs behind if it does not run, as after `argo terminate`."""
        from trainlane.steps.train.backends.choose import choose_platform

        cleaned = any(step.name == "clean-up" and step.status == "succeeded" for step in state.steps)
        if cleaned or state.status == "succeeded" or not (state.workflow and state.pipeline):
            return []
        workflow = self.transport.get("Workflow", state.workflow)
        if workflow is None or not is_picked_up(workflow):
            return []
        if state.steps and not any(step.job for step in state.steps):
            return []
        platform = choose_platform(self.cluster)
        try:
            return platform.clean_up(Owner(uid=workflow["metadata"]["uid"], workflow=state.workflow))
        except TrainlaneError as error:
            raise WorkError(
                f"{state.run} has ended, but its exit handler did not clean up, and this machine cannot: "
                f"{error}; if it has left jobs, {platform.manual_clean_up}"
            ) from None

    def resume(self, run: str, changes: Mapping[str, str], log: Log) -> RunState:
        from trainlane.configs.resolve.amendments import amend
        from trainlane.pipelines.argo.workflow import workflow

        state = self.state(run)
        state.require_ended()
        if self._is_own_dag(state):
            again = f"`argo retry {run}` runs what is left" if state.workflow else "submit its file again"
            raise InputError(f"{run} was not made from a pipeline file; {again}")
        bundle, plan = amend(self.bundle(state).model_copy(update={"resumes": state.run}), changes)
        return self.create(workflow(bundle, plan, proven=is_proven(bundle.cluster)), log)

    def rerun(self, run: str, new: Rerun, log: Log) -> RunState:
        loaded = self.rerun_of(self.state(run), new)
        if loaded.bundle.sharding and loaded.bundle.sharding.sweep:
            others = " ".join(f"--cluster {name}" for name in loaded.bundle.sharding.accelerators)
            raise InputError(f"{run} is one part of a sweep over clusters; rerun all of it, with {others}")
        return self.submit(loaded, log)

    def rerun_of(self, state: RunState, new: Rerun) -> LoadedPipeline:
        """Return the pipeline of a rerun, with today's cluster file: the run's own may name an old image."""
        if self._is_own_dag(state):
            raise InputError(f"{state.run} was not made from a pipeline file; submit its file again")
        earlier = self.bundle(state)
        if earlier.base is not None:
            raise InputError(f"{state.run} was a local run; rerun it on its machine, or `submit` its file")
        if earlier.cluster.name == self.cluster.name:
            earlier = earlier.model_copy(update={"cluster": self.cluster})
        return new.of(state.run, earlier)

    def bundle(self, state: RunState) -> Bundle:
        """Return the bundle that a run was started with."""
        from trainlane.pipelines.argo.workflow import bundle_of

        if old := state.workflow and self.transport.get("Workflow", state.workflow):
            return bundle_of(old)
        if record := self.stored and self.stored.record(state.run):
            return record.bundle
        raise WorkError(f"the Workflow of {state.run} is gone, and the store has no run.json for it")

    def location(self, result: RunResult) -> str:
        return result.store or ""

    def _is_own_dag(self, state: RunState) -> bool:
        record = self.stored.record(state.run) if self.stored and not state.workflow else None
        return not state.pipeline or bool(record and record.own_dag)

    def _state(self, workflow: Manifest) -> RunState:
        return run_state(workflow, self.transport.link("Workflow", workflow["metadata"]["name"]))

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

    def _of_own_dag(self, state: RunState) -> RunResult | None:
        """Return what the components have stored for somebody's own Workflow, if it calls `train`."""
        if not any(f"{state.name}-train-" in pod for step in state.steps for pod in step.pods):
            return None
        try:
            return self.stored.result(state.run) if self.stored else None
        except TrainlaneError as error:
            _log.warning("%s; so its results are not shown", error)
            return None

    def _whole(self, summary: RunResult) -> RunResult:
        """Return the store's full result in place of the Workflow's summary, if both are of one report."""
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


def _listed(workflow: Manifest) -> RunState:
    state = run_state({**workflow, "status": {**(workflow.get("status") or {}), "nodes": {}}})
    with suppress(WorkError):  # `status` says what is wrong with it
        if state.ended and (summary := global_output(workflow, "summary")):
            result = RunResult.parse(summary.encode(), state.name)
            return replace(state, origin=result.origin or state.origin, main_result=main_result(result))
    if state.status == "failed" and not global_output(workflow, "run"):
        return replace(state, main_result=NOT_STARTED)
    return state


def _age(workflow: Manifest) -> str:
    return str(workflow["metadata"].get("creationTimestamp", ""))
