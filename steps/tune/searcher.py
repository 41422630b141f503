"""A job's search: it runs the trials, keeps the choice, and falls back where the full run does not fit."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from trainlane.analysis.runs.formatting import counted, format_value
from trainlane.analysis.runs.rows import format_params
from trainlane.analysis.runs.tuned import describe_gain
from trainlane.analysis.tuning.outcome import tuning_of
from trainlane.analysis.tuning.search import Search
from trainlane.analysis.tuning.space import Space
from trainlane.configs.resolve.tuning import candidates, most_trials, own_values
from trainlane.configs.schema.tune import FALLBACKS, Tune
from trainlane.core.nfs import fresh
from trainlane.core.records.contracts import REQUEST_FILE, JobRequest, Owner, job_folder, trial_folder
from trainlane.core.records.results import Attempt, Failure, TrainState, Tuning
from trainlane.core.records.tuning import TUNING_FILE, SearchRecord, TrialRecord, choice_file
from trainlane.steps.collect.contributions import FinishedJob
from trainlane.steps.train.supervisor.journal import Journal
from trainlane.steps.train.tuner import Tuner
from trainlane.steps.tune import trial

# These say nothing about a trial's values, and the next trial would meet them too.
_END_THE_JOB = ("stopped", "queue-timeout", "image-pull", "cannot-start", "rejected", "disk-full")


class Searcher(Tuner):
    def __init__(
        self,
        request: JobRequest,
        tune: Tune,
        volume: Path,
        owner: Owner,
        run_trial: Callable[[JobRequest], TrainState],
        log: Callable[[str], None],
    ) -> None:
        self._request, self._tune, self._volume, self._owner = request, tune, volume, owner
        self._run_trial, self._log = run_trial, log
        self._space = Space(tune, list(candidates(request.job)))
        self._path, self._choice = volume / request.folder / TUNING_FILE, volume / choice_file(request)
        stored = SearchRecord.load_intact(self._path)
        # A resumed job for which nothing ran tries again: the cause may have been removed.
        is_dead_end = stored and stored.has_ended and not stored.tuning.best and stored.owner != owner
        self._is_new = not stored or bool(is_dead_end)
        self._record = stored if stored and not is_dead_end else self._new_record()

    def values(self, journal: Journal) -> dict[str, str] | Failure:
        if journal.state.attempts and self._did_not_fit(journal.last):
            self._rule_out(journal.last)
        elif journal.state.attempts and journal.last.tuned:
            return journal.last.tuned  # its checkpoints are of these
        if self._is_new:
            self._adopt_choice()
        if not self._record.has_ended:
            if self._request.job.explain_steps:
                self._log("an explained run starts no search, so it has the file's own values")
                return {}
            self._record.save(self._path)
            journal.reopen()
            if failure := self._search():
                return failure
        if not (best := self._record.tuning.best):
            return self._why_none()
        self._log(f"running with {format_params(best, best)}: {describe_gain(self._record.tuning)}")
        return best

    def has_next_best(self, own: Sequence[Attempt]) -> bool:
        if not self._did_not_fit(own[-1]):
            return False
        self._rule_out(own[-1])
        return bool(self._record.tuning.best) and sum(map(self._did_not_fit, own)) <= FALLBACKS

    def _did_not_fit(self, attempt: Attempt) -> bool:
        """Recording an explained run takes memory of its own, so that one proves nothing."""
        return trial.does_not_fit(self._request.job, attempt.failure) and not self._request.job.explain_steps

    def _new_record(self) -> SearchRecord:
        used = next(number for number in count() if not fresh(self._folder_of(number + 1)).exists())
        return SearchRecord(run=self._request.run, owner=self._owner, last_number=used)

    def _adopt_choice(self) -> None:
        """With `--retune`, only this run's own choice will do, as that of its first repeat."""
        choice, self._is_new = self._rerun_choice() or SearchRecord.load_intact(self._choice), False
        if choice and choice.tuning.best and (choice.run == self._request.run or not self._request.retune):
            self._log(f"reusing the search of the run {choice.run}; --retune searches again")
            tuning = choice.tuning.model_copy(update={"reused": True})
            self._record = choice.model_copy(update={"tuning": tuning, "owner": self._owner})
            self._record.save(self._path)

    def _rerun_choice(self) -> SearchRecord | None:
        """Return the search of the run that this one repeats, since `--retune` may have replaced it since."""
        request = self._request
        if not request.reruns:
            return None
        folder = self._volume / job_folder(request.reruns, request.point, request.job.name)
        earlier, search = (
            JobRequest.load_intact(folder / REQUEST_FILE),
            SearchRecord.load_intact(folder / TUNING_FILE),
        )
        is_same_job = earlier and choice_file(earlier) == choice_file(request)
        return search if is_same_job and search and search.has_ended and search.tuning.best else None

    def _search(self) -> Failure | None:
        """Run trials until the search ends. The next follows from the record, so a restart repeats none."""
        request, most = self._request, most_trials(self._request.job)
        while values := self._next_values(most):
            number, trials = self._record.last_number + 1, self._record.trials
            self._log(f"trial {len(trials) + 1} of at most {most}: {format_params(values, values)}")
            short = trial.trial_request(request, number, values, self._tune.steps)
            training = self._run_trial(short)
            if not training.attempts or (training.failure and training.failure.cause in _END_THE_JOB):
                return training.failure
            ended = FinishedJob(short, self._volume, training)
            found = trial.judge(ended, values, trials, self._folder_of)
            self._update([*trials, found], last_number=number)
            trial.remove_scratch(self._folder_of(number))
            self._log(f"trial {len(trials) + 1}: {_outcome(self._record.tuning, len(trials))}")
        self._update(self._record.trials, has_ended=True)
        return None

    def _next_values(self, most: int) -> dict[str, str] | None:
        trials = self._record.trials
        # Nothing ends a trial whose steps are not seen, so each would be a whole run.
        if not self._record.tuning.unit and any(
            it.failure and it.failure.cause == trial.NO_SPEED for it in trials
        ):
            return None
        return Search(self._space, self._record.tuning.trials[: len(trials)]).next_trial(most)

    def _rule_out(self, attempt: Attempt) -> None:
        reason = f"the full run did not fit: {attempt.failure.message if attempt.failure else ''}"
        is_known = any(it.params == attempt.tuned and it.number is None for it in self._record.trials)
        if self._record.has_ended and not is_known:
            full = TrialRecord(params=attempt.tuned, outcome="does-not-fit", reason=reason)
            self._update([*self._record.trials, full])

    def _update(self, trials: list[TrialRecord], **fields: object) -> None:
        tuning = tuning_of(self._space, trials, own_values(self._request.job))
        tuning = tuning.model_copy(update={"reused": self._record.tuning.reused})
        self._record = self._record.model_copy(update={"trials": trials, "tuning": tuning, **fields})
        # The choice first: once the job's record has ended, nothing would write it again.
        is_borrowed = self._request.reruns and tuning.reused  # it may be older than the choice
        if self._record.has_ended and tuning.unit and not is_borrowed:
            with suppress(OSError):  # later runs then search for themselves
                self._record.save(self._choice)
        self._record.save(self._path)

    def _folder_of(self, number: int) -> Path:
        return self._volume / trial_folder(self._request.folder, number)

    def _why_none(self) -> Failure:
        """Return the first failure that was not for lack of memory, or else the first."""
        trials = self._record.trials
        first = min(trials, key=lambda each: each.outcome != "failed")
        failure = first.failure or Failure(message="its full run did not fit", cause="device-oom")
        said = f"tune found no values that run in {counted(len(trials), 'trial')}"
        message = f"{said}; with {format_params(first.params, first.params)}: {failure.message}"
        return failure.model_copy(update={"message": message, "retryable": False})


def _outcome(tuning: Tuning, index: int) -> str:
    done = tuning.trials[index]
    return f"{format_value(done.speed)} {tuning.unit}" if done.speed else f"{done.outcome}: {done.reason}"
