"""Make a Ray cluster of the job's nodes, and run a command once on it. The job ends with the command.

    python ray_cluster.py python my_driver.py

The command starts on node 0 when all nodes have joined, with RAY_ADDRESS set, so `ray.init()` finds them.
RAY_START_ARGS holds more flags for `ray start`.
"""

import os
import secrets
import shlex
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import service

env = os.environ
NNODES, NODE_RANK, PORT = int(env["NNODES"]), int(env["NODE_RANK"]), int(env["MASTER_PORT"])
# Ray replaces 127.0.0.1 with the machine's outside address, and leaves other loopback addresses alone.
ON_LOOPBACK = env["MASTER_ADDR"] == "127.0.0.1" and sys.platform == "linux"
HEAD = "127.0.0.2" if ON_LOOPBACK else env["MASTER_ADDR"]
TOKEN = Path(env["CHECKPOINT_DIR"], f".trainlane-ray-token-{env['TRAINLANE_ATTEMPT']}")
JOIN_TIMEOUT_S = 900  # as torchrun's


def node_address() -> str:
    """Return this node's address on the network that leads to the head. No packet is sent."""
    if ON_LOOPBACK:
        return f"127.0.0.{2 + NODE_RANK}"
    family, kind, _, _, head = socket.getaddrinfo(HEAD, PORT, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as route:
        route.connect(head)
        return str(route.getsockname()[0])


def head_resolves() -> bool:
    with suppress(OSError):
        return bool(node_address())
    return False


def head_listens() -> bool:
    with suppress(OSError), socket.create_connection((HEAD, PORT), timeout=10):
        return TOKEN.exists()
    return False


def all_joined() -> bool:
    import ray

    if head_listens():
        with suppress(ConnectionError), ray.init(logging_level="error", log_to_driver=False):
            return sum(bool(node["Alive"]) for node in ray.nodes()) >= NNODES
    return False


def create_private_file(path: Path, text: str, cleanup: ExitStack) -> None:
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        cleanup.callback(path.unlink, missing_ok=True)
        file.write(text)


def main(command: str) -> int:
    env.pop("LOCAL_RANK", None)  # Ascend Operator sets a list, and Ray's workers would read it as a number
    env["RAY_ADDRESS"] = f"{HEAD}:{PORT}"
    env.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Whoever reaches Ray's ports could run code in the job, so the nodes share a token through the volume.
    env.setdefault("RAY_AUTH_MODE", "token")
    env.setdefault("RAY_AUTH_TOKEN_PATH", str(TOKEN))
    service.wait_until(head_resolves, JOIN_TIMEOUT_S, f"the address of {HEAD}")
    # Workers take ports that the system gives, so that several nodes can share a host.
    start = ["ray", "start", "--block", f"--node-ip-address={node_address()}"]
    start += ["--min-worker-port=0", "--max-worker-port=0"]
    with ExitStack() as cleanup:
        if NODE_RANK == 0:
            start += ["--head", f"--port={PORT}", "--include-dashboard=false"]
            create_private_file(TOKEN, secrets.token_hex(), cleanup)
            with suppress(OSError):  # without this file, the head queries the clouds' metadata services
                create_private_file(Path.home() / "ray_bootstrap_config.yaml", "{}", cleanup)
        else:
            start += [f"--address={HEAD}:{PORT}"]
            service.wait_until(head_listens, JOIN_TIMEOUT_S, f"Ray's head at {HEAD}:{PORT}")
        start += shlex.split(env.get("RAY_START_ARGS", ""))
        return int(service.run_beside(start, all_joined, command, JOIN_TIMEOUT_S))


if __name__ == "__main__":
    sys.exit(main(shlex.join(sys.argv[1:])) if sys.argv[1:] else __doc__)
