"""Where the numbers of real models part, and their first NaN. tests/frameworks has ZeRO-3."""

import pytest

from tests.cluster.rig.layout import HUB
from tests.cluster.rig.models import REAL_MODEL
from tests.support.hooked_trainers import check_explained, run
from tests.support.planted_faults import (
    BF16,
    EAGER,
    LLAMA_MODULE,
    MODULES,
    OTHER_KERNELS,
    Cases,
    fault,
    under,
)
from trainlane.analysis.explain.rank_files import read_layers, unwatched_notes

pytestmark = pytest.mark.real
slow = pytest.mark.slow
DROPOUT = {"config": {"attention_dropout": 0.1}}
ATTENTION = "model.layers.1.self_attn"


def nan(module=LLAMA_MODULE, value="nan", **when):
    return {"steps": 5, **fault(module, value, "element", **{"step": 3, **when})}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    llamas = {
        "llama": {},
        "eager": EAGER,
        "token": {"other_token": True},
        "weight": {"other_weight": f"{LLAMA_MODULE}.weight"},
        "dropout": DROPOUT,
        "other-dropout": {**DROPOUT, "dropout_seed": 1},
        "fault-with-dropout": DROPOUT | fault("model.layers.1.self_attn.o_proj", 0.01),
        "element": fault(LLAMA_MODULE, 0.01, "element"),
        "roll": fault(LLAMA_MODULE, 1, "roll"),
        "parent": fault(ATTENTION, 0.01, "noise"),
        "shared-input": fault(f"{ATTENTION}.k_proj", 0.01, "noise", backward=True),
        "bf16": BF16,
        "bf16-eager": BF16 | EAGER,
        "bf16-fault": BF16 | EAGER | fault(LLAMA_MODULE, 0.05),
        "scaled": {"wrapper": "scaler"},
        "penalty": {"penalty": True},
        "penalty-fault": {"penalty": True, "weight_gradient": LLAMA_MODULE},
    }
    nans = {"nan": nan(), "infinity": nan(value="inf"), "nan-gradient": nan(ATTENTION, backward=True)}
    nans["unused-nan"] = nan() | {
        "unused_nan": "model.layers.2.mlp",
        "variables": {"NCCL_ALGO": "Ring", "TORCH_HUB_TOKEN": "sesame"},
    }
    nans["nan-weight"] = {"other_weight": f"{LLAMA_MODULE}.weight", "by": "nan"}
    nans["nan-data"] = {"architecture": "resnet", "nan_pixel_at": 2}
    nans["functional"] = nan() | {"functional": True}
    planted = (
        under(None, "llama") | under("reentrant", "llama") | under(None, "mixtral") | under(None, "resnet")
    )
    first_steps = {name: {"steps": 1, **case} for name, case in llamas.items()}
    return Cases(tmp_path_factory.mktemp("cases"), first_steps | nans | planted)


@pytest.mark.parametrize(
    ("wrapper", "architecture"), [("reentrant", "llama"), *((None, each) for each in MODULES)]
)
def test_a_fault_of_one_percent_is_named_and_losses_are_as_without_it(cases, wrapper, architecture):
    cases.check(wrapper, architecture)


@pytest.mark.parametrize(
    ("name", "baseline", "verdict", "module"),
    [
        ("token", "llama", "data", "LlamaForCausalLM"),
        ("weight", "llama", "weights", LLAMA_MODULE),
        ("other-dropout", "dropout", "randomness", "model.layers.0.self_attn"),
        ("fault-with-dropout", "dropout", "forward", f"{ATTENTION}.o_proj"),
        ("element", "llama", "forward", LLAMA_MODULE),
        ("roll", "llama", "forward", LLAMA_MODULE),
        ("parent", "eager", "forward", ATTENTION),
        ("shared-input", "llama", "backward", f"{ATTENTION}.k_proj"),
        ("bf16-fault", "bf16", "forward", LLAMA_MODULE),
        ("penalty-fault", "penalty", "backward", LLAMA_MODULE),
        ("penalty", "llama", "same", None),
        ("eager", "llama", "same", None),
        ("bf16-eager", "bf16", "same", None),
        ("bf16", "llama", "same", None),
        ("scaled", "llama", "same", None),
        ("llama-reentrant", "llama", "same", None),
        ("resnet-None", "llama", "unknown", None),
    ],
)
def test_the_verdict_is_the_first_thing_that_differs(cases, name, baseline, verdict, module):
    assert cases.blamed(name, baseline) == (verdict, module)


