"""Taking out of a namespace what `install` put there."""

from collections.abc import Callable

from trainlane.client.admin.install import installation, installed, is_optional, is_ours, plural_of
from trainlane.client.argo.apply import Change
from trainlane.client.argo.transport import API_VERSION, Manifest
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.schema.cluster import Cluster, Prune
from trainlane.core.kube.client import ForbiddenError, Kube, dig
from trainlane.core.kube.workflow import has_finished
from trainlane.core.records.contracts import PIPELINE_LABEL
from trainlane.core.storage.paths import some_of


def uninstall(kube: Kube, cluster: Cluster, log: Callable[[str], None]) -> list[Change]:
    """Delete the installation's objects, its schedule first and its account last."""
    pipelines = []
    if kube.served(API_VERSION, "workflows"):
        workflows = kube.list(API_VERSION, "workflows", cluster.namespace)
        if live := [it["metadata"]["name"] for it in workflows if _needs_account(it, cluster)]:
            raise InputError(f"these runs have not ended: {some_of(live)}; wait, or `trainlane stop` them")
        pipelines = kube.list(API_VERSION, "workflowtemplates", cluster.namespace, labels=PIPELINE_LABEL)
    # The file may have had a `prune` when it was installed.
    objects = installation(cluster.model_copy(update={"prune": Prune(cron="@weekly")}))
    changes = [change for manifest in reversed(objects) if (change := _delete(kube, manifest, log))]
    if names := [template["metadata"]["name"] for template in pipelines]:
        log(f"warning: these applied pipelines fail from now on; `trainlane remove` each: {some_of(names)}")
    return changes


def _needs_account(workflow: Manifest, cluster: Cluster) -> bool:
    spec = dig(workflow, "status", "storedWorkflowTemplateSpec") or workflow["spec"]
    templates = [*(spec.get("templates") or []), *(dig(workflow, "status", "storedTemplates") or {}).values()]
    accounts = {each.get("serviceAccountName") for each in (spec, *templates)}
    is_run = dig(workflow, "metadata", "labels", PIPELINE_LABEL) or cluster.service_account in accounts
    return bool(is_run) and not has_finished(workflow)


def _delete(kube: Kube, manifest: Manifest, log: Callable[[str], None]) -> Change | None:
    kind, name = manifest["kind"], manifest["metadata"]["name"]
    try:
        found = installed(kube, manifest)
        if not (found and is_ours(found)):
            return None
        if kind == "ServiceAccount" and _is_also_anothers(found):
            log(f"The ServiceAccount {name} stays, since somebody else made or changed it.")
            return Change(kind, name, "skipped")
        kube.delete(manifest["apiVersion"], plural_of(manifest), name, manifest["metadata"].get("namespace"))
    except ForbiddenError as error:
        if not is_optional(manifest):
            raise WorkError(f"cannot delete the {kind} {name}: {error}") from None
        log(f"You may not delete the {kind} {name}, if there is one.")
        return Change(kind, name, "skipped")
    return Change(kind, name, "deleted")


def _is_also_anothers(account: Manifest) -> bool:
    """`install` takes over an account that exists. Its cloud role or pull secrets could not be made again."""
    managers = {entry["manager"] for entry in account["metadata"].get("managedFields", [])}
    return account["metadata"]["name"] == "default" or bool(managers - {"trainlane"})
