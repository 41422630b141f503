"""Writing to a volume that has no working locks: a file appears by rename, whole or not at all."""

import json
import math
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO


def draft_of(path: Path) -> Path:
    """Return a hidden, unique name beside `path`, to write under before the rename."""
    return path.with_name(f".{uuid.uuid4().hex}.tmp")


def is_draft(name: str) -> bool:
    return re.fullmatch(r"\.[0-9a-f]{32}\.tmp", name) is not None


def replacing_mode(path: Path) -> int:
    """Return the mode, before the umask, for a file that takes this one's place: it is no more open."""
    try:
        return path.stat().st_mode & 0o066 | 0o600
    except OSError:
        return 0o666


@contextmanager
def replacing(path: Path, mode: int | None = None, sync: bool = True) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` when the block ends without an error. Its folder must exist.

    NFS may report a full disk only at fsync or close, so both come before the rename.
    """
    draft = draft_of(path)
    try:
        with open(draft, "xb", opener=partial(os.open, mode=replacing_mode(path))) as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        if mode is not None:
            draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomic(path: Path, content: bytes | str) -> None:
    """Replace `path` with `content`, and make its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def to_json(document: Any, indent: int | None = 2) -> str:
    """Return valid JSON with no control character. A NaN or an infinity becomes a string, such as "NaN"."""
    text = json.dumps(_spell_non_finite(document), indent=indent, ensure_ascii=False, allow_nan=False)
    return re.sub(r"[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text)


def write_json(path: Path, document: Any) -> None:
    write_atomic(path, to_json(document) + "\n")


def _spell_non_finite(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, dict):
        return {key: _spell_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spell_non_finite(item) for item in value]
    return value
