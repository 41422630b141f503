"""The parts of a manifest that are read. Every other key is kept, to be carried over or named."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from trainlane.configs.schema.fields import Count, Positive, Text
from trainlane.configs.schema.pod_patch import without_nulls

Tree = dict[str, Any]


class Part(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        """Remove keys that have no value, since Kubernetes treats them as absent."""
        return without_nulls(given)


class Metadata(Part):
    name: Text = ""
    labels: dict[str, Text] = Field(default_factory=dict)
    annotations: dict[str, Text] = Field(default_factory=dict)


class Source(Part):
    secretKeyRef: dict[str, Text] = Field(default_factory=dict)


class Variable(Part):
    name: Text
    value: Text = ""
    valueFrom: Source | None = None


class VolumeMount(Part):
    name: Text
    mountPath: Text
    subPath: Text = ""


class Volume(Part):
    name: Text
    emptyDir: dict[str, Text] = Field(default_factory=dict)
    hostPath: dict[str, Text] = Field(default_factory=dict)
    persistentVolumeClaim: dict[str, Any] = Field(default_factory=dict)


class Amounts(Part):
    limits: dict[str, Text] = Field(default_factory=dict)
    requests: dict[str, Text] = Field(default_factory=dict)


class Container(Part):
    name: Text = ""
    image: Text = ""
    command: list[Text] = Field(default_factory=list)
    args: list[Text] = Field(default_factory=list)
    workingDir: Text = ""
    env: list[Variable] = Field(default_factory=list)
    ports: list[dict[str, int | str]] = Field(default_factory=list)
    resources: Amounts = Field(default_factory=Amounts)
    volumeMounts: list[VolumeMount] = Field(default_factory=list)


class PodSpec(Part):
    containers: list[Container] = Field(min_length=1)
    initContainers: list[Container] = Field(default_factory=list)
    volumes: list[Volume] = Field(default_factory=list)
    nodeSelector: dict[str, Text] = Field(default_factory=dict)
    subdomain: Text = ""
    imagePullSecrets: list[dict[str, Text]] = Field(default_factory=list)


class Template(Part):
    metadata: Metadata = Field(default_factory=Metadata)
    spec: PodSpec


class Replica(Part):
    name: Text = ""
    replicas: Count = 1
    template: Template


class RunPolicy(Part):
    schedulingPolicy: dict[str, Any] = Field(default_factory=dict)


class BatchSpec(Part):
    template: Template | None = None
    completions: Count = 1
    parallelism: Count = 1


class BatchTemplate(Part):
    spec: BatchSpec


class ReplicatedJob(Part):
    name: Text
    replicas: Count = 1
    template: BatchTemplate


class Network(Part):
    subdomain: Text = ""


class JobSetSpec(Part):
    replicatedJobs: list[ReplicatedJob] = Field(default_factory=list)
    network: Network = Field(default_factory=Network)
    failurePolicy: dict[str, Any] = Field(default_factory=dict)


class Trainer(Container):
    numNodes: Positive = 1
    resourcesPerNode: Amounts = Field(default_factory=Amounts)


class Spec(BatchSpec, JobSetSpec):
    """The keys of every kind's `spec`."""

    trainer: Trainer = Field(default_factory=Trainer)
    runtimeRef: dict[str, Text] = Field(default_factory=dict)
    pytorchReplicaSpecs: dict[str, Replica] = Field(default_factory=dict)
    paddleReplicaSpecs: dict[str, Replica] = Field(default_factory=dict)
    mpiReplicaSpecs: dict[str, Replica] = Field(default_factory=dict)
    replicaSpecs: dict[str, Replica] = Field(default_factory=dict)
    tasks: list[Replica] = Field(default_factory=list)
    plugins: dict[str, Any] = Field(default_factory=dict)
    runPolicy: RunPolicy = Field(default_factory=RunPolicy)


class Job(Part):
    metadata: Metadata = Field(default_factory=Metadata)
    spec: Spec


class MlPolicy(Part):
    numNodes: Positive = 1


class JobSetTemplate(Part):
    spec: JobSetSpec = Field(default_factory=JobSetSpec)


class RuntimeSpec(Part):
    mlPolicy: MlPolicy = Field(default_factory=MlPolicy)
    template: JobSetTemplate = Field(default_factory=JobSetTemplate)


class Runtime(Part):
    spec: RuntimeSpec
