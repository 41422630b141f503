from datetime import timedelta
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from trainlane.cli.options import LOCAL_VOLUME, duration
from trainlane.cli.output import json_option, log, print_json, print_table
from trainlane.cli.show_removals import show_removals
from trainlane.client.admin import prune
from trainlane.client.admin.kept_runs import RECENT, Policy
from trainlane.configs.errors import InputError
from trainlane.core.storage.open import open_store
from trainlane.steps.entrypoint.context import parameter


@click.command()
@click.option(
    "--volume",
    type=click.Path(path_type=Path),
    default=LOCAL_VOLUME,
    show_default=True,
    help="Where it is mounted.",
)
@click.option(
    "--cluster", metavar="C", help="Free this cluster's volume, in a Workflow. No default cluster counts."
)
@click.option(
    "--older-than",
    type=duration,
    default="30d",
    show_default=True,
    metavar="AGE",
    help="Remove such runs, and inputs unused for as long.",
)
@click.option(
    "--keep",
    type=click.IntRange(0),
    default=3,
    show_default=True,
    help="But keep each pipeline's newest runs.",
)
@click.option(
    "--keep-run", multiple=True, metavar="RUN", help="Keep this run too, with its checkpoints. Repeatable."
)
@click.option(
    "--checkpoints-older-than",
    type=duration,
    default="14d",
    show_default=True,
    metavar="AGE",
    help="Remove the checkpoints of jobs that succeeded in such runs, even if the run is kept.",
)
@click.option(
    "--store-older-than",
    type=duration,
    metavar="AGE",
    help="With --cluster, also remove such runs from the store, once the volume no longer has them.",
)
@click.option("--keep-applied", is_flag=True, hidden=True, help="For the pod of a cluster's `prune`.")
@click.option("--unfinished", is_flag=True, help="Count runs that never reported as ended, not as running.")
@click.option("--yes", is_flag=True, help="Delete. Without it, only show what would go.")
@json_option
def command(
    volume: Path,
    cluster: str | None,
    older_than: timedelta,
    keep: int,
    keep_run: tuple[str, ...],
    checkpoints_older_than: timedelta,
    store_older_than: timedelta | None,
    keep_applied: bool,
    unfinished: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Free the volume of old runs and checkpoints, and of inputs that no kept or running run uses."""
    keep_runs = (*keep_run, *(_needed_by_this_namespace() if keep_applied else ()))
    policy = Policy(older_than, keep, checkpoints_older_than, unfinished, keep_runs, store_older_than)
    if cluster is None:
        outcome = _prune_here(volume, policy, yes)
    elif click.get_current_context().get_parameter_source("volume") == ParameterSource.COMMANDLINE:
        raise InputError("--cluster and --volume name two volumes; give one of them")
    else:
        outcome = _prune_there(cluster, policy, yes)
    if as_json:
        print_json(outcome)
        return
    for warning in outcome.get("warnings", []):
        log(f"warning: {warning}")
    if spared := [each for each in outcome["kept"] if each["why"] != RECENT]:
        print_table(["kept", "why"], ([each["path"], each["why"]] for each in spared))
    if recent := len(outcome["kept"]) - len(spared):
        click.echo(f"kept as newer than --older-than: {recent} run{'s' * (recent != 1)}")
    show_removals(outcome["items"], yes)


def _prune_here(volume: Path, policy: Policy, delete: bool) -> dict[str, Any]:
    cluster = None
    if policy.store_older_than is not None:
        from trainlane.client.admin.volume_command import cluster_of_this_pod

        if not (cluster := cluster_of_this_pod()):
            raise InputError("--store-older-than needs --cluster, whose volume decides what must stay")
    survey = prune.survey(volume, policy, is_known=bool(parameter("workflow")))
    found = [removal for removal in survey.removals if not delete or prune.remove(volume, removal)]
    items: list[dict[str, Any]] = [{"path": it.path, "what": it.what, "bytes": it.bytes} for it in found]
    if cluster and cluster.store:
        from trainlane.client.admin.prune_store import prune_store

        spared = {it.path for it in survey.removals if it.what == "run"} - {it.path for it in found}
        stay = {Path(path).name for path in (*survey.kept, *spared)}
        urls = prune_store(open_store(cluster.store, cluster.buckets), cluster.name, policy, stay, delete)
        items += [{"path": url, "what": "stored run", "bytes": None} for url in urls]
    return {
        "deleted": delete,
        "bytes": sum(each.bytes for each in found),
        "items": items,
        "kept": [{"path": path, "why": why} for path, why in survey.kept.items()],
        "warnings": survey.warnings,
    }


def _prune_there(cluster: str, policy: Policy, delete: bool) -> dict[str, Any]:
    from trainlane.client.admin.prune_on_cluster import prune_on_cluster
    from trainlane.client.runs.argo_runs import ArgoRuns
    from trainlane.configs.loading.cluster_file import require_cluster

    if not cluster.strip():
        raise InputError("--cluster is empty; name the cluster whose volume is to be freed")
    runs = ArgoRuns(require_cluster(cluster))
    if policy.store_older_than is not None and not runs.cluster.store:
        raise InputError(f"the cluster {runs.cluster.name} has no `store`; leave out --store-older-than")
    return prune_on_cluster(runs, policy, delete, log)


def _needed_by_this_namespace() -> list[str]:
    from trainlane.client.admin.prune_on_cluster import needed_by_applied_pipelines
    from trainlane.client.argo.kubernetes_api import KubernetesApi
    from trainlane.core.kube.client import Kube

    kube = Kube()
    return list(needed_by_applied_pipelines(KubernetesApi(kube, kube.namespace)))
