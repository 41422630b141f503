"""Watching an explained job's modules: it records the first pass, and checks each pass for a first NaN."""

from __future__ import annotations

import _thread
import atexit
import os
import sys
from typing import Any, Callable

from .. import layout
from ..steps.intercept import After, Interceptor
from ..steps.journal import is_lasting
from ..steps.readback import is_capturing
from . import attempt_folder, write_json
from .fingerprints import unnoticed
from .layer_record import layer_record
from .module_calls import MOST_CALLS, Pass, has_compiled
from .nonfinite import Search, Source


class LayerWatch:
    """It has its own interceptor, so that an error here costs neither the job nor the step hook."""

    def __init__(
        self, find_rank: Callable[[], tuple[int, int]], steps_made: Callable[[], int], explained: int
    ) -> None:
        self._torch = torch = sys.modules["torch"]
        self._find_rank, self._steps_made = find_rank, steps_made
        self._last_step = max(explained - layout.TRACED_STEPS, 1)
        self._pid, self._thread = os.getpid(), 0
        self._pass: Pass | None = None
        self._passes = self._step = self._searched = 0
        self._overflow: dict[str, Any] | None = None
        self._has_found = False
        self._masked: set[str] = set()
        self._interceptor = Interceptor(self._give_up)
        self._plain_call = torch.nn.Module.__call__
        # A hook sees no keywords before the call, and compiled code is valid only for the hooks that it saw.
        self._interceptor.wrap(torch.nn.Module, "__call__", self._on_call)
        self._own_call = torch.nn.Module.__call__
        self._interceptor.wrap(torch.autograd, "backward", self._on_backward)
        atexit.register(self._interceptor.hook(self._end_pass))

    def _on_call(self, module: Any, /, *arguments: Any, **keywords: Any) -> After:
        current = self._pass
        if self._torch._C._are_functorch_transforms_active():  # in `vmap` or `grad`, tensors cannot be read
            return None
        if self._is_in_backward():
            return current.enter(module, arguments, keywords, is_repeated=True) if current else None
        if current and current.open:
            is_ours = self._thread == _thread.get_ident()
            return current.enter(module, arguments, keywords, is_repeated=False) if is_ours else None
        if not self._is_training(module, arguments):
            return None
        if current and (len(current.calls) > MOST_CALLS or self._steps_made() >= self._step):
            self._end_pass()
        if (self._has_found and not self._pass) or self._steps_made() >= self._last_step:
            self._stop()
            return None
        if not self._pass:
            self._passes, self._step, self._searched = self._passes + 1, self._steps_made() + 1, 0
            is_recorded = self._passes == 1 and is_lasting(*self._find_rank())
            self._pass = Pass(self._interceptor.hook, sketched=is_recorded)
        self._thread = _thread.get_ident()
        self._pass.add_model(module)
        leave = self._pass.enter(module, arguments, keywords, is_repeated=False)

        def after(result: Any) -> None:
            if leave:
                leave(result)
            self._check_forward()

        return after

    def _is_training(self, module: Any, arguments: Any) -> bool:
        """Return whether the trainer's call is of a model that learns, or of a loss after that."""
        if not self._torch.is_grad_enabled() or self._torch.jit.is_tracing() or os.getpid() != self._pid:
            return False
        weight = next((each for each in module.parameters() if each.requires_grad), None)
        if weight is not None:
            return not is_capturing(weight.device)
        return bool(self._pass) and any(getattr(each, "requires_grad", False) is True for each in arguments)

    def _is_in_backward(self) -> bool:
        return bool(self._torch._C._current_graph_task_id() != -1)

    def _on_backward(self, *_: Any, **__: Any) -> After:
        if self._is_in_backward():
            return None
        if not self._passes and has_compiled():  # the model was called inside a compiled function
            self._passes = 1
            self._save(layout.LAYERS, {"is_compiled": True})
        return lambda _: self._end_pass()

    def _check_forward(self) -> None:
        """Search at once: a trainer that sees the NaN may end, or skip the backward pass."""
        if self._pass and not self._has_found:
            calls, is_first = self._pass.calls[self._searched :], not self._searched
            self._searched += len(calls)
            with unnoticed():
                source = Search(calls).forward(calls[0], self._masked, is_first=is_first)
            if source:
                is_after_overflow = self._overflow and self._overflow["step"] == self._step - 1
                is_its_result = source.cause == "weights" and is_after_overflow
                self._report((is_its_result and self._overflow) or self._describe(self._pass, source))

    def _end_pass(self) -> None:
        ended, self._pass = self._pass, None
        if not ended or os.getpid() != self._pid:
            return
        ended.is_over = True
        with unnoticed():
            if ended.sketched:
                self._save(layout.LAYERS, layer_record(ended, self._find_rank()[1]))
            source = None if self._has_found else Search(ended.calls).backward()
        if not source:
            return
        # FP16's scaled gradients overflow by design. It matters only if the step is not skipped.
        if any(each.dtype == "float16" for call in ended.calls for each in call.outputs.values()):
            self._overflow = self._describe(ended, source)
        else:
            self._report(self._describe(ended, source))

    def _describe(self, current: Pass, source: Source) -> dict[str, Any]:
        call, calls = source.call, current.calls
        at = calls.index(call) if call else 0
        return {
            "step": self._step,
            "rank": self._find_rank()[0],
            "module": call and (call.name or current.model),
            "cause": source.cause,
            # A collective spreads a NaN, so the ranks must be told apart within a pass too.
            "order": [self._passes, 2 * len(calls) - at if source.cause == "backward" else at],
        }

    def _report(self, found: dict[str, Any]) -> None:
        self._has_found = True
        self._save(layout.NONFINITE, found)

    def _give_up(self, error: Exception) -> None:
        self._save(layout.UNWATCHED, {"step": self._steps_made() + 1, "reason": f"{error!r:.200}"})
        self._stop()

    def _stop(self) -> None:
        """Leave the steps that are traced as they would be without us."""
        self._interceptor.is_on, self._pass = False, None
        if self._torch.nn.Module.__call__ is self._own_call and not has_compiled():  # it would compile again
            self._torch.nn.Module.__call__ = self._plain_call

    def _save(self, suffix: str, document: dict[str, Any]) -> None:
        write_json(f"{attempt_folder()}/{self._find_rank()[0]}-{self._pid}{suffix}", document)
