"""Where the step hook meets PyTorch and the libraries that scale a loss.

Nothing is attached until the first optimizer is made, so a process that does not train is left as it is.
"""

from __future__ import annotations

import atexit
import os
import sys
import weakref
from contextlib import suppress
from functools import wraps
from typing import Any, Callable

from . import layout
from .steps.intercept import After, Interceptor
from .steps.journal import Journal
from .steps.model_finder import ModelFinder
from .steps.recorder import Recorder, Unrecordable
from .tracing import Tracing

_MOST_TRAININGS = 200


def await_optimizer(scratch: str, find_rank: Callable[[], tuple[int, int] | None]) -> Tracing:
    """Attach the step hook when this process makes an optimizer."""
    base = sys.modules["torch"].optim.Optimizer
    original, is_first = base.__init__, [True]
    tracing = Tracing(scratch, find_rank)

    def new_journal() -> Journal:
        return Journal(scratch, *find_rank() or (0, 1))

    @wraps(original)
    def initialize(optimizer: Any, *arguments: Any, **keywords: Any) -> None:
        original(optimizer, *arguments, **keywords)
        if is_first and is_first.pop():
            if base.__init__ is initialize:
                base.__init__ = original
            try:
                hook = StepHook(new_journal, tracing)
                hook.attach(optimizer)
                if explained := os.environ.get(layout.EXPLAIN_VARIABLE):
                    from .explain.layers import LayerWatch

                    LayerWatch(lambda: find_rank() or (0, 1), hook.steps_made, int(explained))
            except Exception as error:
                with suppress(Exception):
                    new_journal().note(off=_reason(error))

    base.__init__ = initialize
    return tracing


