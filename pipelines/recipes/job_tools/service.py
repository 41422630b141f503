"""Run a service on every node of a job, and a command once beside it. The job ends with the command.

    python service.py --health http://127.0.0.1:8000/health --command 'my_benchmark' -- my_server --port 8000

Node 0 starts the command when the address answers 200. It needs only the standard library.
"""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

env = os.environ
POLL_S, STOP_TIMEOUT_S = 0.5, 30
# How long another node waits to hear that the command has ended, since a NAS may show a new file late.
SHARED_FOLDER_DELAY_S = 90


def run_beside(service: list[str], is_ready: Callable[[], bool], command: str, timeout_s: float) -> int:
    """Return the bash command's exit status on node 0, and 0 on the others once it has ended."""
    ended = Path(env["CHECKPOINT_DIR"], f".trainlane-command-ended-{env['TRAINLANE_ATTEMPT']}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so that callers clean up
    process = subprocess.Popen(service)
    try:
        if env["NODE_RANK"] != "0":
            return wait_for_command(process, ended)
        wait_until(is_ready, timeout_s, f"{service[0]} to be ready", process)
        status = subprocess.call(["bash", "-e", "-o", "pipefail", "-c", command])
        if status == 0:  # after a failure the other nodes are stopped, and node 0 is the one that is blamed
            ended.touch()
        return status if status >= 0 else 128 - status
    finally:
        stop(process)


def wait_until(
    condition: Callable[[], bool], timeout_s: float, what: str, process: subprocess.Popen[bytes] | None = None
) -> None:
    print(f"waiting for {what}", flush=True)
    deadline = time.monotonic() + timeout_s
    while not condition():
        if process and process.poll() is not None:
            sys.exit(f"the service ended with status {process.returncode} before it was ready")
        if time.monotonic() > deadline:
            sys.exit(f"timed out after {timeout_s:g} s of waiting for {what}")
        time.sleep(POLL_S)


def wait_for_command(process: subprocess.Popen[bytes], ended: Path) -> int:
    while process.poll() is None and not ended.exists():
        time.sleep(POLL_S)
    # A service may end on every node as soon as node 0 stops its part.
    deadline = time.monotonic() + SHARED_FOLDER_DELAY_S
    while not ended.exists():
        if time.monotonic() > deadline:
            sys.exit(f"the service ended with status {process.returncode} while the command still needed it")
        time.sleep(POLL_S)
    return 0


def stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(STOP_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        process.kill()


def is_healthy(url: str) -> bool:
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with without_proxy.open(url, timeout=10) as response:
            return bool(response.status == 200)
    except OSError:
        return False


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--health", required=True, metavar="URL")
    parser.add_argument("--command", required=True, help="bash, for node 0")
    parser.add_argument(
        "--timeout", type=float, default=1800, metavar="SECONDS", help="for the service's start"
    )
    parser.add_argument("service", nargs="+")
    given = parser.parse_args()
    sys.exit(run_beside(given.service, lambda: is_healthy(given.health), given.command, given.timeout))
