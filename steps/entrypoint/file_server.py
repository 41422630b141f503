"""The pod's side of `trainlane cp`. The pod runs `serve_files`, and the laptop runs the others in it."""

import sys
import time
from pathlib import Path

from trainlane.steps import volume_files
from trainlane.steps.entrypoint.context import StepContext, stop_signal

# Long enough for a laptop to hash a terabyte that it already has, during which it sends no request.
_IDLE_S = 3600
_LAST_USE = Path("/tmp/trainlane-last-use")
_MARK_EVERY_S = 60


def serve_files(pod: StepContext) -> None:
    """Keep the pod running until it is stopped, or is no longer used."""
    stopping = stop_signal()
    _LAST_USE.touch()
    while time.time() - _LAST_USE.stat().st_mtime < _IDLE_S and not stopping.wait(_MARK_EVERY_S):
        pass


def list_files(pod: StepContext) -> None:
    source = volume_files.JobPath.model_validate_json(sys.stdin.buffer.readline())
    sys.stdout.buffer.write(volume_files.list_files(pod.volume, source).model_dump_json().encode())


def read_files(pod: StepContext) -> None:
    request = volume_files.ReadRequest.model_validate_json(sys.stdin.buffer.readline())
    marked = time.monotonic()
    for frame, payload in volume_files.read_files(pod.volume, request):
        sys.stdout.buffer.write(volume_files.encode(frame, payload))
        if time.monotonic() - marked > _MARK_EVERY_S:
            _LAST_USE.touch()
            marked = time.monotonic()
