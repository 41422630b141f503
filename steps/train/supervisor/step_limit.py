"""When an attempt has made the steps that `max_steps` or `--explain` allows it."""

import time

from trainlane.analysis.probe.steps_allowed import step_limit
from trainlane.core.nfs import fresh
from trainlane.probe import layout
from trainlane.steps.train.supervisor.observer import RunningAttempt

_HOOK_DELAY_S = 5  # a log, which may count smaller steps, arrives before the step hook's first record
_LONGEST_WRITING_S = 600


class StepLimit:
    def __init__(self, attempt: RunningAttempt) -> None:
        self._job, self._folder, self._steps = attempt.spec.job, attempt.folder, attempt.steps
        self._journal, self._is_trial = attempt.journal, bool(attempt.spec.trial)
        self._reached_at: float | None = None
        self.reason = (
            f"{self._job.explain_steps} steps, as --explain asks"
            if self._job.explain_steps
            else f"{self._job.max_steps} steps, as {'tune.steps' if attempt.spec.trial else 'max_steps'} asks"
        )
        self.applies = bool(self._job.explain_steps or self._job.max_steps)

    def record_start(self) -> None:
        """Record where the attempt's log began, from which a retry knows how many steps are left."""
        if self._shows_training():
            self._journal.record_steps_before(self._steps.steps_before)

    def is_passed(self) -> bool:
        return self._steps_over() > 0

    def was_overrun(self) -> bool:
        """Return whether a training went past `max_steps`. To a trial, what happens then still matters."""
        return (
            bool(self._job.max_steps) and not self._is_trial and self._shows_training() and self.is_passed()
        )

    def ends_the_job(self) -> bool:
        """Return whether the steps are made, and the ranks of an explained job have written their records."""
        if self._steps_over() < 0:
            return False
        self._reached_at = self._reached_at or time.monotonic()
        waited_s = time.monotonic() - self._reached_at
        if not self._job.explain_steps or waited_s > _LONGEST_WRITING_S:
            return True
        if not self._steps.is_hooked and waited_s < _HOOK_DELAY_S:
            return False
        return not any(fresh(self._folder.path / layout.EXPLAIN_FOLDER).glob(f"*{layout.BUSY}"))

    def _steps_over(self) -> float:
        """`--explain` leaves a job alone that counts something else than training, such as files."""
        done = self._steps.steps_done
        if not (done and (self._shows_training() or self._job.max_steps)):
            return -1
        most = step_limit(self._job, self._folder, self._journal.state.attempts)
        return done - most if most else -1

    def _shows_training(self) -> bool:
        latest = self._steps.latest
        return self._steps.is_hooked or (latest is not None and latest.loss is not None)
