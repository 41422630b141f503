"""Checks of the accelerators: their nodes and their operators."""

import re
from collections.abc import Collection, Iterator

from trainlane.analysis.runs.formatting import counted
from trainlane.client.admin.doctor.check_result import CheckResult
from trainlane.client.admin.fit_profiles import closest_profile, devices_of, one_line, selector_changes
from trainlane.configs.loading.profile_files import load_profiles
from trainlane.configs.merge import merge
from trainlane.configs.problems import suggest
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.schema.fields import amount
from trainlane.configs.schema.profile import Profile
from trainlane.core.kube.client import Kube
from trainlane.core.kube.nodes import Node, spell_labels
from trainlane.core.kube.objects import Object, dig
from trainlane.steps.train.backends.choose import choose_platform
from trainlane.steps.train.backends.kubernetes.backend import served_api
from trainlane.steps.train.backends.kubernetes.capacity import scarce_resource
from trainlane.steps.train.kinds.registry import KINDS

# Device plugins' names, such as rdma/hca, aliyun/erdma, nvidia.com/mlnxnics and vpc.amazonaws.com/efa.
_RDMA = re.compile(r"rdma|roce(?!ss)|infiniband|mlnx|mellanox|(?<![a-z])(?:hca|efa|ib)(?![a-z])", re.I)


def unserved_kinds(kube: Kube, profile: Profile) -> Iterator[tuple[str, str, str]]:
    """Yield (the profile's key, its kind, a kind that needs no operator) where the cluster lacks the kind."""
    for key, kind, instead in (
        ("kind", profile.kind, "job"),
        ("single_node_kind", profile.single_node_kind, "pod"),
    ):
        if not served_api(kube, KINDS[kind]):
            yield key, kind, instead


def check_operators(kube: Kube, cluster: Cluster) -> Iterator[CheckResult]:
    if not choose_platform(cluster).uses_cluster_nodes:
        return
    served = [name for name, kind in KINDS.items() if served_api(kube, kind)]
    yield CheckResult("ok", f"the cluster runs {', '.join(served)}")
    for profile in _present(load_profiles(cluster), kube, cluster):
        for key, kind, instead in unserved_kinds(kube, profile):
            fix = f"install {KINDS[kind].operator}, or set `accelerators.{profile.name}.{key}: {instead}`"
            yield CheckResult("failed", f"{profile.name} needs the job kind {kind}", fix)


def check_devices(kube: Kube, cluster: Cluster) -> Iterator[CheckResult]:
    if not choose_platform(cluster).uses_cluster_nodes:
        return
    nodes = [node for node in map(Node, kube.list("v1", "nodes")) if node.takes_pods]
    known = load_profiles(cluster)
    profiles = _present(known, kube, cluster)
    for name in (name for name in cluster.accelerators if name not in known):
        problem = f"{name} is no profile, so only a pipeline that brings its file can use it"
        yield CheckResult("warning", problem, suggest(name, known))
    if not profiles and not cluster.accelerators:
        fix = "install the device plugin; if nodes come on demand, list their chips under `accelerators`"
        yield CheckResult("warning", "no node has an accelerator that a profile knows", fix)
    for profile in profiles:
        yield _check_nodes(profile, nodes, known.values())
        yield from _check_rdma(profile, nodes)


def _present(profiles: dict[str, Profile], kube: Kube, cluster: Cluster) -> list[Profile]:
    """Return the profiles that the cluster file lists; if it lists none, those that some node has."""
    if cluster.accelerators:
        return [profiles[name] for name in cluster.accelerators if name in profiles]
    nodes = [*map(Node, kube.list("v1", "nodes"))]
    closest = [closest_profile(node, profiles.values()) for node in nodes]
    return [
        one
        for one in profiles.values()
        if one in closest or (one.resource and any(devices_of(node, one) for node in nodes))
    ]


def _check_nodes(profile: Profile, nodes: list[Node], known: Collection[Profile]) -> CheckResult:
    here = f"accelerators.{profile.name}"
    fitting = [node for node in nodes if devices_of(node, profile)]
    if not fitting:
        labels = spell_labels(profile.node_selector)
        if labels and (not profile.resource or any(node.offers(profile.resource) for node in nodes)):
            fix = f"label the nodes, or change `{here}.node_selector`"
            if profile.detect.labels and (likely := _likely_nodes(profile, nodes, known)):
                fix = f"label the nodes, or add to `{here}`: {one_line(selector_changes(profile, likely))}"
            return CheckResult(
                "warning", f"{profile.name}: no ready node that could run it has the labels {labels}", fix
            )
        fix = "check the device plugin, unless the cluster adds nodes on demand"
        return CheckResult(
            "warning", f"{profile.name}: no ready node has {profile.resource or 'capacity'}", fix
        )
    most = max(devices_of(node, profile) for node in fitting)
    if most < profile.devices_per_node:
        problem = (
            f"{profile.name}: a whole node is {profile.devices_per_node} devices, but the largest has {most}"
        )
        return CheckResult("warning", problem, f"set `{here}.devices_per_node: {most}`")
    asked: dict[str, str] = {
        name: size for name, size in profile.resources.items() if name in ("cpu", "memory") and amount(size)
    }
    if scarce := scarce_resource(asked, fitting):
        name, largest = scarce
        problem = f"{profile.name}: a whole node asks for {name} {asked[name]}, but the largest has {largest}"
        return CheckResult("warning", problem, f"lower `{here}.resources.{name}`")
    total = sum(devices_of(node, profile) for node in fitting)
    devices = f"{total} × {profile.resource} on " if profile.resource else ""
    return CheckResult("ok", f"{profile.name}: {devices}{counted(len(fitting), 'node')}")


def _check_rdma(profile: Profile, nodes: list[Node]) -> Iterator[CheckResult]:
    """Warn of RDMA that jobs of several nodes would not get. HCCL has its own ports, on the chips."""
    fitting = [node for node in nodes if devices_of(node, profile)]
    offered = sorted({name for node in fitting for name in node.extended_resources if _RDMA.search(name)})
    if not offered or not profile.resource or profile.backend == "hccl":
        return
    containers = dig(merge(profile.patch, profile.multi_node.patch), "spec", "containers") or []
    main: Object = next((each for each in containers if each.get("name") == "main"), {})
    limits = dig(main, "resources", "limits") or {}
    # A privileged container sees its host's adapters without asking.
    if not dig(main, "securityContext", "privileged") and not any(name in limits for name in offered):
        container = {
            "name": "main",
            "resources": {"limits": {offered[0]: 1}},
            "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}},
        }
        patch = one_line({"patch": {"spec": {"containers": [container]}}})
        yield CheckResult(
            "warning",
            f"{profile.name}: its nodes offer {', '.join(offered)}, which the profile does not request, so "
            "jobs of several nodes may train over TCP",
            f"add to `accelerators.{profile.name}.multi_node`: {patch}",
        )


def _likely_nodes(profile: Profile, nodes: list[Node], known: Collection[Profile]) -> list[Node]:
    """Return the nodes that the profile detects; else those with its resource that no other one describes."""
    offering = [node for node in nodes if node.offers(profile.resource or "")]
    detected = [node for node in offering if closest_profile(node, [profile])]
    return detected or [node for node in offering if not closest_profile(node, known)]
