"""`trainlane doctor`."""

from itertools import chain

import click

from trainlane.cli.options import cluster_option
from trainlane.cli.output import json_option, print_json, print_styled
from trainlane.client.admin.doctor.run import examine, examine_by_running
from trainlane.configs.schema.cluster import Cluster

_COLOURS = {"ok": "green", "fixed": "green", "warning": "yellow", "unknown": "yellow", "failed": "red"}


@click.command()
@cluster_option
@click.option("--fix", is_flag=True, help="Restore `hera submit`, and delete jobs whose run has ended.")
@click.option(
    "--run",
    is_flag=True,
    help="Also run a small Workflow, which tries the image, volume, store and admission.",
)
@json_option
def command(cluster: Cluster | None, fix: bool, run: bool, as_json: bool) -> None:
    """Check this machine and a cluster, and give the fix for each gap. Exits with 1 if a check failed."""
    checks = []
    for name, result in chain(examine(cluster, fix), examine_by_running(cluster) if run else ()):
        checks.append({"check": name, "status": result.status, "detail": result.detail, "fix": result.fix})
        if not as_json:
            print_styled(f"{result.status:8}", fg=_COLOURS[result.status], nl=False)
            click.echo(f" {name:10} {result.detail}")
            if result.fix:
                click.echo(f"{'fix:':>19} {result.fix}")
    healthy = all(check["status"] != "failed" for check in checks)
    if as_json:
        print_json({"healthy": healthy, "checks": checks})
    raise click.exceptions.Exit(0 if healthy else 1)
