"""Model FLOPs per trained token, from a Hugging Face `config.json`.

Only matrix multiplications count: 2 FLOPs a multiply-add, and a backward pass of twice the forward one.
Recomputation, the input embedding, norms and biases do not count. The output head does, tied or not.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from trainlane.analysis.log_file import MIB
from trainlane.analysis.metrics.model_config import ModelConfig, NotCovered, language_model
from trainlane.analysis.metrics.model_layers import Block, layer_blocks

Attention = Literal["causal", "full"]

_FLOPS_PER_MULTIPLY_ADD = 6  # forward and backward
_MAX_LAYERS = 1000


class Shape(NamedTuple):
    layers: int
    blocks: list[Block]
    notes: list[str]
    """What the count leaves out or assumes."""

    @property
    def weights(self) -> int:
        """Return the number of weights that one token is multiplied by."""
        return sum(block.weights for block in self.blocks)

    def flops_per_token(
        self, seq_len: float, attention: Attention = "causal", adapter_weights: int = 0
    ) -> float:
        """With LoRA's `adapter_weights`, the model's own have no gradient, which is a third of their work."""
        scores = (scores for block in self.blocks for scores in block.scores)
        with_keys = sum(each.width * each.mean_keys(seq_len, causal=attention == "causal") for each in scores)
        with_state = sum(block.state for block in self.blocks)
        with_weights = self.weights * 2 / 3 + adapter_weights if adapter_weights else self.weights
        return _FLOPS_PER_MULTIPLY_ADD * (with_weights + with_state + with_keys)


def read_shape(path: Path) -> Shape:
    try:
        with path.open("rb") as file:
            document = json.loads(file.read(16 * MIB))
    except (OSError, ValueError, RecursionError) as error:
        raise NotCovered(f"{path} cannot be read as JSON: {error}") from error
    if not isinstance(document, dict):
        raise NotCovered(f"{path} is no JSON object")
    return shape_of(document)


def shape_of(document: Mapping[str, Any], mtp_layers: int = 0) -> Shape:
    """Count a model's layers and output head, or raise NotCovered.

    `mtp_layers` are the multi-token-prediction layers that are trained; a config lists them either way.
    """
    config, notes = language_model(document)
    layers, hidden = _layer_count(config), config.size("hidden_size")
    by_layer = [layer_blocks(config, index, layers) for index in range(layers)]
    head = Block(config.size("word_embed_proj_dim", hidden) * config.size("vocab_size"))
    prediction_layer = [*by_layer[-1], Block(2 * hidden * hidden), head]
    blocks = [block for layer in by_layer for block in layer]
    return Shape(layers, [*blocks, head, *prediction_layer * mtp_layers], notes)


def _layer_count(config: ModelConfig) -> int:
    layers = config.size("num_hidden_layers", len(config.listed("layer_types")) or None)
    if not 0 < layers <= _MAX_LAYERS:
        raise NotCovered(f"the model's config has {layers} layers, and 1 to {_MAX_LAYERS} can be counted")
    return layers
