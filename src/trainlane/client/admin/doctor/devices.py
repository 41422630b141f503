"""Checks of the accelerators: their nodes and their operators."""

from collections.abc import Collection, Iterator

from trainlane.client.admin.doctor.finding import Finding
from trainlane.client.admin.fit_profiles import closest_profile, devices_of, one_line, selector_changes
from trainlane.configs.loading.profile_files import load_profiles
from trainlane.configs.problems import suggest
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.schema.fields import amount
from trainlane.configs.schema.profile import Profile
from trainlane.core.kube.client import Kube
from trainlane.core.kube.nodes import Node, spell_labels
from trainlane.steps.train.backends.choose import choose_platform
from trainlane.steps.train.backends.kubernetes.backend import served_api
from trainlane.steps.train.backends.kubernetes.capacity import scarce_resource
from trainlane.steps.train.kinds.registry import KINDS


def unserved_kinds(kube: Kube, profile: Profile) -> Iterator[tuple[str, str, str]]:
    """Yield (the profile's key, its kind, a kind that needs no operator) where the cluster lacks the kind."""
    for key, kind, instead in (
        ("kind", profile.kind, "job"),
        ("single_node_kind", profile.single_node_kind, "pod"),
    ):
        if not served_api(kube, KINDS[kind]):
            yield key, kind, instead


def check_operators(kube: Kube, cluster: Cluster) -> Iterator[Finding]:
    if not choose_platform(cluster).uses_cluster_nodes:
        return
    served = [name for name, kind in KINDS.items() if served_api(kube, kind)]
    yield Finding("ok", f"the cluster runs {', '.join(served)}")
    for profile in _present(load_profiles(cluster), kube, cluster):
        for key, kind, instead in unserved_kinds(kube, profile):
            fix = f"install {KINDS[kind].operator}, or set `accelerators.{profile.name}.{key}: {instead}`"
            yield Finding("failed", f"{profile.name} needs the job kind {kind}", fix)


def check_devices(kube: Kube, cluster: Cluster) -> Iterator[Finding]:
    if not choose_platform(cluster).uses_cluster_nodes:
        return
    nodes = [node for node in map(Node, kube.list("v1", "nodes")) if node.takes_pods]
    known = load_profiles(cluster)
    profiles = _present(known, kube, cluster)
    for name in (name for name in cluster.accelerators if name not in known):
        problem = f"{name} is no profile, so only a pipeline that brings its file can use it"
        yield Finding("warning", problem, suggest(name, known))
    if not profiles and not cluster.accelerators:
        fix = "install the device plugin; if nodes come on demand, list their chips under `accelerators`"
        yield Finding("warning", "no node has an accelerator that a profile knows", fix)
    for profile in profiles:
        yield _check_nodes(profile, nodes, known.values())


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


def _check_nodes(profile: Profile, nodes: list[Node], known: Collection[Profile]) -> Finding:
    here = f"accelerators.{profile.name}"
    fitting = [node for node in nodes if devices_of(node, profile)]
    if not fitting:
        labels = spell_labels(profile.node_selector)
        if labels and (not profile.resource or any(node.offers(profile.resource) for node in nodes)):
            fix = f"label the nodes, or change `{here}.node_selector`"
            if profile.detect.labels and (likely := _likely_nodes(profile, nodes, known)):
                fix = f"label the nodes, or add to `{here}`: {one_line(selector_changes(profile, likely))}"
            return Finding(
                "warning", f"{profile.name}: no ready node that could run it has the labels {labels}", fix
            )
        fix = "check the device plugin, unless the cluster adds nodes on demand"
        return Finding("warning", f"{profile.name}: no ready node has {profile.resource or 'capacity'}", fix)
    most = max(devices_of(node, profile) for node in fitting)
    if most < profile.devices_per_node:
        problem = (
            f"{profile.name}: a whole node is {profile.devices_per_node} devices, but the largest has {most}"
        )
        return Finding("warning", problem, f"set `{here}.devices_per_node: {most}`")
    asked: dict[str, str] = {
        name: size for name, size in profile.resources.items() if name in ("cpu", "memory") and amount(size)
    }
    if scarce := scarce_resource(asked, fitting):
        name, largest = scarce
        problem = f"{profile.name}: a whole node asks for {name} {asked[name]}, but the largest has {largest}"
        return Finding("warning", problem, f"lower `{here}.resources.{name}`")
    total = sum(devices_of(node, profile) for node in fitting)
    count = f"{len(fitting)} node{'s' if len(fitting) > 1 else ''}"
    return Finding(
        "ok",
        f"{profile.name}: {total} × {profile.resource} on {count}"
        if profile.resource
        else f"{profile.name}: {count}",
    )


def _likely_nodes(profile: Profile, nodes: list[Node], known: Collection[Profile]) -> list[Node]:
    """Return the nodes that the profile detects; else those with its resource that no other one describes."""
    offering = [node for node in nodes if node.offers(profile.resource or "")]
    detected = [node for node in offering if closest_profile(node, [profile])]
    return detected or [node for node in offering if not closest_profile(node, known)]
