"""Dumping PyTorch's flight recorders inside a rank, each only while that cannot harm the job.

It imports nothing that the job has not imported. All these functions are private, so any may be absent.
"""

from __future__ import annotations

import _thread
import json
import os
import sys
import time
from contextlib import suppress
from functools import wraps
from typing import Any, Callable, Iterator

from .collectives import summarize

_C10D, _NPU_C10D = "torch._C._distributed_c10d", "torch_npu._C._distributed_c10d"
# NCCL's watchdog has let go of the earlier collectives' events long before this.
_CAPTURE_HAZARD_S = 2


class Recorders:
    def __init__(self) -> None:
        # From PyTorch 2.15 each backend has a recorder of its own name, and `nccl` builds `nccl2`.
        self._backends = {"nccl2", "nccl-lazy"}
        self._watched: set[str] = set()
        self._dumping = _thread.allocate_lock()
        self._captured_at: float | None = None
        self._hccl_is_unsafe = False
        self._batched_groups: set[str] = set()

    def watch(self) -> None:
        """Learn of graph captures and HCCL's batches, whose classes appear as the job imports them."""
        if hasattr(sys.modules.get(_C10D), "_dump_nccl_trace_json"):
            self._observe("torch.cuda.graphs", "CUDAGraph", "capture_begin", self._on_capture)
        if _wants_hccl():
            self._observe("torch_npu.npu.graphs", "NPUGraph", "capture_begin", self._on_capture)
            self._observe("torch.distributed.distributed_c10d", "P2POp", "__init__", self._on_batch)

    def groups(self) -> list[dict[str, Any]]:
        """Return each process group's members, its latest operations, and when each began."""
        found: dict[str, dict[str, Any]] = {}
        for module, function, options, backend in self._safe_dumps():
            with suppress(Exception):
                with self._dumping:
                    if function == "_dump_nccl_trace_json" and self._is_capturing():
                        continue
                    if function == "_dump_hccl_trace_json" and self._captured_at is not None:
                        continue
                    dump = getattr(sys.modules[module], function)(**options)
                for group in summarize(json.loads(dump), backend, self._batched_groups):
                    found.setdefault(group["name"], group)
        return list(found.values())

    def _safe_dumps(self) -> Iterator[tuple[str, str, dict[str, str], str]]:
        yield _C10D, "_dump_nccl_trace_json", {}, "nccl"
        yield _C10D, "_dump_fr_trace_json", {}, "gloo"
        with suppress(Exception):  # kept, since the last dump comes after the groups are destroyed
            configs = sys.modules["torch.distributed.distributed_c10d"]._world.pg_backend_config
            for config in list(configs.values()):
                self._backends |= {each.rpartition(":")[2] for each in config.split(",")} - {"gloo"}
        for backend in sorted(self._backends):
            yield _C10D, "_dump_fr_trace_json", {"backend": backend}, backend
        # Only HCCL's watchdog clears an entry's pointer to its event. Without it, a dump reads freed memory.
        self._hccl_is_unsafe |= any(
            os.environ.get(f"{prefix}HCCL_ASYNC_ERROR_HANDLING", "1") not in ("1", "2", "3")
            or os.environ.get(f"{prefix}HCCL_BLOCKING_WAIT", "0") != "0"
            for prefix in ("", "TORCH_")
        )
        if _wants_hccl() and not self._hccl_is_unsafe:
            yield _NPU_C10D, "_dump_hccl_trace_json", {}, "hccl"

    def _is_capturing(self) -> bool:
        """Return whether a dump could query an event during a capture, which CUDA answers by failing it."""
        return self._captured_at is not None and time.monotonic() - self._captured_at < _CAPTURE_HAZARD_S

    def _on_capture(self, *_: Any, **__: Any) -> None:
        self._captured_at = time.monotonic()
        if self._dumping.acquire(timeout=_CAPTURE_HAZARD_S):  # let a dump that has begun end first
            self._dumping.release()

    def _on_batch(
        self, op: Any, tensor: Any, peer: Any = None, group: Any = None, *_: Any, **__: Any
    ) -> None:
        """Note the group, since HCCL may record a batch of transfers as one more unnamed collective."""
        self._batched_groups.add(f"group_name_{group.group_name if group else 0}")

    def _observe(self, module: str, name: str, method: str, before: Callable[..., None]) -> None:
        owner = vars(sys.modules[module]).get(name) if module in sys.modules else None
        if owner and name not in self._watched:
            self._watched.add(name)
            original = getattr(owner, method)

            @wraps(original)
            def observed(instance: Any, *arguments: Any, **keywords: Any) -> Any:
                with suppress(Exception):
                    before(*arguments, **keywords)
                return original(instance, *arguments, **keywords)

            setattr(owner, method, observed)


def _wants_hccl() -> bool:
    """Return whether the job itself has turned on HCCL's recorder. We never do: it has not run on a chip."""
    return os.environ.get("TORCH_HCCL_TRACE_BUFFER_SIZE", "0") not in ("", "0")
