"""Masks credentials in text that leaves the volume: logs, results and notices."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, AnyStr, TypeVar, cast

from pydantic import BaseModel

from trainlane.configs import credentials
from trainlane.configs.schema.metrics import METRICS
from trainlane.core.quick_search import quick_search
from trainlane.core.records.contracts import JOB_SECRET_PREFIX, NOTIFY_PREFIX
from trainlane.core.records.results import PageTable
from trainlane.core.spellings import Span, spellings_of

MASK = b"***"
_LONGEST_LINE = 64 * 1024
_NUMBER = re.compile(r"[-+]?(?:(?:\d[\d,]*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?%?|nan|inf)")
_CELL = re.compile(r'((?:"[^"]*")+|[^,\r\n]+)')
_IN_NUMBERS = b"0123456789.e+-,\r\n"
_OWN_PREFIXES = (JOB_SECRET_PREFIX, NOTIFY_PREFIX)
# They come from the pipeline or from a fixed set, and other records refer to them.
_KEPT_FIELDS = {
    *("status", "cause", "kind", "rule", "verdict", "better", "sources"),
    *("id", "series", "run", "pipeline", "accelerator", "params", "varied"),
    *("accept", "amended", "uploaded", "waiting_uploads"),
}
_ASSIGNMENT = re.compile(r"(\n(?:declare -x |export |\++ (?:export )?)?(\w+)=)(.+)")
# NAME=VALUE, --name VALUE and "name": VALUE. It looks ahead, since a value may hold another of these.
_NAMED_VALUE = re.compile(
    r"""(?<![\w.-])(?=([\w.-]+(?=["']?[=:])|--[\w.-]+|Bearer)(?:["']?[=:] *|(?:\s|\\\n)+(?!-))"""
    r"""("[^"]{0,4096}"|'[^']{0,4096}'|[^\s"';&|]{1,4096}))"""
)
_Record = TypeVar("_Record", bound=BaseModel)


def secret_value(name: str) -> str | None:
    """Return one of a job's `secrets`. A pod has it under a prefix, and a local run under its own name."""
    return os.environ.get(JOB_SECRET_PREFIX + name) or os.environ.get(name) or None


def can_mask(names: Iterable[str]) -> bool:
    """Return whether this process has all of a job's `secrets`. If not, what the job wrote must stay put."""
    return all(map(secret_value, names))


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
        spans = spellings_of(tuple(secrets)).find(text)
        return _hide(text, spans) if spans else text
    return mask(text.encode(errors="surrogatepass"), secrets).decode(errors="surrogatepass")


def mask_name(name: str, secrets: Sequence[str]) -> str:
    """Mask a metric's name. Ours stay, also if a secret is a word such as `step`: readers look for them."""
    return name if is_own_metric(name) else mask(name, secrets)


def is_own_metric(name: str) -> bool:
    return name in METRICS or name == "step"


def mask_record(record: _Record, secrets: Sequence[str]) -> _Record:
    """Return a result with all its free text masked, and the names of its metrics too."""

    def masked(value: Any) -> Any:
        if isinstance(value, PageTable):
            rows = [[_mask_cell(cell, secrets) for cell in row] for row in value.rows]
            return PageTable(title=masked(value.title), header=masked(value.header), rows=rows)
        if isinstance(value, BaseModel):
            return value.model_copy(
                update={
                    name: masked(it)
                    for name, it in value
                    if name not in _KEPT_FIELDS and name in value.model_fields_set
                }
            )
        if isinstance(value, dict):
            return {
                mask_name(key, secrets) if isinstance(key, str) else key: masked(item)
                for key, item in value.items()
            }
        if type(value) in (list, tuple):
            return type(value)(map(masked, value))
        return mask(value, secrets) if isinstance(value, str) else value

    return cast(_Record, masked(record)) if secrets else record


def mask_assignments(lines: str, names: Collection[str] = ()) -> str:
    """Hide the values in lines of `env` or `export`, for a reader that no longer holds the credentials."""

    def hidden(found: re.Match[str]) -> str:
        is_secret = found[2] in names or credentials.credential_in(found[2], found[3])
        return found[1] + MASK.decode() if is_secret else found[0]

    if not quick_search("|".join([credentials.MAY_ASSIGN_ONE, *(f"{name}=" for name in names)]))(lines):
        return lines
    return _ASSIGNMENT.sub(hidden, "\n" + lines)[1:]


def mask_setting(name: str, value: str) -> str:
    """Hide what may be a credential in a variable's value or a command, which results and notices quote."""
    if credentials.may_be_secret(name, value):
        return MASK.decode()
    spans = [
        it.span(2)
        for it in _NAMED_VALUE.finditer(value)
        if credentials.may_be_secret(it[1], it[2].strip("'\""))
    ]
    shown, hidden_to = [], 0
    for start, end in sorted([*spans, *credentials.credential_spans(value)]):
        shown += [value[hidden_to:start], MASK.decode()] * (start >= hidden_to)
        hidden_to = max(hidden_to, end)
    return "".join([*shown, value[hidden_to:]])


def stream_holds_any(chunks: Iterable[bytes], secrets: Sequence[str]) -> bool:
    """Return whether masking would change the stream."""
    return any(spans for _, spans in _blocks(chunks, secrets))


def mask_stream(chunks: Iterable[bytes], secrets: Sequence[str]) -> Iterator[bytes]:
    """Yield the same bytes as `mask` of the whole, wherever the chunks are cut."""
    return (_hide(block, spans) for block, spans in _blocks(chunks, secrets))


def mask_table(lines: Iterable[bytes], secrets: Sequence[str]) -> Iterator[bytes]:
    """Mask the headings and the text of a CSV file. Its numbers stay, since parity is judged on them."""
    for number, line in enumerate(lines):
        if number and not line.translate(None, _IN_NUMBERS):
            yield line
            continue
        text, mask_cell = line.decode(errors="replace"), _mask_cell if number else mask_name
        yield "".join(mask_cell(cell, secrets) for cell in _CELL.split(text)).encode()


def _mask_cell(cell: str, secrets: Sequence[str]) -> str:
    return cell if _NUMBER.fullmatch(cell) else mask(cell, secrets)


def _hide(text: bytes, spans: Sequence[Span]) -> bytes:
    edges = [0, *chain.from_iterable(spans), len(text)]
    return MASK.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def _blocks(chunks: Iterable[bytes], secrets: Sequence[str]) -> Iterator[tuple[bytes, list[Span]]]:
    """Cut a stream anew, between lines and never inside a secret. Yield each block and what to hide."""
    spellings, held = spellings_of(tuple(secrets)), b""

    def line_start(at: int) -> int:
        start = held.rfind(b"\n", 0, at) + 1
        return start if at - start < _LONGEST_LINE else at

    for chunk in chunks:
        held += chunk
        spans, cut = spellings.find(held), line_start(max(len(held) - spellings.longest, 0))
        while spans and spans[-1][1] > cut:
            if (start := spans.pop()[0]) < cut:
                cut = line_start(start)
        yield held[:cut], spans
        held = held[cut:]
    yield held, spellings.find(held)
