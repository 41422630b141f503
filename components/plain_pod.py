"""A step's template as a pod of its own, for what must be tried without Argo."""

import json
from typing import Any

from hera.workflows import Container, WorkflowTemplate

from trainlane.configs.merge import merge
from trainlane.configs.schema.pod_patch import MAIN


def plain_pod(step: Container, namespace: str, *, with_executor: bool = False) -> dict[str, Any]:
    """Return the pod, without the step's variables.

    `with_executor` keeps Argo's containers, in the steps' image, so that a dry run sees the pod's whole size.
    """
    (template,) = WorkflowTemplate(name="pod", templates=[step]).to_dict()["spec"]["templates"]
    main = merge(template["container"], {"name": MAIN, "env": None, "envFrom": None})
    spec = {"containers": [main], "restartPolicy": "Never", "serviceAccountName": step.service_account_name}
    spec = merge(spec | {"volumes": template.get("volumes", [])}, json.loads(template["podSpecPatch"]))
    for key in ("containers", "initContainers"):
        kept = (each for each in spec.get(key, []) if with_executor or "image" in each)
        spec[key] = [{"image": main["image"], **each} for each in kept]
    metadata = {
        part: {key: value for key, value in entries.items() if "{{" not in value}
        for part, entries in template.get("metadata", {}).items()
    }
    named = {"generateName": f"trainlane-{step.name}-", "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | named, "spec": spec}
