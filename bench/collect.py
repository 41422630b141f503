"""`trainlane collect --summary` and the collect step, against the grep-and-awk of Paddle's XPU guide.

Run it as `python -m bench.collect`. Every result is a ratio within one run, of whole processes with their
start-up, on a warm page cache.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import accumulate, islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

MB = 1_000_000
ROUNDS = 5
LINES_PER_METRIC = 20

# The guide's three passes, for throughput, allocated memory and reserved memory, by column number.
PIPELINE = r"""
rows() { cat "$0" | grep "interval_tokens_per_second_per_device:"; }
rows | awk -F , '{print $11}' | awk '{print $2}' | awk 'NR > 10' | sort -n |
    awk '{v[NR] = $1} END {for (i = 3; i <= NR - 2; i++) sum += v[i]; printf "%.6f\n", sum / (NR - 4)}'
rows | awk -F , '{print $7}' | tail -n 1
rows | awk -F , '{print $8}' | tail -n 1
"""
# What the collect step's pod does, without the reading of its Argo parameters.
STEP = """
import json, sys
from pathlib import Path
from trainlane.core.records.contracts import JobRequest
from trainlane.steps.collect.step import collect
result = collect(JobRequest.require(Path(sys.argv[1])), Path(sys.argv[2]), lambda line: None)
print(json.dumps({"summary": result.metrics}))
"""
STEP_TIME_S = 0.255
PREFIX = "[2025-05-18 10:13:15,353] [    INFO] - "
OTHER_LINES = (
    PREFIX + "pipeline stage 3 sent micro batch 12 of 32 to the next stage after 0.0184 s",
    "I0518 10:13:15.353210  4711 process_group_flagcx.cc:214] all_reduce on ring 0, 52428800 bytes, stream 7",
    "worker-0:4711:4790 [0] FLAGCX INFO Channel 01/0 : 0[3b000] -> 1[5e000] via P2P/IPC, buffer 4194304",
    PREFIX + "[timelog] forward-backward : 231.48 | optimizer-step : 18.20 | read-data : 0.93",
)


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    memory_mb: float
    output: str


def metric_line(step: int, rng: random.Random) -> str:
    runtime = rng.uniform(0.25, 0.26)
    return (
        f"{PREFIX}loss: {rng.uniform(2, 12):.8f}, learning_rate: 3e-06, global_step: {step}, "
        "current_memory_allocated: 7.549170255661011, current_memory_reserved: 12.4834623336792, "
        "max_memory_allocated: 12.307440280914307, max_memory_reserved: 12.4834623336792, "
        f"interval_runtime: {runtime:.4f}, interval_samples_per_second: {1 / runtime:.4f}, "
        f"interval_tokens_per_second_per_device: {1024 / runtime:.4f}, "
        f"interval_hardware_tflops_per_device: {3.19 / runtime:.2f}, "
        f"interval_steps_per_second: {1 / runtime:.4f}, progress_or_epoch: 0.0\n"
    )


def write_log(path: Path, size: int) -> Path:
    rng = random.Random(0)
    filler = "".join(rng.choice(OTHER_LINES) + "\n" for _ in range(LINES_PER_METRIC - 1))
    with path.open("w") as file:
        step = written = 0
        while written < size:
            step += 1
            written += file.write(filler + metric_line(step, rng))
    return path


def write_endless_line(path: Path, size: int) -> Path:
    piece = (OTHER_LINES[0] * (MB // len(OTHER_LINES[0]))).encode()
    with path.open("wb") as file:
        file.writelines(piece for _ in range(size // MB))
        file.write(b"\n" + metric_line(1, random.Random(0)).encode())
    return path


def cost(command: Sequence[str | Path]) -> Cost:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command} exited with {process.returncode}")
    memory = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / MB
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, memory, output)


def trainlane(*arguments: str | Path) -> Cost:
    return cost([sys.executable, "-m", "trainlane", *arguments, "--json"])


def collect(log: Path) -> Cost:
    return trainlane("collect", log, "--summary", "--skip", "10", "--trim", "2")


def write_job(volume: Path, log: Path) -> Path:
    """Lay out a finished job around the log, with the probe's arrival times. Returns the job's folder."""
    from trainlane.configs.plan import JobSpec
    from trainlane.configs.schema.cluster import Cluster, Volume
    from trainlane.configs.schema.job import Metrics
    from trainlane.core.records.attempt_dir import AttemptDir
    from trainlane.core.records.contracts import REQUEST_FILE, JobRequest
    from trainlane.probe import layout

    job = JobSpec(name="train", run="true", metrics=Metrics(skip=10, trim=2))
    cluster = Cluster(name="bench", volume=Volume(claim="nas"))
    request = JobRequest(run="r", pipeline="bench", point="main", job=job, cluster=cluster)
    folder = volume / request.folder
    request.save(folder / REQUEST_FILE)
    attempt = AttemptDir.of(folder, 1)
    arrivals = attempt.path / layout.FOLDER / "node-0" / layout.ARRIVALS
    arrivals.parent.mkdir(parents=True)
    attempt.log(0).hardlink_to(log)
    with log.open("rb") as lines, arrivals.open("w") as file:
        # The probe notes a busy log's size twice a second, which is every second step.
        sizes = islice(accumulate(map(len, lines), initial=0), 0, None, 2 * LINES_PER_METRIC)
        file.writelines(f"{size} {60 + 2 * STEP_TIME_S * count:.3f}\n" for count, size in enumerate(sizes))
    return folder


def collect_step(volume: Path, job: Path) -> Cost:
    """Run the step anew. It would take an earlier result from either of two files."""
    ran = {"number": 1, "owner": "bench", "submitted_at": "1970-01-01T00:00:00Z"}
    training = {"status": "succeeded", "attempts": [ran | {"finished_at": "1970-01-02T00:00:00Z"}]}
    (job / "training.json").write_text(json.dumps(training))
    (job / "result.json").unlink(missing_ok=True)
    return cost([sys.executable, "-c", STEP, job / "request.json", volume])


def middle(costs: Sequence[Cost]) -> Cost:
    wall, cpu, memory, outputs = zip(*costs, strict=True)
    return Cost(median(wall), median(cpu), max(memory), outputs[0])


def measure(folder: Path) -> dict[str, Cost]:
    large, small = write_log(folder / "large.log", 500 * MB), write_log(folder / "small.log", 50 * MB)
    job = write_job(folder, large)
    rounds = [
        (cost(["sh", "-c", PIPELINE, large]), collect(large), collect(small), collect_step(folder, job))
        for _ in range(ROUNDS)
    ]
    names = ("grep and awk, 500 MB", "collect, 500 MB", "collect, 50 MB", "the collect step, 500 MB")
    costs = dict(zip(names, map(middle, zip(*rounds, strict=True)), strict=True))
    costs["diagnose, 500 MB, no failure"] = trainlane("diagnose", large)
    costs["collect, one 500 MB line"] = trainlane("collect", write_endless_line(large, 500 * MB), "--summary")
    return costs


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        costs = measure(Path(folder))
    for name, one in costs.items():
        print(f"{name:30} {one.wall_s:6.2f} s wall {one.cpu_s:6.2f} s CPU {one.memory_mb:5.0f} MB")
    awk, large, small, step, _, endless = costs.values()
    theirs = float(awk.output.split()[0])
    for one in (large, step):
        if abs((ours := json.loads(one.output)["summary"]["tokens_per_s_per_device"]) - theirs) > 1e-5:
            sys.exit(f"collect gives {ours} tokens/s per device and awk {theirs}")
    print()
    for name, one, other, goal in (
        ("collect / grep and awk", large, awk, "at most 1.0"),
        ("the step / grep and awk", step, awk, "at most 1.0"),
        ("the step / collect", step, large, "about 1; it also writes steps.csv"),
        ("500 MB / 50 MB", large, small, "at most about 10"),
        ("one endless line / 500 MB", endless, large, "no stall"),
    ):
        wall, cpu = one.wall_s / other.wall_s, one.cpu_s / other.cpu_s
        print(f"{name:30} {wall:6.2f} x wall {cpu:6.2f} x CPU  ({goal})")
    memory = max(one.memory_mb for one in (large, step, endless))
    print(f"{'most memory of collect':30} {memory:6.0f} MB  (at most 200)")


if __name__ == "__main__":
    main()
