"""An attempt as the body of DLC's CreateJob. Pure, so that `render --job` shows what is sent."""

import json
import math
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from trainlane.configs.errors import InputError
from trainlane.configs.resolve import dlc_rules
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.schema.kind_options import DlcOptions, MpiJobOptions
from trainlane.configs.schema.pai import Pai
from trainlane.core.pai import resources
from trainlane.core.pai.client import Body
from trainlane.steps.train import wrapper
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.wrapper import Rendezvous

MAX_REQUEST_BYTES = 65_536
# DLC's defaults for an MPI launcher. Only the command can change them.
MPI_VARIABLES = {
    "OMPI_MCA_btl_tcp_if_include": "eth0",
    "OMPI_MCA_orte_default_hostfile": "/etc/mpi/hostfile",
    "OMPI_MCA_plm_rsh_agent": "/etc/mpi/kubexec.sh",
    "PDSH_RCMD_TYPE": "ssh",
}
_HOSTFILE = "$OMPI_MCA_orte_default_hostfile"
_HOSTS = f"cut -d ' ' -f 1 \"{_HOSTFILE}\""
# DLC runs on Kubernetes, whose kubelet expands `$(NAME)` and halves `$$`.
_KUBELET_SYNTAX = re.compile(r"\$(?=\$|\([\w.-]+\))")
CLAIM_TAG = "trainlane-claim"


@dataclass(frozen=True)
class RunContext:
    """What only the cluster can say about a job's run."""

    time_left_s: float | None = None
    """Until the Workflow's deadline, which a scheduled run has."""
    claim_uid: str | None = None
    """Of the volume's claim. Unlike a name, it tells this cluster's jobs from any other's."""


def display_name(attempt: AttemptSpec) -> str:
    """Return the job's name in DLC. It ends in the owner's UID, since DLC searches by part of a name."""
    return f"{attempt.name}.{attempt.owner.uid}"


def cluster_tags(cluster: Cluster) -> dict[str, str]:
    """Return the tags by which `doctor` finds a cluster's jobs once their Workflow is gone."""
    return {"trainlane-cluster": cluster.name, "trainlane-namespace": cluster.namespace}


def create_job_request(attempt: AttemptSpec, pai: Pai, secrets: Mapping[str, str], run: RunContext) -> Body:
    job, env = attempt.job, {**attempt.env, **secrets}
    options = job.typed_options
    if not isinstance(options, DlcOptions):
        raise InputError(f"PAI-DLC cannot run kind {job.kind}; set it to pytorchjob or mpijob")
    # In case nobody is left to stop the job.
    limit_s = min((limit for limit in (job.timeout_s, run.time_left_s) if limit is not None), default=None)
    request = {
        "DisplayName": display_name(attempt),
        "WorkspaceId": pai.workspace,
        "JobType": "MPIJob" if job.traits.runs_on_launcher else "PyTorchJob",
        "ResourceId": None if dlc_rules.instance_type(pai, job) else pai.quota,
        "JobSpecs": _roles(attempt, pai),
        "DataSources": _data_sources(attempt, pai),
        "CodeSource": _code_source(options),
        "UserVpc": resources.user_vpc(pai, "SwitchId"),
        "Priority": pai.priority,
        "Accessibility": "PRIVATE" if secrets else None,
        "JobMaxRunningTimeMinutes": None
        if limit_s is None
        else math.ceil((limit_s + job.grace_period_s) / 60) + 1,
        "Settings": _settings(attempt, pai, options, run),
        "Envs": env | _mpi_worker_variables(attempt),
        "UserCommand": _command(attempt, pai, env),
    }
    if (size := len(json.dumps(request))) > MAX_REQUEST_BYTES:
        raise InputError(
            f"the job {job.name} makes a request of {size:,} bytes, and DLC takes {MAX_REQUEST_BYTES:,}; "
            "move its long command or values into a file under `code`"
        )
    return resources.present(request)