def test_the_errors_are_in_the_models_order(cases):
    layers = cases.numbers("llama-None-forward", "llama").layers
    at = [each.module for each in layers].index(LLAMA_MODULE)
    assert (layers[0].module, layers[-1].module) == ("model.embed_tokens", "LlamaForCausalLM")
    assert {each.forward for each in layers[:at]} == {0}
    assert [each.forward for each in layers[at : at + 2]] == [0.01, 0.01]


def test_the_first_nan_is_found_where_it_is_made(cases):
    assert cases.nonfinite("nan") == cases.nonfinite("infinity") == (3, 0, LLAMA_MODULE, "forward")
    assert cases.nonfinite("nan-gradient") == (3, 0, ATTENTION, "backward")
    assert cases.nonfinite("nan-weight") == (1, 0, LLAMA_MODULE, "weights")
    assert cases.nonfinite("nan-data") == (2, 0, None, "data")
    assert cases.nonfinite("bf16-eager") is None


def test_a_nan_that_has_done_no_harm_is_not_blamed_for_one_that_does(cases):
    assert cases.nonfinite("unused-nan") == (3, 0, LLAMA_MODULE, "forward")


def test_the_search_goes_on_after_a_transform_of_torch_func(cases):
    assert cases.nonfinite("functional") == (3, 0, LLAMA_MODULE, "forward")


def test_the_record_on_the_volume_holds_no_credential(cases):
    variables = read_layers(cases.folder / "unused-nan").ranks[0].variables
    assert variables["NCCL_ALGO"] == "Ring" and "TORCH_HUB_TOKEN" not in variables


@slow
@pytest.mark.parametrize("wrapper", ["ddp", "fsdp2"])
def test_on_two_ranks(tmp_path, wrapper):
    planted = {name: case for each in MODULES for name, case in under(wrapper, each).items()}
    one_rank = {
        "fault": fault(LLAMA_MODULE, 0.01, rank=1),
        "nan": nan(rank=1),
        "back": nan(rank=1, backward=True),
    }
    found = Cases(tmp_path, planted | {k: {**it, "wrapper": wrapper} for k, it in one_rank.items()}, nodes=2)
    for architecture in MODULES:
        found.check(wrapper, architecture)
    numbers = found.numbers("fault", f"llama-{wrapper}")
    assert (numbers.verdict, numbers.module, numbers.rank) == ("forward", LLAMA_MODULE, 1)
    assert found.nonfinite("nan") == (3, 1, LLAMA_MODULE, "forward")
    assert found.nonfinite("back") == (3, 1, LLAMA_MODULE, "backward")


@slow
def test_checkpointing_compilation_and_fp16(tmp_path):
    checkpointed = [(way, each) for way in ("reentrant", "non-reentrant") for each in MODULES]
    fp16 = {"autocast": "float16", "wrapper": "overflow", "steps": 4}
    others = {
        "llama": {},
        "compiled": {"wrapper": "compiled"},
        "compiled-function": {"wrapper": "compiled-function"},
        "compiled-token": {"wrapper": "compiled", "other_token": True},
        "overflow": fp16,
        "overflow-nan": fp16 | nan(step=4),
    }
    found = Cases(tmp_path, {k: it for each in checkpointed for k, it in under(*each).items()} | others)
    for each in checkpointed:
        found.check(*each)
    for name in ("compiled", "compiled-function"):
        numbers = found.numbers(name, "llama")
        assert (numbers.verdict, numbers.module) == ("unknown", None)
        assert "Compilation hides the layers" in numbers.note
    assert found.numbers("compiled-token", "llama").verdict == "data"
    assert found.nonfinite("overflow") is None
    assert found.blamed("overflow", "llama") == ("unknown", None)
    assert "gradients overflowed" in found.numbers("overflow", "llama").note
    assert found.nonfinite("overflow-nan") == (4, 0, LLAMA_MODULE, "forward")


