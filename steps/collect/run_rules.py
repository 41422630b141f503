"""What a job's verdict needs to know of its run."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from trainlane.configs.plan import JobSpec
from trainlane.configs.schema.pipeline import ParityRule
from trainlane.core.records.contracts import RUN_FILE, RunRecord, run_folder
from trainlane.core.records.results import JobResult, Parity


class RunRules(NamedTuple):
    parity: ParityRule | None = None
    has_several_chips: bool = False
    amended: dict[str, str] = {}  # noqa: RUF012

    def pending_parity(self, job: JobSpec) -> Parity | None:
        """Return the job's parity until the report step judges it, if that can fail the job."""
        if not self.parity and not (self.has_several_chips and "findings" in job.expect):
            return None
        rule = {"tolerance": (self.parity or ParityRule()).tolerance, "required": bool(self.parity)}
        return Parity(verdict="pending", reason="the run has not ended", **rule)

    def changed_since(self, result: JobResult | None) -> set[str]:
        """Return the keys, such as `parity` or a job's `metrics`, that `resume --set` has changed since."""
        paths = (
            name.split(".") for name, _ in self.amended.items() - (result.amended.items() if result else ())
        )
        return {path[2] if path[0] == "jobs" else path[0] for path in paths}


def run_rules(volume: Path, run: str) -> RunRules:
    path = volume / run_folder(run) / RUN_FILE
    try:
        return _parsed(path.read_bytes(), path)
    except FileNotFoundError:  # as in a user's own DAG
        return RunRules()


@lru_cache(1)  # the local engine asks for each of a thousand points
def _parsed(content: bytes, path: Path) -> RunRules:
    record = RunRecord.parse(content, path)
    if record.bundle.explain_steps:
        return RunRules(amended=record.bundle.amended)
    chips = {point.accelerator for point in record.points}
    return RunRules(record.parity, len(chips) > 1, record.bundle.amended)
