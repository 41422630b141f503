"""Picks one rank's lines out of the nodes' logs, by the prefixes that launchers and PyTorch write."""

import io
import re
from functools import cache, partial

from trainlane.client.runs.job_states import JobSpecs, job_spec
from trainlane.client.runs.logs import Emit
from trainlane.configs.plan import JobSpec
from trainlane.core.records.attempt_dir import AttemptDir

_NODE_PREFIX = re.compile(r"\[node-(\d+)\] ")
# torchrun --tee gives the role and the rank within the node; Open MPI's --tag-output the job and the rank.
_RANK_PREFIX = re.compile(
    r"\[default(?P<local>\d{1,6})\]:|\[(?:[Rr]ank ?(?P<either>\d{1,6})|[^\],]{1,80},(?P<mpi>\d{1,6}))\]"
    r"(?(mpi)<std(?:out|err)>)"
)


class RankFilter:
    """An `Emit` that passes on only one rank's lines."""

    def __init__(self, rank: int, node: int | None, specs: JobSpecs, emit: Emit) -> None:
        """`node` is the node whose lines have been selected, if any."""
        self._rank, self._node, self._job, self._emit = rank, node, cache(partial(job_spec, specs)), emit
        self._ranks_seen: set[int] = set()
        self._goes_on: dict[str, bool] = {}
        """The logs that are within a long line, and whether that is the rank's."""
        self.has_lines = False

    def __call__(self, title: str, text: str) -> None:
        self.has_lines = True
        parts = title.split("/")
        own_node = AttemptDir.rank_in(parts[-1], ".log")
        job = self._job(parts[0], parts[1]) if len(parts) > 1 else None
        kept = []
        for line in io.StringIO(text, newline="\n"):
            if (is_wanted := self._goes_on.pop(title, None)) is None:
                node = own_node
                if node is None:  # a launcher's log, which holds all nodes
                    prefix = _NODE_PREFIX.match(line)
                    node, line = (int(prefix[1]), line[prefix.end() :]) if prefix else (self._node or 0, line)
                if (rank := rank_of(line, node, job)) is not None:
                    self._ranks_seen.add(rank)
                is_wanted = rank == self._rank
            if is_wanted:
                kept.append(line)
            if not line.endswith("\n"):
                self._goes_on[title] = is_wanted
        if kept:
            self._emit(title, "".join(kept))

    def why_none(self) -> str:
        """Return why the logs, which have lines, have none of this rank."""
        if seen := sorted(self._ranks_seen):
            shown = ", ".join(map(str, seen[:16])) + (", ..." if len(seen) > 16 else "")
            return f"no line is marked as rank {self._rank}'s; the logs have lines of the ranks {shown}"
        return (
            "these logs do not tell ranks apart; choose a node with --node, "
            "or start the job with `torchrun --tee 3` or `mpirun --tag-output`"
        )


def rank_of(line: str, node: int, job: JobSpec | None) -> int | None:
    """Return the rank that printed a line of a node's log, or None if that cannot be known."""
    per_node = max(job.devices, 1) if job else None
    prefix = _RANK_PREFIX.match(line)
    if not prefix:
        return node if job and per_node == 1 and not job.traits.runs_on_launcher else None
    number = int(prefix["local"] or prefix["either"] or prefix["mpi"])
    # PyTorch's [rankN] is global, and that of `torchrun --role rank` is not. Past node 0 they never overlap.
    if node == 0 or prefix["mpi"] or (prefix["either"] and number >= (per_node or 0)):
        return number
    return None if per_node is None else node * per_node + number
