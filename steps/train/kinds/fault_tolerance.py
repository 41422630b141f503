"""What Ascend's fault tolerance needs in a pod, for AscendJob and Volcano Job alike."""

from dataclasses import replace

from trainlane.configs.merge import merge
from trainlane.configs.schema.ascend_options import FaultTolerance
from trainlane.configs.schema.pod_patch import MAIN
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.kinds.base import Manifest
from trainlane.steps.train.kinds.pod_template import Role, field_variable

_MINDIO_PORTS = {"ttp-port": 8000, "taskd-port": 9601}


def add_fault_tolerance(attempt: AttemptSpec, options: FaultTolerance, role: Role) -> Role:
    if options.reschedules:
        role = replace(role, env=[*role.env, field_variable("POD_IP", "status.podIP")])
    if options.uses_mindio:
        ttp_port = {"name": "TTP_PORT", "value": str(_MINDIO_PORTS["ttp-port"])}
        role = replace(role, env=[*role.env, ttp_port], ports={**role.ports, **_MINDIO_PORTS})
    if options.rank_table:
        role = replace(role, patch=merge(role.patch, _rank_table(attempt, options.rank_table_root)))
    return role


def _rank_table(attempt: AttemptSpec, root: str) -> Manifest:
    """Return the patch that mounts the rank table's folder.

    Ascend Operator knows the volume by its name. A ConfigMap in its place would break rescheduling.
    """
    folder = f"{root.rstrip('/')}/{attempt.cluster.namespace}.{attempt.name}"
    mount = {"name": "ranktable", "mountPath": "/user/serverid/devindex/config"}
    return {
        "spec": {
            "containers": [{"name": MAIN, "volumeMounts": [mount]}],
            "volumes": [{"name": "ranktable", "hostPath": {"path": folder, "type": "DirectoryOrCreate"}}],
        }
    }
