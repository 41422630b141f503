"""A pipeline's history: one small file a run, in `history/PIPELINE/` on the volume and in the store.

No file is ever changed and no two writers choose one name, so any number of clusters need no lock, and a
copy never goes stale. A run that is reported again adds a file, and its newest one counts.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from trainlane.analysis.runs.environment import whole_environment
from trainlane.analysis.runs.formatting import better, finite, one_line, speed_metric
from trainlane.analysis.runs.rows import Row, rows_of
from trainlane.configs.errors import TrainlaneError, WorkError
from trainlane.configs.schema.cluster import Bucket, Cluster
from trainlane.configs.schema.metrics import METRICS, Better
from trainlane.configs.schema.pipeline import Pipeline, Schedule
from trainlane.core import clock
from trainlane.core.records.contracts import (
    FORMAT_VERSION,
    RESULTS_FILE,
    RUN_FILE,
    RunRecord,
    digest,
    run_folder,
)
from trainlane.core.records.results import NOT_STARTED, Check, RunResult, Status
from trainlane.core.storage.open import open_store
from trainlane.core.storage.store import FolderStore, Store

ROOT = "history"
RUNS_READ = 500
FILES_AT_ONCE = 8
_ERROR_CHARACTERS = 300
_CLOCK_SKEW = timedelta(hours=1)
_FILE_NAME = re.compile(r"(\d{8}T\d{6}\.\d{6}Z)_(\d{8}T\d{6}\.\d{6}Z)_([^_]+)_(.+)\.json")
_RETIRED_NAME = re.compile(r"retired_(\d{8}T\d{6}\.\d{6}Z)_(.+)\.json")
_SETTINGS = {name for name, spec in METRICS.items() if spec.is_setting}
_RARE = ("parity", "parity_error", "findings", "currency", "repeats", "sources")
_Item = TypeVar("_Item")


class Entry(NamedTuple):
    """What one run measured for one series. Not a pydantic model: half a million may be read."""

    job: str
    accelerator: str
    nodes: int
    devices: int
    params: dict[str, str]
    values: dict[str, float]
    """Medians over the repeats."""
    metric: str | None = None
    """The one that the series is judged by."""
    better: Better = "higher"
    dropped: bool = False
    """It failed a `max_drop`."""
    environment: int | None = None
    """An index into its run's `environments`, which most series share."""
    parity: str | None = None
    parity_error: float | None = None
    """The verdict, and the mean error."""
    findings: Sequence[str] = ()
    """Their kinds."""
    currency: str | None = None
    repeats: Sequence[float] = ()
    """The value of `metric` in each repeat, if there were several."""
    sources: Mapping[str, str] | None = None


_FIELDS = frozenset(Entry._fields)


class RunFile(NamedTuple):
    """The parts of a file's name, in the order in which runs are sorted."""

    started: str
    recorded: str
    cluster: str
    run: str

    @property
    def start_time(self) -> datetime:
        return clock.parse(iso_time(self.started))

    @property
    def name(self) -> str:
        return f"{'_'.join(self)}.json"


class RunEntry(NamedTuple):
    """What a history holds of one run. An earlier release recorded only `series`."""

    file: RunFile
    series: dict[str, Entry]
    failures: dict[str, str]
    """Series: the cause with which it failed, with or without a measurement."""
    environments: list[dict[str, str]]
    status: Status | None
    error: str | None
    """Why the run failed before any job."""
    duration_s: float | None
    schedule: tuple[str, str] | None
    """The cron expression and its time zone."""
    unmeasured: dict[str, Entry]
    """The series that ran and gave no values: they failed, were reused, or print no metrics."""

    def environment_of(self, entry: Entry) -> dict[str, str]:
        known = isinstance(entry.environment, int) and 0 <= entry.environment < len(self.environments)
        return self.environments[entry.environment or 0] if known else {}


class Accepted(NamedTuple):
    """The runs that were taken as a series' new level. Nothing before them counts any more."""

    first: RunFile
    last: RunFile


