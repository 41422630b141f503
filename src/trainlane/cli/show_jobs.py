"""Each job's progress and findings, as `status` and `watch` show them."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from trainlane.analysis.runs.formatting import format_value, one_line
from trainlane.client.runs.job_states import JobState
from trainlane.core import clock
from trainlane.core.records.progress import JobProgress

_BAR_WIDTH = 10
_LONGEST_FINDING = 500
_MOST_FINDINGS = 10
_URGENCY = {"running": 0, "failed": 1, "pending": 2}


@dataclass(frozen=True)
class JobTable:
    header: list[str]
    rows: list[list[str]]
    left_out: str
    """A line about the jobs that did not fit; empty if all did."""


def job_table(jobs: list[JobState], most_rows: int) -> JobTable:
    """Tabulate the jobs, without the columns that none has a value for. Running and failed jobs fit first."""
    by_urgency = sorted(range(len(jobs)), key=lambda number: _URGENCY.get(jobs[number].status, len(_URGENCY)))
    cells = [job_cells(jobs[number]) for number in sorted(by_urgency[:most_rows])]
    header = [name for name in cells[0] if any(row[name] for row in cells)] if cells else []
    rest = Counter(jobs[number].status for number in by_urgency[most_rows:])
    left_out = "and " + ", ".join(f"{count} more {status}" for status, count in rest.items()) if rest else ""
    return JobTable(header, [[row[name] or "-" for name in header] for row in cells], left_out)


def job_cells(job: JobState) -> dict[str, str]:
    """Return a job's cell in each column; empty where the value is not known."""
    now, is_running = job.progress, job.status == "running"
    return {
        "JOB": job_label(job),
        "STATE": job.status
        + (f", trial {now.trial}" if now.trial else "")
        + (f", attempt {now.attempt}" if now.attempt > 1 else ""),
        "STEP": _steps(now),
        "LOSS": "" if now.loss is None else format_value(now.loss, "loss"),
        "SPEED": f"{now.step_time_s:.3g} s/step" if now.step_time_s else "",
        "LEFT": clock.format_elapsed(now.remaining_s) if is_running and now.remaining_s is not None else "",
        "DEVICES": _devices(now) if is_running else "",
    }


def job_label(job: JobState) -> str:
    is_in_a_sweep = job.point not in (None, "main") and not str(job.point).startswith("once-")
    return f"{job.job} ({job.point})" if is_in_a_sweep else job.job


def waiting_lines(jobs: list[JobState]) -> list[str]:
    """Return a line for each distinct reason for which jobs wait."""
    waiting: dict[str, list[JobState]] = {}
    for job in jobs:
        if job.waiting:
            waiting.setdefault(one_line(job.waiting, _LONGEST_FINDING), []).append(job)
    return [
        f"{job_label(first)}{f' and {len(others)} more' if others else ''}: waiting: {reason}"
        for reason, (first, *others) in list(waiting.items())[:_MOST_FINDINGS]
    ]


def finding_lines(jobs: list[JobState]) -> list[str]:
    lines = [
        f"{job_label(job)}: {finding.kind}: {one_line(finding.message, _LONGEST_FINDING)}"
        for job in jobs
        for finding in job.progress.findings
    ]
    more = len(lines) - _MOST_FINDINGS
    return lines[:_MOST_FINDINGS] + ([f"and {more} more; --json lists all findings"] if more > 0 else [])


def job_documents(jobs: list[JobState]) -> list[dict[str, Any]]:
    """Return the `jobs` of `status --json`. Each has every key of `progress`, with null for the unknown."""
    return [
        {
            "point": job.point,
            "job": job.job,
            "status": job.status,
            "waiting": job.waiting,
            "progress": job.progress.model_dump(exclude={"format_version", "waiting", "needed"}),
        }
        for job in jobs
    ]


def _steps(progress: JobProgress) -> str:
    if progress.step is None or not progress.total_steps:
        return "" if progress.step is None else str(progress.step)
    done = max(0, min(_BAR_WIDTH, _BAR_WIDTH * progress.step // progress.total_steps))
    return f"{'█' * done}{'░' * (_BAR_WIDTH - done)} {progress.step}/{progress.total_steps}"


def _devices(progress: JobProgress) -> str:
    values = {
        "{:.0%}": progress.device_utilization,
        "{:.1f} GiB": progress.device_memory_gib,
        "{:.0f} W": progress.power_w,
    }
    return " ".join(form.format(value) for form, value in values.items() if value is not None)
