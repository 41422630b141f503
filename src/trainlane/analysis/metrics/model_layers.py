"""The multiply-adds that one token costs in one layer: attention or its stand-in, and the MLP or experts."""

import math
from collections.abc import Callable
from typing import NamedTuple

from trainlane.analysis.metrics.model_config import ModelConfig, NotCovered


class Scores(NamedTuple):
    """Attention's products with other tokens, whose number grows with the sequence."""

    width: int
    """Multiply-adds for each key that a query sees: heads x (query and value head sizes)."""
    limit: int | None = None
    """The most keys that a query sees: a sliding window, or the top k of sparse attention."""
    chunk: int | None = None
    """A query sees only the keys of its own chunk of this length."""
    stride: int = 1
    """Tokens that are compressed into one key."""

    def mean_keys(self, seq_len: float, *, causal: bool) -> float:
        keys = seq_len / self.stride
        if self.chunk and self.chunk < keys:
            chunks, rest = divmod(keys, self.chunk)
            keys = (chunks * self.chunk**2 + rest**2) / keys
        if self.limit and self.limit < keys:
            return self.limit - self.limit**2 / (2 * keys) if causal else self.limit
        return keys / 2 if causal else keys


class Block(NamedTuple):
    weights: int
    """Those that one token is multiplied by."""
    state: int = 0
    """Multiply-adds with the recurrent state of linear attention or Mamba."""
    scores: tuple[Scores, ...] = ()


def layer_blocks(model: ModelConfig, index: int, layers: int) -> list[Block]:
    config = model.of_layer(index, layers)
    kind = _layer_kind(config, index)
    if config.get("one_block_a_layer") and kind in ("mlp", "moe"):
        return [Block(_experts(config) if kind == "moe" else _dense(config))]
    if kind in ("full_attention", "sliding_attention", "chunked_attention"):
        blocks = [_attention(config, kind, shares_kv=_shares_kv(config, index, layers))]
    elif kind == "attention_and_mamba":
        blocks = [_attention(config, "full_attention", shares_kv=False), _mamba(config)]
    elif kind in _OTHER_MIXERS:
        blocks = [_OTHER_MIXERS[kind](config)]
    else:
        raise NotCovered(f"the model has layers of the kind {kind[:60]!r}")
    if config.get("one_block_a_layer"):
        return blocks
    if _has_experts(config, index):
        return [*blocks, Block(_experts(config) + _residual_extras(config))]
    width = 2 if config.get("use_double_wide_mlp") and _shares_kv(config, index, layers) else 1
    return [*blocks, Block(width * _dense(config) + _residual_extras(config))]


_KIND_NAMES = {
    **dict.fromkeys(("attention", "global", "*", "indexed_attention", "minimax_m3_sparse"), "full_attention"),
    **dict.fromkeys(("compressed_sparse_attention", "heavily_compressed_attention"), "compressed_attention"),
    "deepseek_sparse_attention": "full_attention",
    "local": "sliding_attention",
    "M": "mamba",
    "-": "mlp",
    "E": "moe",
}


def _layer_kind(config: ModelConfig, index: int) -> str:
    stated = str(config.get("layer_types") or _implied_kind(config, index))
    if config.get("default_layer") == "compressed_attention":
        return "compressed_attention"  # its layers with a window alone have the same projections
    return (
        str(config.get("linear_layer", stated))
        if stated == "linear_attention"
        else _KIND_NAMES.get(stated, stated)
    )


