"""Which hosts a job keeps off: those of its own faults, and those that failed any node check of the run."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from trainlane.configs.errors import WorkError
from trainlane.core.records.contracts import Stored
from trainlane.core.records.results import Attempt, Failure
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.backends.choose import choose_platform

_BAD_HOSTS = (
    "bad-hosts"  # in the run's folder. A file for each, since jobs write them side by side with no lock
)
_HOST_FAULTS = ("hardware", "node-lost")
# Open MPI names the rank that ended first.
_MPIRUNS_REPORT = re.compile(r"Process name: \[\[\d+,\d+\],(\d+)\]|process rank (\d+) ")
# PyTorch and `mpirun --tag-output` mark each rank's lines.
_RANK = re.compile(rf"\[(?:rank|\d+,)(\d+)\][:<]|{_MPIRUNS_REPORT.pattern}")


class BadHost(Stored):
    """A host that failed a node check."""

    host: str
    fault: str
    owner: str
    """A resumed run has a new one, and tries the host again: it may have been repaired."""


def record_bad_host(job_folder: Path, spec: AttemptSpec, host: str, fault: str) -> None:
    """Have every job of the run that starts from now on keep off this host."""
    with suppress(OSError):
        BadHost(host=host, fault=fault, owner=spec.owner.uid).save(
            _bad_hosts(job_folder, spec) / f"{quote(host, '')}.json"
        )


def bad_hosts(job_folder: Path, spec: AttemptSpec) -> list[str]:
    """Return the hosts that have failed a node check of this job's run, where we can choose the hosts."""
    hosts = []
    for path in _bad_hosts(job_folder, spec).glob("*.json"):
        with suppress(OSError, WorkError):
            if (found := BadHost.require(path)).owner == spec.owner.uid:
                hosts.append(found.host)
    return hosts if hosts and choose_platform(spec.cluster).uses_cluster_nodes else []


def _bad_hosts(job_folder: Path, spec: AttemptSpec) -> Path:
    """A trial's folder lies one deeper than a job's."""
    return job_folder.parents[2 if spec.trial else 1] / _BAD_HOSTS


def faulty_host(attempt: Attempt, spec: AttemptSpec) -> str | None:
    """Return the host that caused the attempt's failure, or None if no host did or nothing says which."""
    failure = attempt.failure
    if not failure or failure.cause not in _HOST_FAULTS:
        return None
    if not choose_platform(spec.cluster).uses_cluster_nodes:
        return None
    nodes = _mpi_workers(failure, spec, attempt.hosts) if spec.job.traits.runs_on_launcher else [failure.node]
    return next(
        (attempt.hosts[node] for node in nodes if node is not None and node < len(attempt.hosts)), None
    )


def _mpi_workers(failure: Failure, spec: AttemptSpec, hosts: list[str]) -> Iterator[int]:
    """Yield the workers that the decisive lines name by pod, host or rank. They all share one log."""
    if spec.job.nodes == 1:
        yield 0
    for line in (failure.evidence or failure.message, *filter(_MPIRUNS_REPORT.search, failure.last_lines)):
        yield from map(int, re.findall(rf"{spec.name}-worker-(\d+)", line))
        # On the host's network a pod goes by the host's name.
        words = re.findall(r"[\w.-]+", line)
        yield from (node for node, host in enumerate(hosts) if host in words)
        # mpirun and DeepSpeed fill one worker's slots before the next one's.
        yield from (int("".join(rank)) // max(spec.job.devices, 1) for rank in _RANK.findall(line))
