"""Reading a Hugging Face `config.json`, whichever of the many names it uses for each size."""

import re
from collections import ChainMap
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

_FAMILIES_FILE = Path(__file__).with_name("model_families.yaml")
_LANGUAGE_PARTS = ("thinker_config", "text_config", "llm_config", "language_config")
_OTHER_TOWERS = re.compile(r"(vision|audio)_config|visual$|mm_vision_tower|img_processor|audio_processor")
_NESTED = ("attn_config", "ffn_config", "linear_attn_config", "sparse_attention_config")

# Our name for a size: the other keys that hold it.
_ALIASES = {
    "num_hidden_layers": "n_layers n_layer num_layers",
    "hidden_size": "d_model n_embd n_embed",
    "num_attention_heads": "n_heads n_head num_heads",
    "intermediate_size": "n_inner ffn_dim ffn_hidden_size ffn_config.ffn_hidden_size block_ff_dim",
    "dense_intermediate_size": "intermediate_size_mlp",
    "num_key_value_heads": "multi_query_group_num num_kv_heads attn_config.kv_n_heads",
    "head_dim": "kv_channels attention_head_dim",
    "vocab_size": "padded_vocab_size",
    "num_experts": "num_local_experts n_routed_experts moe_num_experts ffn_config.moe_num_experts",
    "num_experts_per_tok": "num_experts_per_token experts_per_token moe_k moe_topk moe_top_k top_k_experts "
    "ffn_config.moe_top_k",
    "num_shared_experts": "n_shared_experts moe_num_shared_experts num_shared_expert",
    "shared_expert_intermediate_size": "shared_intermediate_size share_expert_dim",
    "first_k_dense_replace": "num_dense_layers moe_layer_start_index",
    "decoder_sparse_step": "interleave_moe_layer_step moe_layer_interval",
    "layer_types": "layers_block_type attention_layers hybrid_override_pattern",
    "sliding_window": "window_size",
    "sliding_window_pattern": "_sliding_window_pattern global_attn_every_n_layers",
    "full_attention_interval": "layer_group_size",
    "attn_output_gate": "attention_output_gate",
    "linear_num_heads": "linear_attn_config.num_heads",
    "linear_head_dim": "linear_attn_config.head_dim",
    "index_n_heads": "indexer_n_heads sparse_attention_config.sparse_num_index_heads",
    "index_head_dim": "indexer_head_dim sparse_attention_config.sparse_index_dim",
    "index_topk_blocks": "sparse_attention_config.sparse_topk_blocks",
    "index_block_size": "sparse_attention_config.sparse_block_size",
    "mamba_num_heads": "mamba_n_heads",
    "ssm_state_size": "mamba_d_state",
    "mamba_n_groups": "n_groups",
}
# The keys of a standard decoder, which mean the same in every model. An unknown type may have no others.
_STANDARD = (
    "num_hidden_layers hidden_size num_attention_heads num_key_value_heads head_dim vocab_size "
    "intermediate_size hidden_act hidden_activation q_lora_rank kv_lora_rank qk_nope_head_dim "
    "qk_rope_head_dim qk_head_dim v_head_dim num_experts num_experts_per_tok moe_intermediate_size "
    "num_shared_experts first_k_dense_replace shared_expert_intermediate_size "
    "moe_shared_expert_intermediate_size decoder_sparse_step moe_layer_freq mlp_only_layers mlp_layer_types "
    "layer_types sliding_window use_sliding_window max_window_layers"
)
# Keys that change no matrix product: bookkeeping, generation, positions, norms, routing and scaling.
_HARMLESS = re.compile(
    r"^_|_token(_ids?|_index)?$|dropout|pdrop|(^|_)eps(ilon)?$|(^|_)m?rope|rotary|bias$|dtype|_version$|^init"
    r"|aux_loss|loss_coef|scal(e|ing)(_factor)?$|_multiplier$|softcapping|^tie_|^output_|^return_|_penalty$|jitter"
    r"|(^|_)(max|min)_(length|position_embeddings|seq_len|sequence_length)$|^seq_(length|aux)$|qk_(layer)?norm"
    r"|^(architectures|model_type|auto_map|use_cache|id2label|label2id|problem_type|quantization_config|ep_size"
    r"|pretraining_tp|chunk_size_feed_forward|is_decoder|is_encoder_decoder|n_group|topk_group|topk_method"
    r"|scoring_func|score_function|norm_topk_prob|num_nextn_predict_layers|attn_implementation|swiglu_limit"
    r"|do_sample|early_stopping|num_beams|num_beam_groups|num_return_sequences|temperature|top_k|top_p|typical_p"
    r"|torchscript|use_bfloat16|pruned_heads|tf_legacy_loss|remove_invalid_values|\w*no_repeat_ngram_size)$"
)
# Keys that reshape even a known type, when code that comes with the model reads them.
_RESHAPING = re.compile(
    r"loop|recurren|ut_steps|routed_expert_hidden|mla_use_output_gate|full_rank_gate|^use_cla$|ple_layer_ids"
    r"|cross_attention|block_configs|peft_type"
)
_RECURRENT = re.compile(r"mamba|state_size|^linear_(attn|num)|full_attention_interval|attn_type_list")
_LISTS_OF_LAYER_NUMBERS = ("mlp_only_layers", "moe_layers", "full_attn_idxs", "linear_attn_config.kda_layers")


class NotCovered(Exception):
    """FLOPs cannot be counted for this model or run. The message says why."""