def _implied_kind(config: ModelConfig, index: int) -> str:
    """Return a layer's kind from the keys that configs had before `layer_types`."""

    def unless_every(period: int, kind: str) -> str:
        return kind if period and (index + 1) % period else "full_attention"

    if kind := config.get("default_layer"):
        return str(kind)
    if (flag := config.get("attn_type_list")) is not None:
        return "full_attention" if flag else "linear_attention"
    if (flag := config.get("hybrid_layer_pattern")) is not None:
        return "sliding_attention" if flag else "full_attention"
    if numbers := config.listed("linear_attn_config.kda_layers"):
        return "linear_attention" if index + 1 in numbers else "full_attention"
    if numbers := config.listed("full_attn_idxs"):
        return "full_attention" if index in numbers else "conv"
    if config.get("linear_layer"):
        return unless_every(config.size("full_attention_interval"), "linear_attention")
    if config.get("attention_chunk_size"):
        return unless_every(config.size("no_rope_layer_interval"), "chunked_attention")
    if not config.get("sliding_window") or not config.get("use_sliding_window", True):
        return "full_attention"
    if pattern := config.get("sliding_window_pattern"):  # a period, or letters such as LLLG
        period = len(pattern) if isinstance(pattern, str) else config.size("sliding_window_pattern")
        return unless_every(period, "sliding_attention")
    return "sliding_attention" if index >= config.size("max_window_layers", 0) else "full_attention"


def _shares_kv(config: ModelConfig, index: int, layers: int) -> bool:
    return index >= layers - config.size("num_kv_shared_layers", 0)


def _attention(config: ModelConfig, kind: str, *, shares_kv: bool) -> Block:
    hidden, heads = config.size("hidden_size"), config.size("num_attention_heads")
    if config.get("kv_lora_rank") and config.get("use_mla", True):
        weights, query, value = _latent_projections(config)
    else:
        kv_heads, query, value = _head_sizes(config, kind)
        value_is_key = kind == "full_attention" and config.get("attention_k_eq_v")
        key_value = 0 if shares_kv else kv_heads * (query if value_is_key else query + value)
        weights = hidden * (heads * (query + value) + key_value)
    if gate := config.get("attn_output_gate"):
        per_head = gate == "per-head" and config.get("gating") != "per-element"
        weights += hidden * heads * (1 if per_head else value)
    scores = Scores(heads * (query + value))
    if kind == "sliding_attention":
        return Block(weights, scores=(scores._replace(limit=config.size("sliding_window", 0)),))
    if kind == "chunked_attention":
        return Block(weights, scores=(scores._replace(chunk=config.size("attention_chunk_size", 0)),))
    top_k, indexer = _indexer(config)
    return Block(weights + indexer.weights, scores=(scores._replace(limit=top_k), *indexer.scores))


