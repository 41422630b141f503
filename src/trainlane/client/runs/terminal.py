"""Hands this process's input and output, and its terminal if it has one, to a command here or in a pod."""

import os
import queue
import signal
import subprocess
import sys
import termios
import tty
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

from trainlane.configs.errors import WorkError
from trainlane.core.kube.client import Kube
from trainlane.core.kube.exec import Container, run_in_pod

_STDIN, _STDOUT = 0, 1
_READ_BYTES = 32 * 1024


def run_in_foreground(command: Sequence[str], variables: Mapping[str, str], folder: str) -> int:
    """Run a command on this machine. Ctrl-C is left for it to handle."""
    with _handling(signal.SIGINT, lambda: None):
        return subprocess.call(command, env=variables, cwd=folder)


def run_attached(kube: Kube, container: Container, command: Sequence[str]) -> int:
    """Run a command in a pod. It gets a terminal if both input and output are one here."""
    stdin = iter(partial(os.read, _STDIN, _READ_BYTES), b"")
    outputs = partial(_write, sys.stdout.buffer), partial(_write, sys.stderr.buffer)
    if not (os.isatty(_STDIN) and os.isatty(_STDOUT)):
        return run_in_pod(kube, container, command, *outputs, stdin=stdin)
    sizes: queue.SimpleQueue[os.terminal_size] = queue.SimpleQueue()
    sizes.put(os.get_terminal_size(_STDOUT))
    with _raw_terminal(), _handling(signal.SIGWINCH, lambda: sizes.put(os.get_terminal_size(_STDOUT))):
        return run_in_pod(kube, container, command, *outputs, stdin=stdin, sizes=iter(sizes.get, None))


def _write(stream: BinaryIO, data: bytes) -> None:
    try:
        stream.write(data)
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise SystemExit(128 + signal.SIGPIPE) from None
    except OSError as error:
        raise WorkError(f"cannot write the command's output: {error.strerror}") from None


@contextmanager
def _raw_terminal() -> Iterator[None]:
    settings = termios.tcgetattr(_STDIN)
    tty.setraw(_STDIN, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(_STDIN, termios.TCSADRAIN, settings)


@contextmanager
def _handling(number: signal.Signals, action: Callable[[], object]) -> Iterator[None]:
    before = signal.signal(number, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(number, before)
