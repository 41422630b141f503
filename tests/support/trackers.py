"""The real TensorBoard and MLflow server, from a cached environment of their own. Their tests are `slow`."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2 as httpx

from tests.cluster.rig import install
from tests.cluster.rig.layout import NO_METADATA, RIG, TORCH, call

FOLDER = RIG / "trackers"
REQUIREMENTS = ["mlflow", "tensorboard", "setuptools"]
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", **NO_METADATA}
_START_S = 240


def program(name: str) -> Path:
    """Return a program of the environment, which is installed first if need be."""

    def create() -> None:
        shutil.rmtree(FOLDER, ignore_errors=True)
        call("/usr/bin/python3", "-m", "venv", "--without-pip", FOLDER)
        options = ["--python", FOLDER / "bin/python", "--system-certs", "--cache-dir", RIG / "uv-cache"]
        call(TORCH / "bin/uv", "pip", "install", *options, *REQUIREMENTS)

    install.once("trackers", REQUIREMENTS, create)
    return FOLDER / "bin" / name


def running_mlflow(folder: Path):
    store = ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db", "--artifacts-destination", folder]
    return _serving([program("mlflow"), "server", "--workers", "1", *store], "/health")


def running_tensorboard(logs: Path):
    options = ["--load_fast", "false", "--samples_per_plugin", "scalars=1000000"]
    return _serving([program("tensorboard"), "--logdir", logs, *options], "/data/runs")


@contextmanager
def _serving(command: list, ready: str) -> Iterator[httpx.Client]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = os.environ | NO_TELEMETRY | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    command = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with (
        subprocess.Popen(command, env=environment, start_new_session=True) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        try:
            deadline = time.monotonic() + _START_S
            while not _answers(client, ready):
                assert server.poll() is None and time.monotonic() < deadline, f"{command[0]} did not start"
                time.sleep(0.3)
            yield client
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)  # with its workers


def _answers(client: httpx.Client, path: str) -> bool:
    try:
        return client.get(path).is_success
    except httpx.TransportError:
        return False
