"""Simulated training, whose ranks fill flight recorders by the rules of PyTorch's and torch_npu's sources.

A host only queues work, and waits for its device where it synchronizes. An entry is made when the host queues
it, and is seen to have ended when the group's watchdog next looks. The backends differ:

- `nccl` (up to PyTorch 2.14) looks every 0.1 s. The parts of a batch of transfers never end, and the entry
  that closes them is no transfer and has the number of the collective before it.
- `nccl2` looks every second, and at the group's next call. Batched transfers are taken to be retired at
  once, as work without a result future is.
- `hccl` looks every second. Its entries have no name, and of a batch there is only the closing entry.
- `hccl-batch` is HCCL where it has no coalescing: a batch is one more unnamed collective.

With `TORCH_NCCL_ENABLE_TIMING` or HCCL's like, an entry that has events of its own gets a duration. It begins
when the group's stream reaches the call, and so not before the group's previous call has ended.
"""

import json
import math
import random
from collections import deque
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median

from trainlane.analysis.probe.files import read_timings
from trainlane.analysis.probe.stacks import NodeStacks
from trainlane.probe import layout
from trainlane.probe.collectives import TIMED, summarize
from trainlane.probe.processes import Processes

BACKENDS = ("nccl", "nccl2", "hccl", "hccl-batch")
EPOCH_S = 1.8e9
LOADING = [("/usr/lib/python3.11/queue.py", 180, "get"), ("/code/data.py", 88, "load_batch")]
SYNCHRONIZE = ("/opt/site-packages/torch/cuda/__init__.py", 9, "synchronize")


@dataclass
class Call:
    """A collective, or a batch of transfers. It ends when all who share one of its `keys` have started."""

    group: tuple
    name: str
    keys: list
    overlaps: bool = False
    shape: tuple = (64,)
    queued: float = 0
    started: float = 0
    ended: float | None = None


@dataclass
class Rank:
    number: int
    program: object
    host_s: float = 0
    device_s: float = 0
    queue: deque = field(default_factory=deque)
    calls: list = field(default_factory=list)
    streams: dict = field(default_factory=dict)
    waits_in: str | None = None


