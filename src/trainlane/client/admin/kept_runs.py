"""Which runs and checkpoints `prune` keeps, and why."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from trainlane.client.admin.volume_usage import UsageIndex, VolumeRun, bytes_in, real_folders
from trainlane.core import clock
from trainlane.core.records import contracts
from trainlane.core.records.contracts import JobRequest
from trainlane.core.records.results import JobResult, RunResult

RECENT = "it is newer than --older-than"
NAMED = "--keep-run names it"
# A job that wrote this many times less than before, as in a dry run, has not replaced its model.
_FAR_LESS = 10


@dataclass(frozen=True)
class Policy:
    older_than: timedelta
    """For inputs too: a run that is being prepared, or somebody's own DAG, has no record of what it uses."""
    keep: int
    """The newest runs of each pipeline that stay, however old."""
    checkpoints_older_than: timedelta
    unfinished: bool = False
    """Also remove old runs that never reported, as after `argo terminate`. They may still be running."""
    keep_runs: Collection[str] = ()
    store_older_than: timedelta | None = None
    """None leaves the store alone."""


class KeptRuns:
    def __init__(self, volume: Path, runs: Sequence[VolumeRun], policy: Policy) -> None:
        self._volume, self._policy, self._runs = volume, policy, runs
        self._readers = UsageIndex(runs)
        newest_first = sorted(runs, key=lambda run: run.started, reverse=True)
        self._successes = _newest_successes(volume, newest_first)
        self.why: dict[str, str] = {}
        """By the run's path."""
        newer: Counter[str] = Counter()
        for run in newest_first:
            if why := self._own_reason(run, newer[run.pipeline]):
                self.why[run.path] = why
            newer[run.pipeline] += 1
        while needed := self._needed([run.path for run in runs if run.path not in self.why]):
            self.why |= needed

    def readers_of(self, path: str) -> set[str]:
        """Return the kept runs that read this path of the volume."""
        return self._readers.of(path) & self.why.keys()

    def why_others_need(self, path: str) -> str | None:
        return self._needed([path]).get(path)

    def may_hold_only_model(self, path: str) -> bool:
        """Return whether a run has files that no newer one replaces. A `once` job's are not in its folder."""
        folders = (
            folder
            for part in contracts.JOB_FOLDERS
            for folder in real_folders(self._volume / path, f"*/*/{part}")
        )
        return path in self._successes and any(bytes_in(self._volume / path / it) for it in folders)

    def why_checkpoints_stay(self, run: VolumeRun, path: str) -> str | None:
        """Return why a kept run's folder of checkpoints stays, however old it is."""
        job = (self._volume / path).parent
        if not _success_in(job):
            return "the job has not succeeded, and `resume` continues from them"
        if readers := self.readers_of(path) - {run.path}:
            return f"{Path(min(readers)).name} reads them"
        for other in job.parent.iterdir():
            request = JobRequest.load_intact(other / contracts.REQUEST_FILE) if other.is_dir() else None
            reads = request and any(given.path == path for given in request.inputs.values())
            if reads and not _success_in(other):
                return f"the job {other.name} reads them, and has not succeeded"
        if Path(run.path).name in self._policy.keep_runs:
            return NAMED
        if run.path in self._successes:
            return "they may be the only copy of its pipeline's newest model"
        return None

    def _own_reason(self, run: VolumeRun, newer: int) -> str | None:
        policy = self._policy
        if run.damage:
            return "its record is damaged"
        if run.state == "running":
            return "it is running"
        if run.state == "unknown" and not policy.unfinished:
            return "it has not reported, so it may be running"
        if run.path in self._successes:
            return self._successes[run.path]
        if Path(run.path).name in policy.keep_runs:
            return NAMED
        if clock.now() - run.last_active < policy.older_than:
            return RECENT
        return f"it is among its pipeline's newest {policy.keep}" if newer < policy.keep else None

    def _needed(self, paths: Sequence[str]) -> dict[str, str]:
        """Return those of these runs that another, kept run needs."""
        kept = (run for run in self._runs if run.path in self.why)
        compared = {name: Path(run.path).name for run in kept for name in run.baseline_names}
        needed = {}
        for path in paths:
            if user := compared.get(Path(path).name):
                needed[path] = f"it is the parity baseline of {user}"
            elif readers := self.readers_of(path) - {path}:
                needed[path] = f"{Path(min(readers)).name} reads it"
        return needed


def _newest_successes(volume: Path, newest_first: Sequence[VolumeRun]) -> dict[str, str]:
    """Return the runs that may hold a pipeline's newest model, each with the reason.

    Names do not tell which files are a model. A run that lacks its report may yet fail, so it replaces none.
    """
    found, settled, withheld = dict[str, str](), set[str](), set[str]()
    largest = Counter[tuple[str, str, str]]()
    for run in (run for run in newest_first if not run.damage):
        folder = volume / run.path
        if result := RunResult.load_intact(folder / contracts.RESULTS_FILE):
            jobs = {
                folder / point.id / name: whole_success(job)
                for point in result.points
                for name, job in point.jobs.items()
            }
        else:
            jobs = {it.parent: _success_in(it.parent) for it in folder.glob(f"*/*/{contracts.REQUEST_FILE}")}
        lacks_report = not result and (folder / contracts.RUN_FILE).exists()  # a hand-written DAG has neither
        for place in (path for path, job in jobs.items() if job and not (job.withheld or job.once)):
            for part in ("output", "checkpoints"):
                key, size = (run.pipeline, place.name, part), bytes_in(place / part)
                if size > largest[key] * _FAR_LESS:
                    found.setdefault(run.path, f"no newer run replaces the {part} of its job {place.name}")
                if not lacks_report:
                    largest[key] = max(largest[key], size)
        succeeded = all(jobs.values()) and (result.status == "succeeded" if result else jobs)
        if run.pipeline in settled or not succeeded:
            continue
        is_whole = not any(job and job.withheld for job in jobs.values())
        if lacks_report:
            found[run.path] = "its jobs have succeeded, and it lacks only its report"
            continue
        if run.pipeline not in withheld:
            found[run.path] = "it is its pipeline's newest success"
        elif is_whole:
            found[run.path] = "the output of its pipeline's newer successes is withheld"
        (settled if is_whole else withheld).add(run.pipeline)
    return found


def whole_success(job: JobResult | None) -> JobResult | None:
    """Return the job if it has succeeded, and neither `max_steps` nor `--explain` has shortened it."""
    return job if job and job.status == "succeeded" and not (job.cut_short or job.explanation) else None


def _success_in(folder: Path) -> JobResult | None:
    return whole_success(JobResult.load_intact(folder / contracts.RESULT_FILE))
