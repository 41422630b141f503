"""Reading numbers from a device, and timing its steps, without ever waiting for it.

The numbers are copied into pinned memory on the device's stream, and read once a later event has passed. The
host runs ahead of a device, so the time between two events is also the true time of a step.
"""

from __future__ import annotations

import sys
import time
from typing import Any, Callable, Dict, Optional

Deliver = Callable[[Dict[str, float], Optional[float]], None]
"""Takes the numbers, and the device's seconds since the request before, if it has a clock."""

_SLOTS = 256  # of steps that the host may be ahead
_WIDTH = 8
_EXIT_WAIT_S = 2


def plain(tensor: Any) -> Any:
    """Return a tensor that can be read here with no collective and no wait, or None."""
    if type(tensor).__name__ == "DTensor" and all(each.is_replicate() for each in tensor.placements):
        tensor = tensor._local_tensor
    if type(tensor) is not sys.modules["torch"].Tensor or str(tensor.layout) != "torch.strided":
        return None
    return tensor if tensor.device.type == "cpu" or _backend(tensor.device) else None


def is_capturing(device: Any) -> bool:
    """Return whether the device's work is being recorded into a graph, and not run."""
    return bool(getattr(_backend(device), "is_current_stream_capturing", bool)())


class Readback:
    def __init__(self) -> None:
        self._pinned: Any = None
        self._requests = 0
        self._last: tuple[Any, Any] = (None, None)
        self._pending: list[tuple[Any, Any, list[str], Any, dict[str, float], Deliver]] = []

    def request(self, device: Any, values: dict[str, Any], deliver: Deliver) -> None:
        """Have numbers and one-element tensors delivered, in order. Those on other devices are left out."""
        torch, backend = sys.modules["torch"], _backend(device)
        places = {name: getattr(value, "device", None) for name, value in values.items()}
        known = {name: float(values[name]) for name, at in places.items() if at is None or at.type == "cpu"}
        names = [name for name, at in places.items() if at == device and name not in known]
        event = slot = None
        if len(self._pending) >= _SLOTS:
            names = []
        if backend and names:
            if self._pinned is None:
                shape = (_SLOTS, _WIDTH)
                self._pinned = torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=True)
            slot = self._pinned[self._requests % _SLOTS, : len(names)]
            slot.copy_(torch.stack([values[name].float().reshape(()) for name in names]), non_blocking=True)
        if backend:
            event = backend.Event(enable_timing=True)
            event.record(backend.current_stream(device))
        before = self._last[1] if self._last[0] == device else None
        self._requests, self._last = self._requests + 1, (device, event)
        self._pending.append((before, event, names, slot, known, deliver))
        self.poll()

    def poll(self) -> None:
        """Deliver what has arrived."""
        while self._pending:
            before, event, names, slot, known, deliver = self._pending[0]
            if not all(each.query() for each in (before, event) if each is not None):
                return
            del self._pending[0]
            arrived = dict(zip(names, slot.tolist())) if slot is not None else {}
            deliver({**known, **arrived}, None if before is None else before.elapsed_time(event) / 1000)

    def finish(self) -> None:
        """Give the last steps a moment, as the process exits. A device that hangs does not keep it."""
        deadline = time.monotonic() + _EXIT_WAIT_S
        self.poll()
        while self._pending and time.monotonic() < deadline:
            time.sleep(0.01)
            self.poll()


def _backend(device: Any) -> Any:
    """Return PyTorch's module for a device that has streams and events, such as `torch.cuda`, or None."""
    if device is None or device.type == "cpu":
        return None
    module = getattr(sys.modules["torch"], device.type, None)
    return module if hasattr(module, "Event") and hasattr(module, "current_stream") else None
