"""Reading what a job's attempts and nodes did, thinned so that results.json can carry it."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from statistics import fmean, median

from trainlane.analysis.probe.usage import USAGE_FILE, Usage, read_usage_csv
from trainlane.analysis.report.curves import rows_to_draw
from trainlane.analysis.runs.formatting import LARGEST, one_line
from trainlane.analysis.runs.rows import Row, by_job, rows_of
from trainlane.configs.errors import WorkError
from trainlane.core.records.contracts import TRAINING_FILE
from trainlane.core.records.results import Activity, JobResult, NodeUsage, RunResult, TrainState

MAX_ACTIVITIES = 12
MAX_NODES_DRAWN = 16
SAMPLES_PER_NODE = 90

JobFile = Callable[[str, str, str], bytes | None]
"""Returns the content of a file, by point, job and name."""


def read_activities(result: RunResult, job_file: JobFile) -> list[Activity]:
    activities = []
    for job, rows in by_job(rows_of(result)).items():
        for row in _rows_to_show(rows):
            point, shown = max(
                zip(row.points, row.results, strict=True), key=lambda each: is_eventful(each[1])
            )
            usage = read_usage_csv((job_file(point, job, USAGE_FILE) or b"").decode(errors="replace"))
            nodes = _nodes(usage, shown)
            if nodes or shown.timeline:
                endings = _endings(job_file(point, job, TRAINING_FILE))
                activities.append(Activity(point=point, job=job, endings=endings, nodes=nodes))
    return activities


def is_eventful(job: JobResult) -> bool:
    return job.attempts > 1 or bool(job.findings)


def _rows_to_show(rows: list[Row]) -> list[Row]:
    """Choose the rows with retries or findings, then those whose curves are drawn, in the order given."""
    ran = [row for row in rows if any(job.attempts and not job.reused for job in row.results)]
    eventful = (row for row in ran if any(map(is_eventful, row.results)))
    chosen = list(dict.fromkeys([*eventful, *rows_to_draw(ran)]))[:MAX_ACTIVITIES]
    return [row for row in rows if row in chosen]


def _endings(training: bytes | None) -> dict[int, str]:
    with suppress(WorkError):
        attempts = TrainState.parse(training or b"", TRAINING_FILE).attempts
        failures = ((attempt.number, attempt.failure) for attempt in attempts)
        return {number: failure.cause or one_line(failure.message) for number, failure in failures if failure}
    return {}


def _nodes(usage: Sequence[Usage], job: JobResult) -> list[NodeUsage]:
    """Return every node's means. Of many nodes, only the most unusual keep their samples."""
    by_node: dict[int, list[Usage]] = {}
    for row in sorted(usage, key=lambda row: (row.node, row.attempt, row.time_s)):
        by_node.setdefault(row.node, []).append(row)
    steady = job.timeline[-1].steady if job.timeline else None
    nodes = [_node(number, rows, steady) for number, rows in by_node.items()]
    nodes = [node for node in nodes if (node.utilization, node.peak_memory_gib, node.power_w) != (None,) * 3]
    usual = median([node.utilization or 0 for node in nodes] or [0])
    unusual_first = sorted(nodes, key=lambda node: -abs((node.utilization or 0) - usual))
    drawn = {node.node for node in unusual_first[:MAX_NODES_DRAWN]}
    return [node if node.node in drawn else node.model_copy(update={"samples": []}) for node in nodes]


def _node(number: int, rows: list[Usage], steady: tuple[float, float] | None) -> NodeUsage:
    last = [row for row in rows if row.attempt == rows[-1].attempt]
    counted = [row for row in last if steady and steady[0] <= row.time_s <= steady[1]] or last
    size = math.ceil(len(rows) / SAMPLES_PER_NODE)
    attempts = (list(group) for _, group in groupby(rows, key=lambda row: row.attempt))
    parts = [own[start : start + size] for own in attempts for start in range(0, len(own), size)]
    return NodeUsage(
        node=number,
        utilization=_mean(row.utilization for row in counted),
        peak_memory_gib=max(_known(row.memory_gib for row in rows), default=None),
        power_w=_mean(row.power_w for row in counted),
        samples=[
            (
                part[0].attempt,
                round(fmean(row.time_s for row in part), 1),
                _mean(row.utilization for row in part),
                _mean(row.memory_gib for row in part),
                _mean(row.power_w for row in part),
            )
            for part in parts
        ],
    )


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None and abs(value) < LARGEST]


def _mean(values: Iterable[float | None]) -> float | None:
    known = _known(values)
    return round(fmean(known), 3) if known else None
