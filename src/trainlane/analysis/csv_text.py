"""Writing CSV in which text stays text, in a spreadsheet and in a terminal."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trainlane.configs.text import printable

_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def csv_text(names: Sequence[str], lines: Iterable[Mapping[str, Any]] = (), newline: str = "\r\n") -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator=newline)
    writer.writerow(map(_inert, names))
    writer.writerows([_inert(line.get(name)) for name in names] for line in lines)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str) or _PLAIN_NUMBER.fullmatch(value):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) or text[:1] in ("\t", "\r") else text