class ModelConfig:
    """The keys of a language model, with its type's defaults and traits behind them."""

    def __init__(self, keys: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        self._keys, self._defaults = keys, defaults

    def get(self, name: str, default: Any = None) -> Any:
        """Return a key's value under any of its names. An explicit null switches a default off."""
        values = [self._keys[key] for key in _names(name) if key in self._keys]
        values = values or [self._defaults.get(name)]
        return next((value for value in values if value is not None), default)

    def size(self, name: str, default: int | None = None) -> int:
        """Return a whole number, which must be positive unless the key is optional."""
        value = self.get(name, default)
        if type(value) is not int or not (1 if default is None else 0) <= value < 2**32:
            raise NotCovered(f"the model's config has no usable {name}")
        return value

    def listed(self, name: str) -> list[Any]:
        value = self.get(name)
        return value if isinstance(value, list) else []

    def mentions(self, word: str) -> bool:
        """Return whether a key whose name holds `word` is set to a number above 1."""
        return any(word in key and type(value) is int and value > 1 for key, value in self._keys.items())

    def of_layer(self, index: int, layers: int) -> "ModelConfig":
        """Return the config as one layer sees it: its own entry of each list by layer, and its overrides."""
        own: dict[str, Any] = {}
        for key, value in self._keys.items():
            by_layer = isinstance(value, list) or (
                key == "hybrid_override_pattern" and isinstance(value, str)
            )
            if by_layer and key not in _LISTS_OF_LAYER_NUMBERS and len(value) >= layers:
                own[key] = value[index]
                if key == "moe_layer_freq":  # as a list it flags the layers, and as a number it is a period
                    own |= {key: 1, "mlp_layer_types": "sparse" if value[index] else "dense"}
        if "num_attention_heads_per_layer" in own:
            own["num_attention_heads"] = own["num_attention_heads_per_layer"]
        overrides = self._keys.get("per_layer_config")
        for number, keys in overrides.items() if isinstance(overrides, dict) else ():
            if str(number).lstrip("0") == str(index).lstrip("0") and isinstance(keys, dict):
                own |= keys
        return ModelConfig(ChainMap(own, dict(self._keys)), self._defaults)


def language_model(document: Mapping[str, Any]) -> tuple[ModelConfig, list[str]]:
    """Return the config of the language model, and notes on what the count leaves out or assumes."""
    keys, notes = dict(document), []
    counted, refused = _families()
    if reason := refused.get(str(keys.get("model_type"))):
        raise NotCovered(f"the model has {reason}")
    if keys.get("is_encoder_decoder"):
        raise NotCovered("the model has an encoder and a decoder")
    if keys.get("peft_type"):
        raise NotCovered("the model is an adapter")
    if any(value and (key in _LANGUAGE_PARTS or _OTHER_TOWERS.match(key)) for key, value in keys.items()):
        notes.append("TFLOP/s and MFU count only the language model, not its vision or audio tower")
    for part in _LANGUAGE_PARTS:
        if isinstance(keys.get(part), dict):
            keys = {"model_type": keys.get("model_type"), **keys[part]}
    keys = {key: value for key, value in keys.items() if not _OTHER_TOWERS.match(key)}
    model_type = str(keys.get("model_type"))
    defaults = counted.get(model_type, counted.get(model_type.removesuffix("_text")))
    if defaults is None:
        _check_standard_decoder(keys, model_type)
        notes.append(f"the model type {model_type!r} is not known, so it was counted as a standard decoder")
    elif (needed := defaults.get("needs_key")) and needed not in keys:
        raise NotCovered(f"a {model_type!r} model without {needed} has layers that are not known")
    elif reshaping := _reshaping_keys(keys, defaults):
        raise NotCovered(f"the model's config has keys that are not understood: {', '.join(reshaping[:5])}")
    for name in _NESTED:
        if isinstance(keys.get(name), dict):
            keys |= {f"{name}.{key}": value for key, value in keys[name].items()}
    return ModelConfig(keys, defaults or {}), notes


def _reshaping_keys(keys: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
    """Return the keys that describe parts which a model of this known type does not have."""
    is_hybrid = "linear_layer" in defaults or "default_layer" in defaults
    return [
        key
        for key, value in keys.items()
        if value and (_RESHAPING.search(key) or (_RECURRENT.search(key) and not is_hybrid))
    ]


def _check_standard_decoder(keys: Mapping[str, Any], model_type: str) -> None:
    """Refuse a type that we do not know, unless its keys leave no doubt about its shape."""
    standard = {key for name in _STANDARD.split() for key in _names(name)}
    others = [key for key, value in keys.items() if value is not None and key not in standard]
    if unknown := [key for key in others if not _HARMLESS.search(key)]:
        raise NotCovered(
            f"the model type {model_type!r} is not known, and neither are its keys {', '.join(unknown[:5])}"
        )
    if str(keys.get("hidden_act") or keys.get("hidden_activation")) not in (
        "silu",
        "swiglu",
        "swish",
        "geglu",
    ):
        raise NotCovered(f"it is not known whether the MLP of a {model_type!r} model is gated")
    config = ModelConfig(keys, {})
    if (
        config.get("sliding_window")
        and config.get("use_sliding_window", True)
        and not config.get("layer_types")
    ):
        raise NotCovered(f"it is not known which layers of a {model_type!r} model have the sliding window")


@cache
def _names(name: str) -> tuple[str, ...]:
    return (name, *_ALIASES.get(name, "").split())


@cache
def _families() -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    """Return each counted type's defaults, and each refused type's reason."""
    import yaml  # only a run with a model's config pays for it

    document = yaml.safe_load(_FAMILIES_FILE.read_bytes())
    counted: dict[str, dict[str, Any]] = {}
    for entry in document["counted"]:
        for model_type in entry.pop("types"):
            counted.setdefault(model_type, {}).update(entry)
    return counted, document["refused"]