@slow
def test_the_advice_for_a_compiled_model_shows_its_layers(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")
    found = Cases(tmp_path, {"sound": {}, "fault": {"wrapper": "compiled", **fault(LLAMA_MODULE, 0.01)}})
    assert found.blamed("fault", "sound") == ("forward", LLAMA_MODULE)


@slow
@pytest.mark.parametrize("architecture", MODULES)
def test_harmless_pairs_blame_nothing_and_bf16_shows_five_percent(tmp_path, architecture):
    other, module, seeds = OTHER_KERNELS[architecture], MODULES[architecture], range(2)
    variants = {
        "fp32": {},
        "again": {},
        "threads": {"threads": 2},
        "kernels": other,
        "bf16": BF16,
        "bf16-kernels": BF16 | other,
        "fault": BF16 | other | fault(module, 0.05),
    }
    sound = {"architecture": architecture, "steps": 1}
    found = Cases(
        tmp_path, {f"{k}{n}": {**sound, **it, "seed": n} for k, it in variants.items() for n in seeds}
    )
    pairs = [*((name, "fp32") for name in ("again", "threads", "kernels", "bf16")), ("bf16-kernels", "bf16")]
    for seed in seeds:
        for name, baseline in pairs:
            numbers = found.numbers(f"{name}{seed}", f"{baseline}{seed}")
            assert (name, numbers.verdict, numbers.module) == (name, "same", None)
            assert numbers.error > 0 or name in ("again", "threads")
        assert found.blamed(f"fault{seed}", f"bf16{seed}") == ("forward", module)


@slow
def test_a_pretrained_model_of_thirty_layers(tmp_path):
    sound, module = (
        {"pretrained": str(HUB / REAL_MODEL), "steps": 1, "rows": 1},
        "model.layers.17.mlp.down_proj",
    )
    variants = {"fp32": {}, "bf16": BF16, "fault": BF16 | EAGER | fault(module, 0.05)}
    found = Cases(tmp_path, {name: sound | own for name, own in variants.items()})
    assert found.blamed("bf16", "fp32") == ("same", None)
    assert found.blamed("fault", "bf16") == ("forward", module)
    assert sum(path.stat().st_size for path in found.folder.glob("bf16/explain/*")) < 2 << 20


@slow
def test_it_changes_no_loss_weight_or_compilation(tmp_path, monkeypatch):
    compiled = [f"compiled{it}" for it in ("", "-function", "-blocks", "-in-place", "-checkpoints")]
    script = " ".join(["harmless.py eager reentrant non-reentrant selective exported", *compiled])
    ordinary = run(tmp_path / "ordinary", script)
    monkeypatch.setenv("TRAINLANE_EXPLAIN_STEPS", "100")
    explained = run(tmp_path / "explained", script)
    assert explained.log() == ordinary.log()
    assert read_layers(explained.attempt).ranks[0].calls
    assert unwatched_notes(explained.attempt) == []


@slow
@pytest.mark.parametrize(("trainer", "nodes"), [("gan", 1), ("tensor_parallel", 2), ("pipeline_parallel", 2)])
def test_other_loops(tmp_path, monkeypatch, trainer, nodes):
    check_explained(tmp_path, monkeypatch, f"loops.py {trainer}", nodes=nodes)
