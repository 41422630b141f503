"""Finds what a command's arguments mean: where a run is, which is `latest`, and which of its jobs run."""

import os
from pathlib import Path

from trainlane.analysis.load_results import LATEST
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.local_runs import LocalRuns
from trainlane.client.runs.logs import Selection
from trainlane.client.runs.protocol import RunningJob, Runs
from trainlane.configs.errors import InputError, TrainlaneError, WorkError
from trainlane.configs.schema.cluster import Cluster


def find_runs(cluster: Cluster | None, local: LocalRuns) -> Runs:
    """Return Argo if a cluster or server is named, or if there is a kubeconfig and no local volume."""
    on_argo = _names_argo(cluster) or (_has_kubeconfig() and not local.volume.is_dir())
    return ArgoRuns(cluster) if on_argo else local


def find_run(
    run: str, cluster: Cluster | None, local: LocalRuns, *, cluster_is_given: bool
) -> tuple[Runs, str]:
    """Return where the run is, and its name. The local volume is searched first, then Argo."""
    names = local.names()
    if run == LATEST:
        runs = find_runs(cluster, local)
        if runs is local or cluster_is_given or not names:
            return latest(runs)
        try:
            return latest(local, runs)
        except TrainlaneError as error:
            raise type(error)(f"{error}; for the latest local run, give --volume {local.place}") from None
    if run in names or not (_names_argo(cluster) or _has_kubeconfig()):
        return local, run
    if cluster_is_given or not names:
        return ArgoRuns(cluster), run
    try:
        argo = ArgoRuns(cluster)
        argo.state(run)
    except TrainlaneError as error:
        if _names_argo(cluster):
            raise type(error)(f"{local.unknown(run)}\nOn Argo: {error}") from None
        raise InputError(f"{local.unknown(run)}\nFor a run on Argo, give --cluster") from None
    return argo, run


def latest(*places: Runs) -> tuple[Runs, str]:
    """Return the run that started last in any of these places, whether or not it has ended."""
    found = [(runs, state) for runs in places for state in runs.runs()[-1:]]
    if not found:
        raise InputError(f"there are no runs in {places[-1].place}, so none is the latest")
    runs, state = max(found, key=lambda each: each[1].start_time)
    return runs, state.run


def find_running_jobs(runs: Runs, run: str, selection: Selection) -> list[RunningJob]:
    """Return the selected jobs whose train step is running, or raise."""
    state = runs.state(run)
    if state.ended:
        raise WorkError(
            f"{state.run} has ended, so no job is running; `trainlane status {state.run}` shows how, and "
            "`trainlane cp` fetches what it wrote"
        )
    if not (running := runs.running_jobs(state)):
        raise WorkError(f"no job of {state.run} is running now; `trainlane status {state.run}` shows why")
    if not (chosen := [job for job in running if selection.has(job.point, job.job)]):
        raise InputError(f"no such job of {state.run} is running; {_choices(running)}")
    return chosen


def find_one_running_job(runs: Runs, run: str, selection: Selection) -> RunningJob:
    """Return the one selected job, or raise. Jobs that wait to start count only if all of them do."""
    jobs = find_running_jobs(runs, run, selection)
    waiting = {(job.point, job.job) for job in runs.jobs(runs.state(run)) if job.waiting}
    jobs = [job for job in jobs if (job.point, job.job) not in waiting] or jobs
    if len(jobs) > 1:
        raise InputError(f"{len(jobs)} jobs of {run} are running; {_choices(jobs)}")
    return jobs[0]


def _choices(jobs: list[RunningJob]) -> str:
    return "choose among:" + "".join(f"\n  --point {job.point} --job {job.job}" for job in jobs)


def _names_argo(cluster: Cluster | None) -> bool:
    return bool(cluster or os.environ.get("ARGO_SERVER"))


def _has_kubeconfig() -> bool:
    return bool(os.environ.get("KUBECONFIG") or Path("~/.kube/config").expanduser().exists())
