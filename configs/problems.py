"""Mistakes in a document, gathered so that the user sees them all at once."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

from trainlane.configs.errors import InputError

KeyPath = tuple[str | int, ...]
MOST_SHOWN = 30


@dataclass(frozen=True)
class Problem:
    path: KeyPath
    message: str
    where: str | None = None
    """FILE:LINE, or the flag that gave the value."""

    def __str__(self) -> str:
        return ": ".join(part for part in (self.where, dotted(self.path), self.message) if part)


class ProblemsError(InputError):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(dict.fromkeys(problems))
        lines = [str(problem) for problem in self.problems[:MOST_SHOWN]]
        if len(self.problems) > MOST_SHOWN:
            lines.append(f"and {len(self.problems) - MOST_SHOWN} more")
        if len(lines) > 1:
            lines.insert(0, f"{len(self.problems)} problems")
        super().__init__("\n  ".join(lines))


def dotted(path: KeyPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).removeprefix(".")


def closest(given: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower_case = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(given.lower()[:100], by_lower_case, 1, cutoff)
    return by_lower_case[matches[0]] if matches else None


def suggest(given: str, known: Iterable[str]) -> str:
    names = list(known)
    if match := closest(given, names):
        return f"did you mean `{match}`?"
    return f"choose from {', '.join(names)}" if names else "there are none"


def variable_name(path: KeyPath) -> str:
    """Return the name that a value is for, also in a sweep's list or under a dotted key."""
    return next(key for key in reversed(path) if isinstance(key, str)).rpartition(".")[2]
