"""Where staging happens, and what it hands back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainlane.configs.schema.cluster import Bucket
    from trainlane.core.records.pin import Pin

Progress = Callable[[int, int], None]
"""Called with the bytes done and the bytes in all. They are equal only once every file is verified."""


@dataclass(frozen=True)
class StagingContext:
    """The volume, the buckets' settings and the log. Keys and hubs' endpoints come from the environment."""

    volume: Path
    buckets: Mapping[str, Bucket] = field(default_factory=dict)
    log: Callable[[str], None] = lambda message: None
    shared: bool = False
    """Whether pods of other uids use the volume. If not, files follow the umask and their sources' modes."""
    git_hosts: Sequence[str] = ()
    """Those of all the pipeline's inputs. With several, it is not known which one GIT_TOKEN is for."""


@dataclass(frozen=True)
class Staged:
    pin: Pin
    path: Path
    downloaded_bytes: int
    reused: bool
    """Whether the folder was complete already, or another run completed it."""
