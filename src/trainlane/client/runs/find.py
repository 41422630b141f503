"""Decides whether a command means the runs on Argo or those of this machine, and which run `latest` is."""

import os
import re
from pathlib import Path

from trainlane.analysis.load_results import LATEST
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.local_runs import LocalRuns
from trainlane.client.runs.protocol import Runs
from trainlane.configs.errors import InputError, TrainlaneError
from trainlane.configs.problems import closest
from trainlane.configs.schema.cluster import Cluster
from trainlane.core import clock

# How the local engine ends a run's name. Argo's names end in five characters or a time stamp.
_LOCAL_NAME = re.compile(r".*-\d{3,5}-\d{5,7}(-\w*)?")


def find_runs(cluster: Cluster | None, local: LocalRuns) -> Runs:
    """Return Argo if a cluster or server is named, or if there is a kubeconfig and no local volume."""
    on_argo = _names_argo(cluster) or (_has_kubeconfig() and not local.volume.is_dir())
    return ArgoRuns(cluster) if on_argo else local


def find_run(
    run: str, cluster: Cluster | None, local: LocalRuns, *, cluster_is_given: bool
) -> tuple[Runs, str]:
    """Return where the run is, and its name. The local volume is searched first, then Argo."""
    if run == LATEST:
        return _latest_anywhere(cluster, local, cluster_is_given)
    names = local.names()
    if run in names or not (_names_argo(cluster) or _has_kubeconfig()):
        return local, run
    if cluster_is_given or not names:
        return ArgoRuns(cluster), run
    if _LOCAL_NAME.fullmatch(run) or closest(run, names, cutoff=0.85):
        return local, run
    try:
        argo = ArgoRuns(cluster)
        argo.state(run)
    except TrainlaneError as error:
        if _names_argo(cluster):
            raise type(error)(f"{local.unknown(run)}\nOn Argo: {error}") from None
        raise InputError(f"{local.unknown(run)}\nFor a run on Argo, give --cluster") from None
    return argo, run


def latest(runs: Runs) -> str:
    """Return the name of the run that started last, whether or not it has ended."""
    if states := runs.runs():
        return states[-1].run
    raise InputError(f"there are no runs in {runs.place}, so none is the latest")


def _latest_anywhere(cluster: Cluster | None, local: LocalRuns, cluster_is_given: bool) -> tuple[Runs, str]:
    here = [] if cluster_is_given else local.runs()
    if not here:
        runs = find_runs(cluster, local)
        return runs, latest(runs)
    if _names_argo(cluster):
        argo = ArgoRuns(cluster)
        try:
            there = argo.runs()
        except TrainlaneError as error:
            raise type(error)(
                f"{error}; for this machine's latest run, give --volume {local.volume}"
            ) from None
        ours, theirs = here[-1].started_at, there[-1].started_at if there else None
        if theirs and (not ours or clock.parse(theirs) > clock.parse(ours)):
            return argo, there[-1].run
    return local, here[-1].run


def _names_argo(cluster: Cluster | None) -> bool:
    return bool(cluster or os.environ.get("ARGO_SERVER"))


def _has_kubeconfig() -> bool:
    return bool(os.environ.get("KUBECONFIG") or Path("~/.kube/config").expanduser().exists())
