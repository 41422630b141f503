"""The train step: runs a job's attempts until it has a result. It may be killed and rerun at any point."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from trainlane.core.nfs import fresh
from trainlane.core.records import contracts, once_output, seen_secrets
from trainlane.core.records.attempt_dir import FULL_ERRNOS, AttemptDir
from trainlane.core.records.contracts import JobRequest, Owner
from trainlane.core.records.results import Attempt, Failure, TrainState
from trainlane.core.redact import mask, secret_value, secret_values
from trainlane.steps.train import causes, probe
from trainlane.steps.train.attempt_spec import AttemptSpec, attempt_spec
from trainlane.steps.train.backends.protocol import Backend
from trainlane.steps.train.supervisor import job_folder
from trainlane.steps.train.supervisor.classify import classify
from trainlane.steps.train.supervisor.evidence import LINE_CHARACTERS, gather_evidence
from trainlane.steps.train.supervisor.faulty_hosts import bad_hosts, faulty_host
from trainlane.steps.train.supervisor.journal import Journal
from trainlane.steps.train.supervisor.live_steps import LiveSteps
from trainlane.steps.train.supervisor.log_tail import LogTailer
from trainlane.steps.train.supervisor.observer import MakeObserver, RunningAttempt
from trainlane.steps.train.supervisor.observers import Observers
from trainlane.steps.train.supervisor.record_guard import guarding_records
from trainlane.steps.train.supervisor.session import BackendSession, LauncherInterruptedError
from trainlane.steps.train.supervisor.watch import Watch
from trainlane.steps.train.tuner import Tuner

__all__ = ["LauncherInterruptedError", "train"]
# Of all nodes together. A kubelet keeps 10 MiB of a pod's log.
_EARLIER_LOG_BYTES = 1024 * 1024


def train(
    request: JobRequest,
    volume: Path,
    owner: Owner,
    backend: Backend,
    log: Callable[[str], None],
    stopping: threading.Event,
    *,
    tuner: Tuner | None = None,
    observers: Sequence[MakeObserver] = (),
) -> TrainState:
    """Run the job, or attach to it, and return the result that is also in its `training.json`.

    Set `stopping` on SIGTERM or SIGINT. If the run is over, that ends the job. If only this process is
    to go, the job is left running and LauncherInterruptedError is raised.
    """
    secrets = secret_values(request.job.secrets)
    session = BackendSession(backend, lambda line: log(mask(line, secrets)), stopping)
    volume = volume.absolute()
    journal = Journal(volume / request.folder, is_only_writer=not owner.workflow)
    return _Step(request, volume, owner, session, journal, secrets, tuner or Tuner(), observers).run()


@dataclass
class _Step:
    request: JobRequest
    volume: Path
    owner: Owner
    session: BackendSession
    journal: Journal
    secrets: list[str]
    tuner: Tuner
    observers: Sequence[MakeObserver]

    def run(self) -> TrainState:
        recorded = self.journal.state
        self._show_earlier_rounds()
        if recorded.status == "succeeded":
            return recorded
        if not self._own_attempts() and (result := self._take_over()):
            return result
        if (own := self._own_attempts()) and own[-1].finished_at:
            self.session.delete(self._spec(own[-1]))  # this step may have been killed before it did
        while self._has_more_to_do():
            try:
                if isinstance(tuned := self.tuner.values(self.journal), Failure):
                    return self.journal.conclude("failed", self._masked(tuned))
                attempt = self._open_attempt(tuned)
            except OSError as error:
                return self.journal.conclude("failed", _unwritable(error))
            with self._guarding(attempt):
                self._run_attempt(attempt)
        failure = self.journal.last.failure
        return self.journal.conclude("failed" if failure else "succeeded", failure)

    def _show_earlier_rounds(self) -> None:
        """Show the logs that Argo's Retry has taken from the UI, with the pods that had them."""
        for attempt in self.journal.state.attempts:
            if attempt.owner == self.owner.uid and attempt.round != self.owner.round:
                self.session.log(f"before Retry, attempt {attempt.number} printed:")
                nodes = self.request.job.nodes
                folder = AttemptDir.of(self.volume / self.request.folder, attempt.number)
                LogTailer(
                    folder,
                    self._writer_for(folder),
                    self.secrets,
                    prefixed=nodes > 1,
                    on_output=lambda *_: None,
                    catch_up_bytes=_EARLIER_LOG_BYTES // nodes,
                ).finish()
                ended = f"failed: {attempt.failure.message}" if attempt.failure else "ended there"
                self.session.log(f"attempt {attempt.number} {ended}")

    def _writer_for(self, folder: AttemptDir) -> Callable[[str], None]:
        """Return what shows an attempt's output, which an earlier launcher may have started."""
        if seen_secrets.are_among(folder, self.secrets):
            return self.session.write_line
        self.session.log(f"the output of {folder.path.name} is not shown: {seen_secrets.CHANGED}")
        return lambda _: None

    def _seen_secrets(self) -> list[str]:
        """Return the credentials that the job is given. Only a local one inherits this process's."""
        listed = filter(None, map(secret_value, self.request.job.secrets))
        return list(listed) if self.owner.workflow else self.secrets

    def _take_over(self) -> TrainState | None:
        """End what an earlier owner left running. Returns the result if there is nothing to start."""
        request, volume, journal = self.request, self.volume, self.journal
        (volume / request.folder / contracts.RESULT_FILE).unlink(missing_ok=True)
        if attempts := journal.state.attempts:
            # Two copies of a job must never share a checkpoint folder.
            self.session.delete(self._spec(attempts[-1]))
            if not attempts[-1].finished_at:
                journal.finish(causes.stopped())
            elif not attempts[-1].failure:
                return journal.conclude("succeeded")
        if failure := job_folder.unmet_need(request, volume):
            return journal.conclude("skipped", failure)
        if request.reuse and fresh(volume / request.reuse).is_dir():
            self.session.log(f"reusing {request.reuse}")
            return journal.conclude("succeeded", reused=True)
        if failure := job_folder.absent_input(request, volume):
            return journal.conclude("failed", failure)
        return None

    def _own_attempts(self) -> list[Attempt]:
        return list(filter(self._is_own, self.journal.state.attempts))

    def _is_own(self, attempt: Attempt) -> bool:
        return (attempt.owner, attempt.round) == (self.owner.uid, self.owner.round)

    def _has_more_to_do(self) -> bool:
        own = self._own_attempts()
        if not own:
            return True
        last = self.journal.last
        if not self._is_own(last) or self.journal.state.status:
            return False
        if not last.finished_at or self.tuner.has_next_best(own):
            return True
        return bool(
            last.failure and last.failure.retryable and _retries_spent(own) <= self.request.job.retries
        )

    def _open_attempt(self, tuned: dict[str, str]) -> Attempt:
        own = self._own_attempts()
        if own and not own[-1].finished_at:
            self.session.log(f"attaching to {self._spec(own[-1]).name} (attempt {own[-1].number})")
            return own[-1]
        number = len(self.journal.state.attempts) + 1
        lost = job_folder.lost_checkpoints(self.request, self.volume) if number > 1 and not own else None
        afresh = self._why_afresh(tuned) if number > 1 else None
        note = job_folder.clear_for_attempt(self.request, self.volume, number, afresh) if number > 1 else None
        job_folder.make_folders(self.request, self.volume, number, shared=bool(self.owner.workflow))
        if self.owner.workflow or self.request.cluster.store:  # else its logs go nowhere later
            seen_secrets.record(
                AttemptDir.of(self.volume / self.request.folder, number), self._seen_secrets()
            )
        leftovers = once_output.count_files(self.volume / self.request.folder) if self.request.reuse else 0
        attempt = self.journal.begin(self.owner.uid, leftovers, note, self.owner.round, tuned)
        if lost:
            self.journal.record_findings([lost])
            self.session.log(f"{lost.kind}: {lost.message}")
        if note:
            self.session.log(note)
        if leftovers:
            self.session.log(once_output.leftovers_note(leftovers, str(self.request.reuse)))
        spec = self._spec(attempt)
        probe.install(AttemptDir.of(self.volume / self.request.folder, number).path, spec)
        avoiding = f", keeping off {', '.join(spec.avoid_hosts)}" if spec.avoid_hosts else ""
        if own and own[-1].tuned == tuned:
            spent = _retries_spent(own)
            is_free = spent == _retries_spent([each for each in own[:-1] if each.tuned == tuned])
            retry = (
                "restarting with no retry spent"
                if is_free
                else f"retry {spent} of {self.request.job.retries}"
            )
            self.session.log(retry + avoiding)
        if self.owner.workflow:
            self.session.log(
                f"submitting {spec.job.kind} {spec.name} (attempt {number}){'' if own else avoiding}"
            )
        return attempt

    def _why_afresh(self, tuned: dict[str, str]) -> str | None:
        if self.request.trial:
            return "a trial is measured from its first step"
        return "a checkpoint may not suit its new values" if tuned != self.journal.last.tuned else None

    def _guarding(self, attempt: Attempt) -> AbstractContextManager[None]:
        """Guard the job's records, unless its pods do not mount them."""
        pai = self.request.cluster.pai
        if self.owner.workflow and not (pai and not pai.has_address):
            return nullcontext()
        folder = AttemptDir.of(self.volume / self.request.folder, attempt.number)
        return guarding_records(folder, self.session.log)

    def _run_attempt(self, attempt: Attempt) -> None:
        spec, session = self._spec(attempt), self.session
        folder = AttemptDir.of(self.volume / self.request.folder, attempt.number)
        steps = LiveSteps(spec.job.metrics, folder, attempt.steps_before)
        running = RunningAttempt(spec, folder, self.journal, session, self.secrets, steps)
        observers = Observers(running, self.observers)

        def on_output(node: int, lines: bytes) -> None:
            steps.feed(node, lines)
            observers.on_output(node, lines)

        tailer = LogTailer(
            folder, self._writer_for(folder), self.secrets, prefixed=spec.job.nodes > 1, on_output=on_output
        )
        try:
            seen = Watch(running, tailer, observers).until_it_ends()
            failure = classify(gather_evidence(running, seen, self.volume))
            failure = failure and self._masked(failure)
            tailer.poll()
            observers.on_end(failure)
            self.journal.finish(failure)
        except LauncherInterruptedError:
            raise
        except BaseException:
            # Argo does not retry a fault of ours, so nobody would come back for the job.
            with suppress(Exception):
                session.backend.delete(spec)
            raise
        session.delete(spec)
        tailer.finish()
        for log in (*folder.cut_logs(), *folder.logs_with_gaps()):
            session.log(f"{log.name} is incomplete, since the volume could not be written")
        if failure:
            session.log(f"attempt {attempt.number} failed: {failure.message}")

    def _masked(self, failure: Failure) -> Failure:
        message = " ".join(mask(failure.message, self.secrets).split())[:LINE_CHARACTERS]
        return failure.model_copy(update={"message": message})

    def _spec(self, attempt: Attempt) -> AttemptSpec:
        owner = self.owner.model_copy(update={"uid": attempt.owner})
        seen_at = self.request.cluster.volume.mount if owner.workflow else str(self.volume)
        hosts = (
            faulty_host(earlier, attempt_spec(self.request, owner, earlier.number, seen_at))
            for earlier in self._own_attempts()
            if earlier.number < attempt.number
        )
        spec = attempt_spec(self.request, owner, attempt.number, seen_at)
        avoided = {*filter(None, hosts), *bad_hosts(self.volume / self.request.folder, spec)}
        return replace(spec, env=spec.env | attempt.tuned, avoid_hosts=tuple(sorted(avoided)))


def _unwritable(error: OSError) -> Failure:
    message = f"cannot write the job's folder on the volume: {error}"
    return causes.failure("disk-full", message) if error.errno in FULL_ERRNOS else Failure(message=message)


def _retries_spent(attempts: Sequence[Attempt]) -> int:
    """Return how many of `retries` the restarts after these attempts take. Some causes have free restarts."""
    spent, by_cause = 0, Counter[str | None]()
    with_last_values = (attempt for attempt in attempts if attempt.tuned == attempts[-1].tuned)
    for failure in filter(None, (attempt.failure for attempt in with_last_values)):
        by_cause[failure.cause] += 1
        spent += by_cause[failure.cause] > causes.spec_of(failure).free_restarts
    return spent
