"""The LOG... argument of `collect` and `diagnose`."""

import shutil
import sys
import tempfile
from pathlib import Path

import click

from trainlane.configs.errors import InputError


def _as_files(context: click.Context, _: click.Parameter, names: tuple[str, ...]) -> list[Path]:
    return [_as_file(context, name) for name in names]


def _as_file(context: click.Context, name: str) -> Path:
    """Return the log as a file that can be read more than once. A pipe is copied to a temporary one."""
    path = Path(name)
    if name != "-" and path.is_dir():
        raise InputError(f"{name} is a folder; name the logs in it, as in {path / '*.log'}")
    if name != "-" and not path.is_fifo():
        return path
    copy = Path(context.with_resource(tempfile.TemporaryDirectory())) / (
        "stdin" if name == "-" else path.name
    )
    with copy.open("wb") as file:
        shutil.copyfileobj(sys.stdin.buffer if name == "-" else context.with_resource(path.open("rb")), file)
    return copy


logs_argument = click.argument("logs", metavar="LOG...", nargs=-1, required=True, callback=_as_files)
