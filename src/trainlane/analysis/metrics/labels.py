"""What the words beside the numbers of an unknown trainer's line mean."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from trainlane.analysis.metrics.parser import step_seconds

# The training's own loss, its main term, its running mean, then one with a name, which may be a part of it.
_LOSSES = [
    re.compile(source)
    for source in (
        r"(?:(?:train|training|trn|tr|step|batch|iter|total|global)_)*loss(?:_train|_step|_total|_value)*",
        r"(?:(?:train|training|step|batch|total)_)*(?:(?:lm|main|task)_loss|loss_(?:lm|main|task))(?:_step)?",
        r"(?:(?:train|training|avg|avr|average|mean|running|smooth|smoothed|epoch)_)+loss|(?:train_)?loss_(?:avg|epoch)",
        r"train(?:ing)?_\w+_loss(?:_step)?",
        r"\w+_loss(?:_step)?|loss_[a-z\d]{1,12}",
    )
]
PLAIN_LOSSES = 3
_AUXILIARY = re.compile(
    r"(?:^|_)(?:aux\w*|reg|regulari[sz]\w+|balanc\w+|lb|router|moe|z|kld?|l[12]|wd|decay|penalty|sparsity"
    r"|commit\w*|ortho\w*|(?<!cross_)entropy)(?:_|$)"
)
_NO_TRAINING_LOSS = re.compile(
    r"(?:^|_)(?:e?val|valid|validation|test|dev|best|min|max|lowest|final|initial|target|packet|use|stop"
    r"|scale|scaler|scaling|weight|coef|coeff|factor|lambda|alpha|type|fn|func|threshold|time|ratio)(?:_|$)"
)
_EVALUATION_LOSS = re.compile(r"(?:avg_)?(?:e?val|valid|validation|test|dev)_(?:avg_)?loss")
_EVALUATION = re.compile(r"(?<![\w./-])(?:e?val|valid|validat\w+|evaluat\w+|test|testing|dev)(?![\w./-])")
_SETTINGS = re.compile(
    r"namespace\(|arguments\(|\b(?:args|config|cfg|hparams|hyper-?parameters)\W{1,4}[{(\w]"
)
_NOT_WORDS = re.compile(r"(?:\bis\b|tensor\(|array\(|np\.float\d*\(|[^a-z\d)])*$")
_LABEL = re.compile(r"[a-z][a-z\d_/@().-]*(?: [a-z(][a-z\d_/@().-]*){0,3}$")
_UNIT = re.compile(r" ?([a-z%][a-z_/]*(?: per [a-z]+)*)")
_PER = r"(?:/|[_ ]per[_ ])"
_A_SECOND, _A_DEVICE = _PER + "(?:s|sec|second)", _PER + "(?:device|[gnxt]pu|chip)"
_STEP_WORD = "(?:steps?|it|iters?|iterations?|batch(?:es)?|updates?)"
_TOKENS, _SAMPLES = "(?:tok|toks|tokens?)", "(?:samples?|examples?|ex|imgs?|images?|seqs?|sequences?)"
STEP_SIZES = {
    "batch_size": r"(?:(?:global|total|train|micro|effective)[_/ -])?(?:batch[_ -]?size|bsz?)|[gm]bs",
    "batch_tokens": f"batch_tokens|{_TOKENS}{_PER}{_STEP_WORD}",
    "accumulation": r"(?:grad(?:ient)?[_ ])?accum(?:ulation)?(?:[_ ]steps)?",
    "sequence_length": r"(?:seq|sequence|ctx|context)[_ ]?len(?:gth)?|block[_ ]size",
    "image_size": r"(?:image|img)[_ ]?(?:size|sz)|resolution",
}
"""What makes a step longer as it grows. It may be a device's or the job's, so no rate comes of it."""
_FIELDS = {
    name: re.compile(source)
    for name, source in {
        "step": r"(?:global|train|training|optimizer|opt)[_/ ]?(?:steps?|iter)|steps?|it|itr|iters?|iteration"
        r"|(?:num_)?updates?|(?:step|iter)_num",
        "batch": r"(?:mini)?batch(?:es|_idx|_id)?",
        "epoch": r"(?:train[_/])?(?:epoch|ep)",
        "grad_norm": r"(?:train[_/])?(?:grad|gradient|g)[_ -]?norm|norm",
        "tokens_per_s_per_device": f"{_TOKENS}(?:{_A_SECOND}{_A_DEVICE}|{_A_DEVICE}{_A_SECOND})|tgs",
        "samples_per_s_per_device": f"{_SAMPLES}(?:{_A_SECOND}{_A_DEVICE}|{_A_DEVICE}{_A_SECOND})",
        "tokens_per_s": f"{_TOKENS}{_A_SECOND}|wps",
        "samples_per_s": f"{_SAMPLES}{_A_SECOND}|ips",
        "step_time_s": f"(?:ms|s|secs?|seconds){_PER}{_STEP_WORD}|{_STEP_WORD}{_A_SECOND}"
        f"|{_STEP_WORD}[_ ]time(?:[_ ]?\\(?m?s\\)?)?|time{_PER}{_STEP_WORD}|dt",
        "time": "time",
        "reward": r"(?:(?:mean|avg|train)[_/ ])?rewards?(?:[_/]mean)?",
        "entropy": "entropy",
        **STEP_SIZES,
    }.items()
}
_NO_NAME = re.compile(r"m?s|secs?|info|debug|.*[^a-z\d_-].*|rank\d*")  # a unit, or a logger's prefix
_ARE_UNITS = re.compile(rf".+{_PER}.+|batches")


class Meaning(NamedTuple):
    """A field, the number of the line that holds it, and its unit if it is a time."""

    name: str
    at: int
    unit: bytes = b""


class Layout(NamedTuple):
    """What the lines with the same words hold."""

    meanings: tuple[Meaning, ...]
    loss: str | None
    """The label of the training loss, if there is one."""
    is_guess: bool = False
    """Whether that loss may be only a term of the training's."""


