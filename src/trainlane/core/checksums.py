"""The digests that sources give, computed as the bytes arrive."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

BLOCK_BYTES = 1 << 20
DIGEST_DIGITS = 16


class Checksum(NamedTuple):
    algorithm: str
    value: str
    """Lower-case hexadecimal."""


SIZE_ONLY = Checksum("size", "")


class Hasher(Protocol):
    def update(self, data: bytes | memoryview, /) -> None: ...

    def hexdigest(self) -> str: ...


class _Crc64:
    def __init__(self, model: str) -> None:
        import anycrc

        self._calculate = anycrc.Model(model).calc
        self._value = 0

    def update(self, data: bytes | memoryview, /) -> None:
        self._value = self._calculate(data, self._value)

    def hexdigest(self) -> str:
        return f"{self._value:016x}"


class _Nothing:
    def update(self, data: bytes | memoryview, /) -> None:
        pass

    def hexdigest(self) -> str:
        return ""


HASHERS: dict[str, Callable[[int], Hasher]] = {
    "sha256": lambda size: hashlib.sha256(),
    "git-blob": lambda size: hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False),
    "crc64": lambda size: _Crc64("CRC64-XZ"),
    "crc64nvme": lambda size: _Crc64("CRC64-NVME"),
    "md5": lambda size: hashlib.md5(usedforsecurity=False),
    "size": lambda size: _Nothing(),
}
"""By the name that the manifest gives the check; each is made from the file's size."""


def hash_file(path: Path, algorithm: str) -> str:
    with path.open("rb", buffering=0) as file:
        hasher = HASHERS[algorithm](path.stat().st_size)
        while block := file.read(BLOCK_BYTES):
            hasher.update(block)
    return hasher.hexdigest()


def digest_of(*values: Any) -> str:
    """Return a short name for JSON-able values."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:DIGEST_DIGITS]
