"""Translates what the command knew of the old job: its pods' addresses, its operator's variables and files.

Every attempt is a job with a new name, so none of them would work.
"""

import re
import shlex
from pathlib import PurePosixPath

from trainlane.client.importer.draft import Draft
from trainlane.client.importer.manifest import Manifest
from trainlane.configs.schema.kinds import KIND_TRAITS
from trainlane.core.atomic import to_json

_START, _END = r"(?<![\w.-])(?<![^/]/)", r"(?![\w-]|\.\w)"
# An escaped character, a comment, or a quoted string. Only single quotes keep a variable from expanding.
_QUOTING = re.compile(r"""\\.|(?<!\S)#[^\n]*|"(?:\\.|[^"\\])*"|('[^']*')""", re.DOTALL)
_POD_MARKS = re.compile(r"\['((jobset\.sigs\.k8s\.io/|volcano\.sh/task-)[^']+|[^']*-index)'\]")


def translate_addresses(draft: Draft, manifest: Manifest) -> None:
    if manifest.name and manifest.hosts:
        if not KIND_TRAITS[draft.kind].runs_on_launcher:
            _translate_first_host(draft, manifest)
        _note_other_hosts(draft, manifest)
    _note_services(draft, manifest)
    _note_ranks_from_the_pod(draft, manifest)
    _restore_variables(draft, manifest)


def _translate_first_host(draft: Draft, manifest: Manifest) -> None:
    subdomain = rf"\.{re.escape(manifest.subdomain)}" if manifest.subdomain else ""
    namespace = re.escape(manifest.metadata.get("namespace", "default"))
    domain = rf"(\.[\w${{}}-]+\.svc(\.cluster\.local)?|\.{namespace})?"
    address = re.compile(rf"{_START}{re.escape(manifest.hosts[0])}-0{subdomain}{domain}{_END}")
    env = draft.job["env"]
    moved = [f"export {name}={shlex.quote(env.pop(name))}" for name in list(env) if address.search(env[name])]
    script = "\n".join([*moved, draft.job["run"]])
    quoted = [found.span(1) for found in _QUOTING.finditer(script) if found[1]]

    def variable(found: re.Match[str]) -> str:
        in_quotes = any(start < found.start() < end for start, end in quoted)
        return "'\"${MASTER_ADDR}\"'" if in_quotes else "${MASTER_ADDR}"

    for old in dict.fromkeys(found[0] for found in address.finditer(script)):
        draft.notes.append(f"the address {old} is now $MASTER_ADDR, since each attempt has a new name")
    draft.job["run"] = address.sub(variable, script)


def _note_other_hosts(draft: Draft, manifest: Manifest) -> None:
    pods = "|".join(
        re.escape(host.removesuffix("-0") if host != manifest.name else host) for host in manifest.hosts
    )
    by_subdomain = rf"|-\d+\.{re.escape(manifest.subdomain)}(?![\w-])" if manifest.subdomain else ""
    old_pod = re.compile(rf"{_START}({pods})-[\d$%{{][\w.${{}}-]*{by_subdomain}")
    if KIND_TRAITS[draft.kind].runs_on_launcher:
        advice = 'give the launcher --hostfile "$HOSTFILE"'
    else:
        advice = "use $MASTER_ADDR for the first node, and $NODE_RANK to tell nodes apart"
    for where, text in _texts(draft).items():
        if names := dict.fromkeys(found[0] for found in old_pod.finditer(text)):
            fix = (
                advice
                if where != "patch"
                else "remove that part: trainlane's nodes find each other by $MASTER_ADDR"
            )
            draft.notes.append(f"`{where}` names {', '.join(names)}, and no pod has that name now; {fix}")
    if re.search(
        rf'"(matchLabels|values)": [^\]}}]*"{re.escape(manifest.name)}"', to_json(draft.pod, indent=None)
    ):
        draft.notes.append(
            f"`patch` selects pods by the value {manifest.name}; check that `labels` still has it"
        )


def _note_services(draft: Draft, manifest: Manifest) -> None:
    for service in manifest.services:
        name = re.escape(service)
        as_host = re.compile(
            rf"(?i){_START}{name}(:[\d$]|\.[\w-]+\.svc)|(addr|host|endpoint)\w*[= ]['\"]?{name}{_END}"
        )
        draft.notes += [
            f"`{where}` names the Service {service}, which is left out; for the first node, write "
            "$MASTER_ADDR in `run`"
            for where, text in _texts(draft).items()
            if as_host.search(text)
        ]


def _note_ranks_from_the_pod(draft: Draft, manifest: Manifest) -> None:
    if draft.nodes == 1:
        return
    if re.search(r"\$\{(HOSTNAME|POD_NAME)#|\bhostname *\|", draft.job["run"]):
        draft.notes.append("`run` takes a number from the pod's name, which has changed; use $NODE_RANK")
    keeps_its_marks = not manifest.variables and len(manifest.hosts) == len(manifest.roles) > 0
    for entry in draft.main.get("env", []):
        found = _POD_MARKS.search(to_json(entry.get("valueFrom", {})))
        if found and (found[1].startswith("jobset") or not keeps_its_marks):
            draft.notes.append(
                f"the variable {entry['name']} reads {found[1]}, which is absent or different now; remove it "
                "from `patch`, and set it in `run` from $NODE_RANK, $NNODES or $MASTER_ADDR"
            )


def _restore_variables(draft: Draft, manifest: Manifest) -> None:
    """Begin the command with lines that give it what it reads of the old variables and host files."""
    lines, script = [], draft.job["run"]
    for path, content in manifest.host_files.items():
        if path in script or path in str(draft.job["env"]):
            copy = f"/tmp/{PurePosixPath(path).name}"
            lines.append(f"{content} > {copy}")
            script = script.replace(path, copy)
            draft.job["env"] = {name: value.replace(path, copy) for name, value in draft.job["env"].items()}
            draft.notes.append(f"{path} has changed or is gone, so `run` writes those hosts to {copy}")
    used = [
        name for name in manifest.variables if re.search(rf"\b{name}\b", script) and not _sets(script, name)
    ]
    if used:
        # One command, since a new value may be made from the present value of another.
        lines.append("export " + " \\\n  ".join(f"{name}={manifest.variables[name]}" for name in used))
        draft.notes.append(f"`run` sets {', '.join(used)} as the old job did")
    in_patch = [name for name in manifest.variables if f"$({name})" in to_json(draft.main.get("env", []))]
    draft.notes += [
        f"a variable in `patch` uses {name}, which has changed; set it in `run`" for name in in_patch
    ]
    draft.job["run"] = "\n".join([*lines, script])


def _sets(script: str, name: str) -> bool:
    """Return whether the script gives the variable a value of its own, which is not made from the old one."""
    return bool(re.search(rf"(?m)^\s*(export )?{name}=(?!.*\b{name}\b)", script))


def _texts(draft: Draft) -> dict[str, str]:
    """Return what may name a host, by the job's key, with plain variables in the command expanded."""
    env = draft.job["env"]
    run = re.sub(r"\$\{?(\w+)\}?", lambda found: env.get(found[1], found[0]), draft.job["run"])
    variables = {f"env.{name}": f"{name}={value}" for name, value in env.items()}
    return {"run": run, **variables, "patch": to_json([draft.pod, draft.main], indent=None)}
