"""Finds the folder on the volume that a `run://` source names."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trainlane.analysis.runs.series import was_measured
from trainlane.analysis.runs.verdict import withholding
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.problems import suggest
from trainlane.configs.schema.inputs import RUN_SOURCE
from trainlane.core.nfs import fresh
from trainlane.core.records import contracts
from trainlane.core.records.contracts import RunRecord
from trainlane.core.records.job_folders import find_job_folder
from trainlane.core.records.output_sizes import require_whole
from trainlane.core.records.results import JobResult, RunResult

_MOST_SUGGESTED = 10


def find_run_output(source: str, volume: Path) -> tuple[str, str]:
    """Return the source with its run's own name, and the same folder as a `volume://` source."""
    parts = RUN_SOURCE.fullmatch(source)
    assert parts, "the schema has checked it"
    refusals = []
    for record in _runs(parts["run"], volume):
        example = f"run://{record.run}/{{}}/{parts['job']}/{parts['folder']}"
        folder = find_job_folder(volume, record.run, parts["point"], parts["job"], example)
        may_be_unfinished = parts["folder"] != "output" and parts["run"] == record.run
        if not (refusal := _refusal(record, volume, folder, may_be_unfinished)):
            break
        refusals.append(f"the job {parts['job']} of {record.run} {refusal}")
    else:
        raise WorkError(refusals[0])
    pinned = f"run://{record.run}{source[parts.end('run') :]}"
    path = fresh(folder / parts["folder"] / (parts["inside"] or ""))
    if not (path.is_file() or (path.is_dir() and any(path.iterdir()))):
        raise WorkError(f"{pinned} holds no files; the job wrote none there, or `prune` has removed them")
    if parts["folder"] == "output":
        require_whole(folder, parts["inside"] or ".")
    # The folders of a `once` job are links into once/DIGEST.
    real = os.path.relpath((folder / parts["folder"]).resolve(), volume.resolve())
    return pinned, f"volume://{Path(real, parts['inside'] or '').as_posix()}"


def _refusal(record: RunRecord, volume: Path, folder: Path, may_be_unfinished: bool) -> str | None:
    """Return why the job's folder must not be read. Only a named run's checkpoints may be unfinished."""
    result = JobResult.load(folder / contracts.RESULT_FILE)
    # An earlier release has parity in results.json alone.
    if result and record.parity and not (result.parity or record.bundle.explain_steps):
        ended = RunResult.load(volume / contracts.run_folder(record.run) / contracts.RESULTS_FILE)
        if ended is None:
            return f"waits for its parity; let the run end, or `trainlane resume {record.run}`"
        point = next((each for each in ended.points if each.id == folder.parent.name), None)
        result = point.jobs.get(folder.name, result) if point else result
    if result and was_measured(result) and (why := result.withheld or withholding(result)):
        return (
            f"is withheld, since {why}; `trainlane resume {record.run}` judges it again, and takes "
            "--set for its `accept` or for `parity`"
        )
    if may_be_unfinished:
        return None
    checkpoints = "or read its checkpoints by the run's name"
    if not (result and result.status == "succeeded"):
        return (
            "has not succeeded, so its output may be incomplete; "
            f"wait for it, `trainlane resume {record.run}`, {checkpoints}"
        )
    if record.bundle.explain_steps:
        return f"is of a short run with --explain, which checks nothing; run it in full, {checkpoints}"
    if result.cut_short:
        return f"was ended at max_steps, so its output is unfinished; run it in full, {checkpoints}"
    return None


def _runs(name: str, volume: Path) -> Iterator[RunRecord]:
    """Yield the run of that name, or else the runs of that pipeline that succeeded, the latest first."""
    if record := RunRecord.load(volume / contracts.run_folder(name) / contracts.RUN_FILE):
        return iter([record])
    ended = sorted(_ended_runs(volume), key=lambda result: result.started_at, reverse=True)
    own = [result for result in ended if result.pipeline == name]
    if passed := [result.run for result in own if result.status == "succeeded" and not result.explain_steps]:
        return (RunRecord.require(volume / contracts.run_folder(run) / contracts.RUN_FILE) for run in passed)
    if own:
        raise WorkError(
            f"no run of the pipeline {name} has succeeded in full; name one, such as {own[0].run}"
        )
    known = [*dict.fromkeys(result.pipeline for result in ended), *(it.run for it in ended[:_MOST_SUGGESTED])]
    raise InputError(
        f"the volume has no run {name}, and no ended run of such a pipeline; {suggest(name, known)}"
    )


def _ended_runs(volume: Path) -> Iterator[RunResult]:
    for path in volume.glob(f"{contracts.run_folder('*')}/{contracts.RESULTS_FILE}"):
        with suppress(WorkError):  # a damaged run of any pipeline must not stop this one
            yield RunResult.require(path)
