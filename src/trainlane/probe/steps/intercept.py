"""Running our code at PyTorch's calls, so that neither its errors nor `torch.compile` ever reach the job."""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import partial, update_wrapper
from typing import Any, Callable, Optional

After = Optional[Callable[[Any], object]]
"""Takes the call's result, or None if it raised."""


class _Sight:
    """All that a wrapper holds of ours.

    cloudpickle, as in MLflow and Ray, saves a script's own classes with their methods. So this is saved as a
    function of Python's that does nothing.
    """

    def __init__(self, call: Callable[..., Any], before: Callable[..., After]) -> None:
        self._call, self.before = call, before

    def __call__(self, given: tuple[Any, Any]) -> Callable[..., Any] | None:
        after = self._call(self.before, *given)
        return None if after is None else partial(self._call, after)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (sys.modules["collections"].deque(maxlen=0), "append")


class Interceptor:
    """Calls observers until one of them raises, and none after that."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        torch = sys.modules["torch"]
        self._on_error = on_error
        self._is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._dynamo.is_compiling
        self._hide = torch._dynamo.eval_frame.skip_code
        self._call = torch.compiler.disable(self._guarded)
        self.is_on = True

    def hook(self, observer: Callable[..., object]) -> Callable[..., None]:
        """Return a function to register with PyTorch, which calls `observer` outside of compiled code."""
        is_compiling, call = self._is_compiling, self._call

        def hook(*arguments: Any) -> None:
            if not is_compiling():
                call(observer, arguments, {})

        self._hide(hook.__code__)  # or a compiled function's graph break would compile this frame too
        return hook

    def wrap(self, owner: Any, name: str, before: Callable[..., After]) -> None:
        """Have `before` see the arguments of each call of a module's or a class's function."""
        is_compiling, see, original = self._is_compiling, _Sight(self._call, before), vars(owner).get(name)
        present = getattr(getattr(owner, name), "sight", None)
        if getattr(present, "before", None) == before and (original or name == "__call__"):
            return

        inherited = _inherited(owner, name)
        function = original or inherited

        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            after = None if is_compiling() else see((arguments, keywords))
            if after is None:
                return function(*arguments, **keywords)
            result = None
            try:
                result = function(*arguments, **keywords)
            finally:
                after((result,), {})
            return result

        for code in (inherited.__code__, wrapper.__code__, _Sight.__call__.__code__):
            self._hide(code)
        update_wrapper(wrapper, getattr(owner, name))
        vars(wrapper)["sight"] = see
        if not isinstance(owner, type):
            wrapper.__module__ = owner.__name__  # where pickle finds it
        setattr(owner, name, wrapper)

    def _guarded(self, observer: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        if not self.is_on:
            return None
        try:
            return observer(*arguments, **keywords)
        except Exception as error:
            # An error that the job's signal handler raised in our frame is the job's.
            trace = error.__traceback__
            while trace and trace.tb_next:
                trace = trace.tb_next
            if trace and trace.tb_frame.f_code in _signal_handlers():
                raise
            self.is_on = False
            with suppress(Exception):
                self._on_error(error)
            return None


def _inherited(owner: Any, name: str) -> Callable[..., Any]:
    """Return a method that calls the parent's. Made in a class of ours, it would be saved with that."""

    def inherited(instance: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return getattr(super(owner, instance), name)(*arguments, **keywords)

    return inherited


def _signal_handlers() -> list[object]:
    signals = sys.modules["_signal"]
    return [getattr(signals.getsignal(number), "__code__", None) for number in range(1, signals.NSIG)]
