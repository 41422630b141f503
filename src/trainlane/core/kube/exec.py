"""Running a command in a pod's container, as `kubectl exec` does."""

import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from httpx2.websockets import HTTPXWSException, WebSocketSession, WebSocketUpgradeError

from trainlane.configs.errors import TransientError, WorkError
from trainlane.core.kube.client import ForbiddenError, Kube, dig

# Each message's first byte names its channel. See the Kubernetes enhancement 4006.
# Kubernetes before 1.30 speaks only v4, which cannot tell a command that its input has ended.
_PROTOCOLS = ["v5.channel.k8s.io", "v4.channel.k8s.io"]
_STDIN, _STDOUT, _STDERR, _STATUS, _RESIZE, _CLOSE = b"\x00", b"\x01", b"\x02", b"\x03", b"\x04", b"\xff"
_MESSAGE_BYTES = 32 * 1024


@dataclass(frozen=True)
class Container:
    namespace: str
    pod: str
    name: str = "main"


def run_in_pod(
    kube: Kube,
    container: Container,
    command: Sequence[str],
    stdout: Callable[[bytes], object],
    stderr: Callable[[bytes], object],
    silence_s: float | None = None,
    *,
    stdin: Iterable[bytes] | None = None,
    sizes: Iterable[os.terminal_size] | None = None,
) -> int:
    """Run a command with no shell, pass on its output as it comes, and return its status.

    With `sizes`, the command has a terminal, which takes each size in turn. Both iterables may block.
    """
    path = f"/api/v1/namespaces/{container.namespace}/pods/{container.pod}/exec"
    query = {"container": container.name, "command": list(command), "stdout": True}
    query |= {"stdin": stdin is not None, "stderr": sizes is None, "tty": sizes is not None}
    try:
        with kube.websocket(path, query, _PROTOCOLS) as socket:
            if stdin is not None:
                _send_in_background(
                    socket, _input_messages(stdin, can_close=socket.subprotocol == _PROTOCOLS[0])
                )
            if sizes is not None:
                _send_in_background(socket, map(_size_message, sizes))
            while True:
                message = _receive(socket, silence_s)
                channel, data = message[:1], message[1:]
                if channel == _STATUS and data:
                    return _exit_status(json.loads(data), container)
                if channel in (_STDOUT, _STDERR) and data:
                    (stdout if channel == _STDOUT else stderr)(data)
    except WebSocketUpgradeError as error:
        raise _refusal(error.response.status_code, container) from None
    except HTTPXWSException as error:
        raise TransientError(f"the command in the pod {container.pod} gave no answer: {error!r}") from None


def _input_messages(stdin: Iterable[bytes], can_close: bool) -> Iterator[bytes]:
    for data in stdin:
        for start in range(0, len(data), _MESSAGE_BYTES):
            yield _STDIN + data[start : start + _MESSAGE_BYTES]
    if can_close:
        yield _CLOSE + _STDIN


def _size_message(size: os.terminal_size) -> bytes:
    return _RESIZE + json.dumps({"Width": size.columns, "Height": size.lines}).encode()


def _send_in_background(socket: WebSocketSession, messages: Iterable[bytes]) -> None:
    def send() -> None:
        with suppress(Exception):  # the command has ended or the connection is lost, which the reader reports
            for message in messages:
                socket.send_bytes(message)

    threading.Thread(target=send, daemon=True).start()


def _receive(socket: WebSocketSession, silence_s: float | None) -> bytes:
    try:
        return socket.receive_bytes(silence_s)
    except TimeoutError:  # an OSError, which the client would take for unreadable credentials
        raise HTTPXWSException(f"silent for {silence_s:g} s") from None


def _exit_status(status: dict[str, object], container: Container) -> int:
    if status.get("status") == "Success":
        return 0
    for cause in dig(status, "details", "causes") or []:
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise WorkError(f"cannot run a command in the pod {container.pod}: {status.get('message')}")


def _refusal(code: int, container: Container) -> WorkError:
    if code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return ForbiddenError(
            f"Kubernetes answered {code}: this needs the right to get and create pods/exec in the namespace "
            f"{container.namespace}",
            code,
        )
    return WorkError(
        f"Kubernetes answered {code}: the pod {container.pod} is not running, or cannot be reached"
    )
