"""Failure signatures: the built-in ones, and those that users add."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from trainlane.analysis.timed_pattern import TimedPattern
from trainlane.configs.errors import InputError
from trainlane.configs.parsing.yaml_file import parse_value
from trainlane.configs.text import read_text
from trainlane.configs.user_dirs import config_folder, yaml_files

Role = Literal["root", "death", "wait", "echo", "hint"]
Phrase = Annotated[str, StringConstraints(min_length=3, max_length=500, pattern=r"^[^\n]*$")]

_BUILT_IN = Path(__file__).with_name("signatures")


class Signature(BaseModel):
    """How one cause shows in a log. docs/reference/causes.md describes the keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    cause: Annotated[str, StringConstraints(pattern=r"^[\w.-]{1,63}$")] | None
    retryable: bool
    advice: str
    phrases: Annotated[list[Phrase], Field(min_length=1)]
    when: re.Pattern[str] | None = None
    unless: re.Pattern[str] | None = None
    after: re.Pattern[str] | None = None
    explains: re.Pattern[str] | None = None
    role: Role = "root"
    in_warnings: bool = False
    lasting: bool = False

    def finds(self, pattern: re.Pattern[str], text: str) -> bool:
        """Return whether one of this signature's patterns is in the text."""
        return pattern.search(text) is not None


class _OwnSignature(Signature):
    """A user's, whose patterns get a time limit since they may backtrack."""

    def finds(self, pattern: re.Pattern[str], text: str) -> bool:
        timed = _timed(pattern.pattern)
        found = any(timed.first_groups([text]))
        if timed.timed_out:
            raise InputError(f"the signature's pattern {pattern.pattern} takes too long, since it backtracks")
        return found


_timed = cache(TimedPattern)


def load_signatures(extra: Sequence[Path] = ()) -> tuple[list[Signature], list[Signature]]:
    """Return the user's signatures and the built-in ones."""
    own = [*extra, *yaml_files(config_folder() / "signatures")]
    return _load(own, _built_in(), _OwnSignature), _built_in()


@cache
def _built_in() -> list[Signature]:
    return _load(yaml_files(_BUILT_IN), [], Signature)


def _load(paths: Sequence[Path], known: Sequence[Signature], kind: type[Signature]) -> list[Signature]:
    loaded: list[Signature] = []
    for path in paths:
        for number, entry in enumerate(_entries(path), 1):
            loaded.append(_signature(entry, [*loaded, *known], kind, f"{path}, signature {number}"))
    return loaded


def _entries(path: Path) -> list[dict[str, Any]]:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file of signatures")
    entries = parse_value(read_text(path), str(path)) or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{path} must be a list such as '- {{cause: hardware, phrases: [link down]}}'")
    return entries


def _signature(
    entry: dict[str, Any], earlier: Sequence[Signature], kind: type[Signature], where: str
) -> Signature:
    """Validate one entry. `retryable` and `advice` default to those of the same cause's general signature."""
    same_cause = [other for other in earlier if other.cause == entry.get("cause", "")]
    general = next((other for other in same_cause if not other.when and not other.after), None)
    inherited = (
        {"retryable": same_cause[0].retryable, "advice": (general or same_cause[0]).advice}
        if same_cause
        else {}
    )
    try:
        return kind.model_validate(inherited | entry)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:5])
        raise InputError(
            f"{where}: {'; '.join(problems)}. The keys are {', '.join(Signature.model_fields)}"
        ) from error
