"""Where the rig keeps its files, and the addresses inside the cluster."""

import fcntl
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
RIG = Path(os.environ.get("TRAINLANE_RIG") or "/var/cache/trainlane-rig").resolve()

BIN = RIG / "bin"  # clients, put on the tests' PATH
LIBEXEC = RIG / "libexec"  # servers that only ever run confined, so they are on no PATH of the host
CRDS = RIG / "crds"
HUB = RIG / "hub"
NFS = RIG / "nfs"  # User-mode Linux and the NFS tools, unpacked
ROOTFS = RIG / "rootfs"
TORCH = RIG / "torch"
OLDEST_PYTHON = RIG / "python3.8"  # the oldest on which the probe runs
STORAGE = RIG / "storage"  # buildah's layers and the registry's blobs, kept between clusters
STATE = RIG / "state"  # everything of the running cluster
KUBECONFIG = STATE / "kubeconfig"

HOST_UID = 200_000  # what the cluster's root is on the host
NODES = ("node1", "node2")
GATEWAY = "10.90.0.1"  # reached by pods and tests alike; it exists only in the cluster's network namespace
REGISTRY = f"{GATEWAY}:5000"
ARGO_SERVER = "127.0.0.1:2746"
S3_ENDPOINT = f"http://{GATEWAY}:9000"
HUB_ENDPOINT = f"http://{GATEWAY}:8000"
S3_KEYS = {"AWS_ACCESS_KEY_ID": "rig-access-key", "AWS_SECRET_ACCESS_KEY": "rig-secret-key"}
NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true", "ALIBABA_CLOUD_ECS_METADATA_DISABLED": "true"}


class RigError(Exception):
    """The rig cannot go on, and the message says why."""


def say(message: str) -> None:
    print(f"rig: {message}", file=sys.stderr, flush=True)


def call(*command: object, **options) -> str:
    """Run a program and return its standard output; a failure carries the end of all it printed."""
    words = [str(word) for word in command]
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", **options)
    if done.returncode:
        output = f"{done.stdout[-3000:]}\n{done.stderr[-3000:]}".strip()
        raise RigError(f"`{' '.join(words)}` ended with status {done.returncode}:\n{output}")
    return done.stdout


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Take turns with other processes that use the same rig."""
    (RIG / "locks").mkdir(parents=True, exist_ok=True)
    with (RIG / "locks" / name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def confined_folder(path: Path) -> Path:
    """Make a folder that the cluster's root owns."""
    path.mkdir(parents=True, exist_ok=True)
    os.chown(path, HOST_UID, HOST_UID)
    return path
