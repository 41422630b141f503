"""The command line that runs a job's command with the portable environment."""

import math
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from trainlane.configs.plan import JobSpec
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.steps.train import node_check, probe
from trainlane.steps.train.attempt_spec import AttemptSpec

_READ_BY_TORCHRUN = ("NNODES", "NODE_RANK", "NPROC_PER_NODE", "MASTER_ADDR", "MASTER_PORT")


@dataclass(frozen=True)
class Rendezvous:
    """How one role finds its place. Each value is shell text, which is expanded within double quotes."""

    node_rank: str = "0"
    """Such as `$JOB_COMPLETION_INDEX` or `$((RANK + 1))`."""
    master_addr: str = "127.0.0.1"
    master_port: str = "29500"
    hostfile: str | None = None
    """For an MPI launcher."""
    log_name: str | None = None
    """For a role that is no node, such as a scheduler; else `node-$NODE_RANK`."""


def command(attempt: AttemptSpec, rendezvous: Rendezvous) -> list[str]:
    """Return the command line of one role. Its last argument is the job's `run`, as written.

    It needs nothing in the image but bash and coreutils.
    """
    log_name = rendezvous.log_name or AttemptDir.node_name("$NODE_RANK")
    lines = [
        *_exports(attempt.job, rendezvous),
        f'_tl_log={shlex.quote(attempt.log_folder)}/"{log_name}" _tl_gap={shlex.quote(AttemptDir.GAP_LINE)}',
        f"_tl_shared={'1' if attempt.owner.workflow else ''}",
        f"_tl_mounts=({shlex.join(mount.at for mount in attempt.mounts if attempt.owner.workflow)})",
        probe.wrapper_variables(attempt),
        "_tl_before() { :; }",
    ]
    if attempt.job.node_check:
        lines.append(shell_script(Path(__file__).with_name("node_check.sh")))
        lines.append(node_check.wrapper_function(attempt, is_node=not rendezvous.log_name))
    lines.append(shell_script(Path(__file__).with_suffix(".sh")))
    return [_bash(attempt), "-c", "\n".join(lines), "trainlane", attempt.job.run]


def shape_variables(job: JobSpec) -> dict[str, str]:
    """Return the portable variables that give the job's size and kind of device."""
    return {
        "NNODES": str(job.nodes),
        "NPROC_PER_NODE": str(max(job.devices, 1)),
        "DEVICE_TYPE": job.device_type,
        "DIST_BACKEND": job.backend,
    }


@cache
def shell_script(path: Path) -> str:
    """Return a script without its comments, since it goes into every manifest."""
    return "\n".join(line for line in path.read_text().splitlines() if not line.lstrip().startswith("# "))


def _exports(job: JobSpec, rendezvous: Rendezvous) -> list[str]:
    """Return the lines that set the variables that override an operator's. The rest is `attempt.env`."""
    place = {
        "NODE_RANK": rendezvous.node_rank,
        "MASTER_ADDR": rendezvous.master_addr,
        "MASTER_PORT": rendezvous.master_port,
        **({"HOSTFILE": rendezvous.hostfile} if rendezvous.hostfile else {}),
    }
    # Without the second, torchrun kills its workers 30 s into the grace period.
    defaults = {"PYTHONUNBUFFERED": 1, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": math.ceil(job.grace_period_s)}
    groups = (
        [f"{name}={shlex.quote(value)}" for name, value in shape_variables(job).items()],
        [f'{name}="{text}"' for name, text in place.items()],
        [f'PET_{name}="${name}"' for name in _READ_BY_TORCHRUN],
        [f'{name}="${{{name}-{value}}}"' for name, value in defaults.items()],
    )
    return [f"export {' '.join(group)}" for group in groups]


def _bash(attempt: AttemptSpec) -> str:
    """Return bash's name, or its usual path if the job has a PATH that lacks the usual folders."""
    folders = attempt.env.get("PATH", "/bin").split(":")
    return "bash" if {"/bin", "/usr/bin", "/usr/local/bin"}.intersection(folders) else "/bin/bash"
