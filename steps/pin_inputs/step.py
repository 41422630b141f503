"""The pin-inputs step: creates or reopens a run's folder, and returns the work that is left."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.plan import Bundle, Plan
from trainlane.configs.schema.inputs import SECTIONS, Section
from trainlane.core import clock
from trainlane.core.nfs import fresh
from trainlane.core.records import contracts
from trainlane.core.records.contracts import Owner, PinnedInput, RunRecord, StageRequest, StageResult
from trainlane.core.records.repeats import forget_decision
from trainlane.core.records.results import JobResult, TrainState
from trainlane.core.storage.open import open_store
from trainlane.steps.collect.upload import check_addresses
from trainlane.steps.pin_inputs.amend_run import amend_run
from trainlane.steps.pin_inputs.baseline_run import require_baseline_run
from trainlane.steps.pin_inputs.job_requests import plan_requests
from trainlane.steps.pin_inputs.once_folders import OnceFolders
from trainlane.steps.pin_inputs.once_repair import repair_once_outputs, set_aside_if_damaged
from trainlane.steps.pin_inputs.pins import content_key, pin_inputs, shared_revisions
from trainlane.steps.pin_inputs.plan_repeats import plan_repeats
from trainlane.steps.staging.api import describe_damage, prepare_for_reuse

Log = Callable[[str], None]


@dataclass(frozen=True)
class Work:
    """The ids that an engine fans out over."""

    inputs: dict[Section, list[str]]
    once: list[str]
    points: list[str]
    revisions: dict[str, str]
    """The pinned revisions, for the other clusters of a sweep."""


def create_run(run: str, bundle: Bundle, plan: Plan, volume: Path, owner: Owner, log: Log) -> Work:
    """Pin the inputs and write the run's request files.

    It is safe to repeat: `run.json` is written last, and once it exists its pins are kept.
    """
    if record := read_run(volume, run):
        if record.owner.uid != owner.uid and bundle.resumes != run:
            raise InputError(
                f"the volume already has a run called {run}; `trainlane resume {run}` continues it"
            )
        return resume_run(amend_run(record, bundle.amended, volume), volume, owner, log)
    require_baseline_run(plan.pipeline.parity, bundle, volume)
    stagings = pin_inputs(run, bundle, plan, volume, log)
    pinned = {key: _pinned(request) for key, request in stagings.items()}
    once = OnceFolders(lambda folder: _result(volume / folder))
    requests = plan_requests(run, plan, bundle.cluster, lambda planned: pinned[content_key(planned)], once)
    check_addresses(requests.jobs.values(), log)
    for staging in stagings.values():
        staging.save(volume / contracts.stage_request_file(run, staging.id))
    tolerance = plan.pipeline.parity and plan.pipeline.parity.tolerance
    of_the_run = {
        "user": bundle.origin.user,
        "retune": bundle.retune,
        "reruns": bundle.reruns,
        "loss_tolerance": tolerance,
    }
    for folder, request in requests.jobs.items():
        request.model_copy(update=of_the_run).save(volume / folder / contracts.REQUEST_FILE)
    plan_repeats(run, plan, bundle.cluster, volume, log)
    folders = {key: folder.model_copy(update={"data": None}) for key, folder in bundle.folders.items()}
    record = RunRecord(
        run=run,
        pipeline=plan.pipeline.name,
        started_at=clock.timestamp(),
        owner=owner,
        bundle=bundle.model_copy(update={"folders": folders}),
        notify=plan.pipeline.notify,
        parity=plan.pipeline.parity,
        schedule=plan.pipeline.schedule,
        parallel=plan.pipeline.sweep.parallel,
        inputs={stagings[key].id: pinned[key] for key in stagings},
        points=requests.points,
        once=sorted({request.reuse for request in requests.jobs.values() if request.reuse}),
        revisions=shared_revisions(plan, stagings) if bundle.sharding else {},
    )
    return resume_run(record, volume, owner, log)


def read_run(volume: Path, run: str) -> RunRecord | None:
    return RunRecord.load(volume / contracts.run_folder(run) / contracts.RUN_FILE)


def resume_run(record: RunRecord, volume: Path, owner: Owner, log: Log) -> Work:
    """Mark a run as in progress under a new owner, and return the work that is left.

    A run is in progress for as long as it has a run.json and no results.json.
    """
    folder = contracts.run_folder(record.run)
    (volume / folder / contracts.RESULTS_FILE).unlink(missing_ok=True)
    record.model_copy(update={"owner": owner}).save(volume / folder / contracts.RUN_FILE)
    _mirror(record, volume, f"{folder}/{contracts.RUN_FILE}", log)
    for point in record.points:
        if point.skipped:
            log(f"skipping {point.id}: {point.skipped}")
    folders = dict.fromkeys(job for point in record.points for job in point.jobs.values())
    if not all(_succeeded(volume / job, record.bundle.amended) for job in folders):
        repair_once_outputs(record, volume, log)
    left = [volume / job for job in folders if not _succeeded(volume / job, record.bundle.amended)]
    for job_folder in left:
        forget_decision(job_folder)
    unfinished = dict.fromkeys(job_folder.parent.name for job_folder in left)
    points = {point.id for point in record.points}
    absent = {
        name: given for name, given in record.inputs.items() if not _is_staged(record.run, given, volume, log)
    }
    for given in (given for name, given in record.inputs.items() if name not in absent):
        log(f"{given.source} is on the volume")
    return Work(
        inputs={key: [name for name, given in absent.items() if given.section == key] for key in SECTIONS},
        once=[name for name in unfinished if name not in points],
        points=[name for name in unfinished if name in points],
        revisions=record.revisions,
    )


def recheck_inputs(record: RunRecord, paths: Collection[str], volume: Path, log: Log) -> list[str]:
    """Check inputs that a job of this run could write to, and return the ids of those to stage again."""
    for name in (name for name in record.once if f"{name}/output" in paths):
        set_aside_if_damaged(volume, name, log)
    read = {name: given for name, given in record.inputs.items() if given.path in paths}
    return [name for name, given in read.items() if not _is_staged(record.run, given, volume, log)]


def _is_staged(run: str, given: PinnedInput, volume: Path, log: Log) -> bool:
    """Return whether the input is whole. Damage is recorded, so that no job starts before its repair."""
    result = volume / contracts.stage_result_file(run, given.path)
    fresh(result).unlink(missing_ok=True)
    if not fresh(volume / given.path).exists():
        return False
    if damaged := prepare_for_reuse(volume, given.path, log):
        StageResult(error=describe_damage(damaged), damaged=True).save(result)
    return not damaged


def _pinned(request: StageRequest) -> PinnedInput:
    pin = request.pin
    return PinnedInput(section=request.section, source=request.source, revision=pin.revision, path=pin.path)


def _result(folder: Path) -> JobResult | None:
    return JobResult.load_intact(folder / contracts.RESULT_FILE)


def _succeeded(folder: Path, amended: dict[str, str]) -> bool:
    """Return whether a job has passed its present rules. One that outlived its launcher may claim to."""
    result, training = _result(folder), TrainState.load_intact(folder / contracts.TRAINING_FILE)
    has_passed = result is not None and result.status == "succeeded" and result.amended == amended
    return has_passed and (not training or bool(training.status))


def _mirror(record: RunRecord, volume: Path, key: str, log: Log) -> None:
    cluster = record.bundle.cluster
    if cluster.store:
        try:
            open_store(cluster.store, cluster.buckets).put_file(key, volume / key)
        except WorkError as error:
            log(f"the store does not have this run yet: {error}")
