"""`training.json`, written before each action so that a restarted step can take over at any point."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from trainlane.configs.errors import WorkError
from trainlane.core import clock
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.checkpoints import can_continue
from trainlane.core.records.contracts import TRAINING_FILE
from trainlane.core.records.results import Attempt, Failure, Finding, Status, TrainState

_RESERVE_BYTES = 256 * 1024


class Journal:
    def __init__(self, folder: Path, *, is_only_writer: bool = False) -> None:
        """With `is_only_writer`, the file is read only now: any later change would be the job's."""
        self._is_only_writer = is_only_writer
        self._path = folder / TRAINING_FILE
        self._reserve = folder / ".reserve"
        self.state = TrainState.load(self._path) or TrainState(attempts=_unrecorded(folder))

    @property
    def last(self) -> Attempt:
        return self.state.attempts[-1]

    def reopen(self) -> None:
        """Record that the job has begun and has no result, though no attempt runs yet."""
        self._save(TrainState(attempts=self.state.attempts))

    def begin(
        self,
        owner: str,
        leftovers: int = 0,
        note: str | None = None,
        round: str | None = None,
        tuned: dict[str, str] | None = None,
    ) -> Attempt:
        """Record a new attempt. Raises OSError if it cannot: a job that is not recorded must not start."""
        attempts = self.state.attempts
        attempt = Attempt(
            number=len(attempts) + 1,
            owner=owner,
            round=round,
            submitted_at=clock.timestamp(),
            leftovers=leftovers,
            note=note,
            tuned=tuned or {},
        )
        # Space for the result, should the job fill the volume.
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))
        begun = TrainState(attempts=[*attempts, attempt])
        begun.save(self._path)
        self.state = begun
        return attempt

    def record_running(self, hosts: Sequence[str], image_digest: str | None, *, started: bool) -> None:
        """Record where the last attempt runs, and when it started. What is not given stays as it is."""
        last = self.last
        self._update(
            started_at=last.started_at or (clock.timestamp() if started else None),
            hosts=list(hosts) or last.hosts,
            image_digest=image_digest or last.image_digest,
        )

    def record_findings(self, findings: Sequence[Finding]) -> None:
        self._update(findings=list(findings))

    def record_steps_before(self, steps: int | None) -> None:
        self._update(steps_before=steps)

    def record_cut_short(self) -> None:
        self._update(cut_short=True)

    def finish(self, failure: Failure | None) -> None:
        """Record that the last attempt has ended."""
        self._update(finished_at=clock.timestamp(), failure=failure)

    def conclude(self, status: Status, failure: Failure | None = None, *, reused: bool = False) -> TrainState:
        """Record the job's result, and return it."""
        with suppress(OSError):
            self._reserve.unlink(missing_ok=True)
        self._save(TrainState(attempts=self.state.attempts, status=status, failure=failure, reused=reused))
        return self.state

    def _update(self, **fields: object) -> None:
        """Change the last attempt, unless a second copy of this step has already recorded its end."""
        *earlier, last = self.state.attempts
        changed = last.model_copy(update=fields)
        if changed == last:
            return
        with suppress(OSError, WorkError):
            stored = (None if self._is_only_writer else TrainState.load(self._path)) or TrainState()
            if any(attempt.number == last.number and attempt.finished_at for attempt in stored.attempts):
                self.state = stored
                return
        self._save(TrainState(attempts=[*earlier, changed]))

    def _save(self, state: TrainState) -> None:
        """Write the state if the volume allows. If it does not, the job must still be watched."""
        self.state = state
        try:
            state.save(self._path)
        except OSError:
            with suppress(OSError):
                self._reserve.unlink(missing_ok=True)
                state.save(self._path)


def _unrecorded(folder: Path) -> list[Attempt]:
    """Return the attempts that have left logs or checkpoints in a folder that has no training.json."""
    logged = [AttemptDir.number_in(each.path.name) or 0 for each in AttemptDir.all_in(folder) if each.logs()]
    last, now = max(logged, default=int(can_continue(folder, once=False))), clock.timestamp()
    lost = Failure(message=f"its {TRAINING_FILE} was lost")
    return [
        Attempt(number=number, owner="", submitted_at=now, finished_at=now, failure=lost, unrecorded=True)
        for number in range(1, last + 1)
    ]
