from dataclasses import asdict

import click

from trainlane.cli.options import cluster_option
from trainlane.cli.output import json_option, log, print_json
from trainlane.client.admin.uninstall import uninstall
from trainlane.client.argo.connection import with_namespace
from trainlane.configs.loading.cluster_file import require_cluster
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.kube.client import Kube


@click.command()
@cluster_option
@json_option
def command(cluster: Cluster | None, as_json: bool) -> None:
    """Remove what `install` made in the cluster file's namespace, and its ClusterRole.

    It refuses while runs are live. The claim, the volume, the store, the image and applied pipelines stay.
    """
    cluster = with_namespace(cluster or require_cluster())
    kube = Kube(context=cluster.context)
    log(f"Uninstalling from the namespace {cluster.namespace} of {kube.server}")
    changes = uninstall(kube, cluster, log)
    if as_json:
        print_json({"namespace": cluster.namespace, "changes": [asdict(change) for change in changes]})
    else:
        click.echo("\n".join(f"{it.kind} {it.name} {it.action}" for it in changes) or "nothing is installed")
