"""The findings that a log states in words: operators that run on the CPU, and steps that are all skipped."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from trainlane.analysis.log_file import MIB, head, lines_with_any, tail
from trainlane.analysis.metrics.parser import pattern
from trainlane.analysis.metrics.rules import LogFinding

_FALLBACK_MARKERS = (b"fall back to", b"fallback to", b"allback from", b"falling back to", b"will fallback")
_FALLBACK = re.compile(rb"(?i)fall(?:ing)? ?back (?:from \w+ )?to (?:run on )?(?:the )?cpu")
_OPERATOR = re.compile(rb"""(?i)(?:operator|op) ['"]?(\w{1,40}::[\w.]{0,80}\w)""")
_MOST_OPERATORS = 10
# DeepSpeed, apex and fairseq say to what they lower the loss scale when a step overflows.
_LOWERED_SCALE = pattern(rb"(?:reducing(?: loss scale)? to|setting loss scale to:) <number>")
_DEEPSPEED_COUNTS = pattern(rb"\bstep=<count>, skipped=<count>")
_MEGATRON_COUNTS = pattern(rb"iteration +<count> ?/.*number of skipped iterations: +<count>")
MOST_SKIPPED = 40  # steps in a row: a scale that is halved at each falls from 2**32 to 1 in fewer
_OVERFLOWS = 10
_LAST_LINES = 30


def warning_findings(paths: Sequence[Path]) -> Iterator[LogFinding]:
    """Read both ends of the first and the last logs. Only an operator's first call warns."""
    chosen = list(dict.fromkeys([*paths[:2], *paths[-1:]]))
    ends = [tail(path, MIB) for path in chosen]
    texts = [
        end if whole else head(path, 4 * MIB) + end for path, (end, whole) in zip(chosen, ends, strict=True)
    ]
    if message := _cpu_fallback([line for text in texts for line in lines_with_any(text, _FALLBACK_MARKERS)]):
        yield LogFinding(kind="cpu-fallback", message=message)
    if how := next(filter(None, (_all_skipped(end) for end, _ in ends)), None):
        message = f"every step is skipped for an overflow, so the weights do not change: {how}; try bf16"
        yield LogFinding(kind="no-learning", message=message)


def _cpu_fallback(lines: Sequence[bytes]) -> str | None:
    said = [line for line in lines if _FALLBACK.search(line) and b"Error:" not in line]
    names = list(dict.fromkeys(name.decode() for line in said for name in _OPERATOR.findall(line)))
    if names:
        more = f" and {len(names) - _MOST_OPERATORS} more" if len(names) > _MOST_OPERATORS else ""
        listed = ", ".join(names[:_MOST_OPERATORS])
        return f"the chip's PyTorch lacks these operators, and runs them on the CPU: {listed}{more}"
    if any(b"Aten Op fallback" in line for line in said):
        return (
            "the chip's PyTorch runs an operator on the CPU; with PYTORCH_DEBUG_XPU_FALLBACK=1 it says which"
        )
    return None


def _all_skipped(end: bytes) -> str | None:
    lines = lines_with_any(end, (b"skipped", b"loss scale"))
    for counts, are_totals in ((_DEEPSPEED_COUNTS, True), (_MEGATRON_COUNTS, False)):
        skipped = {int(found[1]): int(found[2]) for found in map(counts.search, lines) if found}
        steps, in_a_row = list(skipped), 0
        for before, step in reversed(list(zip([0, *steps], steps, strict=False))):
            if step <= before or skipped[step] - are_totals * skipped.get(before, 0) != step - before:
                break
            in_a_row += step - before
        if skipped:
            return f"the last {in_a_row} were" if in_a_row >= MOST_SKIPPED else None
    scales = [float(found[1]) for found in map(_LOWERED_SCALE.search, lines) if found][-_OVERFLOWS:]
    is_recent = _LOWERED_SCALE.search(b"\n".join(end.rsplit(b"\n", _LAST_LINES)[-_LAST_LINES:]))
    if is_recent and len(scales) == _OVERFLOWS and max(scales) <= 1:
        return f"the loss scale has fallen to {scales[-1]:g}"
    return None
