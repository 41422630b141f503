from datetime import timedelta
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from trainlane.cli.options import LOCAL_VOLUME, duration
from trainlane.cli.output import json_option, log, print_json, print_table
from trainlane.client.admin import prune
from trainlane.client.admin.kept_runs import RECENT, Policy
from trainlane.configs.errors import InputError
from trainlane.steps.staging.disk import size_text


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
    unfinished: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Free the volume of old runs and checkpoints, and of inputs that no kept or running run uses."""
    policy = Policy(older_than, keep, checkpoints_older_than, unfinished, keep_run)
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
    if items := outcome["items"]:
        print_table(
            ["what", "size", "path"],
            ([each["what"], size_text(each["bytes"]), each["path"]] for each in items),
        )
        total = size_text(outcome["bytes"])
        click.echo(f"deleted {total}" if yes else f"would delete {total}; --yes goes ahead")
    else:
        click.echo("nothing to delete")


def _prune_here(volume: Path, policy: Policy, delete: bool) -> dict[str, Any]:
    survey = prune.survey(volume, policy)
    found = [removal for removal in survey.removals if not delete or prune.remove(volume, removal)]
    items = [{"path": each.path, "what": each.what, "bytes": each.bytes} for each in found]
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
    return prune_on_cluster(ArgoRuns(require_cluster(cluster)), policy, delete, log)