class StepHook:
    def __init__(self, new_journal: Callable[[], Journal], tracing: Tracing) -> None:
        self._torch, self._tracing = sys.modules["torch"], tracing
        if not hasattr(self._torch, "compiler"):
            raise Unrecordable("it needs PyTorch 2.1 or later")
        __import__("torch._dynamo")  # as each optimizer does
        self._new_journal, self._recorder = new_journal, Recorder(new_journal, self._on_step)
        self._interceptor = Interceptor(self._turn_off)
        self._finder = ModelFinder(self._interceptor, self._on_forward)
        self._trainings = 1
        self._weight: Callable[[], Any] = lambda: None
        self._is_in_backward = self._has_seen_libraries = False
        self._scaled: tuple[Any, Any] | None = None
        self._engine_loss: tuple[Any, float] | None = None

    def attach(self, optimizer: Any) -> None:
        torch, wrap, hook = self._torch, self._interceptor.wrap, self._interceptor.hook
        wrap(torch.optim.Optimizer, "__init__", self._on_optimizer)
        wrap(torch.autograd, "backward", self._on_backward)
        wrap(torch.nn.utils, "clip_grad_norm_", lambda *_, **__: self._recorder.clipped)
        wrap(torch.nn.Module, "eval", self._on_pause)
        wrap(torch.optim.Optimizer, "state_dict", self._on_pause)
        wrap(torch.optim.Optimizer, "zero_grad", self._on_zero_grad)
        wrap(torch.nn.Module, "zero_grad", self._on_zero_grad)
        wrap(torch, "save", self._on_save)
        on_update = hook(lambda optimizer, *_: self._recorder.update(optimizer))
        sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(on_update)
        atexit.register(hook(lambda: self._recorder.finish()))
        self._attach_to_libraries()
        self._begin(optimizer)

    def steps_made(self) -> int:
        return self._recorder.steps

    def _attach_to_libraries(self) -> None:
        """Wrap what scales a loss or skips a step. It may be imported after the optimizer is made."""
        wrap = self._interceptor.wrap
        scalers = [getattr(self._torch.amp, "GradScaler", None) or self._torch.cuda.amp.GradScaler]
        for scaler in scalers:
            scalers += scaler.__subclasses__()
            for name, observer in (("scale", self._on_scale), ("update", self._on_step_over)):
                if name in vars(scaler):
                    wrap(scaler, name, observer)
        engine = getattr(sys.modules.get("deepspeed.runtime.engine"), "DeepSpeedEngine", None)
        if engine:
            wrap(engine, "backward", self._on_engine_backward)
            wrap(engine, "step", self._on_engine_step)
        stage = getattr(sys.modules.get("torch.distributed.pipelining.stage"), "_PipelineStageBase", None)
        if hasattr(stage, "scale_grads"):
            wrap(stage, "scale_grads", self._on_scale_grads)

    def _turn_off(self, error: Exception) -> None:
        self._finder.stop_searching()
        self._tracing.stop(f"the step hook is off: {_reason(error)}")
        self._recorder.journal.note(off=_reason(error))

    def _on_optimizer(self, optimizer: Any, /, *_: Any, **__: Any) -> After:
        return lambda _: self._begin(optimizer)

    def _begin(self, optimizer: Any) -> None:
        """Take a new optimizer. After steps were made, one for other weights begins another training."""
        weights = [each for group in vars(optimizer).get("param_groups", ()) for each in group["params"]]
        if self._recorder.steps and any(each is self._weight() for each in weights):
            self._recorder.follow()
        elif weights:
            if self._recorder.steps:
                self._trainings += 1
                if self._trainings > _MOST_TRAININGS:
                    raise Unrecordable("it keeps making new optimizers")
                self._recorder.finish()
                self._recorder = Recorder(self._new_journal, self._on_step)
            self._weight, self._has_seen_libraries = weakref.ref(weights[-1]), False
            self._finder.search()

    def _on_forward(self, model: Any, arguments: Any, keywords: Any) -> None:
        self._look_for_libraries()
        if not self._is_in_backward:  # where checkpointing repeats it
            self._tracing.mark(layout.FORWARD_MARK)
            self._recorder.forward(model, arguments, keywords)

    def _look_for_libraries(self) -> None:
        if not self._has_seen_libraries:
            self._has_seen_libraries = True
            self._attach_to_libraries()

    def _on_backward(self, tensors: Any = None, grad_tensors: Any = None, *_: Any, **__: Any) -> After:
        outputs = list(tensors) if isinstance(tensors, (list, tuple)) else [tensors]
        gradients = list(grad_tensors) if isinstance(grad_tensors, (list, tuple)) else [grad_tensors]
        # A pipeline's stage gives edges of the graph, so only its gradients show the device.
        output = next((each for each in outputs + gradients if isinstance(each, self._torch.Tensor)), None)
        if self._is_in_backward or output is None:
            return None
        self._finder.stop_searching()
        self._look_for_libraries()
        scaled, self._scaled = self._scaled, None
        weight: float | None = 1
        if self._engine_loss:
            loss, weight = self._engine_loss
        elif len(outputs) > 1 or output.numel() != 1 or any(each is not None for each in gradients):
            loss = None
        elif scaled:
            loss, weight = (scaled[1], 1) if scaled[0]() is output else (output, None)
        else:
            loss = output
        self._recorder.backward(output, loss, weight)
        self._is_in_backward = True
        return self._after_backward

    def _after_backward(self, _: Any) -> None:
        self._is_in_backward = False
        self._tracing.mark(layout.BACKWARD_MARK)

    def _on_step(self, step: int, device: Any) -> None:
        if not self._is_in_backward:  # whose end would take a profiler's state from the thread
            self._tracing.on_step(step, device)

    def _on_zero_grad(self, owner: Any, /, *_: Any, **__: Any) -> None:
        self._recorder.cleared(owner, is_optimizer=isinstance(owner, self._torch.optim.Optimizer))

    def _on_pause(self, *_: Any, **__: Any) -> None:
        self._recorder.pause()

    def _on_save(self, *_: Any, **keywords: Any) -> None:
        if keywords.get("_use_new_zipfile_serialization", True):  # pickling a tensor calls it without
            self._recorder.pause()

    def _on_scale(self, scaler: Any, outputs: Any) -> After:
        def note(scaled: Any) -> None:
            if isinstance(scaled, self._torch.Tensor) and scaled is not outputs:
                self._scaled = (weakref.ref(scaled), outputs)

        return note

    def _on_step_over(self, *_: Any, **__: Any) -> None:
        self._recorder.skip()

    def _on_engine_backward(self, engine: Any, loss: Any, *_: Any, **keywords: Any) -> After:
        steps = engine.gradient_accumulation_steps() if keywords.get("scale_wrt_gas", True) else 1
        self._engine_loss = (loss, 1 / steps)
        return lambda _: setattr(self, "_engine_loss", None)

    def _on_engine_step(self, engine: Any, *_: Any, **__: Any) -> After:
        before = engine.global_steps
        if not self._recorder.steps:
            self._recorder.steps_before = before
        return lambda _: self._recorder.skip() if engine.global_steps > before else None

    def _on_scale_grads(self, stage: Any, grad_scale_factor: float) -> None:
        self._recorder.divide_loss(grad_scale_factor)


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, Unrecordable) else f"it failed with {error!r:.200}"