class History:
    def __init__(self, store: Store, pipeline: str, log: Callable[[str], None]) -> None:
        self._store, self._log = store, log
        self._runs, self._accepted = f"{ROOT}/{pipeline}/runs", f"{ROOT}/{pipeline}/accepted"

    def files(self, cluster: str | None = None) -> list[RunFile]:
        """Return the newest file of each run, of one cluster or of all, oldest run first."""
        matches = map(_FILE_NAME.fullmatch, self._store.children(self._runs))
        files = [RunFile(*match.groups()) for match in matches if match and cluster in (None, match[3])]
        newest = {(file.cluster, file.run): file for file in sorted(files, key=lambda file: file.recorded)}
        return sorted(newest.values())

    def record(self, result: RunResult, schedule: Schedule | None = None) -> RunFile:
        """Write the run's file, unless an equal one is there already, and return its name."""
        document = _document(result, schedule)
        known = next((file for file in self.files(result.cluster) if file.run == result.run), None)
        stored = known and self._read(self._key(known), dict, [])
        if known and stored and all(stored.get(key) == value for key, value in document.items()):
            return known
        file = RunFile(stamp(result.started_at), stamp(), result.cluster, result.run)
        self._write(self._key(file), document | {"duration_s": _duration_s(result)})
        return file

    def runs(self, files: list[RunFile], unreadable: list[str]) -> Iterator[RunEntry]:
        """Yield the last `RUNS_READ` of `files`, in their order. Those left out are added to `unreadable`."""
        limit = latest_start()
        for file in (file for file in files if file.started > limit):
            self._leave_out(self._key(file), "it is dated in the future", unreadable)
        files = [file for file in files if file.started <= limit][-RUNS_READ:]
        latest = {file.cluster: file for file in files}
        for file, content in self._contents(files):
            if run := self._parse(self._key(file), content, partial(_run_entry, file), unreadable):
                yield self._completed(run) if run.status is None and latest[file.cluster] == file else run

    def _contents(self, files: list[RunFile]) -> Iterator[tuple[RunFile, bytes | None]]:
        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            # Threads hide a bucket's round trips. For a small local file they cost more than they save.
            each = map if isinstance(self._store, FolderStore) else pool.map
            for start in range(0, len(files), FILES_AT_ONCE):  # in batches, to bound the memory
                batch = files[start : start + FILES_AT_ONCE]
                yield from zip(batch, each(self._store.get, map(self._key, batch)), strict=True)

    def _completed(self, run: RunEntry) -> RunEntry:
        """Add from the run's own folder what an earlier release left out of history, such as its failure."""
        folder = run_folder(run.file.run)
        results, asked = (self._store.get(f"{folder}/{name}") for name in (RESULTS_FILE, RUN_FILE))
        if not results or not asked:
            return run
        try:
            result = RunResult.parse(results, self._store.url(f"{folder}/{RESULTS_FILE}"))
            pipeline = Pipeline.model_validate(
                RunRecord.parse(asked, self._store.url(folder)).bundle.pipeline
            )
        except (WorkError, ValueError) as error:
            self._log(f"it is unknown how {run.file.run} ended: {one_line(str(error), _ERROR_CHARACTERS)}")
            return run
        whole = _run_entry(
            run.file, _document(result, pipeline.schedule) | {"duration_s": _duration_s(result)}
        )
        return whole._replace(series=run.series) if result.cluster == run.file.cluster else run

    def _key(self, file: RunFile) -> str:
        return f"{self._runs}/{file.name}"

    def accept(self, cluster: str, levels: dict[str, Accepted]) -> None:
        series = {key: {"first": level.first.name, "last": level.last.name} for key, level in levels.items()}
        self._write(f"{self._accepted}/{stamp()}.json", {"cluster": cluster, "series": series})

    def accepted(self, unreadable: list[str]) -> dict[tuple[str | None, str], Accepted]:
        """Return the newest accepted level by cluster and series. One with no cluster holds for all."""
        keys = (
            f"{self._accepted}/{name}" for name in self._store.children(self._accepted) if name[0].isdigit()
        )
        files = (self._read(key, _accepted_levels, unreadable) or {} for key in keys)
        return {key: level for levels in files for key, level in levels.items()}

    def retire(self, cluster: str) -> None:
        """Take the cluster's runs up to now out of the checks."""
        self._write(f"{self._accepted}/retired_{stamp()}_{cluster}.json", {})

    def retired(self) -> dict[str, str]:
        """Return the `stamp` of each cluster's last retirement. The files' names say it all."""
        matches = map(_RETIRED_NAME.fullmatch, self._store.children(self._accepted))
        return {match[2]: match[1] for match in matches if match}

    def exchange(self, other: "History", cluster: str) -> None:
        """Copy missing files from `other`, and this cluster's files to it, also those an outage delayed."""
        mine, theirs = self._keys(), other._keys()
        own = {self._key(file) for file in self.files(cluster)}
        accepted = {key for key in mine if key.startswith(self._accepted)}
        _copy(other._store, self._store, theirs - mine)
        _copy(self._store, other._store, (mine - theirs) & (own | accepted))

    def fingerprint(self) -> str:
        """Return a text that changes whenever a file is added or deleted. It reads no file."""
        return digest([self._store.children(self._runs), self._store.children(self._accepted)])

    def _keys(self) -> set[str]:
        runs = {self._key(file) for file in self.files()[-RUNS_READ:]}
        return runs | {f"{self._accepted}/{name}" for name in self._store.children(self._accepted)}

    def _write(self, key: str, document: dict[str, Any]) -> None:
        document = {"format_version": FORMAT_VERSION, **document}
        self._store.put(key, json.dumps(document, separators=(",", ":")).encode())

    def _read(self, key: str, build: Callable[[Any], _Item], unreadable: list[str]) -> _Item | None:
        return self._parse(key, self._store.get(key), build, unreadable)

    def _parse(
        self, key: str, content: bytes | None, build: Callable[[Any], _Item], unreadable: list[str]
    ) -> _Item | None:
        try:
            document = json.loads(content or b"")
            if document["format_version"] <= FORMAT_VERSION:
                return build(document)
            self._leave_out(key, "a newer trainlane wrote it", unreadable)
        except (ValueError, LookupError, TypeError, AttributeError):
            self._leave_out(key, "it is damaged", unreadable)
        return None

    def _leave_out(self, key: str, why: str, unreadable: list[str]) -> None:
        unreadable.append(f"{self._store.url(key)} is left out: {why}")
        self._log(unreadable[-1])


