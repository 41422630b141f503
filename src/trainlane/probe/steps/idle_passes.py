"""Forward passes that nothing is learned from, as when a trainer skips each batch whose loss is NaN."""

from __future__ import annotations

_MANY = 10


class IdlePasses:
    """Counts the passes in training mode since the last backward pass or update.

    A careless evaluation makes these too. But it does not clear an optimizer's gradients for each batch,
    unless it shares the training's loop, and then it has done so in earlier epochs too.
    """

    def __init__(self) -> None:
        self._passes = self._steps = self._cleared_at = self._usual_passes = self._most_steps = 0

    def forward(self) -> None:
        self._passes += 1

    def cleared(self) -> None:
        self._steps += self._passes > self._cleared_at
        self._cleared_at = self._passes

    def learned(self) -> None:
        if self._passes:
            self._usual_passes = min(self._usual_passes or self._passes, self._passes)
            self._most_steps = max(self._most_steps, self._steps)
            self._passes = self._steps = self._cleared_at = 0

    def facts(self) -> dict[str, int]:
        """Return what is remarkable about them, once the training is over."""
        if self._steps >= max(_MANY, 2 * self._most_steps):
            return {"idle_passes": self._passes, "is_stuck": True}
        return {"idle_passes": self._passes} if self._passes >= _MANY * self._usual_passes > 0 else {}
