"""What is recorded once about a model: its weights, its config, its precision and how it is parallel."""

from __future__ import annotations

import json
import re
import sys
from contextlib import suppress
from typing import Any

_LANGUAGE_MODEL = re.compile(r"ForCausalLM$|LMHeadModel$|ForConditionalGeneration$")
_ADAPTER = re.compile(r"(?:^|\.)lora_", re.IGNORECASE)
_LAYER = re.compile(r"\.(\d+)\.")
_MULTIPLIES = re.compile(r"(?:Mm|Addmm|Bmm|Baddbmm|Linear\w*|Convolution|ScaledDotProduct\w*)Backward")
_PRECISIONS = {"torch.float16": "fp16", "torch.bfloat16": "bf16", "torch.float32": "fp32"}  # lowest first
_MOST_NODES = 2000


def describe(model: Any) -> dict[str, Any]:
    """Return the counts of weights, and the config of a Hugging Face language model. It reads no weight."""
    weights = {
        name: (getattr(each, "ds_numel", None) or each.numel(), each.requires_grad)  # ZeRO-3 empties them
        for name, each in model.named_parameters()
    }
    adapters = {name: count for name, (count, trains) in weights.items() if trains and _ADAPTER.search(name)}
    facts: dict[str, Any] = {
        "weights": sum(count for count, _ in weights.values()),
        "trained_weights": sum(count for count, trains in weights.values() if trains),
        "adapter_weights": sum(adapters.values()),
        "adapted_layers": len({found[1] for found in map(_LAYER.search, adapters) if found}),
    }
    for module in model.modules():
        kind = type(module)
        if _LANGUAGE_MODEL.search(kind.__name__) and hasattr(kind, "config_class"):
            with suppress(Exception):
                facts["config"] = json.loads(module.config.to_json_string(use_diff=False))
            break
    return facts


def input_conventions(model: Any) -> dict[str, bool]:
    """Return how to read the model's inputs, as the keywords of `find_batch`."""
    modules = list(model.modules())
    return {
        "embeds": any("Embedding" in kind.__name__ for each in modules for kind in type(each).__mro__),
        "is_batch_first": all(vars(each).get("batch_first", True) for each in modules),
    }


def data_parallel_size(model: Any) -> int | None:
    """Return over how many ranks the model's wrapper averages gradients, where it says so."""
    kinds = {kind.__name__ for kind in type(model).__mro__}
    if "OptimizedModule" in kinds:
        return data_parallel_size(model._orig_mod)
    if "DeepSpeedEngine" in kinds:
        return int(model.dp_world_size)
    if kinds & {"DistributedDataParallel", "FullyShardedDataParallel"} and "process_group" in vars(model):
        return int(model.process_group.size())
    meshes = {each.device_mesh for each in model.parameters() if hasattr(each, "device_mesh")}
    if "FSDPModule" in kinds and len(meshes) == 1 and min(meshes).ndim == 1:
        return int(min(meshes).size())
    return None


def precision(model: Any, output: Any) -> str | None:
    """Return the lowest precision of the products that gave `output`, or None if it cannot be seen."""
    torch = sys.modules["torch"]
    modules = list(model.modules()) if model is not None else []
    if any(type(each).__name__ == "Float8Linear" or vars(each).get("fp8") is True for each in modules):
        return "fp8"  # torchao, Transformer Engine
    dtypes = _product_dtypes(output.grad_fn)
    if not dtypes and modules:  # the graph is compiled, and autocast may be inside it
        weights = sorted(model.parameters(), key=lambda each: int(each.numel()))
        dtypes = {str(each.dtype) for each in weights[-1:]} - {"torch.float32"}
    found = next((name for dtype, name in _PRECISIONS.items() if dtype in dtypes), None)
    if found == "fp32" and output.device.type != "cpu":
        try:
            return "fp32" if torch.get_float32_matmul_precision() == "highest" else "tf32"
        except RuntimeError:  # it was set for one backend alone
            return None
    return found


def _product_dtypes(root: Any) -> set[str]:
    dtypes: set[str] = set()
    seen: set[Any] = set()
    nodes = [root]
    while nodes and len(seen) < _MOST_NODES:
        node = nodes.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        name = type(node).__name__
        if name.startswith("CompiledFunction"):
            return set()
        if _MULTIPLIES.match(name):
            dtypes |= {str(each.dtype) for each in getattr(node, "_input_metadata", ())[:1]}
        nodes += [each for each, _ in node.next_functions]
    return dtypes
