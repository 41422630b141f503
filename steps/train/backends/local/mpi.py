"""An MPI job on one machine. Open MPI sees a host for each node, so its flags work as on a cluster."""

import os
import shlex
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_AGENT_NAME = "trainlane-rsh"
# Stands in for ssh. Each host needs a temporary folder of its own, or their daemons collide.
_AGENT = """#!/bin/sh
TMPDIR=$(mktemp -d /tmp/trainlane-mpi.XXXXXX) || exit 1
trap 'rm -rf "$TMPDIR"' EXIT
trap 'exit 143' TERM
case $1 in
{cases}
esac
shift
export TMPDIR
/bin/sh -c "$*"
"""
_SETTINGS = {
    # By name, since Open MPI would split a path at its spaces.
    "OMPI_MCA_plm_rsh_agent": _AGENT_NAME,
    "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
    "OMPI_MCA_orte_leave_session_attached": "1",
    "OMPI_MCA_oob_tcp_if_include": LOOPBACK,
    "OMPI_MCA_btl_tcp_if_include": LOOPBACK,
    "OMPI_MCA_btl": "self,tcp",
    # Every host would bind its ranks to the same cores.
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_plm_ssh_agent": _AGENT_NAME,
    "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


def set_up(
    folder: Path, devices: int, shares: Sequence[dict[str, str]], given: dict[str, str]
) -> dict[str, str]:
    """Write the hostfile, and return the launcher's environment. `shares` are each node's own variables."""
    hosts = [f"127.0.{number // 256}.{number % 256}" for number in range(1, len(shares) + 1)]
    hostfile, agent = folder / "hostfile", folder / _AGENT_NAME
    hostfile.write_text("".join(f"{host} slots={max(devices, 1)}\n" for host in hosts))
    cases = (
        f"{host}) export {shlex.join(f'{name}={value}' for name, value in share.items())} ;;"
        for host, share in zip(hosts, shares, strict=True)
        if share
    )
    agent.write_text(_AGENT.format(cases="\n".join(cases)))
    agent.chmod(agent.stat().st_mode | stat.S_IXUSR)
    defaults = _SETTINGS | {"OMPI_MCA_orte_default_hostfile": str(hostfile)}
    return defaults | given | {"HOSTFILE": str(hostfile), "PATH": f"{given['PATH']}{os.pathsep}{folder}"}
