"""The check for jobs that hold devices, or cost money, for a run that has ended."""

from collections.abc import Iterator

from trainlane.client.admin.doctor.check_result import CheckResult
from trainlane.configs.errors import InputError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.kube.client import Kube
from trainlane.steps.train.backends.choose import choose_platform


def check_orphans(kube: Kube, cluster: Cluster) -> Iterator[CheckResult]:
    platform = choose_platform(cluster, kube)
    try:
        orphans = platform.orphans()
    except InputError as error:  # this machine lacks the platform's keys or SDK
        yield CheckResult("unknown", str(error))
        return
    if orphans.names:
        problem = f"left behind by runs that have ended: {', '.join(orphans.names)}"
        yield CheckResult("failed", problem, "trainlane doctor --fix", orphans.remove)
    if orphans.doubtful:
        problem = f"still running, with no Workflow on this cluster: {', '.join(orphans.doubtful)}"
        fix = f"unless another cluster is also named {cluster.name}, {platform.manual_clean_up}"
        yield CheckResult("failed", problem, fix)
    if not orphans.names and not orphans.doubtful:
        yield CheckResult("ok", "no job has outlived its run")
