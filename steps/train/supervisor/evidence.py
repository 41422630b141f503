"""Gathering the evidence about an ended attempt, from the volume and the backend."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from trainlane.analysis.diagnosis.api import Diagnosis, diagnose_each
from trainlane.configs.errors import InputError, TransientError
from trainlane.configs.user_dirs import yaml_files
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.redact import mask
from trainlane.steps.train import causes, job_output
from trainlane.steps.train.backends.protocol import Observation
from trainlane.steps.train.supervisor.classify import Evidence, classify
from trainlane.steps.train.supervisor.observer import RunningAttempt

_WAIT_FOR_EXITS_S = 5
_LAST_LINES = 30
LINE_CHARACTERS = 1000


def gather_evidence(attempt: RunningAttempt, seen: Observation, volume: Path) -> Evidence:
    """Return what `classify` needs. The logs are read only if something failed.

    Call it before the job is deleted, which would fill the other nodes' logs with noise.
    """
    folder = attempt.folder
    evidence = Evidence(seen, folder.exits(), folder.restarted())
    first = classify(evidence)
    if first is None:
        return evidence
    volume_full = folder.is_full()
    with tempfile.TemporaryDirectory() as scratch:
        logs = {log.stem: log for log in folder.logs()}
        if volume_full or not logs or folder.cut_logs():
            logs |= _platform_logs(attempt, AttemptDir(Path(scratch)))
        nodes = {node: log for name, log in logs.items() if (node := AttemptDir.rank_in(name)) is not None}
        diagnoses: list[Diagnosis] = []
        if causes.spec_of(first).symptom:
            paths = sorted(logs.values(), key=lambda log: AttemptDir.rank_in(log.stem) != (first.node or 0))
            diagnoses = _diagnose(paths, volume, attempt.secrets)
            if not first.cause and diagnoses and diagnoses[0].secondary:
                # The node at fault may be slower to say so than its peers are to miss it.
                _wait_for_exits(folder, len(nodes))
                diagnoses = _diagnose(paths, volume, attempt.secrets)
        last_lines = {node: _last_lines(log, attempt.secrets) for node, log in nodes.items()}
    return replace(
        evidence, exits=folder.exits(), volume_full=volume_full, diagnoses=diagnoses, last_lines=last_lines
    )


def _platform_logs(attempt: RunningAttempt, scratch: AttemptDir) -> dict[str, Path]:
    """Save the ends of the platform's own logs, for when those on the volume are missing or cut."""
    with suppress(TransientError, OSError):
        for node, text in attempt.session.backend.last_output(attempt.spec).items():
            scratch.log(node).write_bytes(text.encode())
    return {log.stem: log for log in scratch.logs()}


def _diagnose(logs: Sequence[Path], volume: Path, secrets: Sequence[str]) -> list[Diagnosis]:
    try:
        return diagnose_each(logs, yaml_files(volume / "signatures"), secrets)
    except (InputError, OSError) as error:
        return [Diagnosis(error=f"the logs were not diagnosed: {error}")]


def _wait_for_exits(folder: AttemptDir, nodes: int) -> None:
    deadline = time.monotonic() + _WAIT_FOR_EXITS_S
    while len(folder.exits()) < nodes and time.monotonic() < deadline:
        time.sleep(0.2)


def _last_lines(log: Path, secrets: Sequence[str]) -> list[str]:
    text = mask(job_output.log_end(log), secrets).rstrip()
    lines = text.split(b"\n")[-_LAST_LINES:] if text else []
    return [job_output.displayed(line)[:LINE_CHARACTERS] for line in lines]
