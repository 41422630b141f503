"""A sweep over several clusters as one run, for every command that takes a RUN."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from trainlane.client.clusters.sweep import ClusterSweep, Shard, start_sweep
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.job_states import JobSpecs, JobState
from trainlane.client.runs.logs import Emit, Selection
from trainlane.client.runs.protocol import Log, RunningJob, Runs
from trainlane.client.runs.receive_files import Copied
from trainlane.client.runs.states import RunState, RunStatus
from trainlane.configs.errors import InputError, WorkError
from trainlane.core.records.contracts import run_folder
from trainlane.core.records.results import RunResult
from trainlane.pipelines.rerun import Rerun
from trainlane.steps.volume_files import JobPath

_log = logging.getLogger(__name__)


class SweepRuns(Runs):
    """A place whose only run is the sweep. Its joined report is written to `volume`, for `report` to find."""

    def __init__(self, sweep: ClusterSweep, volume: Path) -> None:
        self._sweep, self._volume, self._location = sweep, volume.absolute(), ""
        self.place = "the clusters " + " and ".join(shard.cluster for shard in sweep.shards)

    def runs(self, pipeline: str | None = None, *, stored_too: bool = False) -> list[RunState]:
        return [self.last_seen()]

    def state(self, run: str) -> RunState:
        self._sweep.update(lambda shard: shard.runs.state(shard.run))
        return self.last_seen()

    def last_seen(self) -> RunState:
        """Return the state that its shards were last seen in. Success also needs the joined result's."""
        shards = tuple(map(_shard_state, self._sweep.shards))
        statuses = {shard.status for shard in shards}
        status: RunStatus = "stopped" if "stopped" in statuses else "failed"
        if not all(shard.ended for shard in shards):
            status = "running"
        elif statuses == {"succeeded"} and self._joined.status == "succeeded":
            status = "succeeded"
        ends = [shard.finished_at for shard in shards if shard.finished_at and status != "running"]
        return RunState(
            run=self._sweep.name,
            pipeline=next((shard.pipeline for shard in shards if shard.pipeline), None),
            status=status,
            started_at=min((shard.started_at for shard in shards if shard.started_at), default=None),
            finished_at=max(ends, default=None),
            message="; ".join(f"{it.cluster}: {it.message}" for it in shards if it.message) or None,
            steps=tuple(replace(step, cluster=shard.cluster) for shard in shards for step in shard.steps),
            shards=shards,
        )

    def watch(self, run: str) -> Iterator[RunState]:
        watches = {shard.cluster: shard.runs.watch(shard.run) for shard in self._sweep.shards}
        while True:
            self._sweep.update(lambda shard: next(watches[shard.cluster], shard.state))
            yield (state := self.last_seen())
            if state.ended:
                return

    def jobs(self, state: RunState) -> list[JobState]:
        return [job for runs, shard in self._reached() for job in runs.jobs(shard)]

    def job_specs(self, state: RunState) -> JobSpecs:
        return {key: job for runs, shard in self._reached() for key, job in runs.job_specs(shard).items()}

    def running_jobs(self, state: RunState) -> list[RunningJob]:
        return [job for runs, shard in self._reached() for job in runs.running_jobs(shard)]

    def result(self, run: str) -> RunResult | None:
        from trainlane.pipelines.local import make_volume
        from trainlane.steps.report.step import write_report

        if not self.last_seen().ended:
            return None
        try:
            make_volume(self._volume)
            write_report(self._joined, self._volume / run_folder(run))
            self._location = str(self._volume / run_folder(run))
        except OSError as error:
            _log.warning("cannot write the report in %s: %s", self._volume, error.strerror)
        return self._joined

    def location(self, result: RunResult) -> str:
        return self._location

    def show_logs(self, run: str, selection: Selection, follow: bool, emit: Emit) -> RunState:
        self._sweep.update(
            lambda shard: shard.runs.show_logs(shard.run, selection, follow, emit), in_turn=not follow
        )
        return self.last_seen()

    def copy(self, source: JobPath, folder: Path, log: Log) -> Copied:
        wanted = Selection(source.point, source.checked().parts[0])
        found = [it for it in self._reached() if any(wanted.has(*key) for key in it[0].job_specs(it[1]))]
        if len(found) != 1:
            names = " or ".join(shard.run for shard in self._sweep.shards)
            raise InputError(f"{len(found)} clusters have such a job; give --point, or the run {names}")
        ((runs, shard),) = found
        return runs.copy(source.model_copy(update={"run": shard.run}), folder, log)

    def stop(self, run: str) -> RunState:
        self._sweep.update(lambda shard: shard.runs.stop(shard.run))
        return self.last_seen()

    def remove_leftovers(self, state: RunState) -> list[str]:
        return [name for runs, shard in self._reached() for name in runs.remove_leftovers(shard)]

    def resume(self, run: str, changes: Mapping[str, str], log: Log) -> RunState:
        for _, shard in self._reached():
            shard.require_ended()
        self._sweep.update(lambda shard: shard.runs.resume(shard.run, changes, log))
        return self.last_seen()

    def rerun(self, run: str, new: Rerun, log: Log) -> RunState:
        """The new sweep becomes this place's only run."""
        pipelines = [runs.rerun_of(shard, new) for runs, shard in self.parts()]
        self._sweep = start_sweep(pipelines, log)
        self.__dict__.pop("_joined", None)
        return self.last_seen()

    def parts(self) -> list[tuple[ArgoRuns, RunState]]:
        """Return each cluster's run, or raise if one cannot be reached."""
        if lost := [f"{shard.cluster}: {shard.error}" for shard in self._sweep.shards if shard.error]:
            raise WorkError("; ".join(lost))
        return self._reached()

    @cached_property
    def _joined(self) -> RunResult:
        from trainlane.client.clusters.result import joined_result

        return joined_result(self._sweep)

    def _reached(self) -> list[tuple[ArgoRuns, RunState]]:
        return [(shard.runs, shard.state) for shard in self._sweep.shards if shard.state and not shard.error]


def _shard_state(shard: Shard) -> RunState:
    state = shard.state
    if shard.error or not state:
        state = RunState(shard.run, None, "unreachable", message=shard.error)
    return replace(state, cluster=shard.cluster, namespace=shard.runs.cluster.namespace)
