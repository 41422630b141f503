"""The result of one check."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class CheckResult:
    status: Literal["ok", "warning", "failed", "unknown", "fixed"]
    """`failed`: runs will not work, or devices are being wasted. `unknown`: it could not be checked."""
    detail: str
    fix: str | None = None
    repair: Callable[[], None] | None = None
    """What `--fix` does."""