def _roles(attempt: AttemptSpec, pai: Pai) -> list[Body]:
    job = attempt.job
    role: Body = {"Image": job.image, "RestartPolicy": "Never"}
    if instance_type := dlc_rules.instance_type(pai, job):
        role["EcsSpec"] = instance_type
    else:
        role["ResourceConfig"] = resources.quota_resources(job, "Gi")
    if not job.traits.runs_on_launcher:
        counts = {"Master": 1, "Worker": job.nodes - 1} if job.nodes > 1 else {"Worker": 1}
        return [{"Type": name, "PodCount": count, **role} for name, count in counts.items()]
    workers = {"Type": "Worker", "PodCount": job.nodes, **role}
    if not pai.mpi_master:
        return [workers]
    if instance_type:
        launcher: Body = {"EcsSpec": pai.instance_types.get("cpu", instance_type)}
    else:
        asked = {"cpu": "2", "memory": "8Gi"} | job.options_as(MpiJobOptions).launcher_resources
        small = job.model_copy(update={"devices": 0, "resources": asked})
        launcher = {"ResourceConfig": resources.quota_resources(small, "Gi")}
    return [{"Type": "Master", "PodCount": 1, **role, **launcher}, workers]


def _data_sources(attempt: AttemptSpec, pai: Pai) -> list[Body]:
    if not pai.has_address:
        whole = {"DataSourceId": pai.data_source, "MountPath": attempt.cluster.volume.mount}
        return [{**whole, "MountAccess": "RW"}]
    return [
        {
            "Uri": resources.volume_address(pai, mount.path),
            "MountPath": mount.at,
            "MountAccess": "RO" if mount.read_only else "RW",
        }
        for mount in attempt.mounts
    ]


def _code_source(options: DlcOptions) -> Body | None:
    if not (code := options.code_source):
        return None
    source = {"CodeSourceId": code.id, "Branch": code.branch, "Commit": code.commit, "MountPath": code.mount}
    return resources.present(source)


def _settings(attempt: AttemptSpec, pai: Pai, options: DlcOptions, run: RunContext) -> Body:
    tags = {"trainlane-run": attempt.env["TRAINLANE_RUN"], CLAIM_TAG: run.claim_uid}
    settings = {
        "Driver": options.driver,
        "EnableRDMA": True if pai.rdma and attempt.job.nodes > 1 else None,
        "TerminationGracePeriodSeconds": math.ceil(options.grace_period_s),
        "Tags": resources.present(tags) | cluster_tags(attempt.cluster),
    }
    return resources.present(settings)


def _mpi_worker_variables(attempt: AttemptSpec) -> dict[str, str]:
    """Return the portable variables for an MPI job's workers, which do not run the wrapper."""
    return wrapper.shape_variables(attempt.job) if attempt.job.traits.runs_on_launcher else {}


def _command(attempt: AttemptSpec, pai: Pai, env: Mapping[str, str]) -> str:
    """Return the job's UserCommand, for any POSIX shell."""
    again = {
        name: text for name, text in env.items() if _KUBELET_SYNTAX.search(text) or name in MPI_VARIABLES
    }
    lines = [f"export {name}={_quote(text)}" for name, text in again.items()]
    links = [] if pai.has_address else _links(attempt)
    lines += [f"{link} || exit" for link in links]
    if attempt.job.traits.runs_on_launcher:
        lines += [f'export {name}="${{{name}:-{usual}}}"' for name, usual in MPI_VARIABLES.items()]
        if links:
            remote = f'$OMPI_MCA_plm_rsh_agent "$host" {_quote(" && ".join(links))} || exit'
            lines.append(f"for host in $({_HOSTS}); do {remote}; done")
        rendezvous = Rendezvous(master_addr=f"$({_HOSTS} | head -n 1)", hostfile=_HOSTFILE)
    elif attempt.job.nodes > 1:
        rendezvous = Rendezvous("$RANK", "$MASTER_ADDR", "$MASTER_PORT")
    else:
        rendezvous = Rendezvous()
    return "\n".join([*lines, "exec " + " ".join(map(_quote, wrapper.command(attempt, rendezvous)))])


def _links(attempt: AttemptSpec) -> list[str]:
    """Return commands that link each input's `mount`, since a dataset is mounted whole.

    A folder of the image at that path is moved aside.
    """
    volume, commands = attempt.cluster.volume.mount, []
    for mount in attempt.mounts:
        if mount.at != (target := f"{volume}/{mount.path}"):
            path = PurePosixPath(mount.at)
            at, parent = _quote(str(path)), _quote(str(path.parent))
            aside = f"{{ [ -L {at} ] || [ ! -e {at} ] || mv {at} {at}.image; }}"
            commands.append(f"mkdir -p {parent} && {aside} && ln -sfn {_quote(target)} {at}")
    return commands


def _quote(text: str) -> str:
    """Quote text for the shell and against the kubelet's expansion.

    Empty quotes after a `$` mean nothing to the shell, and hide it from the kubelet.
    """
    return _KUBELET_SYNTAX.sub("$''", shlex.quote(text))
