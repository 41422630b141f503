"""Which profile describes a node, and what a cluster file must change in it for its pods to land there."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import yaml

from trainlane.configs.schema.profile import Profile
from trainlane.core.kube.nodes import Node


def devices_of(node: Node, profile: Profile) -> int:
    """Return how many of the profile's devices a node has; 0 if its pods cannot be placed there."""
    if not node.matches(profile.node_selector):
        return 0
    return int(node.offers(profile.resource)) if profile.resource else profile.devices_per_node


def closest_profile(node: Node, profiles: Iterable[Profile]) -> Profile | None:
    """Return the profile with the most labels that the node has; else one that `detect`s it, by its size."""
    offered = [profile for profile in profiles if profile.resource and node.offers(profile.resource)]
    if selecting := [profile for profile in offered if node.matches(profile.node_selector)]:
        return max(selecting, key=lambda profile: len(profile.node_selector))

    def misfit(profile: Profile) -> tuple[bool, int]:
        spare = profile.devices_per_node - int(node.offers(profile.resource or ""))
        return spare < 0, abs(spare)

    return min((profile for profile in offered if _detected_label(node, profile)), key=misfit, default=None)


def selector_changes(profile: Profile, nodes: Sequence[Node]) -> dict[str, Any]:
    """Return the overrides that place the profile's pods on `nodes`; none if some already match."""
    if any(node.matches(profile.node_selector) for node in nodes):
        return {}
    selector: dict[str, str | None] = {
        key: None
        for key, value in profile.node_selector.items()
        if not all(node.matches({key: value}) for node in nodes)
    }
    # A selector has one value for a label, and ranks on unlike chips would wait for the slower.
    detected = Counter(filter(None, (_detected_label(node, profile) for node in nodes)))
    selector |= (label for label, _ in detected.most_common(1))
    annotations = {"annotations": profile.detect.annotations} if profile.detect.annotations else {}
    return {"node_selector": selector} | annotations


def one_line(changes: dict[str, Any]) -> str:
    """Return overrides as they would be written in a cluster file."""
    return yaml.safe_dump(changes, default_flow_style=True, sort_keys=False, width=10_000).strip()


def _detected_label(node: Node, profile: Profile) -> tuple[str, str] | None:
    for key, pattern in profile.detect.labels.items():
        if key in node.labels and re.fullmatch(pattern, node.labels[key]):
            return key, node.labels[key]
    return None
