"""Finds a job's folder from the names that a user gives, as in `cp` and `run://`."""

from pathlib import Path

from trainlane.configs.errors import InputError
from trainlane.configs.problems import suggest
from trainlane.core.nfs import fresh
from trainlane.core.records.contracts import REQUEST_FILE, RUN_FILE, RunRecord, run_folder

_MOST_SUGGESTED = 10


def find_job_folder(volume: Path, run: str, point: str | None, job: str, naming_a_point: str) -> Path:
    """Return the folder, or raise InputError. `naming_a_point` shows the user how, with `{}` for its id."""
    root = volume / run_folder(run)
    if not fresh(root).is_dir():
        raise InputError(
            f"the volume has no run {run}; it may have been pruned. `trainlane list` shows the runs"
        )
    points: dict[str, dict[str, Path]] = {}
    if record := RunRecord.load(root / RUN_FILE):
        for each in (each for each in record.points if each.jobs):
            points[each.id] = {name: volume / folder for name, folder in each.jobs.items()}
    else:  # a user's own DAG has no run.json
        for request in sorted(root.glob(f"*/*/{REQUEST_FILE}")):
            points.setdefault(request.parts[-3], {})[request.parts[-2]] = request.parent
    if point is not None and point not in points:
        raise InputError(f"{run} has no point {point}; {suggest(point, points)}")
    folders = {jobs[job]: name for name, jobs in points.items() if job in jobs and point in (None, name)}
    if not folders:
        names = {name: None for jobs in points.values() for name in jobs}
        raise InputError(f"{run} has no job {job}; {suggest(job, names)}")
    if len(ids := list(folders.values())) > 1:
        shown = ", ".join(ids[:_MOST_SUGGESTED]) + (", ..." if len(ids) > _MOST_SUGGESTED else "")
        raise InputError(
            f"{run} ran {job} in {len(ids)} points; name one, as in {naming_a_point.format(ids[0])} "
            f"(they are {shown})"
        )
    return next(iter(folders))
