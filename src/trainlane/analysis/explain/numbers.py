"""Where a job's numbers part from its baseline's: in the data, the weights, the randomness or a module."""

import math
from collections.abc import Iterator, Mapping

from trainlane.analysis.explain.call_pairs import Both, CallPair, pair_calls
from trainlane.analysis.explain.error_growth import Growth
from trainlane.analysis.explain.layer_record import Fingerprint, LayerRecord, distance
from trainlane.core.records.explanation import LayerError, Numbers, NumbersVerdict

# The relative error that one operator may make. Below 2^-12, that of a long sum in another order prevails.
_FP32, _TF32, _FP8 = 2**-12, 2**-10, 2**-4
_ROUNDING = {"float64": _FP32, "float32": _FP32, "float16": 2**-10, "bfloat16": 2**-8}
_ORDER = ("data", "weights", "randomness", "forward", "backward", "unknown", "same")
_INFINITE = 1e14  # a fingerprint takes an infinity for a number above this
_MOST_LAYERS = 150
_OTHER_LOSS_SCALE = 1.5
_SHARD = "@shard"
_COMPILED = "Compilation hides the layers inside {}. To see them, set TORCH_COMPILE_DISABLE=1 in `env`."


def judge_numbers(ours: Mapping[int, LayerRecord], theirs: Mapping[int, LayerRecord]) -> Numbers:
    """Compare rank with rank, and return the first thing that differs on any of them."""
    found = {rank: _judge(ours[rank], theirs[rank]) for rank in ours if rank in theirs}
    if not found:
        return Numbers(note="No rank was recorded on both sides.")
    # A collective takes a fault to the other ranks, which see it in a later module.
    rank = min(found, key=lambda rank: (_ORDER.index(found[rank][0].verdict), found[rank][1]))
    numbers, ranks = found[rank][0], ours[rank].settings.get("ranks", "1")
    is_partial = numbers.verdict == "same" and ranks != str(len(found))
    notes = [numbers.note, f"That is of {len(found)} of the {ranks} ranks." * is_partial]
    return numbers.model_copy(update={"rank": rank, "note": " ".join(filter(None, notes)) or None})


def _judge(ours: LayerRecord, theirs: LayerRecord) -> tuple[Numbers, int]:
    """Return one rank's verdict, and how many calls had passed before it."""
    if ours.is_compiled or theirs.is_compiled:
        return Numbers(note=_COMPILED.format("the function that calls the model")), 0
    tops = pair_calls(ours, theirs)
    calls = [call for top in tops for call in top.walk()]
    if not calls or (ours.model != theirs.model and 2 * len(calls) < len(ours.calls)):
        return Numbers(note=f"The model is {ours.model}, and {theirs.model} in the baseline."), 0
    rounding = _rounding(ours, theirs)
    forward = Growth(rounding).through(tops)
    backward = Growth(rounding, forward, _loss_scale(tops))
    if not any(record.is_cut or _has_overflowed(record) for record in (ours, theirs)):
        backward.through(tops)
    found = _other_data(tops) or _other_weights(ours, theirs) or _culprit(forward) or _culprit(backward)
    found = found or _no_culprit(calls, forward, backward)
    blamed, _, passed = forward.culprit or backward.culprit or (None, 0, 0)
    layers = _layers(calls, forward, backward, blamed)
    # What seems to come from the trainer's code may come from another stage of a pipeline.
    return found.model_copy(
        update={"layers": layers, "error": _finite(found.error)}
    ), passed if blamed else len(calls)


def _rounding(*records: LayerRecord) -> float:
    """Go by the lowest precision on either side. A device may compute FP32 in TF32 or the like unasked."""
    lowest = max(
        (_precision(it) for record in records for it in record.tensors if it.is_float), default=_FP32
    )
    return max(lowest, _TF32) if any(record.device != "cpu" for record in records) else lowest


def _has_overflowed(record: LayerRecord) -> bool:
    """Return whether FP16's gradients are not finite. That is how a loss scale finds its level."""
    gradients = (index for call in record.calls for index in call.weight_gradients.values())
    is_fp16 = any(each.dtype == "float16" for each in record.tensors)
    return is_fp16 and not all(record.tensors[index].values()[0] < _INFINITE for index in gradients)


def _precision(tensor: Fingerprint) -> float:
    return _ROUNDING.get(tensor.dtype, _FP8)


def _difference(pair: Both) -> Numbers | None:
    """Return how two tensors differ that should be equal but for the precision in which they are kept."""
    ours, theirs = pair
    if ours.shape != theirs.shape:
        return Numbers(note=f"Its shape is {list(ours.shape)}, and {list(theirs.shape)} in the baseline.")
    if not (ours.is_float and theirs.is_float):
        return Numbers() if ours.is_float == theirs.is_float and ours.sketch != theirs.sketch else None
    error = distance([pair]).error
    return Numbers(error=error) if error > max(map(_precision, pair)) else None


