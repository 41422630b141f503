"""What the probe's files add to a job's result: device metrics, the environment and findings."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean

from trainlane.analysis.probe import health, usage
from trainlane.analysis.probe.environment import environment, trained_apart
from trainlane.analysis.probe.files import (
    MOST_SAMPLES,
    NodeInfo,
    Sample,
    read_nodes,
    read_samples,
    read_timings,
)
from trainlane.analysis.probe.stacks import spans
from trainlane.analysis.probe.stragglers import find_stragglers
from trainlane.analysis.runs.formatting import finite
from trainlane.configs.plan import JobSpec
from trainlane.core.atomic import write_atomic
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.results import Finding, JobResult
from trainlane.core.redact import mask, secret_values
from trainlane.steps.collect.contributions import Contribution, FinishedJob

# The nodes of the last attempt share so many, and those of all earlier attempts as many again.
_SAMPLES, _ROWS = 200_000, 40_000
_FEWEST_SAMPLES = 32  # of a node, so that `energy_kwh` can tell a gap in its readings


@dataclass
class _Readings:
    """What is kept of a job's samples. They are read one node at a time."""

    energies_kwh: list[float | None] = field(default_factory=list)
    """Of each node that started, in each attempt."""
    rows: list[usage.Usage] = field(default_factory=list)
    # The rest is of the last attempt.
    by_node: dict[str, list[float]] = field(default_factory=dict)
    work: dict[tuple[int, int], health.Work] = field(default_factory=dict)
    throttled: list[Finding] = field(default_factory=list)
    misses_steady: bool = False

    def add_of_last(
        self, node: int, samples: list[Sample], info: NodeInfo | None, steady: usage.Window | None
    ) -> None:
        values = {
            "device_utilization": usage.node_mean(samples, usage.utilization, steady),
            "power_w": usage.node_mean(samples, usage.power_w, steady),
            "peak_device_memory_gib": usage.peak_memory_gib(samples),
        }
        for name, value in values.items():
            if value is not None:
                self.by_node.setdefault(name, []).append(value)
        self.work |= health.device_work(node, samples, steady)
        self.throttled += health.throttled(node, samples, info, steady)
        self.misses_steady |= not usage.within(samples, steady)


def probe_results(finished: FinishedJob, result: JobResult) -> Contribution:
    """Read the probe's files, and write devices.csv for the report's charts."""
    job, last = finished.request.job, finished.attempt_folders[-1]
    if not job.probe:
        return Contribution()
    nodes = read_nodes(last)
    steady = result.timeline[-1].steady if result.timeline else None
    readings = _read_devices(finished, steady) if job.monitor else _Readings()
    hosts = {node: info.host for node, info in nodes.items()}
    timings = read_timings(last)
    findings = [
        *_not_distributed(nodes, job, result),
        *find_stragglers(timings, hosts, finite(result.metrics.get("step_time_s"))),
        *health.wrong_devices(nodes, job),
        *health.device_errors(last),
        *readings.throttled,
        *health.idle_devices(readings.work, nodes, steady),
    ]
    metrics = _device_metrics(readings, result)
    notes = list(_notes(nodes, job, AttemptDir(last)))
    sizes = [max(info.world_size, info.first_rank_of) for info in nodes.values() if info.imports]
    if not timings and max(sizes, default=0) > 1:
        notes.append(
            "the ranks left no record of their collectives, so no straggler can be found and a hang shows "
            "only in their stacks: that takes PyTorch 2.5 or later with its flight recorder on"
            + (", which for HCCL is off by default" if job.backend == "hccl" else "")
        )
    if metrics and readings.misses_steady:
        notes.append("the steady steps fell between two readings of the devices, so the nearer one is used")
    if readings.energies_kwh and None not in readings.energies_kwh:
        metrics["energy_kwh"] = sum(filter(None, readings.energies_kwh))
    elif "power_w" in metrics:
        notes.append("there is no energy_kwh, since a node's power is unknown for part of the time")
    if readings.rows:
        with suppress(OSError):  # a full volume costs the charts, and not the findings
            write_atomic(last.parent / usage.USAGE_FILE, usage.usage_csv(readings.rows))

    # A tool's output and a package's version are the job's own text.
    secrets = secret_values(job.secrets)
    found = environment(nodes, lambda text: mask(text, secrets))
    return Contribution(
        [finding.model_copy(update={"message": mask(finding.message, secrets)}) for finding in findings],
        metrics,
        [mask(note, secrets) for note in notes],
        {"environment": found},
    )


