"""The judgement of made-up records. tests/probe/test_numbers.py has real models."""

import base64
import json
import math
import random
import struct

import pytest

from tests.support import hook_records
from trainlane.analysis.explain.layer_record import LayerRecord
from trainlane.analysis.explain.numbers import judge_numbers
from trainlane.analysis.explain.rank_files import first_nonfinite, read_layers
from trainlane.analysis.report.why_numbers import layers_chart, layers_table, nonfinite_sentence

LAYERS = 200


def chain(dtype, noise=0.0, seed=0, faulty=None, backward=False, factor=1.05):
    """Return the record of a stack of layers, in which errors add up."""
    chance, tensors = random.Random(seed), []
    for is_gradient in (False, True):
        truth, error, gain = random.Random(is_gradient), [0.0] * 61, 1
        for at in range(LAYERS + 1):
            made_by = LAYERS - at if is_gradient else at - 1
            gain *= factor if (made_by, is_gradient) == (faulty, backward) else 1
            error = [each + chance.gauss(0, noise * bool(at)) for each in error]
            sums = [gain * (truth.gauss(0, 1) + each) for each in error]
            packed = struct.pack("<62f", gain * math.sqrt(61), *sums)
            tensors.append([dtype, [4096], base64.b64encode(packed).decode()])

    def call(name, first, last, **more):
        places = {
            "inputs": first,
            "outputs": last,
            "output_gradients": -last - 1,
            "input_gradients": -first - 1,
        }
        return {"name": name, **{part: {"0": at % len(tensors)} for part, at in places.items()}, **more}

    layers = [call(f"layers.{at}", at, at + 1, parent=0) for at in range(LAYERS)]
    return {"model": "Net", "tensors": tensors, "calls": [call("", 0, LAYERS), *layers]}


def judged(ours, theirs):
    return judge_numbers(*({0: LayerRecord.model_validate(each)} for each in (ours, theirs)))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("dtype", "noise", "factors"), [("float32", 1e-6, (1.01, 1.01)), ("bfloat16", 2**-9, (1.05, 1.1))]
)
def test_errors_that_add_up_blame_nothing_and_a_fault_among_them_is_named(dtype, noise, factors, seed):
    baseline, faulty, backward = chain(dtype), random.Random(seed).randrange(LAYERS), bool(seed % 2)
    assert judged(chain(dtype, noise, seed), baseline).verdict == "same"
    found = judged(chain(dtype, noise, seed, faulty, backward, factors[backward]), baseline)
    assert (found.verdict, found.module) == ("backward" if backward else "forward", f"layers.{faulty}")
    assert len(found.layers) <= 150
    assert [row[0].text for row in layers_table(found)[1].rows if row[0].tone] == [found.module]
    assert len(layers_chart(found).lines[-1].points) == 1


def test_same_needs_both_passes_and_every_layer():
    whole = chain("float32")
    forward = [{key: it for key, it in call.items() if "gradients" not in key} for call in whole["calls"]]
    opaque = [{**whole["calls"][0], "is_opaque": True}]
    for part in ({"calls": forward}, {"calls": opaque}, {"is_cut": True}, {"calls": []}):
        assert judged(whole | part, whole).verdict == "unknown"


@pytest.mark.parametrize(
    "damage",
    [
        {"tensors": []},
        {"calls": [{"name": "", "parent": 0}]},
        {"tensors": [["float32", [1], "!"]], "calls": []},
        {"tensors": [["float32", [1], ""]], "calls": []},
    ],
)
def test_a_damaged_record_is_left_out(tmp_path, damage):
    (tmp_path / "explain").mkdir()
    for name, record in (("0-7", chain("float32")), ("1-8", chain("float32") | damage)):
        (tmp_path / f"explain/{name}.layers").write_text(json.dumps(record))
    assert list(read_layers(tmp_path).ranks) == [0]


def test_a_nan_in_a_traced_step_has_no_module_and_says_how_to_get_it(tmp_path):
    hook_records.record(tmp_path, hook_records.steps(12, loss=lambda step: math.nan if step > 10 else 1))
    found = first_nonfinite(tmp_path, 12)
    assert (found.step, found.rank, found.module) == (11, 0, None)
    assert "`--explain-steps 15`" in nonfinite_sentence(found, "b", 12)
    assert first_nonfinite(tmp_path, 10) is None


def test_of_several_ranks_the_earliest_module_is_named_and_same_says_how_many_were_seen():
    sound = LayerRecord.model_validate(chain("float32") | {"settings": {"ranks": "64"}})
    ours = {rank: LayerRecord.model_validate(chain("float32", faulty=at)) for rank, at in ((0, 9), (63, 8))}
    found = judge_numbers(ours, {0: sound, 63: sound})
    assert (found.rank, found.module) == (63, "layers.8")
    assert judge_numbers({0: sound}, {0: sound}).note == "That is of 1 of the 64 ranks."
