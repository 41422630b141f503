"""The stacks of a job's processes: which of them are its ranks, and which of those are in the same place."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pydantic import Field, ValidationError

from trainlane.analysis.probe.files import read_bytes, training_nodes
from trainlane.core.nfs import fresh
from trainlane.core.records.contracts import Record
from trainlane.probe import layout

_INSTALLED = re.compile(r"/(?:site|dist)-packages/")
_STANDARD = re.compile(r"^<frozen |/lib(?:64)?/python\d[\d.]*t?/(?!(?:site|dist)-packages/)")
_FRAMEWORK = re.compile(r"-packages/(?:torch\w*|paddle|mindspore|jax|tensorflow)/")
_WAITS_FOR_A_CHILD = re.compile(
    r"/subprocess\.py$|/multiprocessing/(?:spawn|popen_fork)\.py$|/elastic/agent/"
)
_SERVES_MULTIPROCESSING = re.compile(r"/multiprocessing/resource_tracker\.py$|/_inductor/compile_worker/")
_MAX_LISTED = 8


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class Operation(Record):
    """A collective, or a transfer between two ranks, in PyTorch's flight recorder."""

    number: int
    name: str
    sizes: list[Any] = Field(default_factory=list)
    dtypes: list[Any] = Field(default_factory=list)
    done: bool = False


class Group(Record):
    """One rank's record of one process group."""

    name: str
    ranks: list[int] = Field(default_factory=list)
    last: int = 0
    """The number of the last collective that this rank entered."""
    recent: list[Operation] = Field(default_factory=list)
    transfers: list[Operation] = Field(default_factory=list)
    """The sends and receives that have not ended."""
    has_transfers: bool = False


class Process(Record):
    """A Python process of the job."""

    pid: int
    parent: int = 0
    """Its nearest ancestor among the job's Python processes."""
    rank: int | None = None
    local_rank: int | None = None
    world_size: int | None = None
    in_group: bool = False
    """PyTorch gave the rank; else the environment did."""
    ended: bool = False
    state: str = ""
    """The kernel's letter, such as T for stopped."""
    threads: list[list[Frame]] = Field(default_factory=list)
    """The main thread first, each from its innermost frame."""
    groups: list[Group] = Field(default_factory=list)

    @property
    def stack(self) -> list[Frame]:
        return self.threads[0] if self.threads else []


class NodeStacks(Record):
    """One node's answer to a request for stacks."""

    node: int = 0
    host: str = ""
    request: int = 0
    answered: bool = True
    processes: list[Process] = Field(default_factory=list)


class JobStacks(Record):
    """The stacks of one running job; no nodes where it has not started, or the probe is off."""

    point: str
    job: str
    nodes: list[NodeStacks] = Field(default_factory=list)

    def masked(self, mask: Callable[[str], str]) -> "JobStacks":
        """Return a copy in which `mask` has been applied to the names of files and functions."""
        document = self.model_dump()
        for process in (process for node in document["nodes"] for process in node["processes"]):
            process["threads"] = [
                [(mask(file), line, mask(function)) for file, line, function in stack]
                for stack in process["threads"]
            ]
        return JobStacks.model_validate(document)


@dataclass(frozen=True)
class Rank:
    """A process that trains, and where it runs."""

    number: int | None
    node: int
    host: str
    process: Process

    @property
    def label(self) -> str:
        """Such as `rank 5 (node 1, host-7)`."""
        who = f"process {self.process.pid}" if self.number is None else f"rank {self.number}"
        return f"{who} ({node_label(self.node, self.host)})"

    @property
    def place(self) -> str:
        """Such as ``is in `load_batch`, data.py:88``."""
        if self.process.ended:
            return "has exited"
        if frame := own_frame(self.process.stack):
            return f"is in `{frame.function}`, {PurePosixPath(frame.file).name}:{frame.line}"
        states = {"T": "is stopped by a signal", "D": "is blocked in the kernel, as by a disk or a driver"}
        return states.get(self.process.state, "gives no stack")


def node_label(node: int, host: str | None) -> str:
    return f"node {node}, {host}" if host else f"node {node}"


def read_stacks(attempt: Path) -> list[NodeStacks]:
    """Return each node's latest answer."""
    answers = []
    for node, folder in training_nodes(attempt).items():
        with suppress(ValidationError):
            answer = NodeStacks.model_validate_json(read_bytes(fresh(folder / layout.STACKS)))
            answers.append(answer.model_copy(update={"node": node}))
    return answers


