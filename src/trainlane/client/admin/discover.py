"""A commented cluster file, from what the kubeconfig's current cluster has."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from trainlane.client.admin.doctor.devices import unserved_kinds
from trainlane.client.admin.doctor.pod_security import enforced_level
from trainlane.client.admin.fit_profiles import closest_profile, one_line, selector_changes
from trainlane.client.admin.new_claim import CLAIM_NAME, is_shared
from trainlane.client.argo.argo_server import server_url
from trainlane.configs.errors import InputError
from trainlane.configs.loading.profile_files import load_profiles
from trainlane.configs.schema.profile import Profile
from trainlane.core.kube.client import ForbiddenError, Kube, NotFoundError
from trainlane.core.kube.nodes import Node
from trainlane.steps.prepare.requirements import ACCESS_KEYS, HUB_TOKENS, has_keys
from trainlane.steps.train.kinds.registry import KINDS

_REGION_LABEL = "topology.kubernetes.io/region"


def discover(
    namespace: str | None = None, name: str = "default", kube: Kube | None = None, image: str | None = None
) -> str:
    """Return a cluster file for the kubeconfig's current cluster.

    What is certain is set, and what is a guess is a comment. What the user may not list is left out.
    """
    kube = kube or Kube()
    namespace = namespace or os.environ.get("ARGO_NAMESPACE") or kube.namespace
    for what, text in (("cluster", name), ("namespace", namespace)):
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", text):
            raise InputError(f"{text!r} cannot name a {what}: use lower-case letters, digits and hyphens")
    nodes = [*map(Node, _listed(kube, "nodes", None))]
    lines = [
        f"# Written from {kube.server}. `trainlane doctor` checks it.",
        f"name: {_quoted(name)}  # recorded with each result",
        f"namespace: {_quoted(namespace)}",
        *_argo(_listed(kube, "configmaps", namespace, fields="metadata.name=artifact-repositories")),
        *_volume(_listed(kube, "persistentvolumeclaims", namespace)),
        "",
        "# The steps' image, which `trainlane install` builds and pushes. The tag defaults to this version.",
        f"image: {json.dumps(image)}" if image else "# image: registry.example.com/team/trainlane",
        *_pod_security(kube, namespace),
        *_secrets(_listed(kube, "secrets", namespace, fields="type!=helm.sh/release.v1")),
        *_store(nodes),
        *_accelerators(kube, nodes),
    ]
    return "\n".join(lines) + "\n"


def _listed(
    kube: Kube, plural: str, namespace: str | None, fields: str | None = None
) -> list[dict[str, Any]]:
    try:
        return kube.list("v1", plural, namespace, fields=fields)
    except NotFoundError:
        return []
    except ForbiddenError as error:
        if error.status == 401:
            raise
        return []


def _argo(repositories: list[dict[str, Any]]) -> Iterator[str]:
    address = os.environ.get("ARGO_SERVER", "").strip()
    yield "argo:"
    if address:
        yield f"  server: {json.dumps(server_url(address))}"
    else:
        yield "  # server: https://argo.example.com  # without it: ARGO_SERVER, else the kubeconfig alone"
    yield f"  artifacts: {json.dumps(bool(repositories))}  # a repository for the report in the UI"


def _volume(claims: list[dict[str, Any]]) -> Iterator[str]:
    shared = [_name(claim) for claim in claims if is_shared(claim)]
    first, *others = sorted(shared, key=lambda name: ("trainlane" not in name, name)) or [CLAIM_NAME]
    yield ""
    yield "# Models, datasets, checkpoints and results go here: a ReadWriteMany claim, `nfs` or `host_path`."
    yield f"volume: {{claim: {_quoted(first)}}}" + (f"  # or: {', '.join(others)}" if others else "")


def _pod_security(kube: Kube, namespace: str) -> Iterator[str]:
    with suppress(ForbiddenError):
        if enforced_level(kube, namespace) == "restricted":
            yield "pod_security: restricted  # as the namespace enforces"


def _secrets(secrets: list[dict[str, Any]]) -> Iterator[str]:
    """Yield the lines about Secrets, all as comments, since it cannot be known whose a Secret is."""
    pull = [_name(secret) for secret in secrets if secret.get("type") == "kubernetes.io/dockerconfigjson"]
    yield f"# pull_secrets: [{', '.join(map(_quoted, pull or ['registry-login']))}]"
    yield ""
    yield "# Secrets whose keys are environment variables."
    yield "# secrets:"
    for purpose, keys in (("storage", ACCESS_KEYS), ("hub", HUB_TOKENS)):
        fitting = [_name(secret) for secret in secrets if has_keys(secret.get("data") or {}, keys)]
        remark = f"found: {', '.join(fitting)}" if fitting else f"to create, with {' and '.join(keys[0])}"
        yield f"#   {purpose}: {_quoted(next(iter(fitting), f'trainlane-{purpose}'))}  # {remark}"


def _store(nodes: list[Node]) -> Iterator[str]:
    regions = [node.labels.get(_REGION_LABEL) for node in nodes]
    yield ""
    yield "# Logs, results and history for machines that do not mount the volume."
    yield "# store: oss://my-bucket/trainlane"
    yield f"# buckets: {{my-bucket: {{region: {next(filter(None, regions), 'cn-wulanchabu')}}}}}"


def _accelerators(kube: Kube, nodes: list[Node]) -> Iterator[str]:
    profiles = load_profiles()
    by_profile: dict[str, list[Node]] = {}
    unrecognised = []
    for node in nodes:
        if profile := closest_profile(node, profiles.values()):
            by_profile.setdefault(profile.name, []).append(node)
        else:
            unrecognised.append(node)
    yield ""
    yield "# This cluster's accelerators, each with changes to its profile. A sweep skips the others."
    if by_profile:
        yield "accelerators:"
        yield "  cpu: {}"
    else:
        yield "# No node has a known one. If nodes come on demand, pick from `trainlane accelerators`."
        yield "# accelerators: {cpu: {}, ppu-810e: {}}"
    for name, own in sorted(by_profile.items()):
        yield f"  {_quoted(name)}: {_changes(kube, profiles[name], own)}"
    for name, profile in profiles.items():
        maybe = [node for node in unrecognised if profile.resource and node.offers(profile.resource)]
        if maybe and name not in by_profile:
            yield f"# Some nodes with {profile.resource} do not name their chip. If it is this one, add:"
            yield f"#   {_quoted(name)}: {_changes(kube, profile, maybe)}"


def _changes(kube: Kube, profile: Profile, nodes: list[Node]) -> str:
    changes: dict[str, Any] = {}
    devices, remark = max(int(node.offers(profile.resource or "")) for node in nodes), ""
    if devices != profile.devices_per_node:
        changes["devices_per_node"] = devices
        if profile.valid_devices:
            changes["valid_devices"] = sorted(
                {count for count in profile.valid_devices if count < devices} | {devices}
            )
    for key, kind, instead in unserved_kinds(kube, profile):
        changes[key] = instead
        remark = f"  # its usual kind, {kind}, needs {KINDS[kind].operator}"
    return one_line(changes | selector_changes(profile, nodes)) + remark


def _name(item: dict[str, Any]) -> str:
    return str(item["metadata"]["name"])


def _quoted(name: str) -> str:
    """Quote a name that YAML would read as another type, such as `null` or `010`."""
    plain = name[0].isalpha() and name not in ("null", "true", "false", "yes", "no", "on", "off")
    return name if plain else json.dumps(name)
