"""The local engine: the same steps as on Argo, in threads of this process."""

import os
import re
import secrets
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from trainlane.configs import credentials
from trainlane.configs.errors import InputError, TrainlaneError, WorkError
from trainlane.configs.loading.pipeline_file import LoadedPipeline
from trainlane.core import clock
from trainlane.core.local_owner import living_process, this_process
from trainlane.core.records import contracts
from trainlane.core.records.contracts import JobRequest, Owner, RunRecord, StageRequest, StageResult
from trainlane.core.records.repeats import RepeatPlan
from trainlane.core.records.results import RunResult, TrainState
from trainlane.core.redact import secret_value
from trainlane.pipelines.origin import signed
from trainlane.steps.collect.step import collect
from trainlane.steps.pin_inputs.amend_run import amend_run
from trainlane.steps.pin_inputs.step import Work, create_run, read_run, recheck_inputs, resume_run
from trainlane.steps.report.notify import failed_start
from trainlane.steps.report.step import report, report_failed_start
from trainlane.steps.staging.disk import size_text
from trainlane.steps.staging.step import stage
from trainlane.steps.train.backends.choose import choose_backend
from trainlane.steps.train.repeats import should_run
from trainlane.steps.tune.step import tune_and_train


def make_volume(volume: Path) -> None:
    """Create a local volume, which git ignores, unless it is there."""
    with suppress(FileExistsError):
        volume.mkdir(parents=True)
        (volume / ".gitignore").write_text("*\n")
    (volume / "runs").mkdir(exist_ok=True)