def _not_distributed(nodes: Mapping[int, NodeInfo], job: JobSpec, result: JobResult) -> list[Finding]:
    """Nodes that print no steps, such as those that each prepare a shard, may well work apart."""
    if "warmup_skipped" not in result.metrics or not trained_apart(nodes, job):
        return []
    message = (
        f"the {job.nodes} nodes each trained alone: no process group joined them, so the speed is that of "
        "one node, on its own devices; start the script with torchrun, without --standalone or --nnodes"
    )
    return [Finding(kind="not-distributed", message=message)]


def _read_devices(finished: FinishedJob, steady: usage.Window | None) -> _Readings:
    job, folders, readings = finished.request.job, finished.attempt_folders, _Readings()
    for attempt, folder in zip(finished.training.attempts, folders, strict=True):
        is_last, nodes, energies = folder == folders[-1], read_nodes(folder), {}
        sharing = job.nodes * (1 if is_last else len(folders) - 1)
        most_rows = min(max(_ROWS // sharing, 1), usage.MOST_ROWS)
        for node, samples in read_samples(
            folder, min(max(_SAMPLES // sharing, _FEWEST_SAMPLES), MOST_SAMPLES)
        ):
            energies[node] = usage.energy_kwh(samples, nodes[node].ended if node in nodes else None)
            readings.rows += usage.usage_rows(attempt.number, node, samples, most_rows)
            if is_last:
                readings.add_of_last(node, samples, nodes.get(node), steady)
        if AttemptDir(folder).logs():
            readings.energies_kwh += map(energies.get, _started_nodes(AttemptDir(folder), job))
    return readings


def _device_metrics(readings: _Readings, result: JobResult) -> dict[str, float]:
    metrics = {
        name: round(max(values), 3) if name.startswith("peak_") else round(fmean(values), 4)
        for name, values in readings.by_node.items()
    }
    rate = result.metrics.get("tokens_per_s_per_device")
    if isinstance(rate, int | float) and metrics.get("power_w"):
        metrics["tokens_per_joule"] = rate / metrics["power_w"]
    return metrics


def _started_nodes(attempt: AttemptDir, job: JobSpec) -> list[int]:
    return list(range(job.nodes) if job.traits.runs_on_launcher else attempt.node_logs())


def _notes(nodes: Mapping[int, NodeInfo], job: JobSpec, attempt: AttemptDir) -> Iterator[str]:
    off = [node for node in _started_nodes(attempt, job) if node not in nodes] if attempt.logs() else []
    if off and job.traits.runs_on_launcher and nodes:
        if job.monitor:
            yield "only the launcher's devices were read: the probe does not run on this MPI job's workers"
    elif off:
        yield (
            f"the probe was off on {'node' if len(off) == 1 else 'nodes'} {spans(off)}: it needs python3, "
            "3.8 or later, on the image's PATH, and space on the volume"
        )
    if any(info.unhooked and not info.world_size for info in nodes.values()):
        yield (
            "a Python process had no rank hook, so it gave no stacks or versions: add to PYTHONPATH "
            "instead of replacing it, and leave out python's -I and -E"
        )
    if short := [info.listed for info in nodes.values() if 0 < info.listed < job.devices]:
        yield f"the job asks for {job.devices} devices on a node, but the tool lists only {min(short)}"
    for problem in dict.fromkeys(info.problem for info in nodes.values() if info.problem):
        yield f"there are no device metrics: {problem}"
