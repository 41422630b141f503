from dataclasses import asdict

import click

from trainlane.cli.options import cluster_option
from trainlane.cli.output import json_option, log, print_json
from trainlane.client.admin.install import install, installation
from trainlane.client.admin.steps_image import provide_image
from trainlane.client.admin.volume_root import prepare_volume
from trainlane.client.argo.connection import with_namespace
from trainlane.configs.loading.cluster_file import require_cluster
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.kube.client import Kube
from trainlane.pipelines.argo.manifest_yaml import dump


@click.command()
@cluster_option
@click.option("--print", "only_print", is_flag=True, help="Print the YAML, for GitOps, and change nothing.")
@click.option("--force", is_flag=True, help="Replace the installation of a newer trainlane.")
@json_option
def command(cluster: Cluster | None, only_print: bool, force: bool, as_json: bool) -> None:
    """Put the steps' service account, its roles and the components in the cluster file's namespace.

    It also pushes the steps' image if the registry lacks this version, and lets the steps write an empty
    volume. It uses the kubeconfig, and can be run again at any time, as it must be after an upgrade.
    """
    cluster = with_namespace(cluster if cluster or only_print else require_cluster())
    if only_print and as_json:
        print_json({"apiVersion": "v1", "kind": "List", "items": installation(cluster)})
    elif only_print:
        click.echo(dump(installation(cluster)), nl=False)
    else:
        kube = Kube(context=cluster.context)
        log(f"Installing in the namespace {cluster.namespace} of {kube.server}")
        changes = install(kube, cluster, force)
        if any(change.action == "skipped" for change in changes):
            log("You may not write ClusterRoles. Runs work, but `prepare` cannot see the nodes.")
        provide_image(cluster, log)
        prepare_volume(kube, cluster, log)
        if as_json:
            print_json({"namespace": cluster.namespace, "changes": [asdict(change) for change in changes]})
        else:
            click.echo("\n".join(f"{change.kind} {change.name} {change.action}" for change in changes))
