"""Stands in for the library of this name, so that `reference` needs only PyTorch and no download."""

from types import SimpleNamespace

from torch import nn

AutoTokenizer = None


class AutoModelForCausalLM(nn.Sequential):
    config = SimpleNamespace(vocab_size=256)

    @classmethod
    def from_pretrained(cls, folder):
        return cls(nn.Embedding(256, 64), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 256))

    def forward(self, input_ids, labels, use_cache):
        logits = super().forward(input_ids[:, :-1])
        return SimpleNamespace(
            loss=nn.functional.cross_entropy(logits.flatten(0, 1), labels[:, 1:].flatten())
        )
