"""Manifests against the operators' own CRDs, with unknown fields refused as strict validation does."""

from functools import cache

import jsonschema
import pytest
import yaml

from tests.support.attempts import VARIANTS, render, templates

CRDS = {
    ("kubeflow.org/v1", "PyTorchJob"): "pytorchjob",
    ("kubeflow.org/v1", "PaddleJob"): "paddlejob",
    ("kubeflow.org/v1", "MPIJob"): "mpijob-v1",
    ("kubeflow.org/v2beta1", "MPIJob"): "mpijob-v2beta1",
    ("trainer.kubeflow.org/v1alpha1", "TrainJob"): "trainjob",
    ("trainer.kubeflow.org/v1alpha1", "TrainingRuntime"): "trainingruntime",
    ("batch.volcano.sh/v1alpha1", "Job"): "volcano-job",
    ("mindxdl.gitee.com/v1", "AscendJob"): "ascendjob",
}
CLUSTER = {"queue": "team", "pull_secrets": ["registry"], "secrets": {"jobs": "tokens"}}
TOLERANT = {"rescheduling": "process", "dying_gasp": True, "rank_table": True}


def closed(schema):
    if "properties" in schema and not schema.get("x-kubernetes-preserve-unknown-fields"):
        properties = {name: closed(inner) for name, inner in schema["properties"].items()}
        return schema | {"properties": properties, "additionalProperties": False}
    inner = [key for key in ("items", "additionalProperties") if isinstance(schema.get(key), dict)]
    return schema | {key: closed(schema[key]) for key in inner}


@cache
def schema_of(path):
    (version,) = yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"][
        "versions"
    ]
    return closed(version["schema"]["openAPIV3Schema"])


def faults(schema, value):
    return [
        f"{e.json_path}: {e.message[:200]}" for e in jsonschema.Draft4Validator(schema).iter_errors(value)
    ]


@pytest.mark.parametrize("accelerator", ["ppu-810e", "ascend-910b", "h100"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_manifests_fit_the_crd(shared, variant, accelerator):
    options = TOLERANT if variant.startswith(("ascendjob", "volcano")) else {}
    _, manifests = render(
        variant, accelerator, CLUSTER, options=options, secrets=["KEY"], avoid_hosts=["a", "b"]
    )
    for manifest in manifests:
        if name := CRDS.get((manifest["apiVersion"], manifest["kind"])):
            assert faults(schema_of(shared / "crds" / f"{name}.yaml"), manifest) == []
    # A CRD embeds Kubernetes' own pod schema, which serves for the built-in kinds too.
    job = schema_of(shared / "crds/pytorchjob.yaml")["properties"]["spec"]["properties"]
    pod = job["pytorchReplicaSpecs"]["additionalProperties"]["properties"]["template"]["properties"]
    assert [
        fault for template in templates(manifests) for fault in faults(pod["spec"], template["spec"])
    ] == []


@pytest.mark.parametrize("variant", ["pytorchjob", "volcano", "ascendjob", "trainjob"])
def test_the_check_would_see_a_misspelt_field(shared, variant):
    _, (manifest, *_) = render(variant, patch={"spec": {"hostNetwerk": True}})
    schema = schema_of(shared / "crds" / f"{CRDS[manifest['apiVersion'], manifest['kind']]}.yaml")
    assert "hostNetwerk" in faults(schema, manifest)[0]
