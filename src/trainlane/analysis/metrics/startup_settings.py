"""What a framework says about a run at start-up, where its step lines do not repeat it."""

from collections.abc import Sequence
from pathlib import Path

from trainlane.analysis.log_file import MIB, head, lines_with
from trainlane.analysis.metrics.parser import pattern

# Name, a marker that finds the line, and the expression that reads it. The first that is found counts.
_SETTINGS = [
    (name, marker, pattern(source))
    for name, marker, source in (
        ("devices", b"using world size", rb"using world size: <count>"),  # Megatron
        ("devices", b"world_size", rb"\sworld_size {2,60}: ?<count>\s*$"),  # PaddleNLP
        ("devices", b"dist_world_size=", rb"dist_world_size=<count>"),  # DeepSpeed's launcher
        ("devices", b"'device_num'", rb"^ 'device_num': <count>,"),  # MindFormers
        ("devices", b"GPU number", rb"GPU number: <count>"),  # MMEngine
        ("devices", b"Num processes", rb"Num processes: <count>"),  # Accelerate
        ("seq_len", b" seq_length .", rb" seq_length \.+ <count>"),  # Megatron
        ("seq_len", b"'seq_length'", rb"'seq_length': <count>"),  # MindFormers
        ("samples", b" global_batch_size .", rb" global_batch_size \.+ <count>"),  # Megatron
        ("samples", b"Total train batch size", rb"accumulation\) = ([\d,]{1,15})"),  # Trainers, diffusers
        ("samples", b" train_batch_size .", rb" train_batch_size \.+ <count>"),  # DeepSpeed
        ("layers", b" num_layers .", rb" num_layers \.+ <count>"),  # Megatron
        ("lora_rank", b"lora_r", rb"""\blora_r(?:ank)?['"]?(?:, "value")?[ .]{0,60}[:=]? ?<count>"""),
        ("trained_weights", b"trainable params", rb"trainable params: ([\d,]{1,24}) \|\|"),  # PEFT
        ("trained_weights", b"trainable parameters = ", rb"parameters = ([\d,]{1,24})\s*$"),  # Trainer
    )
]
_LOSS_SCALING = pattern(
    rb"fp16(?:_enabled)?\W{1,60}(?:[Tt]rue|dict\()|AmpOptimWrapper|Fp16Optimizer"
    rb"|OVERFLOW!|loss[ _]scale\W{1,4}\d\d"
)


def read_settings(paths: Sequence[Path]) -> dict[str, float]:
    """Return the settings that the logs show at their start.

    Rank 0 prints them, so the first two logs are enough: an MPI launcher's may come before it.
    """
    settings: dict[str, float] = {}
    for path in paths[:2]:
        text = head(path, 2 * MIB)
        for name, marker, field in _SETTINGS:
            found = next(filter(None, map(field.search, lines_with(text, marker))), None)
            if found and (value := int(found[1].replace(b",", b"") or 0)):
                settings.setdefault(name, value)
    return settings


def scales_loss(paths: Sequence[Path]) -> bool:
    """Return whether the logs' start shows FP16's loss scaling, under which gradients overflow."""
    return any(_LOSS_SCALING.search(head(path, 2 * MIB)) for path in (*paths[:2], *paths[2:][-1:]))
