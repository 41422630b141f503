"""Staging and a job's `upload`, against s5cmd on one MinIO, and against `hf download`. All must be on PATH.

Whole processes are timed in turns, and the medians are compared.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from operator import add
from pathlib import Path
from typing import NamedTuple

from tests.support.minio import Minio, running_minio

MIB = 1 << 20
CASES, SCHEMES = ("small", "large", "memory", "hub"), ("http", "https")
# The peak that wait4 reports would include the forked copy of this process.
TRAINLANE = """
import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
from trainlane.cli.main import main
main()
"""
UPLOAD = """
import sys
from pathlib import Path
from types import SimpleNamespace as Fields
from trainlane.steps.collect.upload import upload
job, folder = Fields(name="train", upload={".": sys.argv[2]}), Path(sys.argv[1])
request = Fields(run="run", pipeline="bench", point="main", folder="", job=job, cluster=Fields(buckets={}))
sys.exit(upload(request, folder, folder, print))
"""
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_FILES = ("config.json", "tokenizer.json", "model.safetensors")


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float


class Bench:
    def __init__(self, folder: Path, pythons: list[str], rounds: int, environment: dict[str, str]) -> None:
        """Each of `pythons` has a trainlane. The first is the one that is measured."""
        self.folder, self.pythons, self.rounds = folder, pythons, rounds
        self.theirs = folder / "peer"
        self.environment = {**os.environ, "HOME": str(folder), "HF_HUB_DISABLE_TELEMETRY": "1", **environment}

    def fill(self, prefix: str, count: int, size: int, endpoint: str) -> None:
        """Each in one piece, so that its ETag is an MD5 and there is something to verify."""
        source = self.folder / "source"
        for number in range(count):
            path = source / f"{number % 20:02}" / f"{number:05}.bin"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(os.urandom(size))
        self.s5cmd(endpoint, "cp", "--part-size", "300", f"{source}/", f"s3://bench/{prefix}/")
        shutil.rmtree(source)

    def run(self, command: list[str], endpoint: str = "") -> Cost:
        environment = {**self.environment, "AWS_ENDPOINT_URL": endpoint}
        before, start = os.times(), time.perf_counter()
        done = subprocess.run(command, env=environment, cwd=self.folder, capture_output=True, text=True)
        wall_s, after = time.perf_counter() - start, os.times()
        if done.returncode:
            sys.exit(f"{command[0]} failed: {done.stderr[:2000]}")
        cpu_s = after.children_user + after.children_system - before.children_user - before.children_system
        peak = re.search(r"VmHWM:\s*(\d+)", done.stderr)
        return Cost(wall_s, cpu_s, int(peak[1]) * 1024 / 1e6 if peak else 0)

    def trainlane(self, which: int, arguments: list[str], endpoint: str = "", fresh: bool = True) -> Cost:
        target = self.target(self.folder / f"trainlane-{which}", fresh)
        return self.run([self.pythons[which], "-c", TRAINLANE, *arguments, "--to", target], endpoint)

    def s5cmd(self, endpoint: str, *arguments: str) -> Cost:
        """With its default of 256 workers, it spends most of a run over TLS on handshakes."""
        options = ["--log", "error", "--numworkers", "64", "--endpoint-url", endpoint]
        return self.run(["s5cmd", *options, *arguments], endpoint)

    def downloads(self, prefix: str, endpoint: str, fresh: bool = True, hashed: bool = False) -> list[Cost]:
        """With `hashed`, the peer is s5cmd and then md5sum."""

        def peer() -> Cost:
            target = self.target(self.theirs, fresh)
            cost = self.s5cmd(endpoint, "cp" if fresh else "sync", f"s3://bench/{prefix}/*", f"{target}/")
            if hashed:
                cost = Cost(*map(add, cost, self.run(["sh", "-c", 'md5sum "$0"/*/*', target])))
            return cost

        command = ["sync-dataset", f"s3://bench/{prefix}"]
        return self.in_turns(lambda which: self.trainlane(which, command, endpoint, fresh), peer)

    def uploads(self, endpoint: str) -> list[Cost]:
        """Upload s5cmd's last download."""
        source = f"{self.theirs}/"
        return self.in_turns(
            lambda which: self.run([self.pythons[which], "-c", UPLOAD, source, new_address()], endpoint),
            lambda: self.s5cmd(endpoint, "cp", source, new_address()),
        )

    def model(self) -> list[Cost]:
        command = ["download-model", f"hf://{MODEL}", *(f"--include={name}" for name in MODEL_FILES)]
        peer = ["hf", "download", MODEL, *MODEL_FILES, "--local-dir"]
        return self.in_turns(
            lambda which: self.trainlane(which, command), lambda: self.run([*peer, self.target(self.theirs)])
        )

    def target(self, folder: Path, fresh: bool = True) -> str:
        """ext4 is slow to create files just after many were deleted, so only large ones go at once."""
        if fresh and folder.exists():
            for path in folder.rglob("*"):
                if path.stat().st_size > MIB:
                    path.unlink()
            folder.rename(tempfile.mkdtemp(dir=self.folder))
        return str(folder)

    def in_turns(self, ours: Callable[[int], Cost], peer: Callable[[], Cost]) -> list[Cost]:
        """Return the median cost of each trainlane, and then of the peer. Each round starts with another."""
        entrants = [*(partial(ours, which) for which in range(len(self.pythons))), peer]
        costs: list[list[Cost]] = [[] for _ in entrants]
        for turn, place in product(range(self.rounds), range(len(entrants))):
            index = (turn + place) % len(entrants)
            costs[index].append(entrants[index]())
        return [Cost(*map(statistics.median, zip(*series, strict=True))) for series in costs]


