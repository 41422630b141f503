"""From a manifest's roles to the one pod that every node runs."""

from collections.abc import Collection
from copy import deepcopy

from trainlane.client.importer.command import is_plain
from trainlane.client.importer.diff import differences, filled
from trainlane.client.importer.draft import Draft
from trainlane.client.importer.manifest import Manifest
from trainlane.client.importer.models import Tree
from trainlane.client.importer.mpi import only_waits
from trainlane.configs.errors import InputError
from trainlane.configs.merge import merge
from trainlane.configs.schema.kinds import KIND_TRAITS
from trainlane.configs.schema.pod_patch import MAIN

_CONTAINER_NAMES = ("pytorch", "paddle", "ascend", "node", "trainer", MAIN)
# Kind: its role that is no node, and the option that holds that role's resources.
_HELPERS = {"mpijob": ("Launcher", "launcher_resources"), "ascendjob": ("Scheduler", "scheduler_resources")}
HELPER_ROLES = [role for role, _ in _HELPERS.values()]
_COMMAND = ("command", "args")
# What `kubectl get` shows, and nobody wrote.
_GENERATED = (
    *("kubectl.kubernetes.io/", "batch.kubernetes.io/", "training.kubeflow.org/", "cni.projectcalico.org/"),
    *("controller-uid", "job-name", "jobset.sigs.k8s.io/", "trainlane/"),
)


def first_draft(manifest: Manifest, resources: Collection[str | None]) -> Draft:
    """Join the manifest's roles into one pod.

    `resources` are the devices that profiles know. They tell the training container from a sidecar.
    """
    roles = {name: _with_main(role["template"], resources) for name, role in manifest.roles.items()}
    helper_name, option = _HELPERS.get(manifest.kind, ("", ""))
    helper = roles.pop(helper_name, None)
    if not roles or (KIND_TRAITS[manifest.kind].runs_on_launcher and not helper):
        raise InputError(f"this {manifest.kind} has only {', '.join(manifest.roles)}, so it could not run")
    chosen = max(
        roles, key=lambda name: (_has(roles[name]["main"], resources), manifest.roles[name]["replicas"])
    )
    role = deepcopy(roles[chosen])
    draft = Draft(
        kind=manifest.kind,
        nodes=sum(manifest.roles[name]["replicas"] for name in roles),
        labels=_written(manifest.metadata.get("labels", {}) | role["labels"]),
        annotations=_written(manifest.metadata.get("annotations", {}) | role["annotations"]),
        pod=role["pod"],
        main=role["main"],
        rest=dict(manifest.rest),
        inputs=manifest.inputs,
        notes=list(manifest.notes),
    )
    if draft.rest.pop("runLauncherAsWorker", False):
        draft.nodes += 1
        draft.notes.append(
            "the Launcher also ran ranks; it has no device now, so `nodes` counts one more worker"
        )
    if KIND_TRAITS[draft.kind].runs_on_launcher:
        if not only_waits(role["main"]):
            draft.notes.append(
                "the workers' command is left out, since trainlane runs their sshd; put what else it did in "
                "the image, or start it on each node with mpirun"
            )
    else:
        _keep_own_commands(
            draft, {name: (manifest.roles[name]["replicas"], it["main"]) for name, it in roles.items()}
        )
    for name, other in roles.items():
        _note_differences(draft, name, other, chosen, roles[chosen])
    if helper:
        _take_helper(draft, helper_name, helper, option, role)
    for name, given in manifest.roles.items():
        _note_role_keys(draft, name, given)
    return draft


def _keep_own_commands(draft: Draft, roles: dict[str, tuple[int, Tree]]) -> None:
    """If the roles differ in their commands or plain variables, move those to the draft."""
    mains = [main for _, main in roles.values()]
    entries = [entry for main in mains for entry in main.get("env", [])]
    varying = {entry["name"] for entry in entries if any(entry not in main.get("env", []) for main in mains)}
    varying -= {entry["name"] for entry in entries if not is_plain(entry)}
    if not varying and len({str([main.get(key) for key in _COMMAND]) for main in mains}) == 1:
        return
    draft.notes.append(
        f"{' and '.join(roles)} have different commands or variables, so `run` chooses by $NODE_RANK"
    )
    for count, main in roles.values():
        own = {key: main.pop(key) for key in _COMMAND if key in main}
        draft.commands.append(
            (count, own | {"env": [it for it in main.get("env", []) if it["name"] in varying]})
        )
    for main in (*mains, draft.main):
        main["env"] = [entry for entry in main.get("env", []) if entry["name"] not in varying]


