"""Reads a Volcano Job's tasks, and works out what its plugins told the pods about them."""

import re

from trainlane.client.importer import mpi
from trainlane.client.importer.manifest import Manifest

# trainlane's own Volcano Job has one task, master. A local run has no such variable.
_ALL_HOSTS = '"${VC_MASTER_HOSTS:-$MASTER_ADDR}"'


def read_volcano(manifest: Manifest) -> None:
    plugins = manifest.rest.get("plugins", {})
    named = re.search(r"--master=([\w-]+)", str(plugins))
    first = named[1] if named else "master"
    manifest.roles = dict(sorted(manifest.roles.items(), key=lambda item: item[0] != first))
    manifest.subdomain = manifest.name
    launcher = first if "mpi" in plugins and first in manifest.roles else mpi.find_launcher(manifest.roles)
    nodes = [name for name in manifest.roles if name != launcher]
    manifest.hosts = [f"{manifest.name}-{name}" for name in nodes]
    if launcher and nodes:
        mpi.as_mpi_job(manifest, launcher)
        manifest.rest["plugins"] = {name: it for name, it in plugins.items() if name not in ("ssh", "mpi")}
        own = int(bool(manifest.rest.get("runLauncherAsWorker")))
        counts = [role["replicas"] for name, role in manifest.roles.items() if name != "Launcher"]
        _describe_tasks(
            manifest, ({launcher: 1} if own else {}) | dict(zip(nodes, counts, strict=True)), mpi.HOSTS
        )
        manifest.variables["MPI_HOST"] = manifest.variables[f"VC_{_key(nodes[0])}_HOSTS"]
        return
    tasks = {name: role["replicas"] for name, role in manifest.roles.items()}
    if list(tasks) == ["master"]:
        return
    _describe_tasks(manifest, tasks, f"tr , '\\n' <<<{_ALL_HOSTS}")
    if len(tasks) > 1:
        manifest.variables |= dict.fromkeys(("VC_TASK_INDEX", "VK_TASK_INDEX"), manifest.index_in_role())
    if sum(tasks.values()) > 1:
        manifest.notes.append(
            f"the job's tasks ({', '.join(tasks)}) become one task, master, which changes the VC_* variables "
            "and the files in /etc/volcano. A script in the image that reads them must read $NNODES, "
            "$NODE_RANK and $MASTER_ADDR in their place"
        )


def _describe_tasks(manifest: Manifest, tasks: dict[str, int], all_hosts: str) -> None:
    """Record each task's variables and host file. `all_hosts` is bash that prints a line for each node."""
    first = 1
    for name, count in tasks.items():
        hosts = all_hosts if len(tasks) == 1 else f"{all_hosts} | sed -n {first},{first + count - 1}p"
        manifest.variables[f"VC_{_key(name)}_NUM"] = "$NNODES" if len(tasks) == 1 else str(count)
        manifest.variables[f"VC_{_key(name)}_HOSTS"] = f"$({hosts} | paste -sd, -)"
        for spelling in (name, name.replace("-", "_")):
            manifest.host_files[f"/etc/volcano/{spelling}.host"] = hosts
        first += count


def _key(task: str) -> str:
    return task.upper().replace("-", "_")