def new_address() -> str:
    return f"s3://bench/{uuid.uuid4()}/"


def show(case: str, goal: float, costs: list[Cost]) -> None:
    ours, *others = costs
    against = "".join(
        f"{other.wall_s:9.2f} /{other.cpu_s:6.2f}"
        f"{ours.wall_s / other.wall_s:6.2f} /{ours.cpu_s / other.cpu_s:5.2f}"
        for other in reversed(others)
    )
    print(f"{case:<40}{goal:4}{ours.peak_mb:5.0f}{ours.wall_s:9.2f} /{ours.cpu_s:6.2f}{against}", flush=True)


@contextmanager
def helper(mode: str, number: int) -> Iterator[int]:
    command = [sys.executable, "-m", "bench.staging_servers", mode, str(number)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield int(server.stdout.readline())
        finally:
            server.kill()


def small_files(bench: Bench, minio: Minio, count: int) -> None:
    bench.fill("small", count, 16 << 10, minio.endpoint)
    show(f"{count:,} x 16 KiB", 1.2, bench.downloads("small", minio.endpoint))
    show("  again, with no change", 1.0, bench.downloads("small", minio.endpoint, fresh=False))
    with helper("delay", minio.port) as port:
        show("  with 20 ms of latency", 1.2, bench.downloads("small", replace(minio, port=port).endpoint))
    show("  uploaded", 1.5, bench.uploads(minio.endpoint))


def large_files(bench: Bench, minio: Minio, mib: int) -> None:
    bench.fill("large", 4, mib * MIB, minio.endpoint)
    show(f"4 x {mib} MiB; s5cmd and then md5sum", 1.0, bench.downloads("large", minio.endpoint, hashed=True))
    show("  uploaded", 1.5, bench.uploads(minio.endpoint))
    bench.fill("one", 1, mib * MIB // 4, minio.endpoint)
    with helper("throttle", minio.port) as port:
        for which, python in enumerate(bench.pythons):
            one = bench.trainlane(
                which, ["sync-dataset", "s3://bench/one"], replace(minio, port=port).endpoint
            )
            print(f"  at 8 MiB/s a connection: {mib / 4 / 8 / one.wall_s:.1f} times that rate ({python})")


def memory(bench: Bench, count: int) -> None:
    with helper("bucket", count) as port:
        command, endpoint = ["sync-dataset", "s3://bench"], Minio(port).endpoint
        first, again = (bench.trainlane(0, command, endpoint, fresh).peak_mb for fresh in (True, False))
    print(f"peak memory, {count:,} files: {first:.0f} MB, and {again:.0f} MB again (goal 300)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--schemes", nargs="+", choices=SCHEMES, default=SCHEMES)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--large-mib", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--against", metavar="PYTHON", nargs="+", default=[], help="has another trainlane")
    options = parser.parse_args()
    if missing := [program for program in ("minio", "s5cmd", "hf") if not shutil.which(program)]:
        sys.exit(f"the staging benchmark needs {' and '.join(missing)} on PATH")
    pythons = [sys.executable, *options.against]
    print("goal, peak MB, trainlane's wall / CPU seconds; then seconds and ratios of the peer and --against")
    for case, scheme in product(options.cases, options.schemes):
        if case in ("memory", "hub") and scheme != options.schemes[0]:
            continue
        with tempfile.TemporaryDirectory(prefix="bench-staging-") as name:
            folder = Path(name)
            if case == "hub":
                show(
                    "A model of 271 MB; hf download", 1.0, Bench(folder, pythons, options.rounds, {}).model()
                )
            elif case == "memory":
                memory(Bench(folder, pythons, 1, Minio(0).environment), options.files * 10)
            else:
                with running_minio(folder, tls=scheme == "https") as minio:
                    print(f"over {scheme}")
                    minio.client().create_bucket(Bucket="bench")
                    bench = Bench(folder, pythons, options.rounds, minio.environment)
                    if case == "small":
                        small_files(bench, minio, options.files)
                    else:
                        large_files(bench, minio, options.large_mib)


if __name__ == "__main__":
    main()
