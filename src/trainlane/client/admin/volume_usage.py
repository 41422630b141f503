"""The runs on a volume, as `prune` needs to know them: whether each has ended, and what it reads."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path, PurePosixPath
from typing import Literal

from trainlane.configs.errors import WorkError
from trainlane.configs.schema.inputs import SECTIONS
from trainlane.configs.schema.pipeline import ParityRule
from trainlane.core import clock
from trainlane.core.local_owner import is_on_this_machine, living_process
from trainlane.core.nfs import fresh
from trainlane.core.records import contracts
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.contracts import JobRequest, Owner, RunRecord

State = Literal["running", "ended", "unknown"]


@dataclass(frozen=True)
class VolumeRun:
    path: str
    pipeline: str
    started: datetime
    last_active: datetime
    state: State
    """Unknown for a run that has not reported, and whose owner is Argo or another machine."""
    uses: set[str]
    damage: str | None = None
    """Why its record cannot be read, and what is kept for it."""
    baseline_names: tuple[str, ...] = ()


class UsageIndex:
    """Which runs read which paths of the volume.

    By `volume://`, a run can read a part of anything on the volume, or a folder that holds it.
    """

    def __init__(self, runs: Iterable[VolumeRun]) -> None:
        self._of_whole: defaultdict[PurePosixPath, set[str]] = defaultdict(set)
        self._of_part: defaultdict[PurePosixPath, set[str]] = defaultdict(set)
        for run in runs:
            for used in map(PurePosixPath, run.uses):
                self._of_whole[used].add(run.path)
                for parent in used.parents:
                    self._of_part[parent].add(run.path)

    def of(self, path: str) -> set[str]:
        """Return the runs that read a path, a part of it, or a folder that holds it."""
        place = PurePosixPath(path)
        return self._of_part[place].union(*(self._of_whole[each] for each in (place, *place.parents)))


class RunsStartedSince:
    """The runs that start or resume after this is made. Deleting takes long enough for that to happen."""

    def __init__(self, volume: Path) -> None:
        self._volume = volume
        self._before = self._starts()

    def need(self, path: str) -> bool:
        started = (run for run, at in self._starts().items() if self._before.get(run) != at)
        runs = [run for name in started if (run := _read(self._volume, name))]
        whole = (each for run in runs for each in (run.path, *map(contracts.run_folder, run.baseline_names)))
        return bool(UsageIndex(runs).of(path)) or any(map(Path(path).is_relative_to, whole))

    def _starts(self) -> dict[str, datetime]:
        files = self._volume.glob(f"runs/*/{contracts.RUN_FILE}")
        return {contracts.run_folder(file.parent.name): changed_at(file) for file in files}


def read_runs(volume: Path) -> list[VolumeRun]:
    """Read the volume's runs, leaving out others' folders: TensorBoard also writes to `runs`."""
    return [run for path in real_folders(volume, "runs/*") if (run := _read(volume, path))]


def real_folders(parent: Path, pattern: str) -> list[str]:
    """Find folders that are not links, as paths relative to `parent`."""
    found = (path for path in parent.glob(pattern) if path.is_dir() and not path.is_symlink())
    return sorted(path.relative_to(parent).as_posix() for path in found)


def baseline_names(parity: ParityRule | None) -> tuple[str, ...]:
    """Return the names that a `baseline_run` may mean, since it may also be a path into the run's folder."""
    return PurePosixPath(parity.baseline_run).parts if parity and parity.baseline_run else ()


def bytes_in(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):  # a running job has removed it, or it is another uid's
                total += Path(parent, name).lstat().st_size
    return total


def changed_at(path: Path) -> datetime:
    return datetime.fromtimestamp(fresh(path).stat().st_mtime, timezone.utc)


def _read(volume: Path, path: str) -> VolumeRun | None:
    try:
        return _read_whole(volume, path)
    except WorkError as error:
        return _read_damaged(volume, path, str(error))


def _read_damaged(volume: Path, path: str, damage: str) -> VolumeRun:
    """Read what a run uses from its jobs' requests. If those are damaged too, it may use any input."""
    folder, uses = volume / path, {*SECTIONS, "once"}
    kept = "until then that run is kept, and also every input and `once` output"
    with suppress(WorkError):
        if requests := [JobRequest.require(file) for file in folder.glob(f"*/*/{contracts.REQUEST_FILE}")]:
            uses = {given.path for each in requests for given in each.inputs.values()}
            uses |= {each.reuse for each in requests if each.reuse}
            kept = "until then that run is kept, with what it uses"
    uses = _with_link_targets(uses, volume)
    return VolumeRun(path, "", changed_at(folder), changed_at(folder), "unknown", uses, f"{damage}; {kept}")


def _read_whole(volume: Path, path: str) -> VolumeRun | None:
    folder = volume / path
    record = RunRecord.load(folder / contracts.RUN_FILE)
    if record is None:
        return _read_without_record(volume, path)
    uses = _with_link_targets([*(given.path for given in record.inputs.values()), *record.once], volume)
    results = folder / contracts.RESULTS_FILE
    reported = results.exists()
    return VolumeRun(
        path,
        record.pipeline,
        clock.parse(record.started_at),
        _last_sign_of_life(folder, [results if reported else folder / contracts.RUN_FILE]),
        "ended" if reported else _unreported_state(record.owner),
        uses,
        baseline_names=baseline_names(record.parity),
    )


def _read_without_record(volume: Path, path: str) -> VolumeRun | None:
    """Read a run that has no run.json, as a hand-written DAG's of release 0.1.0 has none."""
    files = list((volume / path).glob(f"*/*/{contracts.REQUEST_FILE}"))
    if not files:
        return None
    requests = [JobRequest.require(file) for file in files]
    uses = _with_link_targets((given.path for each in requests for given in each.inputs.values()), volume)
    ended = all(file.with_name(contracts.RESULT_FILE).exists() for file in files)
    active = _last_sign_of_life(volume / path, files)
    started = min(map(changed_at, files))
    return VolumeRun(path, requests[0].pipeline, started, active, "ended" if ended else "unknown", uses)


def _unreported_state(owner: Owner) -> State:
    if not is_on_this_machine(owner):
        return "unknown"
    return "ended" if living_process(owner) is None else "running"


def _last_sign_of_life(folder: Path, files: list[Path]) -> datetime:
    """Return when a run last wrote anything.

    A job may train for weeks after its run began.
    """
    logs = [log for job in folder.glob("*/*") for attempt in AttemptDir.all_in(job) for log in attempt.logs()]
    return max(map(changed_at, [*files, *logs]))


def _with_link_targets(paths: Iterable[str], volume: Path) -> set[str]:
    """Add the targets of links, since `volume://latest` may be a link into an old run."""
    named = set(paths)
    return named | {os.path.relpath(os.path.realpath(volume / path), volume.resolve()) for path in named}
