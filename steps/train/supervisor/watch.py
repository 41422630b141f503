"""The watch loop: from submitting an attempt to seeing it end."""

import os
import time
from contextlib import suppress

from trainlane.analysis.metrics.nonfinite import NAN_LOSS
from trainlane.configs.errors import TrainlaneError, TransientError
from trainlane.core import clock
from trainlane.core.nfs import fresh, revalidate
from trainlane.core.records.results import Failure
from trainlane.steps.train import causes, job_output
from trainlane.steps.train.backends.protocol import NotYetError, Observation
from trainlane.steps.train.supervisor.classify import replaced
from trainlane.steps.train.supervisor.log_tail import LogTailer
from trainlane.steps.train.supervisor.observer import Observer, RunningAttempt
from trainlane.steps.train.supervisor.step_limit import StepLimit

# Argo signals a step by exec and ignores errors, so a stop can be missed.
_ASK_IF_OVER_S = 20
# How often to check metric files and pod logs within one `stall_timeout`.
_OTHER_OUTPUT_CHECKS = 10
_QUICK_POLLS = 16
_PROGRESS_ADVICE = "If start-up, an evaluation or a checkpoint takes this long, raise `progress_timeout`."


class Watch:
    def __init__(self, attempt: RunningAttempt, tailer: LogTailer, observer: Observer) -> None:
        self._spec, self._folder, self._journal = attempt.spec, attempt.folder, attempt.journal
        self._session, self._steps = attempt.session, attempt.steps
        self._tailer, self._observer, self._add_finding = tailer, observer, attempt.add_finding
        record = attempt.record
        # To submit a job that has run and is gone would start it a second time within one attempt.
        self._submitted = bool(record.started_at or self._folder.logs())
        self._started = _monotonic(record.started_at) if record.started_at else None
        self._waiting_since = None if record.started_at else _monotonic(record.submitted_at)
        self._wait_reason: str | None = None
        self._output_at = self._step_at = time.monotonic()
        self._ask_if_over_at = self._other_output_checked_at = self._output_at
        self._other_output: object = None
        self._steps_counted, self._limit = 0, StepLimit(attempt)
        # Each lists every pod of the job, so a large one gets fewer.
        self._quick_polls = _QUICK_POLLS // (1 + self._spec.job.nodes // 16)

    def until_it_ends(self) -> Observation:
        """Return the observation, `succeeded` or `failed`, with which the attempt ended."""
        while True:
            self._read_output()
            try:
                seen = self._observe()
                self._session.note_answer()
                if ended := self._ending(seen):
                    return ended
            except TransientError as error:
                self._session.note_outage(error)
            self._session.pause(self._is_about_to_end)

    def _is_about_to_end(self) -> bool:
        """Return whether to poll at once: a pod ends a moment after its command has written its status."""
        revalidate(self._folder.path)
        if not (self._quick_polls and os.path.lexists(self._folder.log(0).with_suffix(".exit"))):
            return False
        self._quick_polls -= 1
        return True

    def _read_output(self) -> None:
        if self._tailer.poll():
            self._output_at = time.monotonic()
        self._steps.read_files()
        if self._steps.count != self._steps_counted:
            self._steps_counted = self._steps.count
            self._output_at = self._step_at = time.monotonic()  # a trainer may print nothing

    def _observe(self) -> Observation:
        if self._session.stopping.is_set() or time.monotonic() >= self._ask_if_over_at:
            if self._session.run_is_over():
                return Observation("failed", failure=causes.stopped())
            self._ask_if_over_at = time.monotonic() + _ASK_IF_OVER_S
        seen = self._submit() or self._session.backend.observe(self._spec)
        if seen.phase in ("waiting", "running") and not seen.recovers and (again := self._folder.restarted()):
            seen = Observation("failed", failure=replaced(again[0]), hosts=seen.hosts)
        self._record(seen)
        return seen

    def _submit(self) -> Observation | None:
        """Submit the job if that is still to do. Returns an observation only if it was refused."""
        if not self._submitted:
            try:
                self._session.backend.submit(self._spec)
            except TransientError:
                raise
            except NotYetError as error:
                return Observation("waiting", str(error))
            except TrainlaneError as error:
                return Observation("failed", failure=causes.failure("rejected", str(error)))
            self._submitted = True
        return None

    def _record(self, seen: Observation) -> None:
        for finding in seen.findings:
            self._add_finding(finding)
        if seen.phase == "waiting":
            self._waiting_since = self._waiting_since or time.monotonic()
            if seen.reason and seen.reason != self._wait_reason:
                self._wait_reason = seen.reason
                self._session.log(f"waiting: {seen.reason}")
            return
        if self._started is None and (seen.phase != "failed" or self._folder.logs()):
            self._started = time.monotonic()
        if self._waiting_since is not None and seen.phase == "running":
            self._waiting_since = self._wait_reason = None
            self._output_at = self._step_at = time.monotonic()
            if any(seen.hosts):
                self._session.log(f"running on {', '.join(dict.fromkeys(filter(None, seen.hosts)))}")
        # A lost pod takes its host's name with it.
        hosts = () if seen.phase == "failed" and self._journal.last.hosts else seen.hosts
        self._journal.record_running(hosts, seen.image_digest, started=self._started is not None)

    def _ending(self, seen: Observation) -> Observation | None:
        """Return how the attempt ends, or None if it goes on."""
        # `stop` deletes the job by label, and may get there before its signal gets here.
        if seen.phase == "failed" and self._session.backend.run_is_over(self._session.stopping.is_set()):
            return Observation("failed", failure=causes.stopped())
        has_ended = seen.phase in ("succeeded", "failed")
        if self._limit.applies:
            if has_ended:
                self._tailer.poll()
                self._steps.read_files(now=True)
            self._limit.record_start()
            # It may have been quicker than our poll; its figures are cut alike.
            if seen.phase == "succeeded" and self._limit.is_passed():
                self._journal.record_cut_short()
        if has_ended:
            return seen
        failure = self._observer.on_poll(seen)
        # `collect` tells whether the NaN began within the limit.
        if failure and not (failure.cause == NAN_LOSS and self._limit.was_overrun()):
            return Observation("failed", failure=failure)
        is_at_limit = self._limit.applies and self._limit.ends_the_job()
        if reason := self._limit.reason if is_at_limit else self._observer.has_seen_enough():
            self._session.log(f"ending the {'trial' if self._spec.trial else 'job'} after {reason}")
            self._journal.record_cut_short()
            return Observation("succeeded")
        if self._observer.delays_command():
            self._output_at = self._step_at = time.monotonic()
        if failure := self._exceeded_limit():
            if self._all_exited_0() and not seen.recovers:
                # After an outage, a cluster can go on saying "running" for a minute about ended pods.
                return Observation("succeeded")
            return Observation("failed", failure=self._observer.on_timeout(failure))
        return None

    def _all_exited_0(self) -> bool:
        exits = self._folder.exits()
        return all(exits.get(node) == 0 for node in range(self._spec.job.command_nodes))

    def _exceeded_limit(self) -> Failure | None:
        job, now = self._spec.job, time.monotonic()
        if job.timeout_s and self._started is not None and now - self._started > job.timeout_s:
            limit = clock.format_limit(job.timeout_s)
            return causes.failure("timeout", f"still running after its timeout of {limit}")
        if self._waiting_since is not None:
            if now - self._waiting_since <= job.queue_timeout_s:
                return None
            limit = clock.format_limit(job.queue_timeout_s)
            reason = self._wait_reason or "the cluster gave no reason"
            return causes.failure("queue-timeout", f"not started within {limit}: {reason}")
        if self._is_silent(now):
            limit = clock.format_limit(job.stall_timeout_s)
            return causes.failure("stall-timeout", f"no node has printed for {limit}")
        if job.progress_timeout_s and now - self._step_at > job.progress_timeout_s:
            return self._no_progress(clock.format_limit(job.progress_timeout_s))
        return None

    def _no_progress(self, limit: str) -> Failure | None:
        if self._folder.cut_logs():  # the steps may be among the lines that the volume refused
            self._step_at = time.monotonic()
            return None
        latest = self._steps.latest
        if latest is None:
            message = f"no step has been logged in {limit}"
        else:
            message = f"no new step for {limit}" + (
                "" if latest.step is None else f" after step {latest.step}"
            )
        return causes.failure("stall-timeout", message).model_copy(update={"advice": _PROGRESS_ADVICE})

    def _is_silent(self, now: float) -> bool:
        """Return whether the job has written nothing for `stall_timeout`.

        Metric files and pod logs have no reliable timestamp, so a change counts from the poll that sees it.
        """
        limit_s = self._spec.job.stall_timeout_s
        overdue = now - self._output_at > limit_s
        unchecked_s = now - max(self._output_at, self._other_output_checked_at)
        if overdue or unchecked_s > limit_s / _OTHER_OUTPUT_CHECKS:
            self._other_output_checked_at = now
            return not self._has_other_output() and overdue
        return False

    def _has_other_output(self) -> bool:
        """Return whether the job has since written its `metrics.files`, or lines that a full volume lost."""
        output: list[object] = []
        with suppress(OSError):
            files = job_output.metric_files(self._folder.job_folder / "output", self._spec.job.metrics.files)
            output += [(path, fresh(path).stat().st_size) for path in files]
        for node, text in self._session.backend.last_output(self._spec).items():
            last = job_output.displayed(text.rstrip().rpartition("\n")[2].encode())
            if last not in job_output.log_end(self._folder.log(node)).decode(errors="replace"):
                output.append((node, text))
        if not output or output == self._other_output:
            return False
        self._other_output, self._output_at = output, time.monotonic()
        return True


def _monotonic(timestamp: str) -> float:
    """Return a stored time on the monotonic clock, since limits count from before this step was restarted."""
    return time.monotonic() - max(time.time() - clock.epoch(timestamp), 0)
