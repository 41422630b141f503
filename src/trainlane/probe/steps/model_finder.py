"""Finding the module that is trained, and seeing its calls.

A hook on the module would be saved and scripted with it, and a global hook slows every layer and changes what
`torch.compile` traces. So a global hook only finds the module, and then the call of its class is wrapped.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any, Callable

from .intercept import After, Interceptor


class ModelFinder:
    """Calls `on_forward(model, arguments, keywords)` for each of its forward passes with gradients."""

    def __init__(self, interceptor: Interceptor, on_forward: Callable[[Any, Any, Any], None]) -> None:
        self._torch = torch = sys.modules["torch"]
        self._interceptor, self._on_forward = interceptor, on_forward
        self._model: Callable[[], Any] = lambda: None
        self._hook = interceptor.hook(self._on_any_module)
        self._handle: Any = None
        self._is_searching = False
        # Compiled code is valid only for the global hooks that it saw.
        self._may_hook = not torch._dynamo.utils.counters.get("stats")
        self._compiled = torch._dynamo.eval_frame.OptimizedModule
        interceptor.wrap(self._compiled, "__call__", self._on_call)
        if hasattr(torch._dynamo, "on_compile_start"):
            torch._dynamo.on_compile_start(lambda *_: self._on_compile())
        else:  # older releases have no public way
            interceptor.wrap(torch._dynamo.convert_frame, "_compile", lambda *_, **__: self._on_compile())

    def search(self) -> None:
        """Take for the model the next module with trainable weights that is called with gradients."""
        self._is_searching = True
        if self._may_hook and not self._handle:
            self._handle = self._torch.nn.modules.module.register_module_forward_pre_hook(self._hook)

    def stop_searching(self) -> None:
        self._is_searching = False
        self._unhook()

    def _on_compile(self) -> None:
        self._may_hook = self._may_hook and not self._handle and self._is_searching
        self._unhook()

    def _unhook(self) -> None:
        if self._handle:
            self._handle.remove()
            self._handle = None

    def _on_any_module(self, module: Any, arguments: Any) -> None:
        if not self._adopt(module):
            return
        if isinstance(module, self._torch.jit.ScriptModule):  # it takes no hooks
            self._on_forward(module, arguments, {})
            return

        def on_this_call(module: Any, arguments: Any, keywords: Any, output: Any) -> None:
            handle.remove()
            self._on_forward(module, arguments, keywords)

        # This call is past the class already, and a global hook is given no keywords.
        handle = module.register_forward_hook(self._interceptor.hook(on_this_call), with_kwargs=True)

    def _on_call(self, module: Any, /, *arguments: Any, **keywords: Any) -> After:
        if self._is_searching and isinstance(module, self._compiled) and not self._adopt(module):
            self._unhook()
            return lambda _: self.search() if self._is_searching else None
        if module is self._model() and self._is_training():
            self._on_forward(module, arguments, keywords)
        return None

    def _is_training(self) -> bool:
        return self._torch.is_grad_enabled() and not getattr(self._torch.jit, "is_tracing", bool)()

    def _adopt(self, module: Any) -> bool:
        if not self._is_training() or not any(each.requires_grad for each in module.parameters()):
            return False
        self.stop_searching()
        self._model = weakref.ref(module)
        self._interceptor.wrap(type(module), "__call__", self._on_call)
        return True
