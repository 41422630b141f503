import click

from trainlane.cli.options import cluster_option
from trainlane.cli.output import json_option, print_json, print_table
from trainlane.configs.loading.profile_files import load_profiles
from trainlane.configs.schema.cluster import Cluster


@click.command()
@cluster_option
@json_option
def command(cluster: Cluster | None, as_json: bool) -> None:
    """List the accelerator profiles: built-in ones and your own, with a cluster's overrides."""
    profiles = [profile for _, profile in sorted(load_profiles(cluster).items())]
    if as_json:
        print_json({"accelerators": [profile.model_dump() for profile in profiles]})
        return
    print_table(
        ["name", "resource", "a node", "kind", "description"],
        ([p.name, p.resource or "-", str(p.devices_per_node), p.kind, p.description or ""] for p in profiles),
    )
    if cluster and cluster.accelerators:
        click.echo(f"\nThe cluster {cluster.name} has: {', '.join(cluster.accelerators)}")
