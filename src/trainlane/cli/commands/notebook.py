import re
from dataclasses import asdict

import click

from trainlane.cli.options import cluster_option, file_argument, set_option
from trainlane.cli.output import json_option, log, print_json
from trainlane.client.notebook.instance import Notebook, default_name, notebook_job
from trainlane.configs.errors import InputError
from trainlane.configs.loading.cluster_file import require_cluster
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.schema.fields import seconds
from trainlane.pipelines.recipe_index import load_pipeline


def _seconds(_context: click.Context, _option: click.Parameter, given: str) -> float:
    if not re.fullmatch(r"(\d{1,4}(\.\d+)?[smhd])+", given) or seconds(given) < 60:
        raise click.BadParameter(f"{given!r} is not a duration of a minute or more, such as 30m, 8h or 2d")
    return seconds(given)


def _name(_context: click.Context, _option: click.Parameter, given: str | None) -> str | None:
    if given is not None and not re.fullmatch(r"[A-Za-z0-9_]{1,27}", given):
        raise click.BadParameter(f"{given!r} is not a DSW name: use at most 27 letters, digits and _")
    return given


@click.command()
@file_argument
@cluster_option
@set_option
@click.option(
    "--job", metavar="NAME", help="Whose image and resources; `train`, or the only job, by default."
)
@click.option("--name", callback=_name, help="The instance's name; PIPELINE_JOB by default.")
@click.option(
    "--shutdown-after",
    "lifetime_s",
    default="8h",
    show_default=True,
    metavar="DURATION",
    callback=_seconds,
    help="When DSW stops it.",
)
@click.option("--show", is_flag=True, help="Only show it.")
@click.option("--stop", is_flag=True, help="Stop it.")
@click.option("--delete", is_flag=True, help="Delete it, with every file that is not on the volume.")
@json_option
def command(
    file: str,
    cluster: Cluster | None,
    overrides: dict[str, str],
    job: str | None,
    name: str | None,
    lifetime_s: float,
    show: bool,
    stop: bool,
    delete: bool,
    as_json: bool,
) -> None:
    """Create or start a PAI-DSW instance with a job's image and the volume.

    Run it again to renew the shutdown timer.
    """
    cluster = cluster or require_cluster()
    if show + stop + delete > 1:
        raise InputError("give only one of --show, --stop and --delete")
    if cluster.pai is None:
        raise InputError(f"the cluster {cluster.name} has no `pai` section, which a notebook needs")
    plan = load_pipeline(file, cluster, overrides).plan
    spec = notebook_job(plan, job, needs_image=not (show or stop or delete))
    notebook = Notebook(cluster.pai, name or default_name(plan.pipeline.name, spec.name), log)
    if stop:
        notebook.stop()
    elif delete:
        notebook.delete()
    elif not show:
        notebook.open(spec, cluster.volume.mount, lifetime_s)
    state = asdict(notebook.state())
    if as_json:
        print_json(state)
    else:
        click.echo("\n".join(f"{key.replace('_', ' '):15}{value}" for key, value in state.items() if value))
