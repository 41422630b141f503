"""The rule for a loss that stays NaN or infinite. The watch loop and `collect` both judge by it."""

import math
import re
from dataclasses import dataclass

NAN_LOSS = "nan-loss"
NAN_ADVICE = (
    "Training diverged: steps.csv shows at which step, and a run with --explain in which module. "
    "Try a lower learning rate, or bf16 for fp16."
)
RECORDS_TO_STOP = 10


def is_nonfinite(loss: float, grad_norm: float | None) -> bool:
    """Whether a record's loss is NaN or infinite.

    A loss of 0 with such a gradient norm counts, since the Hugging Face Trainer hides NaN so. The norm alone
    never does: FP16 overflows by design.
    """
    return not math.isfinite(loss) or (loss == 0 and grad_norm is not None and not math.isfinite(grad_norm))


@dataclass
class NonfiniteStreak:
    """Counts the latest records of one node that all have a non-finite loss."""

    length: int = 0
    first_step: int | None = None

    def add(self, step: int | None, loss: float | None, grad_norm: float | None) -> None:
        """Count the next record. One without a loss changes nothing."""
        if loss is None:
            return
        if not is_nonfinite(loss, grad_norm):
            self.length, self.first_step = 0, None
            return
        if not self.length:
            self.first_step = step
        self.length += 1

    @property
    def stops_the_job(self) -> bool:
        return self.length >= RECORDS_TO_STOP

    def describe(self) -> str:
        since = "" if self.first_step is None else f", since step {self.first_step}"
        records = f"{self.length} records" if self.length > 1 else "record"
        return f"the loss is NaN or infinite in the last {records}{since}"


def first_step_in(message: str) -> int | None:
    """Return the step at which the streak began that a failure's message describes."""
    found = re.search(r", since step (\d{1,12})\b", message)
    return int(found[1]) if found else None