@dataclass
class Job:
    """Ranks are numbered as in Megatron-LM: tensor parallelism innermost, then data, then pipeline."""

    backend: str
    seed: int
    tensor: int = 1
    data: int = 1
    pipeline: int = 1
    per_node: int = 8
    step_s: float = 1
    runs_ahead: bool = True
    """Else a host waits for each transfer and each collective of its tensor group."""
    skew_s: float = 0
    timed: bool = False
    buckets: int = 4
    slow_loader: int | None = None
    slow_device: int | None = None
    slowdown: float = 1.3
    """Of the slow device. Its host launches kernels as fast as any."""
    stuck: int | None = None

    def run(self):
        self.random, self.size = random.Random(self.seed), self.tensor * self.data * self.pipeline
        self.clocks = [EPOCH_S + self.random.uniform(-1, 1) * self.skew_s for _ in range(self.size)]
        self.ranks = [Rank(number, self._program(number)) for number in range(self.size)]
        self.starts, self.step_ends = {}, []
        while sum(map(self._advance, self.ranks)):
            pass
        return self

    @property
    def step_time_s(self):
        return median(after - before for before, after in pairwise(self.step_ends))

    def timings(self, attempt):
        """Return the timings as the analysis gets them, through the samplers' files."""
        for rank in self.ranks:
            sampler = Processes(str(attempt))
            sampler._note_timings(
                1, {"rank": rank.number, "world_size": self.size, "groups": self._groups(rank)}
            )
            folder = attempt / layout.FOLDER / f"node-{rank.number // self.per_node}"
            folder.mkdir(parents=True, exist_ok=True)
            with (folder / layout.COLLECTIVES).open("a") as file:
                file.writelines(f"{json.dumps(line)}\n" for line in sampler.take_timings())
        return read_timings(attempt)

    def stacks(self):
        nodes = {}
        for rank in self.ranks:
            stack = (
                LOADING if rank.waits_in == "loader" else [SYNCHRONIZE, ("/code/train.py", 7, rank.waits_in)]
            )
            process = {"pid": 100 + rank.number, "rank": rank.number, "in_group": True, "threads": [stack]}
            nodes.setdefault(rank.number // self.per_node, []).append(
                process | {"groups": self._groups(rank)}
            )
        return [NodeStacks(node=node, processes=processes) for node, processes in nodes.items()]

    def group(self, rank, kind):
        stride = {"tensor": 1, "data": self.tensor, "pipeline": self.tensor * self.data, "world": 1}[kind]
        size = self.size if kind == "world" else getattr(self, kind)
        first = rank - rank // stride % size * stride
        return tuple(range(first, first + size * stride, stride))

    def _program(self, rank):
        """Yield what the host does: 1F1B, the gradients' buckets, their norm, and reading the loss."""
        tensor, data, stages, world = (
            self.group(rank, kind) for kind in ("tensor", "data", "pipeline", "world")
        )
        stage, counts = stages.index(rank), {}
        batches = 4 if len(stages) > 1 else 1
        unit_s = self.step_s / 3 / (batches + len(stages) - 1) * self.random.uniform(0.98, 1.02)
        unit_s *= 1.2 if 0 < stage == len(stages) - 1 else 1

        def key(*what):
            counts[what] = counts.get(what, 0) + 1
            return (*what, counts[what])

        def collective(group, name, **more):
            return [Call(group, name, [(key(group), len(group))], **more)] if len(group) > 1 else []

        def exchange(*ways):
            """Each way is the stage that sends and the stage that receives."""
            ways = [way for way in ways if all(0 <= each < len(stages) for each in way)]
            if ways:
                yield Call(stages, "batch", [(key(stages, way), 2) for way in ways])
                yield from [] if self.runs_ahead else ["exchange"]

        def compute(units, buckets=0):
            layers = max(buckets // 2, 2)
            for _ in range(layers):
                yield ("device", unit_s * units / layers * self.random.uniform(0.97, 1.03))
                yield from collective(tensor, "all_reduce", shape=(8, 2, 4))
                yield from ["layer"] if len(tensor) > 1 and not self.runs_ahead else []
                for _ in range(buckets // layers):
                    yield from collective(data, "all_reduce", overlaps=True)

        ins, outs = (stage - 1, stage), (stage, stage + 1)
        warm_up = min(len(stages) - 1 - stage, batches)
        for step in range(4 if self.stuck is not None else 14 if len(stages) > 1 else 40):
            if step == 3 and rank == self.stuck:
                yield "loader"
            loading = abs(self.random.gauss(0, 0.01)) + 0.02 * (rank == 0)
            if rank == self.slow_loader:  # a later stage loads at no cost until its first input comes
                loading += 0.25 + stage * unit_s / self.step_s
            yield ("host", self.step_s * loading + 20 * (rank == 0 and step == 9 and self.seed % 3 == 0))
            for _ in range(warm_up):
                yield from exchange(ins)
                yield from compute(1)
                yield from exchange(outs)
            yield from exchange(ins) if warm_up < batches else ()
            for batch in range(batches):
                if is_steady := batch < batches - warm_up:
                    yield from compute(1)
                yield from exchange(*[outs] * is_steady, outs[::-1])
                yield from compute(2, buckets=self.buckets * (batch == batches - 1))
                yield from exchange(ins[::-1], *[ins] * (batch + 1 < batches - warm_up))
            yield from collective(data, "reduce_scatter")
            yield from collective(world, "all_reduce") if len(data) < len(world) else ()
            yield "step"
            if rank == 0:
                self.step_ends.append(self.ranks[0].host_s)

    def _advance(self, rank):
        """Run the device and the host as far as they can go, and return whether either moved."""
        moved = False
        while rank.queue:
            work, queued = rank.queue[0]
            started = max(rank.device_s, queued)
            if isinstance(work, Call):
                work.started = max(started, rank.streams.get(work.group, 0))
                for key, _ in work.keys:
                    moved |= rank.number not in self.starts.setdefault(key, {})
                    self.starts[key][rank.number] = work.started
                if any(len(self.starts[key]) < count for key, count in work.keys):
                    return moved
                work.ended = max(max(self.starts[key].values()) for key, _ in work.keys) + 0.001
                rank.streams[work.group] = work.ended
                rank.device_s = started if work.overlaps else work.ended
            else:
                rank.device_s = started + work * (self.slowdown if rank.number == self.slow_device else 1)
            rank.queue.popleft()
            moved = True
        rank.host_s = max(rank.host_s, rank.device_s)
        for action in rank.program if rank.waits_in != "loader" else ():
            if isinstance(action, str):
                rank.waits_in = action
                return True
            if isinstance(action, Call):
                action.queued = rank.host_s
                rank.calls.append(action)
                rank.queue.append((action, rank.host_s))
            elif action[0] == "device":
                rank.queue.append((action[1], rank.host_s))
                rank.host_s += action[1] * (0.3 if self.seed % 2 else 0.9)  # to launch its kernels
            else:
                rank.host_s += action[1]
        return moved

    def _groups(self, rank):
        library = self.backend.partition("-")[0]
        names = {
            call.group: f"{'group_name_' * (library == 'hccl')}{hash(call.group)}" for call in rank.calls
        }
        entries = []
        for group, name in names.items():
            entries += self._entries(rank, [call for call in rank.calls if call.group == group], name)
        entries.sort(key=lambda entry: entry["time_created_ns"])
        config = {name: {"ranks": str(list(group))} for group, name in names.items()}
        batched = {names[call.group] for call in rank.calls if call.name == "batch" and library == "hccl"}
        return summarize({"entries": entries[-TIMED - 100 :], "pg_config": config}, library, batched)

    def _entries(self, rank, calls, group):
        poll_s = (0.1 if self.backend == "nccl" else 1) + self.random.uniform(0, 2e-4)
        phase_s, clock_s = self.random.uniform(0, poll_s), self.clocks[rank.number // self.per_node]
        collectives = transfers = 0
        for at, call in enumerate(calls):
            seen = call.ended and math.ceil((call.ended - phase_s) / poll_s) * poll_s + phase_s
            if seen and self.backend == "nccl2":
                seen = min(
                    seen,
                    next((each.queued for each in calls[at + 1 : at + 40] if each.queued > call.ended), seen),
                )
            is_batch = call.name == "batch" and self.backend != "hccl-batch"
            collectives, transfers = collectives + (not is_batch), transfers + is_batch
            entry = {
                "process_group": [group, ""],
                "collective_seq_id": collectives,
                "p2p_seq_id": transfers,
                "profiling_name": "" if self.backend.startswith("hccl") else f"{self.backend}:{call.name}",
                "input_sizes": [list(call.shape)],
                "input_dtypes": ["BFloat16"],
                "time_created_ns": int((call.queued + clock_s) * 1e9),
                "time_discovered_completed_ns": int((seen + clock_s) * 1e9) if seen else 0,
                "state": "completed" if seen else "scheduled",
                "retired": bool(seen),
                "is_p2p": False,
            }
            duration = {"duration_ms": (call.ended - call.started) * 1000} if self.timed and seen else {}
            if not is_batch:
                yield entry | duration
                continue
            if self.backend != "hccl":
                part = {"profiling_name": f"{self.backend}:send", "is_p2p": True, "state": "scheduled"}
                part |= {"retired": self.backend == "nccl2", "time_discovered_completed_ns": 0}
                yield from (entry | part for _ in call.keys)
            if self.backend != "nccl2":
                yield entry | duration | {"profiling_name": f"{self.backend}:coalesced", "input_sizes": []}
