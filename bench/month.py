"""`collect`, `report`, `export` and `logs` for a month on 512 nodes: their memory, and their figures.

Run it as `python -m bench.month`, or with a divisor of the size, as in `python -m bench.month 10`. The run
has two points with the same 5 million steps: one is flawless, and one takes 50 attempts.
"""

import json
import math
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.collect import MB, STEP, Cost, cost, trainlane
from bench.month_files import RUN, Job, write_run

MOST_MIB, LEAST_MB_PER_S = 500, 100
REPORT = """
import sys
from pathlib import Path
from trainlane.steps.report.step import report
print(report(sys.argv[1], Path(sys.argv[2]), lambda line: None).model_dump_json(include={"status", "points"}))
"""


def jobs_of(divisor: int) -> list[Job]:
    nodes, steps = 512 // divisor, 5_000_000 // divisor
    return [Job("flawless", nodes, steps, 1), Job("retried", nodes, steps, 50)]


def measure(volume: Path, jobs: list[Job], requests: list[Path]) -> Iterator[tuple[str, Cost]]:
    for job, request in zip(jobs, requests, strict=True):
        yield f"the collect step, {job.point}", (step := cost([sys.executable, "-c", STEP, request, volume]))
        found = json.loads(step.output)["summary"]
        for name, value in job.truth.items():
            _require(math.isclose(found[name], value, rel_tol=0.005), f"{name} is {found[name]}, not {value}")
    yield "the report step", (step := cost([sys.executable, "-c", REPORT, RUN, volume]))
    first, second = (point["jobs"]["train"] for point in json.loads(step.output)["points"])
    _require(not first["findings"] + second["findings"], "a healthy job has a finding")
    parity = second["parity"]
    _require((parity["verdict"], parity["steps"]) == ("matches", jobs[1].steps), f"the parity is {parity}")
    yield "export", trainlane("export", RUN, "--volume", volume, "--tensorboard", volume / "events")
    logs = [sys.executable, "-m", "trainlane", "logs", RUN, "--volume", volume]
    yield "logs", (step := cost(["sh", "-c", '"$@" 2>/dev/null | wc -c', "sh", *logs]))
    size = sum(path.stat().st_size for path in volume.glob("runs/*/*/*/*/*.log"))
    _require(int(step.output) == size, f"logs printed {step.output.strip()} of {size} bytes")


def show(name: str, one: Cost) -> None:
    memory = f"{one.memory_mb * MB / 2**20:4.0f} MiB (at most {MOST_MIB})"
    print(f"{name:30} {one.wall_s:6.1f} s wall {one.cpu_s:6.1f} s CPU {memory}", flush=True)
    if name == "logs":
        rate = int(one.output) / MB / one.cpu_s
        print(f"{'':30} {rate:6.0f} MB for a second of CPU (at least {LEAST_MB_PER_S})")


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        sys.exit(otherwise)


def main() -> None:
    for divisor in map(int, sys.argv[1:] or [10, 1]):
        jobs = jobs_of(divisor)
        print(f"{jobs[0].nodes} nodes, {jobs[0].steps:,} steps, {jobs[0].held_s / 86400:.1f} days")
        with tempfile.TemporaryDirectory() as folder:
            for name, one in measure(Path(folder), jobs, write_run(Path(folder), jobs)):
                show(name, one)


if __name__ == "__main__":
    main()
