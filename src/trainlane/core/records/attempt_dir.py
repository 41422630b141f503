"""The names of an attempt's files, and what they say.

    attempt-N/       in the job's folder; attempts count from 1
      node-R.log     all that node R printed. A role that is no node, such as a scheduler, has its own name
      node-R.exit    its exit status. The file's time, from the volume's one clock, says who ended first
      node-R.again   the node was started a second time
      node-R.whole   its log has lost nothing. The wrapper renames this mark, which needs no free space, to:
      node-R.cut     the end of its log could not be written
      node-R.gap     lines were lost, and then logging resumed
      secrets.seen   see `seen_secrets`

The job can write here, so links are never followed: a job must not choose what a step reads.
"""

import errno
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from trainlane.core.atomic import write_atomic

FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
# More than the journal frees for itself on a full volume.
_TEST_WRITE_BYTES = 1024 * 1024


@dataclass(frozen=True)
class AttemptDir:
    """One attempt's folder. Its path may be relative, as a key in the store is."""

    GAP_LINE: ClassVar[str] = "[trainlane: lines are missing here, since the volume could not be written]"
    """Stands in a log where logging resumed. The line before it may be cut short."""

    path: Path

    @classmethod
    def of(cls, job_folder: Path | str, number: int) -> "AttemptDir":
        return cls(Path(job_folder, f"attempt-{number}"))

    @classmethod
    def all_in(cls, job_folder: Path) -> list["AttemptDir"]:
        """Return a job's attempts that have a folder, the first one first."""
        try:
            with os.scandir(job_folder) as entries:
                numbers = [cls.number_in(e.name) for e in entries if e.is_dir(follow_symlinks=False)]
        except OSError:
            return []
        return [cls.of(job_folder, number) for number in sorted(filter(None, numbers))]

    @staticmethod
    def number_in(name: str) -> int | None:
        """Return the N of `attempt-N`, or None for another name."""
        match = re.fullmatch(r"attempt-([0-9]+)", name)
        return int(match[1]) if match else None

    @staticmethod
    def node_name(rank: int | str) -> str:
        """Return `node-R`. The rank may be shell text that gives it."""
        return f"node-{rank}"

    @staticmethod
    def rank_in(name: str, suffix: str = "") -> int | None:
        """Return the R of `node-R` followed by this suffix, or None for another name."""
        match = re.fullmatch(rf"node-([0-9]+){re.escape(suffix)}", name)
        return int(match[1]) if match else None

    @property
    def job_folder(self) -> Path:
        return self.path.parent

    @property
    def metric_files_folder(self) -> Path:
        """Where this attempt's `metrics.files`, or its whole output, are moved when the next one begins."""
        return self.path / "output"

    def node_file(self, rank: int, suffix: str) -> Path:
        return self.path / f"{self.node_name(rank)}{suffix}"

    def log(self, rank: int) -> Path:
        return self.node_file(rank, ".log")

    def files(self, suffix: str) -> list[Path]:
        """Return the files with this suffix: the nodes' in rank order, then the other roles' by name."""
        try:
            with os.scandir(self.path) as entries:
                names = [
                    e.name for e in entries if e.name.endswith(suffix) and e.is_file(follow_symlinks=False)
                ]
        except OSError:
            return []
        ranks = {name: self.rank_in(name, suffix) for name in names}
        return [self.path / name for name in sorted(names, key=lambda n: (ranks[n] is None, ranks[n], n))]

    def node_files(self, suffix: str) -> dict[int, Path]:
        """Return each `node-R` file with this suffix by its rank, in rank order."""
        ranked = ((self.rank_in(path.name, suffix), path) for path in self.files(suffix))
        return {rank: path for rank, path in ranked if rank is not None}

    def logs(self) -> list[Path]:
        """Return the logs of all nodes and other roles."""
        return self.files(".log")

    def node_logs(self) -> dict[int, Path]:
        return self.node_files(".log")

    def exits(self) -> dict[int, int]:
        """Return each ended node's exit status by its rank, in the order in which the nodes ended."""
        ended = []
        for node, path in self.node_files(".exit").items():
            with suppress(OSError, ValueError):  # empty on a full volume
                status = int(path.read_text())  # first, since opening it updates its cached time
                ended.append((path.stat().st_mtime_ns, node, status))
        return {node: status for _, node, status in sorted(ended)}

    def restarted(self) -> list[str]:
        """Return the names, such as `node-1`, of those that were started a second time."""
        return [mark.stem for mark in self.files(".again")]

    def cut_logs(self) -> list[Path]:
        """Return the logs whose end could not be written."""
        return [mark.with_suffix(".log") for mark in self.files(".cut")]

    def logs_with_gaps(self) -> list[Path]:
        """Return the logs that lost lines, but not their end."""
        return [mark.with_suffix(".log") for mark in self.files(".gap")]

    def is_full(self) -> bool:
        """Return whether the volume refuses a write for lack of space."""
        try:
            write_atomic(self.path / ".write-test", os.urandom(_TEST_WRITE_BYTES))
            (self.path / ".write-test").unlink(missing_ok=True)
        except OSError as error:
            return error.errno in FULL_ERRNOS
        return False
