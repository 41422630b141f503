"""Run names for the shell's completion."""

import threading
from contextlib import suppress

import click

from trainlane.cli.options import LOCAL_VOLUME, given_clusters
from trainlane.configs.errors import TrainlaneError

# The shell stands still meanwhile, so a cluster that is slower adds no names.
_LONGEST_WAIT_S = 3


def complete_run(context: click.Context, _argument: click.Parameter, typed: str) -> list[str]:
    """Return the names on the local volume and on Argo, or only those of the place that is given."""
    from trainlane.analysis.load_results import LATEST
    from trainlane.client.runs.find import find_runs
    from trainlane.client.runs.local_runs import LocalRuns
    from trainlane.configs.loading.cluster_file import load_cluster
    from trainlane.core.storage.open import open_store

    place = context.params.get("volume") or context.params.get("location")
    with context.scope(cleanup=False):
        clusters = given_clusters()
    names = [LATEST]

    def gather() -> None:
        with suppress(TrainlaneError, OSError):
            if place or not clusters:
                names.extend(open_store(str(place or LOCAL_VOLUME)).children("runs"))
            for cluster in () if place else clusters or [None]:
                runs = find_runs(load_cluster(cluster), local := LocalRuns(LOCAL_VOLUME))
                names.extend(state.run for state in (() if runs is local else runs.runs()))

    asking = threading.Thread(target=gather, daemon=True)
    asking.start()
    asking.join(_LONGEST_WAIT_S)
    return sorted({name for name in list(names) if name.startswith(typed)})
