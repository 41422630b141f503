"""MPIJob: mpi-operator's v2beta1 reaches workers by ssh, and training-operator's v1 by kubectl exec."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainlane.configs.plan import JobSpec
from trainlane.configs.schema.kind_options import MpiJobOptions
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.kinds import queues
from trainlane.steps.train.kinds.base import (
    ApiResource,
    JobKind,
    Manifest,
)
from trainlane.steps.train.kinds.objects import manifest, mark, port
from trainlane.steps.train.kinds.pod_template import Role, field_variable
from trainlane.steps.train.kinds.replicas import index_variable, replica_specs, run_policy
from trainlane.steps.train.wrapper import Rendezvous, shell_script

V2 = ApiResource("kubeflow.org/v2beta1", "MPIJob", "mpijobs")
V1 = ApiResource("kubeflow.org/v1", "MPIJob", "mpijobs")
HOSTFILE = "/etc/mpi/hostfile"
_ROLE = "trainlane/role"


class MpiJob(JobKind):
    apis = (V2, V1)
    operator = "Kubeflow's mpi-operator"

    def manifests(self, attempt: AttemptSpec, api: ApiResource) -> list[Manifest]:
        options, nodes = attempt.job.options_as(MpiJobOptions), attempt.job.nodes
        spec: Manifest = {
            "slotsPerWorker": max(attempt.job.devices, 1),
            # The gang is the workers, since the launcher may be made only once they run. When it ends, they
            # would idle on their devices.
            "runPolicy": run_policy(attempt, nodes, clean="Running"),
            "mpiReplicaSpecs": replica_specs(
                attempt,
                Launcher=(1, _launcher(attempt, options, api)),
                Worker=(nodes, _worker(attempt, options, api)),
            ),
        }
        if api == V1:
            # Kueue cannot queue this version.
            if attempt.cluster.queue:
                spec["runPolicy"]["schedulingPolicy"] = queues.scheduling_policy(attempt, nodes)
            return [manifest(attempt, api, {"spec": spec})]
        spec["runPolicy"]["backoffLimit"] = 0
        spec |= {"launcherCreationPolicy": "WaitForWorkersReady", "sshAuthMountPath": options.ssh_folder}
        if options.implementation != "OpenMPI":
            spec["mpiImplementation"] = options.implementation
        return [manifest(attempt, api, {"spec": spec}, queues.kueue_labels(attempt))]

    def unsupported(self, job: JobSpec, api: ApiResource) -> str | None:
        implementation = job.options_as(MpiJobOptions).implementation
        if api == V2 or implementation == "OpenMPI":
            return None
        return (
            f"jobs.{job.name}.options.implementation is {implementation}, and this cluster's MPIJob "
            f"({api.api_version}) knows only OpenMPI; install {self.operator}"
        )

    def rank(self, attempt: AttemptSpec, pod: Mapping[str, Any]) -> int | None:
        return 0 if mark(pod, _ROLE) == "launcher" else None


def _launcher(attempt: AttemptSpec, options: MpiJobOptions, api: ApiResource) -> Role:
    patch: Manifest = {"metadata": {"labels": {_ROLE: "launcher"}}}
    if api == V1:
        remote = ["/etc/mpi/kubexec.sh"]
        patch["spec"] = {"automountServiceAccountToken": True}
    else:
        # Every attempt has new hosts and new keys, so there is no host key to check against.
        settings = (
            "BatchMode=yes",
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
            "LogLevel=ERROR",
        )
        remote = ["ssh", "-p", str(_ssh_port(attempt)), "-i", f"{options.ssh_folder}/id_rsa"]
        remote += [f"-o{setting}" for setting in (*settings, "ConnectTimeout=10")]
    return Role(
        Rendezvous("0", "$TRAINLANE_MASTER_ADDR", str(port(attempt, 29500)), hostfile=HOSTFILE),
        patch=patch,
        before=_script("mpi_launcher.sh", job=attempt.name, hostfile=HOSTFILE, remote=shlex.join(remote)),
        helper_resources=options.launcher_resources,
        helper_requests=options.launcher_requests,
    )


def _worker(attempt: AttemptSpec, options: MpiJobOptions, api: ApiResource) -> Role:
    ports, serve = {"master": port(attempt, 29500)}, "sleep 365d"
    if api == V2:
        ports["ssh"] = _ssh_port(attempt)
        serve = _sshd(ports["ssh"], options.ssh_folder)
    return Role(
        Rendezvous("$TRAINLANE_REPLICA_INDEX", "", str(ports["master"]), log_name="worker-$NODE_RANK"),
        env=[index_variable("TRAINLANE_REPLICA_INDEX"), field_variable("TRAINLANE_POD_IP", "status.podIP")],
        ports=ports,
        patch={"metadata": {"labels": {_ROLE: "worker"}}},
        run=f"{_script('mpi_worker.sh', job=attempt.name)}\n{serve}",
    )


def _sshd(ssh_port: int, keys: str) -> str:
    """Return the command that runs a worker's sshd.

    The job's key is the host key too, so the image needs none. A Secret's folder fails StrictModes.
    """
    settings = (f"AuthorizedKeysFile={keys}/authorized_keys", "StrictModes=no", "PidFile=none")
    sshd = [
        "/usr/sbin/sshd",
        "-De",
        "-p",
        str(ssh_port),
        "-h",
        f"{keys}/id_rsa",
        *(f"-o{s}" for s in settings),
    ]
    return f"mkdir -p -m 755 /run/sshd 2>/dev/null || true\n{shlex.join(sshd)}"


def _ssh_port(attempt: AttemptSpec) -> int:
    """Return sshd's port. Port 22 needs root, and on the host's network the host's sshd has it."""
    return port(attempt, 2221) + 1


def _script(name: str, **variables: str) -> str:
    assignments = " ".join(f"_tl_{key}={shlex.quote(value)}" for key, value in variables.items())
    return f"{assignments}\n{shell_script(Path(__file__).with_name(name))}"


KIND = MpiJob()
