"""Jobs on PAI-DLC. Their logs reach the volume as on Kubernetes, through the wrapper.

CreateJob has no idempotency token, and a name may repeat. So a receipt is written to the attempt's folder
before the request is sent: empty until the job's id is known. An empty receipt, ours or a killed step's,
means that a paid job may exist, so we look for it by name and never send again.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trainlane.configs.errors import InputError, TransientError, WorkError
from trainlane.configs.schema.pai import Pai
from trainlane.core.atomic import write_atomic
from trainlane.core.nfs import fresh
from trainlane.core.pai.client import RefusedError
from trainlane.core.pai.jobs import Jobs
from trainlane.core.redact import secret_value
from trainlane.steps.train import causes
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.backends.dlc import status
from trainlane.steps.train.backends.dlc.request import RunContext, create_job_request, display_name
from trainlane.steps.train.backends.protocol import NotYetError, Observation

RECEIPT = "dlc-job.id"
_LOG_LINES, _LOGGED_NODES = 200, 8


class DlcBackend:
    poll_s = 5.0
    settle_s = 300.0
    """How long to look for a job whose creation got no answer."""

    def __init__(
        self,
        pai: Pai,
        run_is_over: Callable[[bool], bool],
        run_context: Callable[[], RunContext] = RunContext,
    ) -> None:
        self._run_context = run_context
        self._pai, self._jobs, self._run_is_over = pai, Jobs(pai), run_is_over
        self._ids: dict[str, str] = {}
        self._in_doubt_since: dict[str, float] = {}
        self._seen: set[str] = set()

    def submit(self, attempt: AttemptSpec) -> None:
        request = create_job_request(attempt, self._pai, _secrets(attempt), self._run_context())
        with _refusals_as_transient(job_may_exist=_receipt(attempt).exists()):
            if self._find(attempt):
                return
            self._claim(attempt)
        try:
            self._remember(attempt, self._jobs.create(request))
        except RefusedError as error:
            _receipt(attempt).unlink(missing_ok=True)
            del self._in_doubt_since[attempt.name]
            raise TransientError(str(error)) if error.throttled else error from None

    def observe(self, attempt: AttemptSpec) -> Observation:
        with _refusals_as_transient():
            job_id = self._find(attempt)
            job = self._jobs.get(job_id) if job_id else None
        if job is None:
            if attempt.name in self._in_doubt_since and self._may_yet_appear(attempt):
                return Observation("waiting", f"DLC does not show its new job {job_id} yet")
            return Observation("failed", failure=causes.failure("killed", "the DLC job was deleted"))
        self._seen.add(attempt.name)
        return status.observation(job, attempt)

    def delete(self, attempt: AttemptSpec) -> None:
        if attempt.name not in self._ids and not _receipt(attempt).exists():
            return
        with _refusals_as_transient():
            while not ((job_id := self._find(attempt)) or _noted_id(attempt)) and self._may_yet_appear(
                attempt
            ):
                time.sleep(self.poll_s)
            timeout_s = attempt.job.grace_period_s + 300
            self._jobs.end([job_id] if job_id else [], timeout_s, self.poll_s)

    def last_output(self, attempt: AttemptSpec) -> dict[int, str]:
        output = {}
        with suppress(TransientError, RefusedError):  # it is only a second source
            job_id = self._ids.get(attempt.name)
            if job_id and (job := self._jobs.get(job_id)):
                pods = status.ranked_pods(job, attempt).items()
                for rank, pod in sorted(pods, key=lambda it: it[1].get("Status") != "Failed")[:_LOGGED_NODES]:
                    output[rank] = self._jobs.log(job_id, pod["PodId"], _LOG_LINES)
        return output

    def run_is_over(self, signalled: bool) -> bool:
        return self._run_is_over(signalled)

    def _find(self, attempt: AttemptSpec) -> str | None:
        if attempt.name not in self._ids:
            name, noted = display_name(attempt), _noted_id(attempt)
            # The job can write its own folder, so the receipt is believed only if the name agrees.
            job = self._jobs.get(noted) if noted else None
            found = [job] if job and job.get("DisplayName") == name else self._jobs.named(name)
            if found:
                self._remember(attempt, found[0]["JobId"])
        return self._ids.get(attempt.name)

    def _claim(self, attempt: AttemptSpec) -> None:
        """Write the empty receipt that allows CreateJob to be sent, or raise if there is one already."""
        try:
            _receipt(attempt).touch(exist_ok=False)
        except FileExistsError:
            if self._may_yet_appear(attempt):
                raise NotYetError("CreateJob got no answer; looking for the job by its name") from None
            if _noted_id(attempt):
                raise WorkError("the DLC job was deleted before it ran") from None
            raise WorkError(
                f"CreateJob got no answer, and DLC lists no job {display_name(attempt)}. It is not sent "
                "twice, which could start two paid jobs; `trainlane resume` tries anew"
            ) from None
        except OSError as error:
            raise WorkError(f"cannot write {_receipt(attempt)}: {error.strerror}") from None
        self._in_doubt_since[attempt.name] = time.monotonic()

    def _may_yet_appear(self, attempt: AttemptSpec) -> bool:
        since = self._in_doubt_since.setdefault(attempt.name, time.monotonic())
        return attempt.name not in self._seen and time.monotonic() - since < self.settle_s

    def _remember(self, attempt: AttemptSpec, job_id: str) -> None:
        self._ids[attempt.name] = job_id
        with suppress(OSError):  # a restarted step can still find the job by name
            write_atomic(_receipt(attempt), f"{job_id}\n")


@contextmanager
def _refusals_as_transient(job_may_exist: bool = True) -> Iterator[None]:
    """Turn PAI's refusals into TransientError.

    While a job may be running, even a refusal, as for expired keys, is no reason to give it up.
    """
    try:
        yield
    except RefusedError as error:
        if not (job_may_exist or error.throttled):
            raise
        raise TransientError(str(error)) from None


def _receipt(attempt: AttemptSpec) -> Path:
    return fresh(Path(attempt.log_folder, RECEIPT))


def _noted_id(attempt: AttemptSpec) -> str | None:
    with suppress(OSError), _receipt(attempt).open("rb") as file:
        noted = file.read(100).strip().decode("ascii", errors="replace")
        return noted if noted.replace("-", "").isalnum() else None
    return None


def _secrets(attempt: AttemptSpec) -> dict[str, str]:
    found = {name: secret_value(name) or "" for name in attempt.job.secrets}
    if missing := [name for name, value in found.items() if not value]:
        raise InputError(f"the Secret under the cluster's secrets.jobs has no {', '.join(missing)}")
    return found
