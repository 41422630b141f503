"""Mounts: folders of the shared claim become inputs, and /dev/shm a resource."""

import re
from pathlib import PurePosixPath

from trainlane.client.importer.draft import Draft
from trainlane.client.importer.models import Tree
from trainlane.configs.resolve.point_checks import PORTABLE_VARIABLES

_WRITTEN = {"out", "output", "outputs", "checkpoint", "checkpoints", "ckpt", "ckpts", "log", "logs"}
_WRITTEN |= {"result", "results", "save", "cache", "tmp", "work", "workspace"}
_SECTION_WORDS = {"models": {"model", "models", "weights"}, "code": {"code", "src", "scripts"}}
_RESERVED = {*PORTABLE_VARIABLES, "PATH", "HOME", "USER", "PWD", "LANG", "SHELL", "ENV", "RANK", "HOSTFILE"}
_TOKEN_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"


def take_shm(draft: Draft) -> str | None:
    """Remove the mount of /dev/shm and return its size: empty if unlimited, None if there is no mount."""
    for mount in draft.main.get("volumeMounts", []):
        memory = draft.volume(mount).get("emptyDir", {})
        if mount["mountPath"].rstrip("/") == "/dev/shm" and memory.get("medium") == "Memory":
            draft.drop("volumeMounts", mount)
            return str(memory.get("sizeLimit", ""))
    return None


def take_inputs(draft: Draft) -> None:
    """Turn the mounted folders of the shared claim into inputs.

    An input is read-only, so a mount that the job appears to write to stays as it is.
    """
    shared = None
    for mount in draft.main.get("volumeMounts", []):
        claim = draft.volume(mount).get("persistentVolumeClaim", {}).get("claimName")
        folder = mount.get("subPath", "").strip("/")
        if not (claim and folder) or claim != (shared or claim) or _is_written(mount, draft):
            continue
        shared, words = claim, _words(folder)
        section = next((name for name, signs in _SECTION_WORDS.items() if signs & words), "datasets")
        source = {"source": f"volume://{folder}", "mount": mount["mountPath"]}
        draft.inputs.setdefault(section, {})[_variable(folder, draft)] = source
        draft.drop("volumeMounts", mount)
        if not mount.get("readOnly"):
            draft.notes.append(f"{mount['mountPath']} is now read-only; a job writes to $OUTPUT_DIR")
    if shared:
        draft.cluster.append(f"volume: {{claim: {shared}}}")


def tidy_mounts(draft: Draft, supplied: Tree) -> None:
    """Leave out what the profile or Kubernetes supplies, and volumes that nothing mounts any more."""
    theirs = {
        mount["mountPath"]: volume.get("hostPath", {}).get("path")
        for container in supplied.get("containers", [])
        for mount in container.get("volumeMounts", [])
        for volume in supplied.get("volumes", [])
        if volume["name"] == mount["name"] and "hostPath" in volume
    }
    kept: dict[str, Tree] = {}
    for mount in draft.main.get("volumeMounts", []):
        at, volume = mount["mountPath"], draft.volume(mount)
        if not volume or at in kept:
            why = "another volume is mounted there" if volume else "the manifest has no such volume"
            draft.notes.append(f"the mount of {mount['name']} at {at} is left out, since {why}")
        elif at != _TOKEN_FOLDER and volume.get("hostPath", {}).get("path", "") != theirs.get(at):
            kept[at] = mount
    draft.main["volumeMounts"] = list(kept.values())
    containers = [draft.main, *draft.pod["containers"], *draft.pod.get("initContainers", [])]
    mounts = [mount for container in containers for mount in container.get("volumeMounts", [])]
    used = {mount["name"] for mount in mounts}
    draft.pod["volumes"] = [volume for volume in draft.pod.get("volumes", []) if volume["name"] in used]
    # These names are taken in every pod that trainlane makes. A sidecar may go on sharing /dev/shm.
    taken = {"trainlane"} | ({"dshm"} & {mount["name"] for mount in kept.values()})
    for named in (*mounts, *draft.pod["volumes"]):
        named["name"] += "-imported" if named["name"] in taken else ""


def _is_written(mount: Tree, draft: Draft) -> bool:
    if "readOnly" in mount:
        return not mount["readOnly"]
    at = mount["mountPath"].rstrip("/")
    command = f"{draft.job['run']}\ncd {draft.main.get('workingDir', '')}"
    if re.search(rf"""(\bcd |>|(out|save|log|work)[\w-]*[ =])\s*["']?{re.escape(at)}(?![\w.-])""", command):
        return True
    return bool(
        _WRITTEN & _words(f"{mount['name']} {PurePosixPath(at).name} {PurePosixPath(mount['subPath']).name}")
    )


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+", text.lower()))


def _variable(folder: str, draft: Draft) -> str:
    """Return a variable name for an input, which the job and its command do not use yet."""
    name = re.sub(r"[^A-Z0-9]+", "_", PurePosixPath(folder).name.upper()).strip("_0123456789") or "DATA"
    taken = {
        *_RESERVED,
        *draft.job["env"],
        *draft.job["secrets"],
        *re.findall(r"\$\{?(\w+)", draft.job["run"]),
    }
    taken |= {entry["name"] for entry in draft.main["env"]}
    taken |= {variable for section in draft.inputs.values() for variable in section}
    return next(it for it in (name, *(f"{name}_{n}" for n in range(2, len(taken) + 3))) if it not in taken)
