"""What a step is: from a trainer's forward passes, backward passes and updates to one record."""

from __future__ import annotations

import math
import os
import time
import weakref
from functools import partial
from typing import Any, Callable

from .. import layout
from . import model_facts
from .batches import Batch, find_batch, fingerprint
from .idle_passes import IdlePasses
from .journal import Journal
from .readback import Readback, is_capturing, plain

_MOST_MASKS = 1024
_MOST_UPDATES_BY_OTHERS = 200
_UNSEEN_STEPS = 10  # so many steps' backward passes with no update are more than a last, partial step
_FINGERPRINT = ("sum-1", "sum-2", "sum-3")


class Unrecordable(Exception):
    """The steps of this trainer cannot be told. The message says why."""


class _Step:
    """What has happened since the last update. Tensors stay on their device."""

    def __init__(self, began: float | None) -> None:
        self.began = began
        self.forwards = self.backwards = self.flags = 0
        self.loss_weight = 1.0
        self.is_loss_known = True
        self.was_cleared = self.has_discarded = False
        self.values: dict[str, Any] = {}
        self.batches: list[Batch] = []

    def add(self, name: str, value: Any) -> None:
        self.values[name] = self.values[name] + value if name in self.values else value


class Recorder:
    """Records one training in one process."""

    def __init__(self, new_journal: Callable[[], Journal], on_step: Callable[[int, Any], None]) -> None:
        self._new_journal, self._on_step = new_journal, on_step
        self._journal: Journal | None = None
        self._readback = Readback()
        self._step, self._idle = _Step(None), IdlePasses()
        self._model: Callable[[], Any] = lambda: None
        self._conventions: dict[str, bool] = {}
        self._facts: dict[str, Any] = {}
        self._counted: dict[str, int] = {}
        self._device: Any = None
        self._optimizer: Callable[[], Any] | None = None
        self._updates_by_others = self._most_backwards = self._last_backwards = self._discarding_steps = 0
        self._has_fingerprint = False
        self.steps = 0
        self.steps_before: Any = None
        """What the trainer had done before this process, if a framework says."""

    @property
    def journal(self) -> Journal:
        if self._journal is None or self._journal.pid != os.getpid():
            self._journal = self._new_journal()
        return self._journal

    def forward(self, model: Any, arguments: Any, keywords: Any) -> None:
        """Take a training pass. It runs no operator, since that would disturb selective checkpointing."""
        if model is not self._model():
            self._model, self._conventions = weakref.ref(model), model_facts.input_conventions(model)
            self._facts.update(model_facts.describe(model), replicas=model_facts.data_parallel_size(model))
        step = self._step
        step.began = step.began or time.perf_counter()
        step.forwards += 1
        if model.training:
            self._idle.forward()
        batch = find_batch(arguments, keywords, **self._conventions)
        if batch and len(step.batches) < _MOST_MASKS:
            # Passes with no backward pass must not fill the device with their inputs.
            step.batches.append(
                batch._replace(inputs=None) if self._has_fingerprint or step.batches else batch
            )

    def backward(self, output: Any, loss: Any, weight: float | None) -> None:
        """Take a backward pass from `output`. It is that of `loss` times `weight`, which None leaves open."""
        step, self._device = self._step, output.device
        self._refuse_capture()
        step.backwards += 1
        step.has_discarded = step.was_cleared
        self._idle.learned()
        self._count_batches()
        if not self.steps and "precision" not in self._facts:
            self._facts["precision"] = model_facts.precision(self._model(), output)
        if loss is None:
            return
        is_product = type(loss.grad_fn).__name__.startswith("MulBackward")
        may_be_scaled = loss is output and is_product and self._facts.get("precision") in ("fp16", None)
        local = plain(loss)
        if weight is None or may_be_scaled or local is None:
            step.is_loss_known = False
            self._facts["no_loss"] = "it is scaled, or split over ranks, in a way that is not known"
        if local is not None:
            # The product is a copy: trainers go on to change the loss in place.
            step.add("loss", local.detach().reshape(()).float() * (weight or 1))
        self._readback.poll()

    def divide_loss(self, divisor: float) -> None:
        """Take a divisor that is applied to the gradients, and not to the loss."""
        self._step.loss_weight = 1 / divisor

    def clipped(self, norm: Any) -> None:
        """Take the gradient's norm. Of several, each is that of some of the weights."""
        local = plain(norm)
        if local is not None and not is_capturing(local.device):
            local, before = local.detach().float(), self._step.values.get("grad_norm")
            if before is None or before.device == local.device:
                self._step.values["grad_norm"] = local.clone() if before is None else before.hypot(local)

    def cleared(self, owner: Any, *, is_optimizer: bool) -> None:
        """Take a `zero_grad`. Gradients may have been copied, so it matters only if another pass follows."""
        if is_optimizer:
            self._idle.cleared()
        if self._step.backwards and (is_optimizer or owner is self._model()):
            self._step.was_cleared = True

    def pause(self) -> None:
        """Take an evaluation or a save: this step's time is not that of training."""
        self._step.flags |= layout.PAUSED * bool(self.steps)

    def follow(self) -> None:
        """Let the next optimizer that updates be the one whose updates are the steps."""
        self._optimizer = None

    def update(self, optimizer: Any) -> None:
        """Take an optimizer's step. Only the first one after a pass counts, as wrappers make several."""
        step = self._step
        if not (step.forwards or step.backwards):
            return
        self._idle.learned()
        self._optimizer = self._optimizer or weakref.ref(optimizer)
        if optimizer is not self._optimizer():
            self._update_by_other()
            return
        self._updates_by_others = 0
        if type(optimizer).__name__ == "LBFGS":
            self._facts["no_loss"] = "L-BFGS computes it several times in a step"
        overflow = plain(vars(optimizer).get("found_inf"))  # a fused optimizer skips on the device
        if overflow is not None:
            step.values["skipped"] = overflow
        if not self.steps and self.steps_before is None:
            step.values.update(_counter(optimizer))
        self._end_step()

    def skip(self) -> None:
        """Take the end of a step. If no optimizer has updated since the passes, they overflowed."""
        if self._step.backwards and not self._facts.get("several"):
            self._step.values["skipped"] = 1
            self._end_step()

    def finish(self) -> None:
        if self._journal and self._journal.pid != os.getpid():
            return
        self._readback.finish()
        if self._step.backwards > _UNSEEN_STEPS * self._most_backwards and not self._facts.get("several"):
            self.journal.note(off="no update was seen after backward passes, as with a compiled optimizer")
        elif idle := self._idle.facts():
            self.journal.note(**idle)

    def _update_by_other(self) -> None:
        self._updates_by_others += 1
        if self._updates_by_others > _MOST_UPDATES_BY_OTHERS:
            raise Unrecordable("its optimizers take turns in an unknown way")
        self._facts.update(several=True, no_loss="each of several optimizers has its own")
        self.journal.note(**self._facts)
        self._step.forwards = self._step.backwards = 0

    def _refuse_capture(self) -> None:
        if is_capturing(self._device):
            raise Unrecordable("its steps are replayed from a captured graph")

    def _count_batches(self) -> None:
        step = self._step
        for batch in step.batches:
            mask = plain(batch.mask)
            unpadded = batch.unpadded if mask is None else mask.ne(0).sum()
            for name, count in (("samples", batch.samples), ("tokens", batch.tokens), ("unpadded", unpadded)):
                if count is not None:
                    step.add(name, count)
                    self._counted[name] = self._counted.get(name, 0) + 1
            if not self._has_fingerprint and plain(batch.inputs) is not None:
                step.values.update(zip(_FINGERPRINT, fingerprint(plain(batch.inputs))))
                self._has_fingerprint = True
        step.batches.clear()

    def _end_step(self) -> None:
        self._refuse_capture()
        self._count_batches()
        step, now = self._step, time.perf_counter()
        if step.flags & layout.PAUSED and step.backwards > max(self._most_backwards, self._last_backwards):
            step.is_loss_known = False  # the evaluation had backward passes, as for adversarial examples
        else:
            self._most_backwards = max(self._most_backwards, step.backwards)
        self._last_backwards = step.backwards
        if step.has_discarded:
            step.is_loss_known, self._facts["discards"] = False, True
            self._discarding_steps += 1
        # Now and then that drops a batch. As a rule, as in SAM, it may repeat one.
        may_repeat = step.has_discarded and 2 * self._discarding_steps > self.steps + 1
        for name, passes in self._counted.items():
            # With more forward than backward passes, the model sees a batch several times, or a piece of it.
            if passes != step.forwards or passes > step.backwards or may_repeat:
                del step.values[name]
        self.steps, self._step, self._counted = self.steps + 1, _Step(now), {}
        seconds = now - step.began if step.began else 0
        values, step.values = step.values, {}
        self._readback.request(
            self._device, values, partial(self._write, step, self.steps, time.time(), seconds)
        )
        self._on_step(self.steps, self._device)

    def _write(
        self, step: _Step, number: int, ended: float, host_s: float, values: dict[str, float], device_s: Any
    ) -> None:
        values["seconds"] = host_s if device_s is None else device_s
        is_skipped = bool(values.get("skipped"))
        if is_skipped:
            values.pop("grad_norm", None)  # it overflowed, as it is meant to
        if "loss" in values:
            values["loss"] *= step.loss_weight
            if not step.is_loss_known and not math.isnan(values["loss"]):  # NaN is NaN at any scale
                del values["loss"]
        if _FINGERPRINT[0] in values:
            self._facts["fingerprint"] = " ".join(repr(values[name]) for name in _FINGERPRINT)
        if number == 1:
            counted = int(values["counter"]) - (not is_skipped) if "counter" in values else None
            self._facts["steps_before"] = counted if self.steps_before is None else self.steps_before
        self.journal.note(**self._facts)
        self.journal.add(number, ended, step.flags | layout.SKIPPED * is_skipped, values)


def _counter(optimizer: Any) -> dict[str, Any]:
    """Return the optimizer's own count of its steps, which goes on from a checkpoint. SGD has none."""
    state: Any = next(iter(optimizer.state.values()), {})
    for holder in (*optimizer.param_groups[:1], state):
        count: Any = holder.get("step") if isinstance(holder, dict) else None
        if isinstance(count, int) or (plain(count) is not None and count.numel() == 1):
            return {"counter": count}
    return {}