def _head_sizes(config: ModelConfig, kind: str) -> tuple[int, int, int]:
    """Return the number of key and value heads, and the sizes of a query head and of a value head."""
    heads = config.size("num_attention_heads")
    kv_heads = config.size("num_key_value_heads", heads)
    query = config.size("head_dim", config.size("hidden_size") // heads)
    if config.get("multi_query") and not config.get("new_decoder_architecture"):
        kv_heads = 1
    if kind == "sliding_attention":
        ratio = config.size("sliding_kv_heads_ratio", 1)
        kv_heads = config.size("swa_num_key_value_heads", kv_heads * ratio)
    elif not config.get("per_layer_config"):
        query = config.size("global_head_dim", query)
        if config.get("attention_k_eq_v"):
            kv_heads = config.size("num_global_key_value_heads", kv_heads)
    return kv_heads, query, config.size("v_head_dim", query)


def _latent_projections(config: ModelConfig) -> tuple[int, int, int]:
    """Return the weights of multi-head latent attention, and its query and value head sizes."""
    hidden, heads, kv_rank = map(config.size, ("hidden_size", "num_attention_heads", "kv_lora_rank"))
    nope, rope, value = (config.size(f"{part}_head_dim") for part in ("qk_nope", "qk_rope", "v"))
    q_rank, q_width = config.size("q_lora_rank", 0), heads * (nope + rope)
    query = q_rank * (hidden + q_width) if q_rank else hidden * q_width
    key_value = hidden * (kv_rank + rope) + kv_rank * heads * (nope + value)
    return query + key_value + heads * value * hidden, nope + rope, value


def _indexer(config: ModelConfig) -> tuple[int | None, Block]:
    """Return how many keys sparse attention keeps, and the cost of the small attention that chooses them."""
    by_blocks = config.get("sparse_attention_config.sparse_attention_freq")
    if by_blocks or config.get("layer_types") == "minimax_m3_sparse":
        top_k = config.size("index_topk_blocks") * config.size("index_block_size")
    elif not (top_k := config.size("index_topk", config.size("indexer_budget", 0))):
        return None, Block(0)
    if config.get("indexer_types") == "shared":  # the layer reuses an earlier one's choice
        return top_k, Block(0)
    hidden, heads, size = map(config.size, ("hidden_size", "index_n_heads", "index_head_dim"))
    weights = config.size("q_lora_rank", hidden) * heads * size + hidden * (size + heads)
    stride = config.size("indexer_compress_ratio", 1) or 1
    return top_k, Block(weights, scores=(Scores(heads * size, stride=stride),))


def _compressed_attention(config: ModelConfig) -> Block:
    """Count DeepSeek-V4's attention: a short window, and keys that each stand for several tokens."""
    hidden, heads, size = map(config.size, ("hidden_size", "num_attention_heads", "head_dim"))
    q_rank, o_rank, groups = map(config.size, ("q_lora_rank", "o_lora_rank", "o_groups"))
    weights = q_rank * (hidden + heads * size) + hidden * size + o_rank * (heads * size + groups * hidden)
    window = Scores(2 * heads * size, limit=config.size("sliding_window"))
    usual = {"compressed_sparse_attention": 4, "heavily_compressed_attention": 128, "sliding_attention": 0}
    if config.get("compress_ratios") is None and str(config.get("layer_types")) not in usual:
        raise NotCovered("the model's config has no usable compress_ratios")
    stride = config.size("compress_ratios", usual.get(str(config.get("layer_types")), 0))
    if not stride:
        return Block(weights, scores=(window,))
    if stride > usual["compressed_sparse_attention"]:
        return Block(weights + 2 * hidden * size, scores=(window, Scores(window.width, stride=stride)))
    # The lightly compressed keys overlap, which doubles their projections, and an indexer chooses among them.
    index_heads, index_size, top_k = map(config.size, ("index_n_heads", "index_head_dim", "index_topk"))
    weights += 4 * hidden * (size + index_size) + index_heads * (q_rank * index_size + hidden)
    chosen = Scores(window.width, limit=top_k, stride=stride)
    return Block(weights, scores=(window, chosen, Scores(index_heads * index_size, stride=stride)))


# The delta rule reads its state for the key, writes it, and reads it for the query. Others write and read.
_DELTA_RULE_PASSES, _PLAIN_PASSES = 3, 2


def _delta_net(config: ModelConfig) -> Block:
    key_heads, key, value_heads, value = (
        config.size(f"linear_{name}")
        for name in ("num_key_heads", "key_head_dim", "num_value_heads", "value_head_dim")
    )
    weights = config.size("hidden_size") * (2 * key_heads * key + value_heads * (3 * value + 2))
    return Block(weights, _DELTA_RULE_PASSES * value_heads * key * value)


def _kimi_delta(config: ModelConfig) -> Block:
    hidden = config.size("hidden_size")
    heads = config.size("linear_num_heads", config.size("num_attention_heads"))
    size = config.size("linear_head_dim", 0) or config.size("head_dim")
    gate = hidden * heads * size if config.get("no_kda_lora") else size * (hidden + heads * size)
    return Block(hidden * heads * (4 * size + 1) + 2 * gate, _DELTA_RULE_PASSES * heads * size * size)


def _lightning(config: ModelConfig) -> Block:
    hidden, heads = config.size("hidden_size"), config.size("num_attention_heads")
    size = config.size("head_dim", hidden // heads)
    return Block(5 * hidden * heads * size, _PLAIN_PASSES * heads * size * size)


def _mamba(config: ModelConfig) -> Block:
    hidden, heads, state = map(config.size, ("hidden_size", "mamba_num_heads", "ssm_state_size"))
    inner = config.size("mamba_d_ssm", heads * config.size("mamba_head_dim", 0))
    inner = inner or hidden * config.size("mamba_expand")
    weights = hidden * (3 * inner + 2 * config.size("mamba_n_groups") * state + heads)
    return Block(weights, _PLAIN_PASSES * inner * state)


_OTHER_MIXERS: dict[str, Callable[[ModelConfig], Block]] = {
    "compressed_attention": _compressed_attention,
    "conv": lambda config: Block(4 * config.size("hidden_size") ** 2),
    "delta_net": _delta_net,
    "kimi_delta": _kimi_delta,
    "lightning": _lightning,
    "mamba": _mamba,
}


def _matrices(config: ModelConfig) -> int:
    return 2 if config.get("plain_mlp") else 3


def _dense(config: ModelConfig) -> int:
    hidden = config.size("hidden_size")
    implied = config.size("expansion_ratio", 4) * hidden if config.get("plain_mlp") else None
    width = config.size("dense_intermediate_size", 0) or config.size("intermediate_size", implied)
    if config.get("model_type") == "qwen":  # the first Qwen counts the gate and the up projection together
        width //= 2
    if config.get("block_auto_adjust_ff_dim"):  # LFM2, as the first Llama did
        factor, multiple = config.get("block_ffn_dim_multiplier", 1), config.size("block_multiple_of")
        if not isinstance(factor, int | float) or not 0 < factor < 100:
            raise NotCovered("the model's config has no usable block_ffn_dim_multiplier")
        width = math.ceil(int(factor * (2 * width // 3)) / multiple) * multiple
    return _matrices(config) * hidden * width


def _has_experts(config: ModelConfig, index: int) -> bool:
    if config.size("num_experts", 0) < 2:
        if config.mentions("expert"):
            raise NotCovered("the model's experts are described in keys that are not known")
        return False
    if not config.get("enable_moe_block", True):
        return False
    if kind := config.get("mlp_layer_types"):
        if not isinstance(kind, str):
            raise NotCovered("the model's config has no usable mlp_layer_types")
        return kind != "dense"
    if numbers := config.listed("moe_layers"):
        return index in numbers
    last = index if config.get("moe_layer_end_index") == -1 else config.size("moe_layer_end_index", index)
    return (
        config.size("first_k_dense_replace", 0) <= index <= last
        and index not in config.listed("mlp_only_layers")
        and (index + 1) % (config.size("decoder_sparse_step", 1) or 1) == 0
        and index % (config.size("moe_layer_freq", 1) or 1) == 0
    )


def _experts(config: ModelConfig) -> int:
    """Return the weights of the router, the experts that it chooses and the shared experts."""
    hidden = config.size("hidden_size")
    expert = config.size("moe_intermediate_size", 0) or config.size("intermediate_size")
    if one_shared := config.size("moe_shared_expert_intermediate_size", 0):
        shared = one_shared * config.size("num_shared_experts", 1)
    elif config.get("enable_moe_block"):  # Gemma 4 keeps its dense MLP beside the experts
        shared = config.size("intermediate_size")
    else:
        shared = config.size("shared_expert_intermediate_size", config.size("num_shared_experts", 0) * expert)
    latent = config.size("moe_latent_size", 0)  # the chosen experts work in this narrower space
    chosen = (latent or hidden) * expert * config.size("num_experts_per_tok")
    return _matrices(config) * (chosen + hidden * shared) + hidden * (config.size("num_experts") + 2 * latent)


def _residual_extras(config: ModelConfig) -> int:
    """Return the weights of Gemma's per-layer inputs and low-rank residual, and Qwen's hyper-connections."""
    width = 3 * config.size("hidden_size_per_layer_input", 0) + 2 * config.size("laurel_rank", 0)
    width += 4 * config.size("hc_count", 0) * config.size("hc_lowrank", 0)
    return config.size("hidden_size") * width
