"""Recognises an MPI job that is written as a Volcano Job or a JobSet, and makes it an MPIJob."""

import re

from trainlane.client.importer.manifest import Manifest
from trainlane.client.importer.models import Tree

HOSTS = """cut -d ' ' -f 1 "$HOSTFILE" | cut -d : -f 1"""
_STARTS_RANKS = re.compile(r"\b(mpirun|mpiexec|horovodrun|pdsh)\b|\bdeepspeed\b.*hostfile", re.DOTALL)
_SERVES = re.compile(r"\bsshd\b|\bssh +(re)?start\b")
_WAITS = re.compile(
    r"(exec +)?(\S*sshd\b|sleep |wait\b|tail -f |mkdir -p \S*sshd|service ssh |ssh-keygen |#|$)"
)


def command_text(container: Tree) -> str:
    """Return a container's script, or else its command line."""
    words = [*container.get("command", []), *container.get("args", [])]
    return str(words[2]) if len(words) == 3 and re.fullmatch(r"-\w*c\w*", words[1]) else " ".join(words)


def only_waits(container: Tree) -> bool:
    """Return whether a worker's command does no more than keep the pod open for the launcher."""
    return all(_WAITS.match(part.strip()) for part in re.split(r"[;&\n]+", command_text(container)))


def find_launcher(roles: dict[str, Tree]) -> str | None:
    """Return the role of one pod that starts the ranks, if every other role only serves it."""

    def runs(role: Tree, pattern: re.Pattern[str]) -> bool:
        return any(pattern.search(command_text(each)) for each in role["template"]["spec"]["containers"])

    def serves(role: Tree) -> bool:
        first = role["template"]["spec"]["containers"][0]
        return not runs(role, _STARTS_RANKS) and (runs(role, _SERVES) or only_waits(first))

    others = {name: role for name, role in roles.items() if not serves(role)}
    if len(roles) > 1 and not others:  # the launcher may start its own sshd, and then a script
        others = {
            name: it for name, it in roles.items() if not only_waits(it["template"]["spec"]["containers"][0])
        }
    if len(roles) > 1 and len(others) == 1:
        ((name, role),) = others.items()
        has_sshd = any(runs(other, _SERVES) for other in roles.values())
        if role["replicas"] == 1 and (has_sshd or runs(role, _STARTS_RANKS)):
            return name
    return None


def as_mpi_job(manifest: Manifest, launcher: str) -> None:
    """Give the roles an MPIJob's names. A launcher that has devices also becomes a worker."""
    workers = {name: role for name, role in manifest.roles.items() if name != launcher}
    own = manifest.roles[launcher]
    manifest.notes.append(
        f"{launcher} starts the ranks on {', '.join(workers)} by ssh, so this is now kind: mpijob, which "
        "needs Kubeflow's MPI Operator. trainlane runs the workers' sshd"
    )
    if len(workers) == 1:
        workers = {"Worker": next(iter(workers.values()))}
    manifest.kind, manifest.roles = "mpijob", {"Launcher": own, **workers}
    if _devices(own) and _devices(own) == _devices(next(iter(workers.values()))):
        manifest.rest["runLauncherAsWorker"] = True


def _devices(role: Tree) -> Tree:
    amounts = role["template"]["spec"]["containers"][0].get("resources", {})
    return {
        key: it for key, it in (amounts.get("requests", {}) | amounts.get("limits", {})).items() if "/" in key
    }
