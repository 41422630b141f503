"""--format and --output, of the commands that write a page."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from trainlane.cli.output import log
from trainlane.configs.errors import InputError, WorkError

FORMATS = ("html", "md", "csv", "json")
_SUFFIXES = {**{form: form for form in FORMATS}, "htm": "html", "markdown": "md", "xml": "junit"}


def format_option(forms: Sequence[str] = FORMATS) -> Callable[[Any], Any]:
    text = "By default that of --output's extension, else html."
    return click.option("--format", "form", type=click.Choice(forms), help=text)


def output_option(default: str) -> Callable[[Any], Any]:
    text = f"By default {default}.html for HTML, and - (print it) for the rest."
    return click.option("-o", "--output", metavar="FILE", help=text)


def chosen_format(form: str | None, output: str | None, as_json: bool, forms: Sequence[str] = FORMATS) -> str:
    if as_json and form not in (None, "json"):
        raise InputError(f"--json and --format {form} ask for different things; give one of them")
    if as_json or form:
        return form or "json"
    path = Path(output or "")
    if (implied := _SUFFIXES.get(path.suffix.removeprefix(".").lower())) in forms:
        return str(implied)
    if path.suffix and not path.is_dir():
        log(f"warning: {path.suffix} is none of the formats ({', '.join(forms)}), so {path} is HTML")
    return "html"


def write_document(text: str, form: str, output: str | None, name: str, inputs: Iterable[Path] = ()) -> None:
    """Print the text, or write it to `output`: by default to NAME.FORM, and never over one of `inputs`."""
    if output == "-" or (output is None and form != "html"):
        click.echo(text, nl=False)
        return
    path = Path(output or ".")
    path = path / f"{name}.{'xml' if form == 'junit' else form}" if path.is_dir() else path
    if path.exists() and any(each.is_file() and path.samefile(each) for each in inputs):
        raise InputError(f"--output {path} would overwrite a file that it is made from; give another name")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    except OSError as error:
        raise WorkError(f"cannot write {path}: {error.strerror}; choose another file with --output") from None
    log(f"wrote {path}")
