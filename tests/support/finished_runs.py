"""Runs as the launcher leaves them on a volume, with made-up logs, for the steps that come after training."""

import json
import random
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone

import pytest

from tests.support import hook_records
from trainlane.analysis.join import join
from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.configs.plan import Bundle, JobSpec
from trainlane.configs.schema.cluster import Cluster, Volume
from trainlane.core.records import contracts
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.contracts import JobRequest, Owner, PlannedPoint, RunRecord
from trainlane.core.records.results import Attempt, Failure, TrainState
from trainlane.steps.collect.step import collect
from trainlane.steps.report.step import report

PIPELINE = "sft"
FIRST_NIGHT = datetime(2026, 11, 1, 2, tzinfo=timezone.utc)
OUT_OF_MEMORY = Failure(
    message="node 0 ran out of device memory",
    cause="device-oom",
    evidence="torch.OutOfMemoryError: out of memory. Tried to allocate 2.00 GiB",
    advice="Lower the micro batch size, or turn on activation recomputation.",
    node=0,
    last_lines=["Traceback (most recent call last):", "torch.OutOfMemoryError: out of memory."],
)


def cluster(name="lab", **settings):
    return Cluster(name=name, volume=Volume(claim="nas"), **settings)


def log(tokens_per_s=1000.0, steps=8, *, tokens=4096, loss=2.5, jitter=0.0, seed=0):
    chance = random.Random(seed)
    lines = []
    for step in range(1, steps + 1):
        time = tokens / tokens_per_s * chance.gauss(1, jitter)
        falling = loss * (0.4 + 0.6 / (1 + step / 25)) * chance.gauss(1, jitter)
        lines.append(json.dumps({"step": step, "loss": falling, "step_time_s": time, "tokens": tokens}))
    return "\n".join(lines) + "\n"


@dataclass
class Trained:
    """One job of one point. With no `logs`, it never started."""

    logs: list[str] = field(default_factory=lambda: [log()])
    """One for each attempt."""
    status: str | None = "succeeded"
    failure: Failure | None = None
    params: dict = field(default_factory=dict)
    job: dict = field(default_factory=dict)
    request: dict = field(default_factory=dict)
    skipped: str | None = None
    image_digest: str | None = None
    hooked: list[dict] = field(default_factory=list)
    """The steps that the step hook recorded in each attempt."""
    result: dict = field(default_factory=dict)
    """Fields to set in result.json after `collect`, for what made-up logs cannot show."""


def train(volume, trained, run="r1", point="p0", on=None):
    """Write what prepare and the launcher would."""
    job = JobSpec(**{"name": "train", "run": "true", **trained.job})
    request = JobRequest(
        run=run,
        pipeline=PIPELINE,
        point=point,
        params=trained.params,
        job=job,
        cluster=on or cluster(),
        **trained.request,
    )
    folder = volume / request.folder
    request.save(folder / contracts.REQUEST_FILE)
    attempts = []
    for number, text in enumerate(trained.logs, 1):
        path = AttemptDir.of(volume / request.folder, number).log(0)
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        if trained.hooked:
            hook_records.record(path.parent, trained.hooked)
        times = {"started_at": "2026-11-01T02:00:00Z", "finished_at": "2026-11-01T02:01:30Z"}
        attempts.append(
            Attempt(number=number, owner="uid", submitted_at="", image_digest=trained.image_digest, **times)
        )
    if attempts:
        for name in ("output", "checkpoints"):
            (folder / name).mkdir(exist_ok=True)
        training = TrainState(status=trained.status, attempts=attempts, failure=trained.failure)
        training.save(folder / contracts.TRAINING_FILE)
    return request


def plan(volume, points, run="r1", night=0, on=None, **fields):
    """Write run.json and each point's job, and return their requests."""
    on = on or cluster()
    requests, planned = [], []
    for number, trained in enumerate(points):
        jobs = {}
        if not trained.skipped:
            requests.append(train(volume, trained, run, f"p{number}", on))
            jobs = {requests[-1].job.name: requests[-1].folder}
        accelerator = trained.job.get("accelerator", "cpu")
        planned.append(
            PlannedPoint(
                id=f"p{number}",
                accelerator=accelerator,
                params=trained.params,
                varied=trained.params,
                skipped=trained.skipped,
                jobs=jobs,
            )
        )
    record = RunRecord(
        run=run,
        pipeline=PIPELINE,
        started_at=(FIRST_NIGHT + timedelta(days=night)).isoformat(),
        owner=Owner(uid="uid"),
        bundle=Bundle(pipeline={}, profiles={}, cluster=on),
        **{"inputs": {}, "points": planned, **fields},
    )
    record.save(volume / contracts.run_folder(run) / contracts.RUN_FILE)
    return requests


def finish(volume, points, run="r1", night=0, on=None, notices=None, **fields):
    """A whole run: collect each job, then report."""
    log = ([] if notices is None else notices).append
    started = [trained for trained in points if not trained.skipped]
    for request, trained in zip(plan(volume, points, run, night, on, **fields), started, strict=True):
        if (volume / request.folder / contracts.TRAINING_FILE).exists():
            result = collect(request, volume, log)
            if trained.result:
                result.model_copy(update=trained.result).save(volume / request.folder / contracts.RESULT_FILE)
    return report(run, volume, log)


def joined(results):
    """Several runs in one result, with none of their other files at hand."""
    return join([StoredRun(result) for result in results], pytest.fail).result


def nights(volume, speeds, first=0, on=None, job=None, **fields):
    """One run a night. Returns the last result."""
    for night, speed in enumerate(speeds, first):
        result = finish(volume, [Trained([log(speed)], job=job or {})], f"n{night}", night, on, **fields)
    return result
