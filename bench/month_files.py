"""The files that a long job on many nodes leaves on the volume, and the figures that are true of it.

Equal files of different nodes are hard links, so the disk holds about 1.5 GB for the full size.
"""

import json
import math
import os
import struct
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from trainlane.configs.plan import Bundle, JobSpec
from trainlane.configs.schema.cluster import Cluster, Volume
from trainlane.core.records import contracts
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.results import Attempt, TrainState
from trainlane.probe import layout
from trainlane.probe.steps.journal import last_recorded

RUN = "month"
BEGIN = 1_800_000_000
DEVICES, TOKENS, POWER_W = 8, 4_194_304, 400
STEP_TIME_S, STARTUP_S, SAMPLE_S = 0.5, 120, 10
SAVE_EVERY, SAVE_S = 2000, 20
REPEATED = 500  # steps after each failure
_OTHER_NODES_LOG = "worker: NCCL INFO Channel 01/0 : 0[3b000] -> 1[5e000] via P2P/IPC\n" * 60


@dataclass(frozen=True)
class Job:
    point: str
    nodes: int
    steps: int
    attempts: int

    def steps_of(self, attempt: int) -> range:
        """Count attempts from 0. Each but the last fails REPEATED steps after its last save."""
        start, stop = (self.steps * at // self.attempts for at in (attempt, attempt + 1))
        return range(start + 1, min(stop + REPEATED, self.steps) + 1)

    @property
    def held_s(self) -> float:
        return sum(_seconds(self.steps_of(attempt)) for attempt in range(self.attempts))

    @property
    def truth(self) -> dict[str, float]:
        return {
            "loss": _loss(self.steps),
            "first_loss": _loss(1),
            "step_time_s": STEP_TIME_S,
            "tokens_per_s": TOKENS / STEP_TIME_S,
            "goodput": self.steps * STEP_TIME_S / self.held_s,
            "energy_kwh": self.nodes * DEVICES * POWER_W * self.held_s / 3.6e6,
        }


def write_run(volume: Path, jobs: list[Job]) -> list[Path]:
    """Write a run with one point for each job, on a chip of its own. Returns the jobs' requests."""
    cluster, points, requests = Cluster(name="bench", volume=Volume(claim="nas")), [], []
    for job in jobs:
        shape = {"accelerator": job.point, "nodes": job.nodes, "devices": DEVICES, "monitor": "nvidia-smi"}
        spec = JobSpec(name="train", run="true", **shape)
        request = contracts.JobRequest(run=RUN, pipeline="bench", point=job.point, job=spec, cluster=cluster)
        requests.append(volume / request.folder / contracts.REQUEST_FILE)
        request.save(requests[-1])
        _write_job(volume / request.folder, job)
        folders = {"train": request.folder}
        points.append(contracts.PlannedPoint(id=job.point, accelerator=job.point, params={}, jobs=folders))
    contracts.RunRecord(
        run=RUN,
        pipeline="bench",
        started_at=_stamp(BEGIN),
        owner=contracts.Owner(uid="bench"),
        bundle=Bundle(pipeline={}, profiles={}, cluster=cluster),
        inputs={},
        points=points,
    ).save(volume / contracts.run_folder(RUN) / contracts.RUN_FILE)
    return requests


def _loss(step: int) -> float:
    return round(2 + 8 / math.sqrt(step) + step * 7919 % 101 / 5000, 4)


def _seconds(steps: range) -> float:
    saves = (steps[-1] - 1) // SAVE_EVERY - (steps[0] - 1) // SAVE_EVERY
    return STARTUP_S + len(steps) * STEP_TIME_S + saves * SAVE_S


def _stamp(time: float) -> str:
    return datetime.fromtimestamp(time, timezone.utc).isoformat()


def _write_job(folder: Path, job: Job) -> None:
    now, attempts = float(BEGIN), []
    (folder / "facts").mkdir()
    for rank in range(job.nodes * DEVICES):
        (folder / "facts" / str(rank)).write_text(_facts(rank, job.nodes * DEVICES))
    for index in range(job.attempts):
        steps, attempt, started = job.steps_of(index), AttemptDir.of(folder, index + 1), now
        now += _seconds(steps)
        nodes = [attempt.path / layout.FOLDER / f"node-{node}" for node in range(job.nodes)]
        for node in nodes:
            node.mkdir(parents=True)
        _write_steps(attempt.log(0), nodes[0], steps, started)
        _write_samples(nodes[0] / layout.SAMPLES, started, now)
        info = {"host": "host", "ended": now, "listed": DEVICES, "world_size": job.nodes * DEVICES}
        (nodes[0] / layout.NODE).write_text(json.dumps(info))
        attempt.log(1).write_text(_OTHER_NODES_LOG)
        (nodes[1] / layout.ARRIVALS).write_text(
            f"0 {started:.3f}\n{len(_OTHER_NODES_LOG)} {started + 9:.3f}\n"
        )
        for number, node in enumerate(nodes[1:], 1):
            for name in (layout.SAMPLES, layout.NODE):
                os.link(nodes[0] / name, node / name)
            if number > 1:
                os.link(nodes[1] / layout.ARRIVALS, node / layout.ARRIVALS)
                os.link(attempt.log(1), attempt.log(number))
        _link_ranks(nodes, steps, folder / "facts")
        times = {"submitted_at": _stamp(started), "started_at": _stamp(started), "finished_at": _stamp(now)}
        attempts.append(Attempt(number=index + 1, owner="bench", **times))
    TrainState(status="succeeded", attempts=attempts).save(folder / contracts.TRAINING_FILE)


def _write_steps(log: Path, node: Path, steps: range, started: float) -> None:
    """Write the first node's log, which has a line for each step, and when each line arrived.

    Beside them, `all` gets the step hook's records.
    """
    size, now = 0, started + STARTUP_S
    rest = f'"step_time_s": {STEP_TIME_S}, "tokens": {TOKENS}}}\n'
    record = struct.Struct(layout.STEP_RECORD).pack
    with (
        log.open("w") as lines,
        (node / layout.ARRIVALS).open("w") as arrivals,
        (node / "all").open("wb") as hook,
    ):
        arrivals.write(f"0 {started:.3f}\n")
        for count, step in enumerate(steps, 1):
            size += lines.write(
                f'{{"step": {step}, "loss": {_loss(step)}, "grad_norm": 0.{step % 89 + 10}, {rest}'
            )
            now += STEP_TIME_S
            arrivals.write(f"{size} {now:.3f}\n")
            paused = count > 1 and step % SAVE_EVERY == 1
            flags, seconds = layout.HAS_LOSS | layout.PAUSED * paused, STEP_TIME_S + SAVE_S * paused
            hook.write(record(now, count, flags, seconds, _loss(step), 0, 1, 1024, 1024))
            now += SAVE_S * (step % SAVE_EVERY == 0)


def _facts(rank: int, ranks: int, **more: int) -> str:
    return json.dumps(
        {"rank": rank, "world_size": ranks, "replicas": ranks, "fingerprint": str(rank), **more}
    )


def _link_ranks(nodes: list[Path], steps: range, facts: Path) -> None:
    """Give each rank the step hook's files. Most ranks of a large job record only the first steps."""
    ranks, whole, first = len(nodes) * DEVICES, nodes[0] / "all", nodes[0] / "first"
    with whole.open("rb") as file:
        first.write_bytes(file.read(last_recorded(1, ranks) * layout.STEP_BYTES))
    for rank in range(ranks):
        (folder := nodes[rank // DEVICES] / layout.STEP_FOLDER).mkdir(exist_ok=True)
        stem = f"{folder}/{rank}-1-1"
        os.link(whole if last_recorded(rank, ranks) >= len(steps) else first, stem + layout.STEPS)
        if rank:
            os.link(facts / str(rank), stem + layout.FACTS)
        else:
            Path(stem + layout.FACTS).write_text(_facts(0, ranks, steps_before=steps[0] - 1))


def _write_samples(path: Path, started: float, ended: float) -> None:
    devices = [[index, 97, 70_000, POWER_W, 61] for index in range(DEVICES)]
    rest = json.dumps({"devices": devices, "peak_mib": 70_000, "cpu_cores": 9, "memory_mib": 90_000})[1:]
    with path.open("w") as file:
        file.writelines(f'{{"time": {time}, {rest}\n' for time in range(int(started), int(ended), SAMPLE_S))
