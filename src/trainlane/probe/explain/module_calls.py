"""One pass through a model, forward and backward, as a tree of its modules' calls."""

from __future__ import annotations

import re
import sys
import zlib
from functools import partial
from typing import Any, Dict, Hashable, Iterator

from ..steps.intercept import After
from .fingerprints import Fingerprint, fingerprint, unnoticed
from .gradients import Guard, edge_to, follow

Fingerprints = Dict[str, Fingerprint]
PARTS = ("inputs", "weights", "outputs", "output_gradients", "input_gradients", "weight_gradients")
MOST_CALLS = 4000
_MOST_ITEMS = 16
_WRAPPERS = re.compile(r"(?<![^.])(?:_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_WRAPPER_CLASS = re.compile(r"\w*DataParallel|FSDPModule|DeepSpeedEngine|OptimizedModule|CheckpointWrapper")
_OUTER_WRAPPERS = re.compile(r"^(?:module\.|base_model\.model\.)+")


class Call:
    """The model's own name is empty."""

    def __init__(self, name: str, parent: Call | None) -> None:
        self.name, self.parent = name, parent
        self.children: list[Call] = []
        self.inputs: Fingerprints = {}
        self.weights: Fingerprints = {}
        self.outputs: Fingerprints = {}
        self.output_gradients: Fingerprints = {}
        self.input_gradients: Fingerprints = {}
        self.weight_gradients: Fingerprints = {}
        self.draws = 0
        """A checksum of the generators' states around the random numbers that its own code drew."""
        self.has_kink = self.has_graph = self.is_opaque = False


class Pass:
    """With `sketched`, the first calls get whole fingerprints. Others get only what shows a NaN."""

    def __init__(self, guard: Guard, *, sketched: bool) -> None:
        self._torch, self._guard, self.sketched = sys.modules["torch"], guard, sketched
        self.calls: list[Call] = []
        self.open: list[Call] = []
        self.model = ""
        """The name of its class."""
        self.device: Any = None
        self.wrappers: set[str] = set()
        self.is_over = False
        self._names: dict[int, str] = {}
        self._called: set[int] = set()
        self._leaves: dict[Call, dict[str, Any]] = {}
        self._generators: list[Any] = []

    def add_model(self, model: Any) -> None:
        """Name the modules of one that the trainer calls. After the first, names begin with its class."""
        if id(model) in self._names:
            return
        named = [(_without_wrappers(name), module) for name, module in model.named_modules()]
        kind = re.sub("^FSDP", "", [type(module).__name__ for name, module in named if not name][-1])
        for name, module in named:
            self._names.setdefault(id(module), f"{kind}.{name}".rstrip(".") if self.model else name)
        self.model = self.model or kind
        classes = (each.__name__ for own in {type(module) for _, module in named} for each in own.__mro__)
        self.wrappers.update(filter(_WRAPPER_CLASS.fullmatch, classes))
        self.device = self.device or next(model.parameters()).device

    def enter(self, module: Any, arguments: Any, keywords: Any, *, is_repeated: bool) -> After:
        """Take the start of a call, and return what takes its end."""
        name, parent = self._names.get(id(module)), self.open[-1] if self.open else None
        if name is None:
            return None
        is_wrapped = parent is not None and parent.name == name
        call = parent if is_wrapped else self._repeated(name, parent) if is_repeated else Call(name, parent)
        if call is None:
            return None
        inputs = {} if is_wrapped else dict(_tensors({**dict(enumerate(arguments)), **keywords}))
        if not is_repeated:
            self._called.add(id(module))
            if not is_wrapped:
                self._note_draws(parent)
                self.calls.append(call)
                (parent.children if parent else []).append(call)
                self._take_all(call.inputs, inputs)
        self.open.append(call)
        # FSDP and ZeRO-3 gather a module's weights in its own hooks, and free them again.
        handle = None
        if module._forward_hooks and module._parameters and not is_repeated:
            weigh = self._guard(lambda *_: self._weigh(call, module))
            handle = module.register_forward_hook(weigh, prepend=True)
        edges = {edge_to(each): key for key, each in inputs.items() if each.requires_grad}
        since = self._torch.autograd._get_sequence_nr()

        def leave(result: Any) -> None:
            self.open.pop()
            outputs = dict(_tensors(result if isinstance(result, (tuple, list)) else [result]))
            if handle:
                handle.remove()
            if not is_repeated:
                if not handle:
                    self._weigh(call, module)
                is_compiled = has_compiled() or isinstance(module, self._torch.jit.ScriptModule)
                call.is_opaque |= self._weigh_uncalled(call, module) > 1 and is_compiled
                if not is_wrapped:
                    self._note_draws(call)
                    self._take_all(call.outputs, outputs)
            if not is_wrapped and self._torch.is_grad_enabled():
                self._follow(call, outputs, edges, since)

        return leave

    def _repeated(self, name: str, parent: Call | None) -> Call | None:
        """Return the call that reentrant checkpointing repeats: its first time had no graph."""
        calls = parent.children if parent else reversed(self.calls)
        return next((call for call in calls if call.name == name and not call.has_graph), None)

    def _weigh(self, call: Call, module: Any) -> None:
        prefix = self._names.get(id(module), call.name)
        # By name, ZeRO-3 would gather them.
        weights = {
            f"{prefix}.{key}".lstrip("."): each for key, each in module.named_parameters(recurse=False)
        }
        self._leaves.setdefault(call, {}).update(weights)
        shards = {name for name, each in weights.items() if hasattr(each, "device_mesh")}
        self._take_all(call.weights, {name + "@shard" * (name in shards): weights[name] for name in weights})

    def _weigh_uncalled(self, call: Call, module: Any) -> int:
        """Take the weights of modules that were not called, as under a fused kernel, and count those."""
        count = 0
        for child in module.children():
            if id(child) not in self._called:
                self._weigh(call, child)
                count += bool(child._parameters) + self._weigh_uncalled(call, child)
        return count

    def _follow(self, call: Call, outputs: dict[str, Any], edges: dict[Hashable, str], since: int) -> None:
        call.has_graph = True
        sources = {
            edge: partial(self._take_gradient, call.input_gradients, key) for edge, key in edges.items()
        }
        for name, weight in self._leaves.pop(call, {}).items():
            if not hasattr(weight, "main_grad"):  # Megatron adds to that, and gives autograd a dummy
                sources[edge_to(weight)] = partial(self._take_gradient, call.weight_gradients, name)
        ends = [
            (each, partial(self._take_gradient, call.output_gradients, key)) for key, each in outputs.items()
        ]
        call.has_kink = follow(list(ends), dict(sources), since, self._guard)

    def _take_all(self, into: Fingerprints, tensors: dict[str, Any]) -> None:
        with unnoticed():
            for key, tensor in tensors.items():
                if found := fingerprint(tensor, sketched=self._has_room):
                    into[key] = found

    def _take_gradient(self, into: Fingerprints, key: str, gradient: Any) -> None:
        if not self.is_over and (found := fingerprint(gradient, sketched=self._has_room, is_gradient=True)):
            into[key] = found

    @property
    def _has_room(self) -> bool:
        return self.sketched and len(self.calls) <= MOST_CALLS

    def _note_draws(self, call: Call | None) -> None:
        """Put it down to a call's own code if a generator has moved since the last look."""
        if not self._has_room:
            return
        before, backend = self._generators, getattr(self._torch, self.device.type, None)
        with unnoticed():
            self._generators = [self._torch.get_rng_state()]
            if backend and hasattr(backend, "get_rng_state"):
                self._generators.append(backend.get_rng_state(self.device))
            for at, (old, new) in enumerate(zip(before, self._generators)):
                if call and not old.equal(new):
                    # Equal seeds give other numbers on another model of a device.
                    chip = getattr(backend, "get_device_name", str)(self.device) if at else ""
                    call.draws = zlib.crc32(bytes(old.tolist() + new.tolist()) + chip.encode(), call.draws)


def has_compiled() -> bool:
    return bool(sys.modules["torch"]._dynamo.utils.counters.get("stats"))


def _without_wrappers(name: str) -> str:
    return _OUTER_WRAPPERS.sub("", _WRAPPERS.sub("", name + ".")).rstrip(".")


def _tensors(value: Any, path: str = "", depth: int = 5) -> Iterator[tuple[str, Any]]:
    """Yield the tensors in a call's arguments or result, each with its place there."""
    if isinstance(value, sys.modules["torch"].Tensor):
        yield path, value
        return
    items: Any = ()
    if isinstance(value, sys.modules["collections.abc"].Mapping):
        items = value.items()
    elif isinstance(value, (list, tuple)):
        items = enumerate(value[:_MOST_ITEMS])
    elif hasattr(type(value), "__dataclass_fields__"):
        items = getattr(value, "__dict__", {}).items()
    for key, each in items if depth else ():
        yield from _tensors(each, f"{path}.{key}".lstrip("."), depth - 1)