def open_history(
    location: str, buckets: Mapping[str, Bucket], pipeline: str, log: Callable[[str], None]
) -> History:
    return History(open_store(location, buckets), pipeline, log)


def share_history(
    volume: Path, cluster: Cluster, pipeline: str, log: Callable[[str], None]
) -> tuple[History, str | None]:
    """Return the volume's history after exchanging files with the store, and the error if that failed."""
    history = open_history(str(volume), {}, pipeline, log)
    if cluster.store:
        try:
            history.exchange(open_history(cluster.store, cluster.buckets, pipeline, log), cluster.name)
        except TrainlaneError as error:
            log(outage := f"history was not exchanged with the store: {error}")
            return history, outage
    return history, None


def latest_start() -> str:
    """Return the latest `stamp` that a run can have. A later one would stay the newest, and hide others."""
    return stamp((clock.now() + _CLOCK_SKEW).isoformat())


def stamp(moment: str | None = None) -> str:
    """Format a time (default: now) in UTC so that it sorts as text and can be part of a file's name."""
    when = clock.parse(moment) if moment else clock.now()
    return when.astimezone(timezone.utc).strftime("%Y%m%dT%H%M%S.%fZ")


def iso_time(stamped: str) -> str:
    return f"{stamped[:4]}-{stamped[4:6]}-{stamped[6:11]}:{stamped[11:13]}:{stamped[13:15]}Z"


def _duration_s(result: RunResult) -> int:
    return max(0, round(clock.seconds_between(result.started_at, result.finished_at)))


def _document(result: RunResult, schedule: Schedule | None) -> dict[str, Any]:
    """Return what a run's file holds, apart from its duration."""
    rows = rows_of(result)
    environments: list[dict[str, str]] = []
    series = {}
    for row in filter(_belongs_in_history, rows):
        environment = whole_environment(row.representative[1], result.origin)
        environment |= {f"tuned {name}": value for name, value in row.tuned.items()}
        if environment not in environments:
            environments.append(environment)
        series[row.series] = _stored_fields(_entry(row, environments.index(environment)))
    return {
        "series": series,
        "unmeasured": {
            row.series: _stored_fields(_described(row)) for row in rows if row.series not in series
        },
        "failures": {row.series: _cause(row) for row in rows if row.status != "succeeded"},
        "environments": environments,
        "status": result.status,
        "error": one_line(result.errors[0], _ERROR_CHARACTERS) if result.errors else None,
        "schedule": schedule and [schedule.cron, schedule.timezone],
    }