def _with_main(template: Tree, resources: Collection[str | None]) -> Tree:
    pod, metadata = deepcopy(template["spec"]), template.get("metadata", {})
    main = max(
        pod["containers"], key=lambda each: (each.get("name") in _CONTAINER_NAMES, _has(each, resources))
    )
    pod["containers"].remove(main)
    main.pop("name", None)
    marks = {key: metadata.get(key, {}) for key in ("labels", "annotations")}
    return {**marks, "pod": pod, "main": main}


def _has(container: Tree, resources: Collection[str | None]) -> bool:
    amounts = container.get("resources", {})
    return any(name in resources for key in ("limits", "requests") for name in amounts.get(key, {}))


def _written(marks: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in marks.items() if not key.startswith(_GENERATED)}


def _take_helper(draft: Draft, name: str, helper: Tree, option: str, node: Tree) -> None:
    amounts = helper["main"].pop("resources", {})
    _take_helper_resources(draft, name, option, amounts.get("requests", {}), amounts.get("limits", {}))
    if KIND_TRAITS[draft.kind].runs_on_launcher:
        # The workers' own command only keeps them alive.
        for key in _COMMAND:
            draft.main[key] = helper["main"].get(key, [])
        for key in ("env", "envFrom", "volumeMounts", "workingDir"):
            if own := helper["main"].get(key):
                draft.main[key] = merge(draft.main.get(key), own)
        draft.pod["volumes"] = merge(
            draft.pod.get("volumes", []), helper["pod"].get("volumes") or draft.pod.get("volumes", [])
        )
    _note_differences(draft, name, helper, "Worker", node, only_its_own=True)


def _take_helper_resources(draft: Draft, name: str, option: str, requests: Tree, limits: Tree) -> None:
    devices = [key for key in requests | limits if "/" in key]
    draft.notes += [f"the {name}'s {key} is left out, since a {name} has no device" for key in devices]
    requests, limits = (
        {key: it for key, it in given.items() if key not in devices} for given in (requests, limits)
    )
    own_requests = {key: it for key, it in requests.items() if limits.get(key) != it}
    if KIND_TRAITS[draft.kind].runs_on_launcher:
        draft.options |= {option: limits, "launcher_requests": own_requests}
    else:
        draft.options[option] = limits = requests | limits
        draft.notes += [
            f"the {name}'s request and limit of {key} are both {limits[key]} now; change options.{option}"
            for key in own_requests
        ]
    if unlimited := [key for key in ("cpu", "memory") if key not in limits]:
        draft.notes.append(
            f"the {name} had no limit of {' or '.join(unlimited)}, and gets trainlane's; options.{option} "
            "sets one"
        )


def _note_differences(
    draft: Draft, name: str, role: Tree, chosen: str, model: Tree, *, only_its_own: bool = False
) -> None:
    if only_its_own:
        role = {part: merge(model[part], filled(role[part])) for part in role}
        if KIND_TRAITS[draft.kind].runs_on_launcher:
            role["main"] |= {key: model["main"].get(key) for key in ("env", "volumeMounts")}
            role["pod"]["volumes"] = model["pod"].get("volumes")
    if paths := [path.partition(".")[2] for path in differences(role, model)]:
        draft.notes.append(
            f"{name} differs from {chosen} in {', '.join(paths)}; every pod is now like {chosen}"
        )


def _note_role_keys(draft: Draft, name: str, role: Tree) -> None:
    policy = role.get("restartPolicy") or role["template"]["spec"].get("restartPolicy", "Never")
    note = f"restartPolicy {policy} is left out; `retries` restarts the whole job"
    if policy != "Never" and note not in draft.notes:
        draft.notes.append(note)
    extra = [key for key in role if key not in ("replicas", "template", "restartPolicy", "name")]
    draft.notes += [f"{key} of {name} is left out" for key in extra]
