"""Writing HTML and Markdown in which users' text stays text."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from trainlane.analysis.runs.formatting import counted
from trainlane.configs.text import printable

_SURROGATES = re.compile(r"[\ud800-\udfff]")


def from_template(name: str, values: Mapping[str, Any]) -> str:
    return _SURROGATES.sub("", printable(_templates().get_template(name).render(values)))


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