@dataclass
class LocalEngine:
    """Runs a pipeline's steps on this machine.

    KeyboardInterrupt ends the jobs with time for a last checkpoint, and the run still gets its report.
    """

    volume: Path
    log: Callable[[str], None]
    owner: Owner = field(default_factory=this_process)
    stopping: threading.Event = field(default_factory=threading.Event)
    _exposed: set[str] = field(default_factory=set, init=False)
    """The inputs that a job has had. Nothing is mounted read-only here, so it may have changed them."""

    def run(self, loaded: LoadedPipeline) -> RunResult:
        loaded.require_complete(local=True)
        loaded = signed(loaded)
        self._log_ignored_keys(loaded)
        self._warn_if_torchrun_is_absent(loaded)
        when = time.strftime("%m%d-%H%M%S")
        name = f"{loaded.plan.pipeline.name[:40].rstrip('-')}-{when}-{secrets.token_hex(2)}"
        # Nothing starts a local run on a schedule, so the next one is never due.
        pipeline = loaded.plan.pipeline.model_copy(update={"schedule": None})
        plan, cluster = loaded.plan.model_copy(update={"pipeline": pipeline}), loaded.bundle.cluster
        started_at = clock.timestamp()
        with self._volume_errors():
            make_volume(self.volume)
            try:
                work = create_run(name, loaded.bundle, plan, self.volume, self.owner, self.log)
            except TrainlaneError as error:
                result = failed_start(
                    name, pipeline.name, cluster.name, started_at, [str(error)], loaded.bundle
                )
                report_failed_start(result, pipeline, cluster, self.volume, self.log)
                raise
        return self._walk(name, work)

    def resume(self, name: str, changes: Mapping[str, str] | None = None) -> RunResult:
        record = read_run(self.volume, name)
        if record is None:
            raise InputError(f"{name} has no run.json, so it has nothing to resume; run its pipeline again")
        if record.owner.workflow:
            raise InputError(f"{name} ran on Argo; resume it with --cluster")
        if living_process(record.owner) not in (None, os.getpid()):
            raise InputError(f"{name} is still running; `trainlane stop {name}` stops it")
        with self._volume_errors():
            self._require_secrets(record, is_amended=bool(changes))
            work = resume_run(
                amend_run(record, changes or {}, self.volume), self.volume, self.owner, self.log
            )
        return self._walk(record.run, work)

    def _walk(self, name: str, work: Work) -> RunResult:
        record = RunRecord.require(self.volume / contracts.run_folder(name) / contracts.RUN_FILE)
        self.log(f"run {name}")
        # Any job can print another's secret, from this shell or from that job's output.
        names = {secret for request in self._requests(record) for secret in request.job.secrets}
        credentials.remember(*filter(None, map(secret_value, names)))
        try:
            for staging in (staging for ids in work.inputs.values() for staging in ids):
                self._stage(StageRequest.require(self.volume / contracts.stage_request_file(name, staging)))
        except KeyboardInterrupt:
            self.stopping.set()
        self._fan_out(record, work.once, 1)
        self._fan_out(record, work.points, record.parallel)
        return report(name, self.volume, self.log)

    def _requests(self, record: RunRecord) -> Iterator[JobRequest]:
        folders = dict.fromkeys(folder for point in record.points for folder in point.jobs.values())
        return filter(
            None, (JobRequest.load_intact(self.volume / it / contracts.REQUEST_FILE) for it in folders)
        )

    def _require_secrets(self, record: RunRecord, *, is_amended: bool) -> None:
        """Refuse to read logs again, or to run jobs, without the values that mask them."""
        requests = list(self._requests(record))
        missing = sorted({name for it in requests for name in it.job.secrets if not secret_value(name)})
        states = (
            TrainState.load_intact(self.volume / it.folder / contracts.TRAINING_FILE) for it in requests
        )
        if missing and (is_amended or not all(state and state.result for state in states)):
            raise InputError(
                f"this shell has not set {', '.join(missing)}, which the jobs' `secrets` name, "
                f"so it could not mask their output; run `export {missing[0]}=...` first"
            )

    def _stage(self, request: StageRequest) -> None:
        try:
            staged = stage(request, self.volume, self.log)
            self.log(f"staged {request.source} ({size_text(staged.downloaded_bytes)} fetched)")
        except (TrainlaneError, OSError) as error:
            self.log(f"could not stage {request.source}: {error}")

    def _fan_out(self, record: RunRecord, points: list[str], parallel: int) -> None:
        folders: dict[str, dict[str, None]] = {point: {} for point in points}
        for folder in (folder for point in record.points for folder in point.jobs.values()):
            folders.get(Path(folder).parent.name, {})[folder] = None
        repeats, futures = RepeatPlan.of(self.volume, record.run), dict[str, Future[None]]()

        def run_point(point: str) -> None:
            wait([futures[earlier] for earlier in repeats.earlier(point) if earlier in futures])
            label = f"[{point}] " if parallel > 1 else ""
            self._run_jobs(record, list(folders[point]), lambda line: self.log(label + line))

        with ThreadPoolExecutor(parallel) as pool:
            for point in folders:
                futures[point] = pool.submit(run_point, point)
            try:
                for future in futures.values():
                    future.result()
            except BaseException as error:
                self.stopping.set()
                if not isinstance(error, KeyboardInterrupt):
                    raise
                self.log(
                    "stopping; jobs get their grace period for a last checkpoint (Ctrl-C again ends them now)"
                )

    def _run_jobs(self, record: RunRecord, folders: list[str], log: Callable[[str], None]) -> None:
        for folder in folders:
            if self.stopping.is_set():
                return
            request = JobRequest.require(self.volume / folder / contracts.REQUEST_FILE)
            try:
                if should_run(request, self.volume):
                    log(f"== {request.point}/{request.job.name}")
                    if record.parallel == 1:  # else other jobs are using them
                        self._restore_inputs(record, request)
                    backend = choose_backend(request.cluster, self.owner)
                    tune_and_train(request, self.volume, self.owner, backend, log, self.stopping)
                collect(request, self.volume, log)
            except (TrainlaneError, OSError) as error:  # one failed point stops no other
                log(f"error: {error}")

    def _restore_inputs(self, record: RunRecord, request: JobRequest) -> None:
        read = (given.path for given in request.inputs.values())
        paths = {path for path in read if not StageResult.failure_of(self.volume, record.run, path)}
        for name in recheck_inputs(record, paths & self._exposed, self.volume, self.log):
            self._stage(StageRequest.require(self.volume / contracts.stage_request_file(record.run, name)))
        self._exposed |= paths

    def _log_ignored_keys(self, loaded: LoadedPipeline) -> None:
        pipeline, points = loaded.plan.pipeline, loaded.plan.runnable
        has_image = any(job.image for job in pipeline.jobs.values()) or any(
            job.resource for point in points for job in point.jobs.values()
        )
        has_mount = any(planned.spec.mount for point in points for planned in point.inputs.values())
        if has_image or has_mount:
            self.log("a local run uses this machine's programs and paths: it ignores `image` and `mount`")

    def _warn_if_torchrun_is_absent(self, loaded: LoadedPipeline) -> None:
        """Warn, before any download, that torchrun is missing.

        A command may still install it or change PATH.
        """
        commands = (job.run for point in loaded.plan.runnable for job in point.jobs.values())
        found = shutil.which("torchrun") or Path(sys.executable).with_name("torchrun").exists()
        if not found and any(re.search(r"(?m)^\s*torchrun\s", command) for command in commands):
            self.log("warning: this machine has no torchrun on its PATH; `pip install torch` brings it")

    @contextmanager
    def _volume_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise WorkError(
                f"cannot use {self.volume} as the volume: {error.strerror}; check its rights and free "
                "space, or give another --volume"
            ) from None