def loss_rank(label: str) -> int | None:
    """Return how well a name in snake case stands for the training loss: 0 is best, and None not at all."""
    if _NO_TRAINING_LOSS.search(label):
        return None
    rank = next((rank for rank, form in enumerate(_LOSSES) if form.fullmatch(label)), None)
    return len(_LOSSES) if rank and is_auxiliary(label) else rank


def is_auxiliary(label: str) -> bool:
    return _AUXILIARY.search(label) is not None


def training_loss_among(labels: Iterable[str]) -> str | None:
    ranks = {label: rank for label in labels if (rank := loss_rank(label)) is not None}
    return min(ranks, key=ranks.__getitem__, default=None)


@lru_cache(maxsize=1024)
def layout_of(texts: tuple[bytes, ...]) -> Layout:
    """Return the meaning of a line's numbers, given the texts before, between and after them."""
    words = [text.decode(errors="replace").lower() for text in texts]
    if _SETTINGS.search("0".join(words)):
        return Layout((), None)
    found: dict[str, Meaning] = {}
    losses: dict[str, int] = {}
    are_several = sum("loss" in text for text in words) > 1
    for at in range(len(words) - 1):
        label = _LABEL.search(_NOT_WORDS.sub("", words[at][-80:]))
        parts = label[0].split() if label else []
        unit = _UNIT.match(words[at + 1])
        if loss := _loss_label(parts, are_several=are_several):
            if _EVALUATION_LOSS.fullmatch(loss) or ("train" not in loss and _is_evaluation(words[: at + 1])):
                found.setdefault("eval_loss", Meaning("eval_loss", at))
            elif not words[at + 1].startswith("%"):
                losses.setdefault(loss, at)
        elif unit and _is_unit(unit, words[at + 1], parts, is_last=at == len(words) - 2):
            name = _field([unit[1]]) or ""
            found.setdefault(name, Meaning(name, at - (words[at].strip() == "/"), unit[1].encode()))
            words[at + 1] = words[at + 1][unit.end() :]
        elif name := _field(parts) or "":
            if name in ("step_time_s", "time"):
                found.setdefault(
                    name, Meaning(name, at, _time_unit(name, parts[-1], unit[1] if unit else ""))
                )
            else:
                found.setdefault(name, Meaning(name, at))
            if name == "step" and words[at + 1].strip() in ("/", "of") and at + 2 < len(words):
                found.setdefault("total_steps", Meaning("total_steps", at + 1))
    if loss := training_loss_among(losses):
        found["loss"] = Meaning("loss", losses[loss])
    rank = loss_rank(loss or "") or 0
    rivals = sum(loss_rank(label) == rank for label in losses) > 1
    is_guess = rank == len(_LOSSES) or (rank >= PLAIN_LOSSES and rivals)
    return Layout(tuple(each for name, each in found.items() if name), loss, is_guess)


def _loss_label(words: Sequence[str], *, are_several: bool) -> str | None:
    """Return a loss's label in snake case, with the words before it that say which loss it is."""
    names = ["_".join(re.findall(r"[a-z\d]+", " ".join(words[-count:]))) for count in (3, 2, 1)]
    if "loss" not in names[-1].split("_"):
        return None
    says_which = (
        name
        for name in names
        if _EVALUATION_LOSS.fullmatch(name)
        or ((loss_rank(name) or 0) < PLAIN_LOSSES and loss_rank(name) is not None)
    )
    if _NO_TRAINING_LOSS.match(names[1]):
        return names[1]
    # Before a line's only loss, an unknown word is more likely a logger's prefix than a name.
    is_named = len(words) > 1 and words[-1] == "loss" and not _NO_NAME.fullmatch(words[-2])
    if is_named and is_auxiliary(names[1]):
        return names[0] if names[0] == "cross_entropy_loss" else names[1]
    name = next(says_which, names[-1])
    return names[1] if name == "loss" and is_named and are_several and loss_rank(names[1]) else name


def _is_evaluation(before: Sequence[str]) -> bool:
    return any(map(_EVALUATION.search, before))


def _is_unit(unit: re.Match[str], after: str, label: Sequence[str], *, is_last: bool) -> bool:
    """Return whether `tok/s` in `5 tok/s 9` is the first number's unit, and not the next one's label."""
    if not _ARE_UNITS.fullmatch(unit[1]) or not _field([unit[1]]):
        return False
    labels_next = not is_last and not after[unit.end() :].strip(" :=\"'")
    return not labels_next or not label or label[-1] in ("speed", "throughput")


def _field(words: Sequence[str]) -> str | None:
    labels = (" ".join(words[-count:]).strip("().") for count in range(len(words), 0, -1))
    name = next((name for label in labels for name, form in _FIELDS.items() if form.fullmatch(label)), None)
    is_qualified = len(words) > 1 and words[-1] in ("time", "norm", "steps")  # `data time`, `total steps`
    return (
        None
        if is_qualified and not any(form.fullmatch(" ".join(words[-2:])) for form in _FIELDS.values())
        else name
    )


def _time_unit(name: str, label: str, unit: str) -> bytes:
    """Return the unit of a time. A bare `time` may be that of many steps, unless it is in ms."""
    if step_seconds(1, label.encode()) is not None:
        return label.encode()
    if unit == "us":
        return b"" if name == "time" else b"us/step"
    if unit.startswith(("ms", "milli")) or label.rstrip(")").endswith("ms"):
        return b"ms/step"
    return b"" if name == "time" else b"s/step"
