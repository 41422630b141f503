import sys
import time
from pathlib import Path

import click

from trainlane.client.runs import volume_files
from trainlane.steps.entrypoint.context import StepContext, stop_signal

# The pod outlives a laptop that has gone by this long. It covers a laptop that checks a terabyte that it has.
_IDLE_S = 3600
_LAST_USE = Path("/tmp/trainlane-last-use")
_MARK_EVERY_S = 60


@click.group(hidden=True)
def command() -> None:
    """Answer `trainlane cp` inside the pod that it has started."""


@command.command("wait")
def wait() -> None:
    """Keep the pod running until it is stopped, or is no longer used."""
    stopping = stop_signal()
    _LAST_USE.touch()
    while time.time() - _LAST_USE.stat().st_mtime < _IDLE_S and not stopping.wait(_MARK_EVERY_S):
        pass


@command.command("list")
@click.argument("run")
@click.argument("path")
@click.option("--point")
def list_files(run: str, path: str, point: str | None) -> None:
    """Print the listing as JSON."""
    click.echo(volume_files.list_files(StepContext.current().volume, run, point, path).model_dump_json())


@command.command("read")
def read() -> None:
    """Read a request from the first line of standard input, and write the files' frames."""
    volume, marked = StepContext.current().volume, time.monotonic()
    request = volume_files.ReadRequest.model_validate_json(sys.stdin.buffer.readline())
    for frame, payload in volume_files.read_files(volume, request):
        sys.stdout.buffer.write(volume_files.encode(frame, payload))
        if time.monotonic() - marked > _MARK_EVERY_S:
            _LAST_USE.touch()
            marked = time.monotonic()
    sys.stdout.buffer.flush()
