"""`trainlane doctor`."""

import click

from trainlane.cli.options import cluster_option
from trainlane.cli.output import json_option, print_json
from trainlane.client.admin.doctor.run import examine
from trainlane.configs.schema.cluster import Cluster

_COLOURS = {"ok": "green", "fixed": "green", "warning": "yellow", "unknown": "yellow", "failed": "red"}


@click.command()
@cluster_option
@click.option("--fix", is_flag=True, help="Restore `hera submit`, and delete jobs whose run has ended.")
@json_option
def command(cluster: Cluster | None, fix: bool, as_json: bool) -> None:
    """Check this machine and a cluster, and give the fix for each gap. Exits with 1 if a check failed."""
    checks = []
    for name, finding in examine(cluster, fix):
        checks.append({"check": name, "status": finding.status, "detail": finding.detail, "fix": finding.fix})
        if not as_json:
            status = click.style(f"{finding.status:8}", fg=_COLOURS[finding.status])
            click.echo(f"{status} {name:10} {finding.detail}")
            if finding.fix:
                click.echo(f"{'fix:':>19} {finding.fix}")
    healthy = all(check["status"] != "failed" for check in checks)
    if as_json:
        print_json({"healthy": healthy, "checks": checks})
    raise click.exceptions.Exit(0 if healthy else 1)
