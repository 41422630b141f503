"""The record of a first pass, as JSON. `LayerRecord` in the analysis describes it."""

from __future__ import annotations

import binascii
import os
import re
import struct
import sys
from contextlib import suppress
from typing import Any, Callable

from .fingerprints import fetch
from .module_calls import MOST_CALLS, PARTS, Pass

# The variables by which libraries choose kernels and algorithms. An image or a script may set them unseen.
# The record stays on the volume as it is, so it takes no credential.
_TUNING = re.compile(
    r"(?!.*(?:VISIBLE|TOKEN(?!S)|SECRET|PASSW|KEY))"
    r"(?:[CEHMNRX]CCL|CUDA|CUBLAS|CUDNN|NVTE|NVIDIA_TF32|(?:PY)?TORCH|TORCHINDUCTOR|ATEN|HIP|HSA"
    r"|MIOPEN|ROCBLAS|ASCEND|ACL|ACLNN|OMP|MKL|ONEDNN|DNNL)_"
)


def layer_record(recorded: Pass, world_size: int) -> dict[str, Any]:
    calls = recorded.calls[:MOST_CALLS]
    numbers = {call: at for at, call in enumerate(calls)}
    documents: list[dict[str, Any]] = [
        {
            "name": call.name,
            "parent": numbers[call.parent] if call.parent else None,
            **{name: value for name in ("draws", "has_kink", "is_opaque") if (value := getattr(call, name))},
        }
        for call in calls
    ]
    places = [
        (document, part, key, each)
        for call, document in zip(calls, documents)
        for part in PARTS
        for key, each in getattr(call, part).items()
        if each.sketch is not None
    ]
    tensors: dict[tuple[Any, ...], int] = {}  # most are one call's output and another's input
    for (document, part, key, each), sketch in zip(places, fetch([place[3].sketch for place in places])):
        packed = binascii.b2a_base64(struct.pack(f"<{len(sketch)}f", *sketch), newline=False).decode()
        tensor = (each.dtype, tuple(each.shape), packed, each.is_learned)
        document.setdefault(part, {})[key] = tensors.setdefault(tensor, len(tensors))
    return {
        "model": recorded.model,
        "device": recorded.device.type,
        "is_cut": len(recorded.calls) > MOST_CALLS,
        "settings": {"ranks": str(world_size), **_settings(recorded)},
        "variables": {
            name: value for name, value in os.environ.items() if _TUNING.match(name) and "/" not in value
        },
        "tensors": list(tensors),
        "calls": documents,
    }


def _settings(recorded: Pass) -> dict[str, str]:
    """Return what decides the kernels and their precision, as the trainer has set it."""
    torch = sys.modules["torch"]

    def dtypes(part: str) -> str:
        found = {each.dtype for call in recorded.calls for each in getattr(call, part).values()}
        return ", ".join(sorted(name for name in found if "float" in name))

    readers: dict[str, Callable[[], object]] = {
        "dtypes of weights": lambda: dtypes("weights"),
        "dtypes of activations": lambda: dtypes("outputs"),
        "wrappers": lambda: ", ".join(sorted(recorded.wrappers)),
        "threads": torch.get_num_threads,
        "deterministic algorithms": torch.are_deterministic_algorithms_enabled,
        "float32 matmul precision": torch.get_float32_matmul_precision,
        "cudnn.allow_tf32": lambda: torch.backends.cudnn.allow_tf32,
        "cudnn.benchmark": lambda: torch.backends.cudnn.benchmark,
        "npu.matmul.allow_hf32": lambda: torch.npu.matmul.allow_hf32,
        "npu.conv.allow_hf32": lambda: torch.npu.conv.allow_hf32,
    }
    settings = {}
    for name, read in readers.items():
        with suppress(
            AttributeError, RuntimeError
        ):  # another vendor's, or set in a way that has no one value
            settings[name] = str(read())
    return {name: value for name, value in settings.items() if value}
