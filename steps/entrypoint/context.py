"""What a step knows about the Argo pod that it runs in, and how it writes its outputs."""

import os
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from trainlane.configs.errors import InputError, TrainlaneError, WorkError
from trainlane.configs.plan import Bundle
from trainlane.configs.text import printable
from trainlane.core.atomic import to_json
from trainlane.core.records import bundle_codec
from trainlane.core.records.contracts import Owner

OUTPUTS = "/tmp/outputs"
_PREFIX = "TRAINLANE_STEP_"
_TERMINATION_LOG = Path("/dev/termination-log")
_MAX_MESSAGE = 1000


class TryAgainError(WorkError):
    """Ends a step with a status that makes Argo run it again."""

    exit_status = os.EX_TEMPFAIL


def steps_command(*arguments: str) -> list[str]:
    """Return the command line that runs `trainlane ARGUMENTS` in the steps' image."""
    return ["trainlane", *arguments]


def variable(name: str) -> str:
    """Return the environment variable that carries a parameter. No parameter is on a command line."""
    return _PREFIX + name.upper().replace("-", "_")


def parameter(name: str) -> str:
    return os.environ.get(variable(name), "")


def also_runs(step: str) -> bool:
    """Return whether this pod runs that step beside its own."""
    return step in parameter("also").split()


@contextmanager
def secrets_under(prefix: str) -> Iterator[None]:
    """Give the variables under a prefix their own names for a while, as in a pod that has no others."""
    found = {
        name.removeprefix(prefix): value for name, value in os.environ.items() if name.startswith(prefix)
    }
    added = {name: value for name, value in found.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


@dataclass(frozen=True)
class StepContext:
    volume: Path
    owner: Owner
    run: str

    @classmethod
    def current(cls) -> "StepContext":
        if not parameter("workflow"):
            raise InputError(
                "`trainlane step` is what Argo runs in a pod; use `trainlane run` on this machine"
            )
        owner = Owner(uid=parameter("workflow-uid"), workflow=parameter("workflow"))
        return cls(Path(parameter("volume")), owner, parameter("resumes") or parameter("workflow"))

    def bundle(self) -> Bundle:
        return bundle_codec.decode(os.environ[bundle_codec.BUNDLE_VARIABLE])

    def answer(self, outputs: Mapping[str, object]) -> None:
        """Write Argo's output parameters. What is not text is written as JSON."""
        Path(OUTPUTS).mkdir(exist_ok=True)
        for name, value in outputs.items():
            text = value if isinstance(value, str) else to_json(value, indent=None)
            Path(OUTPUTS, name).write_text(text, encoding="utf-8")


@contextmanager
def termination_message() -> Iterator[None]:
    """Make an error's text the step's message in the Argo UI."""
    try:
        with _volume_errors():
            yield
    except TrainlaneError as error:
        if _TERMINATION_LOG.is_file():
            with suppress(OSError):
                _TERMINATION_LOG.write_text(printable(str(error))[:_MAX_MESSAGE], encoding="utf-8")
        raise


@contextmanager
def _volume_errors() -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise WorkError(
            f"{error}; the steps run as uid {os.getuid()}, which must be able to write the volume"
        ) from None
    except OSError as error:
        raise WorkError(f"{error}; if the volume is full, `trainlane prune` frees it") from None


def stop_signal() -> threading.Event:
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    return stopping
