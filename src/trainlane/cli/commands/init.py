import re
import sys
from pathlib import Path

import click

from trainlane.cli.output import json_option, log, print_json
from trainlane.client import scaffold
from trainlane.configs.errors import InputError
from trainlane.pipelines.recipe_index import recipe_files


@click.command()
@click.argument("recipe", required=False, shell_complete=lambda _c, _p, typed: _recipes(typed))
@click.option(
    "--cluster", metavar="NAME", help="Write a cluster file, from what the kubeconfig's cluster has."
)
@click.option("--namespace", "-n", help="With --cluster: the namespace to look in.")
@click.option(
    "--image", metavar="REPOSITORY", help="With --cluster: where `install` pushes the steps' image."
)
@click.option("--to", type=click.Path(dir_okay=False, path_type=Path), help="The file to write.")
@json_option
def command(
    recipe: str | None,
    cluster: str | None,
    namespace: str | None,
    image: str | None,
    to: Path | None,
    as_json: bool,
) -> None:
    """Write pipeline.yaml from a RECIPE (`reference` by default), or a cluster file in your config folder."""
    if (cluster and recipe) or ((namespace or image) and not cluster):
        raise click.UsageError("give a RECIPE, or --cluster NAME with its --namespace and --image")
    if cluster:
        written = [_cluster_file(cluster, namespace, image, to)]
        next_step = f"{'' if image else 'set its `image`, then: '}trainlane install --cluster {to or cluster}"
        _offer_claim(written[0], may_ask=sys.stdin.isatty() and not as_json)
    else:
        written = scaffold.copy_recipe(recipe or "reference", to or Path("pipeline.yaml"))
        next_step = f"trainlane validate {written[0]}"
    if as_json:
        print_json({"written": list(map(str, written))})
    log(f"wrote {' and '.join(map(str, written))}\nnext: {next_step}")


def _recipes(typed: str) -> list[str]:
    return [name for name in recipe_files() if name.startswith(typed)]


def _cluster_file(name: str, namespace: str | None, image: str | None, to: Path | None) -> Path:
    from trainlane.client.admin.discover import discover
    from trainlane.client.image.reference import Reference
    from trainlane.configs.loading.cluster_file import clusters_folder
    from trainlane.configs.schema.fields import NAME

    if not re.fullmatch(NAME, name):
        raise InputError(
            f"--cluster {name}: a name has lower-case letters, digits and hyphens; --to gives a path"
        )
    path = to or clusters_folder() / f"{name}.yaml"
    scaffold.refuse_existing(path)
    scaffold.write_new(path, discover(namespace, name, image=image and str(Reference.parse(image))))
    return path


def _offer_claim(cluster_file: Path, may_ask: bool) -> None:
    """Where the namespace has no claim to share, create one if the user agrees, or else show how."""
    from trainlane.client.admin.new_claim import CLAIM_NAME, CLAIM_SIZE, NO_CLASS, lacking_claim
    from trainlane.configs.loading.cluster_file import require_cluster
    from trainlane.core.kube.client import Kube
    from trainlane.pipelines.argo.manifest_yaml import dump

    kube, namespace = Kube(), require_cluster(cluster_file).namespace
    if not (claim := lacking_claim(kube, namespace)):
        return
    log(f"The namespace {namespace} has no ReadWriteMany claim.")
    storage_class = claim["spec"]["storageClassName"]
    question = f"Create the claim {CLAIM_NAME}, with {CLAIM_SIZE} of the StorageClass {storage_class}?"
    if may_ask and storage_class != NO_CLASS and click.confirm(question, err=True):
        kube.create("persistentvolumeclaims", claim)
    else:
        log("Give an NFS export as the file's `volume`, or create one:\n")
        log(f"kubectl create -f - <<END\n{dump([claim])}END\n")
