"""Masks credentials in text that leaves the volume: logs, results and notices."""

import base64
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, AnyStr, TypeVar, cast
from urllib.parse import quote

from pydantic import BaseModel

from trainlane.configs import credentials
from trainlane.core.records.contracts import JOB_SECRET_PREFIX, NOTIFY_PREFIX

MASK = b"***"
# Masking "1" or "on" would hide nothing, and would wreck every number in the log.
MIN_LENGTH = 4
_OWN_PREFIXES = (JOB_SECRET_PREFIX, NOTIFY_PREFIX)
# They come from the pipeline or from a fixed set, and other records refer to them.
_KEPT_FIELDS = frozenset(
    {
        "status",
        "cause",
        "kind",
        "rule",
        "verdict",
        "id",
        "series",
        "run",
        "pipeline",
        "accelerator",
        "params",
        "varied",
    }
)
_ASSIGNMENT = re.compile(r"(?:declare -x |export |\++ (?:export )?)?(\w+)=(.+)")
_Record = TypeVar("_Record", bound=BaseModel)


def secret_value(name: str) -> str | None:
    """Return one of a job's `secrets`. A pod has it under a prefix, and a local run under its own name."""
    return os.environ.get(JOB_SECRET_PREFIX + name) or os.environ.get(name) or None


def secret_values(names: Iterable[str] = ()) -> list[str]:
    """Return all that must be masked: a job's `secrets`, and every other credential of this process.

    A local job inherits the whole environment, and any job may print what it has.
    """
    held = (
        value
        if name.startswith(_OWN_PREFIXES) and len(value) >= credentials.MIN_LENGTH
        else credentials.credential_in(name, value)
        for name, value in os.environ.items()
    )
    return [*dict.fromkeys(filter(None, (*map(secret_value, names), *held, *credentials.remembered())))]


def mask(text: AnyStr, secrets: Sequence[str]) -> AnyStr:
    """Hide each value, each line of a value, and their URL, JSON and base64 spellings."""
    if not secrets:
        return text
    if isinstance(text, bytes):
        return _pattern(tuple(secrets)).sub(MASK, text) if _holds_any(text, secrets) else text
    return mask(text.encode(errors="surrogatepass"), secrets).decode(errors="surrogatepass")


def mask_record(record: _Record, secrets: Sequence[str]) -> _Record:
    """Return a result with all its free text masked, and the names of its metrics too."""

    def masked(value: Any) -> Any:
        if isinstance(value, BaseModel):
            return value.model_copy(
                update={
                    name: masked(it)
                    for name, it in value
                    if name not in _KEPT_FIELDS and name in value.model_fields_set
                }
            )
        if isinstance(value, dict):
            return {masked(key): masked(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(masked, value))
        return mask(value, secrets) if isinstance(value, str) else value

    return cast(_Record, masked(record)) if secrets else record


def mask_assignments(line: str, names: Collection[str] = ()) -> str:
    """Hide the value in a line of `env` or `export`, for a reader that no longer holds the credential."""
    found = _ASSIGNMENT.match(line)
    if found and (found[1] in names or credentials.credential_in(found[1], found[2])):
        return line[: found.start(2)] + MASK.decode()
    return line


def stream_holds_any(chunks: Iterable[bytes], secrets: Sequence[str]) -> bool:
    """Return whether masking would change the stream. It is far faster than masking."""
    longest, end = max(map(len, _spellings(tuple(secrets))), default=1), b""
    for chunk in chunks:
        if _holds_any(end + chunk, secrets):
            return True
        end = (end + chunk)[-longest:]
    return False


def mask_stream(chunks: Iterable[bytes], secrets: Sequence[str]) -> Iterator[bytes]:
    """Yield the same bytes as `mask` of the whole, wherever the chunks are cut."""
    pattern = _pattern(tuple(secrets))
    longest = max(map(len, _spellings(tuple(secrets))), default=0)
    held = b""
    for chunk in chunks:
        held += chunk
        cut = max(len(held) - longest, 0)
        for match in pattern.finditer(held):
            if match.start() < cut < match.end():
                cut = match.end()
                break
        yield pattern.sub(MASK, held[:cut])
        held = held[cut:]
    yield pattern.sub(MASK, held)


def _holds_any(text: bytes, secrets: Sequence[str]) -> bool:
    return any(spelling in text for spelling in _spellings(tuple(secrets)))


@lru_cache(maxsize=16)
def _spellings(secrets: tuple[str, ...]) -> set[bytes]:
    spellings = set()
    for secret in secrets:
        for part in (secret.strip(), *map(str.strip, secret.splitlines())):
            raw = os.fsencode(part)
            if len(raw) >= MIN_LENGTH:
                escaped = (quote(raw, safe=""), json.dumps(part)[1:-1])
                spellings |= {raw, base64.b64encode(raw), *map(str.encode, escaped)}
            as_metric_name = "_".join(re.findall(r"[^\W_]+", part.lower()))
            if len(as_metric_name) >= credentials.MIN_LENGTH:
                spellings.add(as_metric_name.encode())
    return spellings


@lru_cache(maxsize=16)
def _pattern(secrets: tuple[str, ...]) -> re.Pattern[bytes]:
    longest_first = sorted(_spellings(secrets), key=len, reverse=True)
    return re.compile(b"|".join(map(re.escape, longest_first)) or rb"\A(?!)")
