"""Tracing a running job for a user, from beside its train step, and keeping traces where `cp` finds them."""

import gzip
import secrets as randomness
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from pydantic import Field

from trainlane.analysis.metrics.hook_live import LiveHook
from trainlane.analysis.probe.files import node_folders, opened
from trainlane.analysis.probe.rank_steps import rank_files
from trainlane.analysis.probe.traces import RankTrace, rank_traces
from trainlane.configs.errors import InputError, WorkError
from trainlane.core.atomic import replacing, to_json
from trainlane.core.nfs import fresh
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.contracts import TRACES_FOLDER, TRAINING_FILE, JobRequest, Record
from trainlane.core.records.results import TrainState
from trainlane.core.records.tuning import now_running
from trainlane.core.redact import mask, mask_stream
from trainlane.probe import layout
from trainlane.steps.train.probe import request_stacks

_POLL_S = 0.5
_FIRST_STEP_S = 30
_DELIVERY_S = 3  # of a request, to all ranks
_ANSWER_S, _ANSWER_STEPS = 60, 3
_STANDSTILL_S = 1200  # longer than a rank takes to write its trace
_CHUNK_BYTES = 1 << 20


class TraceRequest(Record):
    steps: int
    ranks: list[int]


class Traces(Record):
    path: str
    """Of their folder, as `cp` takes it."""
    notes: list[str] = Field(default_factory=list)


def trace_job(
    request: JobRequest,
    volume: Path,
    wanted: TraceRequest,
    secrets: Sequence[str],
    waiting: Callable[[], None],
) -> Traces:
    """Have some ranks trace the same steps, and wait for them. `waiting` is called at each poll."""
    if request.job.explain_steps:
        raise InputError(
            f"an explained job traces its last steps itself; `trainlane cp` takes {_path(request)}"
        )
    if trial := now_running(request, volume).trial:
        raise WorkError(f"`tune` is timing trial {trial}, which a profiler would slow; wait for the full run")
    job = _RunningJob(volume / request.folder, waiting)
    world_size = job.await_first_step() if request.job.probe else 0
    if not world_size:
        raise WorkError(
            "the step hook has seen no step of this job: it has not begun to train, has `probe: false`, or "
            "does not train with PyTorch"
        )
    if max(wanted.ranks) >= world_size:
        raise InputError(f"--rank is {max(wanted.ranks)}, and the job's last rank is {world_size - 1}")
    name = f"{time.strftime('%m%d-%H%M%S')}-{randomness.token_hex(2)}"
    try:
        answers = job.trace(name, wanted)
        kept = [keep_trace(each, request.job.name, secrets) for each in answers.values()]
    except OSError as error:
        raise WorkError(f"cannot write the trace to the volume: {error.strerror}") from None
    notes = []
    for rank in wanted.ranks:
        state = answers[rank].state if rank in answers else None
        if state is None or state.steps < wanted.steps:
            why = (state and state.problem) or job.problem
            notes.append(
                mask(
                    f"rank {rank} traced {state.steps if state else 0} of {wanted.steps} steps: {why}",
                    secrets,
                )
            )
    if not any(kept):
        raise WorkError("; ".join(notes) or "the trace is gone from the volume")
    return Traces(path=f"{_path(request)}/{name}", notes=notes)


def keep_trace(trace: RankTrace, job: str, secrets: Sequence[str]) -> bool:
    """Move a rank's trace to the job's folder, masked and gzipped. Returns whether it is there."""
    if not (trace.state.is_over and trace.state.steps):
        return False
    name = f"{job}-step-{(trace.state.after or 0) + 2}-rank-{trace.rank}.json.gz"
    target = trace.file.parents[2] / TRACES_FOLDER / trace.request / name
    failure = None
    with opened(fresh(trace.file)) as source:
        try:
            if source.read(1):
                source.seek(0)
                target.parent.mkdir(parents=True, exist_ok=True)
                with replacing(target) as file, gzip.GzipFile("", "wb", 3, file) as packed:
                    packed.writelines(mask_stream(iter(partial(source.read, _CHUNK_BYTES), b""), secrets))
                trace.file.unlink(missing_ok=True)
        except OSError as error:  # which `opened` would take for one of reading
            failure = error
    if failure:
        raise failure
    return fresh(target).exists()


def _path(request: JobRequest) -> str:
    return f"{request.job.name}/{TRACES_FOLDER}"


class _RunningJob:
    def __init__(self, folder: Path, waiting: Callable[[], None]) -> None:
        self._folder, self._waiting = folder, waiting
        self._number = len(self._training().attempts)
        self._attempt = AttemptDir.of(folder, self._number).path
        self._hook = LiveHook(self._attempt)
        self._stepped_at = time.monotonic()
        self.problem = "the job ended"
        """Why the wait ended without all answers."""

    def await_first_step(self) -> int:
        """Return the number of ranks, or 0 if no step comes soon."""
        deadline = time.monotonic() + _FIRST_STEP_S
        self._hook.poll()
        while not self._hook.latest:
            if time.monotonic() > deadline or not self._pause():
                return 0
        leads = [file for file in rank_files(node_folders(self._attempt).values()) if file.rank == 0]
        return leads[-1].facts().world_size

    def trace(self, name: str, wanted: TraceRequest) -> dict[int, RankTrace]:
        pace_s = (self._hook.latest and self._hook.latest.step_time_s) or _DELIVERY_S
        # Ranks get the request at different moments, so it names a step that none has reached by then.
        after = self._hook.steps_done + int(_DELIVERY_S / pace_s) + 1 if len(wanted.ranks) > 1 else 0
        self._send({"name": name, "after": after, **wanted.model_dump()})
        sent_at, last_chance = time.monotonic(), max(after, self._hook.steps_done) + _ANSWER_STEPS
        while True:
            goes_on = self._pause()
            answers = {each.rank: each for each in rank_traces(self._attempt) if each.request == name}
            is_late = time.monotonic() - sent_at > _ANSWER_S and self._hook.steps_done > last_chance
            if all(each.state.is_over for each in answers.values()) and (
                is_late or len(answers) == len(wanted.ranks)
            ):
                self.problem = "it did not answer"
                return answers
            if time.monotonic() - self._stepped_at > max(_STANDSTILL_S, _ANSWER_STEPS * pace_s):
                self.problem, goes_on = "the job makes no steps; `trainlane stacks` shows where it is", False
            if not goes_on:
                return answers

    def _send(self, request: dict[str, object]) -> None:
        folder = self._attempt / layout.TRACE_FOLDER
        if folder.is_symlink():
            raise WorkError(f"the job has put a link in the place of {folder}")
        if not fresh(folder).exists():
            folder.mkdir(exist_ok=True)
            folder.chmod(self._attempt.stat().st_mode)  # the job may run under another uid
        with replacing(folder / layout.TRACE_REQUEST, 0o644) as file:
            file.write(to_json(request).encode())
        request_stacks(self._attempt)

    def _pause(self) -> bool:
        """Wait a moment, and return whether the attempt still runs."""
        self._waiting()
        time.sleep(_POLL_S)
        if self._hook.poll():
            self._stepped_at = time.monotonic()
        return any(not each.finished_at for each in self._training().attempts if each.number == self._number)

    def _training(self) -> TrainState:
        return TrainState.load(self._folder / TRAINING_FILE) or TrainState()
