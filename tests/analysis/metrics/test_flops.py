"""The FLOPs formula against published results of PaLM, llm-foundry, torchtitan and Megatron-Bridge."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.logs import json_lines, write_logs
from trainlane.analysis.metrics.api import collect_logs
from trainlane.analysis.metrics.flops import shape_of
from trainlane.analysis.metrics.model_config import NotCovered
from trainlane.analysis.metrics.model_layers import Scores


def decoder(model_type, *sizes, **more):
    names = (
        "num_hidden_layers hidden_size num_attention_heads num_key_value_heads intermediate_size vocab_size"
    )
    return {"model_type": model_type, **dict(zip(names.split(), sizes, strict=True)), **more}


def mpt(layers, hidden, heads):
    sizes = {
        "n_layers": layers,
        "d_model": hidden,
        "n_heads": heads,
        "expansion_ratio": 4,
        "vocab_size": 50368,
    }
    return {"model_type": "mpt", **sizes}


PALM = decoder("palm", 118, 18432, 48, 1, 73728, 256000, head_dim=256)
LLAMA_8B = decoder("llama", 32, 4096, 32, 8, 14336, 128256)
NEW_TYPE = LLAMA_8B | {"model_type": "new", "hidden_act": "silu", "rope_theta": 1e6, "eos_token_id": 2}
LLAMA_70B = decoder("llama", 80, 8192, 64, 8, 28672, 32000)
LLAMA_405B = decoder("llama", 126, 16384, 128, 8, 53248, 128256)
QWEN_MOE = decoder("qwen3_moe", 48, 2048, 32, 4, 6144, 151936, head_dim=128, hidden_act="silu") | {
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
    "sliding_window": None,
}
DEEPSEEK = decoder("deepseek_v3", 61, 7168, 128, 128, 18432, 129280, hidden_act="silu") | {
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048,
    "first_k_dense_replace": 3,
    "num_nextn_predict_layers": 1,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}


@pytest.mark.parametrize(
    ("config", "mtp", "seq_len", "attention", "flops", "tokens_per_device", "published_tflops"),
    [
        (PALM, 0, 2048, "full", 3_277_760_495_616, 238_300 / 6144, 0.462 * 275),
        (mpt(32, 4096, 32), 0, 2048, "full", 43_113_775_104, 37_130 / 8, 0.6423 * 312),
        (mpt(48, 7168, 56), 0, 2048, "full", 188_191_997_952, 1_083_366 / 512, 0.4027 * 989),
        (LLAMA_70B, 0, 4096, "full", 444_491_366_400, 353, 0.505 * 312),
        (LLAMA_8B, 0, 8192, "causal", 51_470_401_536, 14_451, 744),
        (LLAMA_405B, 0, 8192, "causal", 2_523_955_986_432, 1048, 2646),
        (QWEN_MOE, 0, 4096, "causal", 23_081_779_200, 44_544, 1029),
        (DEEPSEEK, 0, 4096, "causal", 250_449_887_232, 3848, 961),
        (DEEPSEEK, 1, 4096, "causal", 260_641_652_736, 2139, 557),
    ],
)
def test_published_cases(config, mtp, seq_len, attention, flops, tokens_per_device, published_tflops):
    ours = shape_of(config, mtp).flops_per_token(seq_len, attention)
    assert ours == flops
    assert ours * tokens_per_device / 1e12 == pytest.approx(published_tflops, rel=0.005)


def test_old_torchtitan_differs_only_by_counting_the_input_embedding():
    ours = shape_of(LLAMA_8B).flops_per_token(8192, "full")
    assert ours == 57_912_852_480
    assert (ours + 6 * 4096 * 128256) * 2904 / 312e12 == pytest.approx(0.568, rel=0.005)


def test_mixtral_has_its_published_active_weights():
    mixtral = decoder("mixtral", 32, 4096, 32, 8, 14336, 32000, num_local_experts=8, num_experts_per_tok=2)
    assert shape_of(mixtral).weights + 4096 * 32000 == pytest.approx(12.9e9, rel=0.005)


@pytest.fixture
def collect(tmp_path):
    def run(config=LLAMA_8B, start="", peak=989, **fields):
        (tmp_path / "config.json").write_text(json.dumps(config))
        log = start + json_lines(3, **{"tokens_per_s": 8 * 14_451, "seq_len": 8192, **fields})
        peaks = {"bf16": peak} if peak else {}
        return collect_logs(
            write_logs(tmp_path, log), devices=8, model_config=tmp_path / "config.json", peak_tflops=peaks
        )

    return run


def test_mfu_comes_with_its_convention_and_peak(collect):
    summary = collect().summary
    assert (summary["tflops_per_device"], summary["mfu"]) == pytest.approx((743.8, 743.8 / 989), rel=1e-4)
    assert (summary["flops_convention"], summary["peak_precision"]) == ("causal", "bf16")


@pytest.mark.parametrize(("peak", "reason"), [(None, "peak is not known"), (312, "above the bf16 peak")])
def test_without_a_fitting_peak_there_is_no_mfu(collect, peak, reason):
    result = collect(peak=peak)
    assert ("tflops_per_device" in result.summary, "mfu" in result.summary) == (True, False)
    assert reason in result.notes[0]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"config": LLAMA_8B | {"layer_types": ["linear_attention"] * 32}}, "linear_attention"),
        ({"config": LLAMA_8B | {"layer_types": ["sliding_attention"]}}, "layers of the kind"),
        ({"config": LLAMA_8B | {"expert_count": 64}}, "experts"),
        ({"config": LLAMA_8B | {"mamba_d_state": 16}}, "mamba_d_state"),
        ({"config": LLAMA_8B | {"model_type": "bert"}}, "gated"),
        ({"config": DEEPSEEK | {"model_type": "bailing_hybrid"}}, "without short_conv_kernel_size"),
        ({"config": NEW_TYPE | {"passes": 4}}, "neither are its keys passes"),
        ({"config": NEW_TYPE | {"use_mlp": False}}, "neither are its keys use_mlp"),
        ({"config": NEW_TYPE | {"sliding_window": 512}}, "which layers"),
        ({"config": LLAMA_8B | {"num_hidden_layers": 10**9}}, "layers"),
        ({"config": LLAMA_8B | {"num_attention_heads": 0}}, "num_attention_heads"),
        ({"config": []}, "no JSON object"),
        ({"start": "trainable params: 4,194,304 || all params: 8,034,455,552\n"}, "LoRA"),
        ({"start": "settings: {'lora_rank': 4, 'seed': 1}\n"}, "LoRA"),
        ({"start": "  lora_rank ...... 16\n"}, "LoRA"),
        ({"start": "  num_layers ......... 4\n"}, "the run has 4 layers"),
        ({"seq_len": None}, "give seq_len"),
    ],
)
def test_what_the_formula_does_not_cover_has_no_metric(collect, options, reason):
    result = collect(**options)
    assert not {"tflops_per_device", "mfu"} & result.summary.keys()
    assert reason in result.notes[0]


@pytest.mark.parametrize(
    ("scores", "sees"),
    [
        (Scores(1), lambda query, key: True),
        (Scores(1, limit=200), lambda query, key: query - key < 200),
        (Scores(1, limit=5000), lambda query, key: True),
        (Scores(1, chunk=256), lambda query, key: query // 256 == key // 256),
        (Scores(1, stride=2), lambda query, key: key % 2 == 1),
    ],
)
def test_the_keys_that_a_query_sees_are_those_of_its_causal_mask(scores, sees):
    counted = sum(sees(query, key) for query in range(600) for key in range(query + 1)) / 600
    assert scores.mean_keys(600, causal=True) == pytest.approx(counted, rel=0.005)


@pytest.mark.parametrize(
    ("keys", "sliding"),
    [
        ({"model_type": "mistral"}, range(6)),
        ({"model_type": "gemma2"}, [0, 2, 4]),
        ({"model_type": "gemma3_text"}, range(5)),
        ({"model_type": "exaone4", "sliding_window_pattern": "LLG"}, [0, 1, 3, 4]),
        ({"model_type": "qwen2"}, []),
        ({"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 4}, [4, 5]),
        ({"model_type": "mistral", "sliding_window": None}, []),
    ],
)
def test_the_layers_with_a_window_follow_from_older_keys(keys, sliding):
    shape = shape_of(LLAMA_8B | {"num_hidden_layers": 6, "sliding_window": 512} | keys)
    limits = [scores.limit for block in shape.blocks for scores in block.scores]
    assert limits == [512 if layer in sliding else None for layer in range(6)]


@pytest.mark.parametrize(
    "keys",
    [
        {"n_shared_experts": 2},
        {"num_shared_experts": 2},
        {"moe_num_shared_experts": 2},
        {"num_shared_expert": [2] * 48},
        {"shared_expert_intermediate_size": 1536},
        {"shared_intermediate_size": 1536},
        {"num_shared_experts": 2, "moe_shared_expert_intermediate_size": 768},
    ],
)
def test_shared_experts_count_under_each_of_their_keys(keys):
    assert shape_of(QWEN_MOE | keys).weights - shape_of(QWEN_MOE).weights == 48 * 3 * 2048 * 1536


def test_only_full_attention_grows_with_the_sequence():
    linear = {
        f"linear_{name}": 16
        for name in ("num_key_heads", "key_head_dim", "num_value_heads", "value_head_dim")
    }
    hybrid = shape_of(LLAMA_8B | linear | {"model_type": "qwen3_5_text", "head_dim": 128})
    assert hybrid.flops_per_token(3) - hybrid.flops_per_token(2) == 8 * 3 * 32 * 256
    sparse = shape_of(DEEPSEEK | {"index_topk": 2048, "index_n_heads": 64, "index_head_dim": 128})
    growth = sparse.flops_per_token(8192, "full") - sparse.flops_per_token(8191, "full")
    assert growth == 61 * 6 * 64 * 128  # the indexer alone


@pytest.mark.parametrize(
    ("config", "note"),
    [
        (LLAMA_8B | {"vision_config": {"depth": 32}}, "only the language model"),
        ({"model_type": "llava", "text_config": LLAMA_8B}, "only the language model"),
        ({"model_type": "internvl_chat", "llm_config": LLAMA_8B}, "only the language model"),
        (NEW_TYPE, "counted as a standard decoder"),
    ],
)
def test_a_count_that_leaves_out_or_assumes_something_says_so(collect, config, note):
    result = collect(config)
    assert result.summary["flops_per_token"] == 51_470_401_536
    assert note in result.notes[0]


@pytest.mark.parametrize(
    ("start", "logged"),
    [
        ("  bf16 ........ True\n  fp16 ........ False\n  fp8 ........ None\n", None),
        ("  bf16 ........ True\n  fp8 ........ hybrid\n", "fp8"),
        ("bf16=False,\nfp16=True,\n", "fp16"),
        ("Mixed precision type: fp16\n", "fp16"),
        ("[INFO] - fp16                :True\n", "fp16"),
        ("[titan] INFO - Float8 tensorwise scaled training active\n", "fp8"),
        ("Process rank: 0, compute dtype: torch.float32\n", "fp32"),
    ],
)
def test_the_peak_is_that_of_the_precision_in_the_log(collect, start, logged):
    assert collect(start=start).summary["peak_precision"] == (logged or "bf16")


ODD_VALUES = st.sampled_from(
    [None, True, 0, -1, 1, 3, 1.5, "x", [], [0] * 61, [[1]] * 61, {}, {"0": 1}, 2**40]
)
KEYS = [
    *DEEPSEEK,
    "layer_types",
    "moe_layer_freq",
    "sliding_window",
    "per_layer_config",
    "text_config",
    "index_topk",
]
TYPES = ["deepseek_v3", "deepseek_v4", "gemma4", "kimi_linear", "lfm2", "llama4", "nemotron_h", "new"]


@given(st.sampled_from(TYPES), st.dictionaries(st.sampled_from(KEYS), ODD_VALUES, max_size=3))
def test_any_config_is_counted_or_refused(model_type, keys):
    try:
        flops = shape_of(DEEPSEEK | {"model_type": model_type} | keys).flops_per_token(4096)
    except NotCovered:
        return
    assert flops > 0


def test_every_reported_case(shared):
    folder = shared / "cases"
    cases = [case for case in json.loads((folder / "expected.json").read_text()) if case["kind"] == "mfu"]
    assert len(cases) >= 8
    for case in cases:
        found = collect_logs([folder / case["log"]], devices=1, model_config=folder / case["file"])
        flops, key = found.summary.get("flops_per_token"), "summary.flops_per_token"
        if flops is None:
            assert case.get("or_absent"), case["file"]
            assert found.notes[0].startswith("no TFLOP/s")
            continue
        assert flops == pytest.approx(case["expect"].get(key, flops), rel=case.get("tolerance", 0.005))
        assert flops >= case.get("at_least", {}).get(key, 1)
        assert flops != pytest.approx(case.get("differs_from", {}).get(key, 0), rel=0.005)