def _cause(row: Row) -> str:
    failed = [result.cause or "error" for result in row.results if result.status == "failed"]
    return failed[0] if failed else NOT_STARTED


def _run_entry(file: RunFile, document: dict[str, Any]) -> RunEntry:
    schedule, duration_s = document.get("schedule"), document.get("duration_s")
    return RunEntry(
        file=file,
        series={series: _stored_entry(fields) for series, fields in document["series"].items()},
        failures=dict(document.get("failures", {})),
        environments=[dict(each) for each in document.get("environments", [])],
        status=document.get("status"),
        error=document.get("error"),
        duration_s=None if duration_s is None else float(duration_s),
        schedule=_checked_schedule(*schedule[:2]) if schedule else None,
        unmeasured={
            series: _stored_entry(fields) for series, fields in document.get("unmeasured", {}).items()
        },
    )


@lru_cache
def _checked_schedule(cron: str, timezone: str) -> tuple[str, str]:
    checked = Schedule(cron=cron, timezone=timezone)
    return checked.cron, checked.timezone


def _belongs_in_history(row: Row) -> bool:
    is_other_device = any(each.spec.disqualifies for job in row.results for each in job.findings)
    return bool(row.comparable) and not is_other_device and not all(job.reused for job in row.results)


def judged_by(row: Row) -> tuple[str | None, Better]:
    """Return the metric that a row's series is judged by, and its direction."""
    checks = _checks(row)
    metric = speed_metric(row.comparable) or next((check.metric for check in checks), None)
    return metric, next((check.better for check in checks if check.metric == metric), better(metric or ""))


def _checks(row: Row) -> list[Check]:
    return [check for result in row.results for check in result.checks if check.metric in row.comparable]


def _entry(row: Row, environment: int) -> Entry:
    checks = _checks(row)
    kept = row.comparable.keys() - _SETTINGS | {check.metric for check in checks}
    metric, direction = judged_by(row)
    repeats = [float(f"{value:.7g}") for value in row.samples.get(metric or "", [])]
    return _described(row)._replace(
        values={name: float(f"{value:.7g}") for name, value in row.comparable.items() if name in kept},
        metric=metric,
        better=direction,
        repeats=repeats if len(repeats) > 1 else (),
        dropped=any(
            check.rule == "max_drop" and check.limit is not None and not check.passed for check in checks
        ),
        environment=environment,
        sources=row.representative[1].sources or None,
    )


def _described(row: Row) -> Entry:
    """Return the row's entry without its values."""
    job = row.representative[1]
    return Entry(
        job=row.job,
        accelerator=row.accelerator,
        nodes=row.nodes,
        devices=row.devices,
        params=row.params,
        values={},
        parity=job.parity.verdict if job.parity else None,
        parity_error=finite(job.parity.deciding_error) if job.parity else None,
        findings=sorted({finding.kind for result in row.results for finding in result.findings}) or (),
        currency=job.currency,
    )


def _stored_fields(entry: Entry) -> dict[str, Any]:
    """Return what a file holds of an entry. Of the fields that most series lack, it has only those given."""
    return {
        name: value for name, value in entry._asdict().items() if name not in _RARE or value not in (None, ())
    }


def _accepted_levels(document: dict[str, Any]) -> dict[tuple[str | None, str], Accepted]:
    return {
        (document.get("cluster"), series): Accepted._make(
            RunFile(*_FILE_NAME.findall(names[end])[0]) for end in Accepted._fields
        )
        for series, names in document["series"].items()
    }


def _stored_entry(fields: dict[str, Any]) -> Entry:
    """Build an entry from the keys that are present and known.

    An older release wrote fewer fields, which take their defaults, and a later one may write more.
    """
    known = fields if fields.keys() <= _FIELDS else {name: fields[name] for name in fields.keys() & _FIELDS}
    return Entry(**known)


def _copy(source: Store, target: Store, keys: set[str]) -> None:
    def copy(key: str) -> None:
        content = source.get(key)
        if content is None:
            raise WorkError(f"{source.url(key)} was listed, but is gone")
        target.put(key, content)

    with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        list(pool.map(copy, sorted(keys)))
