"""Notices a Workflow that Argo would leave waiting for ever. Nothing here does I/O."""

import time
from collections.abc import Callable
from dataclasses import replace

from trainlane.client.runs.states import RunState, StepState
from trainlane.configs.errors import WorkError
from trainlane.core.kube.refusals import BAD_IMAGE, PULLING, is_final, registry_answer

IMAGE_FIX = "push it with `trainlane image push`, or correct `image` and `pull_secrets` in the cluster file"
# A pull secret that a cloud's helper injects can be a few seconds late.
_REFUSED_PULL_S = 15
_FAILING_PULL_S = 90
# After a stop: for the exit handler's pod to start, and for Argo to act.
_STARTING_S = 45
_IGNORED_S = 90
# Longer than any grace period, and than the exit handler's deadline.
_SILENT_S = 1500
_EXIT_STEPS = ("clean-up", "report")


def _pull_error(step: StepState) -> str | None:
    """Return the kubelet's reason if the step waits for an image that it has failed to pull."""
    waits = step.status == "pending" and (step.message or "").startswith((*PULLING, *BAD_IMAGE))
    return step.message if waits else None


class Stalls:
    """Is shown each state of one Workflow, and says when only terminating it will end it."""

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._since: dict[object, float] = {}
        self._seen: dict[object, float] = {}
        self._causes: dict[str, str] = {}
        self.unpullable: StepState | None = None
        """The step, as failed, whose image has ended the Workflow."""

    def is_stuck(self, state: RunState, stopped: bool = False) -> bool:
        """Return whether to terminate it. Raises WorkError if Argo does not act on a stop."""
        self._since, self._seen = self._seen, {}
        unfinished = [step for step in state.steps if not step.ended]
        if state.ended:
            return False
        if stopped:
            return self._stop_is_stuck(state, unfinished)
        # Once a step has run, there may be work to lose, and the image does exist.
        if all(step.status == "pending" for step in state.steps):
            self.unpullable = self.unpullable or next(filter(None, map(self._unpullable, unfinished)), None)
        return bool(self.unpullable)

    def explained(self, state: RunState) -> RunState:
        """Return the state with the true cause, which Argo replaces when it terminates a Workflow."""
        if not (self.unpullable and state.ended):
            return state
        return replace(state, status="failed", steps=(self.unpullable,), message=self.unpullable.message)

    def _unpullable(self, step: StepState) -> StepState | None:
        if not (error := _pull_error(step)):
            return None
        # The kubelet alternates between the registry's answer and "Back-off pulling image".
        cause = self._causes[step.id] = max(self._causes.get(step.id, ""), error, key=len)
        reason, _, said = cause.partition(": ")
        if self._lasted_s(step.id) < (_REFUSED_PULL_S if is_final(reason, said) else _FAILING_PULL_S):
            return None
        cause = registry_answer(said) or said or reason
        return replace(step, status="failed", message=f"cannot pull the steps' image: {cause}; {IMAGE_FIX}")

    def _stop_is_stuck(self, state: RunState, unfinished: list[StepState]) -> bool:
        ignored = any(step.name not in _EXIT_STEPS and step.status == "running" for step in unfinished)
        if (ignored and self._lasted_s("ignored") > _IGNORED_S) or self._lasted_s(state.steps) > _SILENT_S:
            raise _not_ended(state)
        if not unfinished or any(step.status != "pending" for step in unfinished):
            return False
        waited_s = self._lasted_s(tuple(step.id for step in unfinished))
        if waited_s > _STARTING_S + _IGNORED_S:
            raise _not_ended(state)
        return waited_s > _STARTING_S or any(
            step.name in _EXIT_STEPS and _pull_error(step) for step in unfinished
        )

    def _lasted_s(self, condition: object) -> float:
        """Return for how long this has been asked of every state."""
        self._seen[condition] = self._since.get(condition, self._now())
        return self._now() - self._seen[condition]


def _not_ended(state: RunState) -> WorkError:
    return WorkError(
        f"{state.run} is told to stop, but has not ended; `trainlane doctor --run` checks Argo's controller"
    )
