"""What a run's jobs were asked to be, for commands that must know a job's kind or its devices."""

from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.protocol import Runs
from trainlane.client.runs.states import RunState
from trainlane.configs.plan import JobSpec
from trainlane.configs.resolve.resolver import resolve
from trainlane.core.records.contracts import REQUEST_FILE, JobRequest, run_folder


class JobSpecs:
    def __init__(self, runs: Runs, state: RunState) -> None:
        self._specs: dict[tuple[str, str], JobSpec] = {}
        if runs.volume:
            paths = (runs.volume / run_folder(state.run)).glob(f"*/*/{REQUEST_FILE}")
            self._specs = {(each.point, each.job.name): each.job for each in map(JobRequest.require, paths)}
        elif state.pipeline:
            assert isinstance(runs, ArgoRuns)
            points = resolve(runs.bundle(state)).runnable
            self._specs = {(point.id, name): job for point in points for name, job in point.jobs.items()}

    def get(self, point: str, job: str) -> JobSpec | None:
        """Return the job; None in somebody's own Workflow. A `once` job is found under any point."""
        shared = (spec for spec in self._specs.values() if spec.once and spec.name == job)
        return self._specs.get((point, job)) or next(shared, None)
