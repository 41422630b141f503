"""The rules that span several fields of a job."""

import json
from collections.abc import Iterator

from trainlane.configs.plan import JobSpec
from trainlane.configs.resolve.dlc_rules import dlc_problems
from trainlane.configs.schema.ascend_options import AscendJobOptions, FaultTolerance
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.schema.pod_patch import patch_problems

KUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_OPTION_OF_LABEL = {
    "fault-scheduling": "fault_scheduling",
    "fault-retry-times": "fault_retries",
    "subHealthyStrategy": "sub_health",
    "tor-affinity": "switch_affinity",
    "recover-strategy": "recover_strategy",
}


def check_job(job: JobSpec, cluster: Cluster) -> Iterator[tuple[str, str]]:
    """Yield a dotted key within the job, and a message, for each broken rule. `options` must be valid."""
    options = job.typed_options
    yield from patch_problems(job.patch)
    if job.traits.single_node and job.nodes > 1:
        advice = "leave kind out, or use job or pytorchjob"
        yield "kind", f"a {job.kind} is one node, and this job has {job.nodes}; {advice}"
    if isinstance(options, AscendJobOptions) and {"app", "jobID"} <= job.labels.keys():
        yield (
            "labels",
            "an AscendJob with both app and jobID is taken for inference and gets no ranks; drop one",
        )
    if job.max_steps and (job.upload or job.once):
        other = "upload" if job.upload else "once"
        yield (
            "max_steps",
            f"a job that is cut short leaves no finished output, so it cannot have `{other}`; "
            "drop one of the two, or give the trainer its own limit",
        )
    if isinstance(options, FaultTolerance):
        yield from _volcano_problems(job, options, cluster)
    if cluster.pai and job.accelerator in (cluster.accelerators or [job.accelerator]):
        yield from dlc_problems(cluster.pai, job)


def _volcano_problems(job: JobSpec, options: FaultTolerance, cluster: Cluster) -> Iterator[tuple[str, str]]:
    if KUEUE_LABEL in job.labels:
        yield (
            "labels",
            f"Kueue cannot queue kind {job.kind}; remove {KUEUE_LABEL}, and name a Volcano queue in "
            f"`queue` of the cluster {cluster.name}",
        )
    if (options.labels() or options.rank_table) and not job.devices:
        yield "options", "Ascend's fault tolerance watches a job's chips, and this job has devices: 0"
    if options.replaces_processes and job.nodes == 1:
        yield (
            "options",
            "process recovery takes a failed node's state from the other nodes, and this job has one; give "
            "it more nodes, or use rescheduling: pod",
        )
    for field, given, implied in (
        ("labels", job.labels, options.labels()),
        ("annotations", job.annotations, options.annotations()),
    ):
        for key, value in implied.items():
            if given.get(key, value) != value:
                advice = f"to keep {given[key]!r}, remove it here and {_as_option(key, given[key])}"
                yield field, f"{key} is {given[key]!r}, but the job's options need {value!r}; {advice}"


def _as_option(key: str, value: str) -> str:
    """Return how to get, through `options`, what this Ascend label or annotation asks for."""
    if key == "pod-rescheduling":
        return "write `rescheduling: job` under `options`"
    if (key, value) in (("fault-scheduling", "off"), ("fault-retry-times", "0")):
        return "remove the options that turn rescheduling on"
    return (
        f"write `{_OPTION_OF_LABEL[key]}: {json.dumps(value) if value == 'null' else value}` under `options`"
    )