def _other_data(tops: list[CallPair]) -> Numbers | None:
    for call, pair in _data(tops):
        if found := _difference(pair):
            return found.model_copy(update={"verdict": "data", "module": call.name})
    return None


def _data(tops: list[CallPair]) -> Iterator[tuple[CallPair, Both]]:
    """Yield what the trainer gave to its modules, unless it has a gradient or one of them had made it."""
    made: set[str] = set()
    for top in tops:
        call = top
        while not call.both("inputs") and call.children:  # the batch is an object that was not looked into
            call = call.children[0]
        yield from (
            (call, it) for it in call.both("inputs") if not it[0].is_learned and it[0].sketch not in made
        )
        made.update(own.sketch for own, _ in top.both("outputs"))


def _other_weights(*records: LayerRecord) -> Numbers | None:
    ours, theirs = (
        {name: record.tensors[index] for call in record.calls for name, index in call.weights.items()}
        for record in records
    )
    for name in filter(theirs.__contains__, ours):
        is_split_otherwise = name.endswith(_SHARD) and ours[name].shape != theirs[name].shape
        if not is_split_otherwise and (found := _difference((ours[name], theirs[name]))):
            module = name.rpartition(".")[0] or records[0].model
            return found.model_copy(update={"verdict": "weights", "module": module})
    return None


def _loss_scale(tops: list[CallPair]) -> float:
    """Return what brings our gradients to the baseline's scale, from the first that enters a module."""
    entering = (pair for top in reversed(tops) for pair in top.floats("output_gradients"))
    ours, theirs = next(((a.values()[0], b.values()[0]) for a, b in entering), (1, 1))
    scale = theirs / ours if ours else 1
    return scale if 0 < scale < math.inf and not 1 / _OTHER_LOSS_SCALE < scale < _OTHER_LOSS_SCALE else 1


def _culprit(growth: Growth) -> Numbers | None:
    if growth.culprit is None:
        return None
    call, error, _ = growth.culprit
    verdict: NumbersVerdict = "backward" if growth.forward else "forward"
    if call is None:
        note = "That arises in the trainer's own code, outside any module: look at the labels and the loss."
        return Numbers(verdict=verdict, error=error, note=note)
    if call.ours.draws != call.theirs.draws and verdict == "forward":
        return Numbers(verdict="randomness", module=call.name, error=error)
    hidden = _COMPILED.format("it") if call.is_opaque else None
    return Numbers(verdict=verdict, module=call.name, error=error, note=hidden)


def _no_culprit(calls: list[CallPair], forward: Growth, backward: Growth) -> Numbers:
    """`same` needs evidence: both passes, with every layer in sight."""
    error = max(forward.errors.values(), default=None)
    if opaque := next((call for call in calls if call.is_opaque), None):
        return Numbers(error=error, note=_COMPILED.format(opaque.name))
    if any(record.is_cut for record in calls[0].records):
        return Numbers(error=error, note="The first calls agree, and there are more than are recorded.")
    if any(map(_has_overflowed, calls[0].records)):
        note = "The forward pass agrees, and FP16's gradients overflowed. Start with a lower loss scale."
        return Numbers(error=error, note=note)
    if error is None or not backward.errors:
        return Numbers(
            error=error, note=f"No {'outputs' if error is None else 'gradients'} could be compared."
        )
    if not all(math.isfinite(it.values()[0]) for record in calls[0].records for it in record.tensors):
        return Numbers(error=error, note="Some of them are NaN.")
    notes = []
    if rerouted := next((call for call in calls if call.is_rerouted), None):
        notes.append(f"Some tokens took another route, first in {rerouted.name}, as at a near tie.")
    if backward.scale != 1:
        notes.append(
            f"All gradients are {1 / backward.scale:.4g} times as large, as with another loss scale."
        )
    return Numbers(verdict="same", error=error, note=" ".join(notes) or None)


def _layers(
    calls: list[CallPair], forward: Growth, backward: Growth, blamed: CallPair | None
) -> list[LayerError]:
    """Return the calls' errors. Of many, each stretch is shown by its largest, or by the one to blame."""
    calls = [call for call in calls if call in forward.errors]
    stretch = math.ceil(len(calls) / _MOST_LAYERS) or 1
    shown = (
        max(calls[at : at + stretch], key=lambda call: (call is blamed, forward.errors[call]))
        for at in range(0, len(calls), stretch)
    )
    return [
        LayerError(
            module=it.name, forward=_finite(forward.errors[it]), backward=_finite(backward.errors.get(it))
        )
        for it in shown
    ]


def _finite(error: float | None) -> float | None:
    return float(f"{error:.3g}") if error is not None and math.isfinite(error) else None
