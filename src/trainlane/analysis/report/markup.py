"""Writing HTML, Markdown and CSV in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from trainlane.analysis.runs.formatting import counted

_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")


def from_template(name: str, values: Mapping[str, Any]) -> str:
    return _CONTROLS.sub("", _templates().get_template(name).render(values))


def csv_text(names: Sequence[str], lines: Iterable[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, names))
    writer.writerows([_inert(line.get(name)) for name in names] for line in lines)
    return text.getvalue()


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=lambda name: ".md." not in (name or ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["md"] = _markdown_text
    environment.globals["counted"] = counted
    return environment


def _markdown_text(value: object) -> str:
    """Escape a value as one line that cannot become markup, a link or the end of a cell."""
    return re.sub(r"([\\`*\[\]<>|&~$#]|(?<!\w)_|_(?![^\W_]))", r"\\\1", " ".join(str(value).split()))


def _inert(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str) or _PLAIN_NUMBER.fullmatch(value):
        return value
    text = value.replace("\0", "")
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) or text[:1] in ("\t", "\r") else text