def own_frame(stack: Sequence[Frame]) -> Frame | None:
    """Return the innermost frame of the user's own code; failing that, of a library above the framework."""
    stack = [frame for frame in stack if f"/{layout.PACKAGE}/" not in frame.file]
    libraries = [frame for frame in stack if not _STANDARD.search(frame.file)]
    own = (frame for frame in libraries if not _INSTALLED.search(frame.file) and "/bin/" not in frame.file)
    above = (frame for frame in libraries if not _FRAMEWORK.search(frame.file))
    return next(own, None) or next(above, None) or next(iter(stack), None)


def find_ranks(nodes: Iterable[NodeStacks]) -> list[Rank]:
    """Return the processes that train, in rank order, without launchers and data loaders."""
    chosen = [(node, _trainers(node.processes)) for node in nodes]
    ranks = [
        Rank(
            node.node if process.rank is None and len(own) == 1 else process.rank,
            node.node,
            node.host,
            process,
        )
        for node, own in chosen
        for process in own
    ]
    return sorted(ranks, key=lambda rank: (rank.number is None, rank.number, rank.node))


def group_equal(ranks: Iterable[Rank]) -> list[list[Rank]]:
    """Group the ranks whose main threads have equal stacks, the smallest group first."""
    groups: dict[object, list[Rank]] = {}
    for rank in ranks:
        groups.setdefault((rank.place, *rank.process.stack), []).append(rank)
    return sorted(groups.values(), key=len)


def list_ranks(ranks: Sequence[Rank]) -> str:
    """Return such as `rank 5 (node 1, host-7)` or `ranks 0-3, 6 (nodes 0-1)`."""
    if len(ranks) == 1:
        return ranks[0].label
    nodes = {rank.node for rank in ranks}
    where = node_label(ranks[0].node, ranks[0].host) if len(nodes) == 1 else f"nodes {spans(nodes)}"
    numbers = [rank.number for rank in ranks if rank.number is not None]
    return (
        f"ranks {spans(numbers)} ({where})"
        if len(set(numbers)) == len(ranks)
        else f"{len(ranks)} processes ({where})"
    )


def spans(numbers: Iterable[int]) -> str:
    """Return such as `0-3, 6`."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    words = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    return ", ".join(words[:_MAX_LISTED]) + (" and more" if len(words) > _MAX_LISTED else "")


def format_stacks(nodes: Sequence[NodeStacks]) -> str:
    """Return the ranks' stacks as text, equal ones once, in the order of a traceback."""
    blocks = []
    for group in group_equal(find_ranks(nodes)):
        first = group[0]
        lines = [
            f'  File "{file}", line {line}, in {function}'
            for file, line, function in reversed(first.process.stack)
        ]
        blocks.append("\n".join([f"{list_ranks(group)}:", *(lines or [f"  {first.place}"])]))
    for node in nodes:
        if not node.answered:
            blocks.append(f"{node_label(node.node, node.host)}: no answer")
        elif not node.processes:
            blocks.append(f"{node_label(node.node, node.host)}: no Python process has the rank hook")
    return "\n\n".join(blocks)


def _trainers(processes: Sequence[Process]) -> list[Process]:
    candidates = {p.pid: p for p in processes if not _has_frame(p, _SERVES_MULTIPROCESSING)}
    members = [process for process in candidates.values() if process.in_group]
    living = [process for process in members if not process.ended]
    parents = {child.parent for child in candidates.values()}
    launchers = {
        pid
        for pid, process in candidates.items()
        if pid in parents
        and not process.in_group
        and (
            _waits_for_a_child(process)
            or any(c.parent == pid and (c.in_group or _identity(c) != _identity(process)) for c in processes)
        )
    }
    # A child with its parent's place in the job loads data for it.
    others = [
        process
        for pid, process in candidates.items()
        if not process.in_group
        and pid not in launchers
        and (process.parent not in candidates or process.parent in launchers)
    ]
    if living:  # those beside them count only if they are ranks that have yet to join
        taken = {process.rank for process in members}
        return members + [p for p in others if p.local_rank is not None and p.rank not in taken]
    return others or members


def _identity(process: Process) -> tuple[int | None, int | None]:
    return process.rank, process.local_rank


def _waits_for_a_child(process: Process) -> bool:
    """Only the frames inside its own code's count, since a spawned child's stack begins in the same files."""
    frame = own_frame(process.stack)
    inner = process.stack[: process.stack.index(frame) + 1] if frame else []
    return any(_WAITS_FOR_A_CHILD.search(each.file) for each in inner)


def _has_frame(process: Process, pattern: re.Pattern[str]) -> bool:
    return any(pattern.search(frame.file) for frame in process.stack)
