"""What an upgrade has left undone: an old image, and pipelines to apply again."""

from collections.abc import Iterator
from typing import Any

from trainlane.client.admin.doctor.check_result import CheckResult
from trainlane.client.argo.connection import connect
from trainlane.client.argo.transport import Manifest
from trainlane.configs.errors import InputError
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.version import VERSION, is_older
from trainlane.core.kube.objects import dig
from trainlane.core.records.contracts import PIPELINE_LABEL
from trainlane.core.records.labels import VERSION_LABEL, origin_of
from trainlane.pipelines.argo.workflow import bundle_of

# No run reads them.
_LAPTOPS_KEYS: dict[str, Any] = {"context": True, "prune": True, "argo": {"server"}}


def check_image_version(cluster: Cluster) -> Iterator[CheckResult]:
    image = cluster.steps_image()
    if is_older(image.partition("@")[0].rpartition(":")[2], VERSION):
        fix = "take the tag off the cluster file's `image`, and run `trainlane install`"
        yield CheckResult("warning", f"{image} is older than this trainlane, {VERSION}", fix)


def check_pipelines(cluster: Cluster) -> Iterator[CheckResult]:
    transport = connect(cluster)
    names = sorted(each["metadata"]["name"] for each in transport.find("WorkflowTemplate", PIPELINE_LABEL))
    for template in filter(None, (transport.get("WorkflowTemplate", name) for name in names)):
        user = origin_of(template).user
        what = template["metadata"]["name"] + (f" (applied by {user})" if user else "")
        if is_older(VERSION, version := dig(template, "metadata", "labels", VERSION_LABEL) or ""):
            yield CheckResult("warning", f"{what} is from trainlane {version}", "upgrade this machine's")
        elif stale := _staleness(template, cluster):
            yield CheckResult("warning", f"{what} {stale}", "`trainlane apply` its file again")
        else:
            yield CheckResult("ok", f"{what} is up to date")


def _staleness(template: Manifest, cluster: Cluster) -> str | None:
    try:
        bundle = bundle_of(template)
    except InputError:
        return "cannot be read by this trainlane"
    if is_older(bundle.version, VERSION):
        return f"is from trainlane {bundle.version}, and runs that one's image"
    then, now = (each.model_dump(exclude=_LAPTOPS_KEYS) for each in (bundle.cluster, cluster))
    changed = [f"`{key}`" for key in now if then[key] != now[key]]
    return f"has other values than this cluster file for {', '.join(changed)}" if changed else None
