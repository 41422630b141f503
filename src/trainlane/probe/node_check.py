"""The check that each node runs before the job's command: the vendor's tool, a matrix product, all-reduce.

The nodes meet through files in one folder, and each leaves its results there for the train step to judge.
Every test runs in forked processes with a time limit, since a bad device hangs as often as it fails.
"""

from __future__ import annotations

import importlib
import json
import multiprocessing
import os
import socket
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, Callable, Dict, Sequence

from . import layout
from .sampler import own_devices
from .tools import Monitor

Result = Dict[str, Any]

_IMPORT_LIMIT_S = 120
_TEST_LIMIT_S = 60
_POLL_S = 0.1
_SEED = 1234
_MULTIPLY_S = 1.0
_REDUCTIONS = 5


def ring_rounds(nodes: int) -> list[list[tuple[int, int]]]:
    """Return the pairs of each round. Every node meets both of its neighbours in a ring.

    So a bad node fails twice, and each of its partners once. An odd ring needs a third round for one pair.
    """
    pairs = [(node, (node + 1) % nodes) for node in range(nodes if nodes > 2 else nodes - 1)]
    last = [pairs.pop()] if nodes % 2 and pairs else []
    return [each for each in (pairs[0::2], pairs[1::2], last) if each]


class NodeCheck:
    def __init__(self, folder: str, node: int) -> None:
        self._folder, self._node = folder, node
        with open(f"{folder}/{layout.SETTINGS}", encoding="utf-8") as file:
            self._settings = json.load(file)
        self._nodes, self._processes = int(os.environ["NNODES"]), int(os.environ["NPROC_PER_NODE"])

    def run(self) -> None:
        """Test this node together with the others, and write its result."""
        self._write(f"{self._node}{layout.CHECK_BEGAN}", {})
        while len({name.split(".")[0] for name in self._names() if name[0].isdigit()}) < self._nodes:
            if layout.CHECK_PASSED in self._names():
                return
            time.sleep(_POLL_S)  # the others may be pulling the image; `queue_timeout` bounds this
        began = time.monotonic()
        result: Result = {"tool_errors": self._tool_errors()}
        try:
            _import_torch()
        except Exception as error:
            result["skipped"] = f"PyTorch cannot be imported ({_describe(error)})"
        else:
            result["devices"] = _in_processes([partial(_multiply, index) for index in range(self._processes)])
            if not any("error" in device for device in result["devices"]):
                result["rounds"] = self._rounds(began)
        self._write(f"{self._node}{layout.CHECK_RESULT}", result)

    def _tool_errors(self) -> dict[int, str]:
        if not self._settings["monitor"]:
            return {}
        monitor = Monitor(self._settings["monitor"])
        try:
            listed = monitor.read().devices
        finally:
            monitor.close()
        own = own_devices(listed, self._settings, os.environ.get(self._settings["visible_devices"] or ""))
        return {device.index: device.error for device in own or () if device.error}

    def _rounds(self, began: float) -> list[Result]:
        rounds = []
        for number, pairs in enumerate(ring_rounds(self._nodes)):
            for pair in (pair for pair in pairs if self._node in pair):
                # The same moment on all nodes, and late enough for a partner whose earlier tests all hung.
                deadline = began + _IMPORT_LIMIT_S + (number + 1) * (_TEST_LIMIT_S + 10)
                address = self._meet(number, pair, deadline)
                if address:
                    first = pair.index(self._node) * self._processes
                    tests = [
                        partial(_all_reduce, index, first + index, 2 * self._processes, address)
                        for index in range(self._processes)
                    ]
                    results = _in_processes(tests)
                    worst = max(results, key=lambda result: ("error" in result, result.get("seconds", 0)))
                    rounds.append({"partner": sum(pair) - self._node, **worst})
        return rounds

    def _meet(self, number: int, pair: tuple[int, int], deadline: float) -> Result | None:
        """Wait for the partner, and return where the pair's first node listens; None if it does not come."""
        partner = sum(pair) - self._node
        self._write(f"{self._node}.round-{number}", _own_address())
        while f"{partner}.round-{number}" not in self._names():
            if f"{partner}{layout.CHECK_RESULT}" in self._names() or time.monotonic() > deadline:
                return None
            time.sleep(_POLL_S)
        with open(f"{self._folder}/{pair[0]}.round-{number}", encoding="ascii") as file:
            return dict(json.load(file))

    def _names(self) -> list[str]:
        """Return the folder's files. NFS may go on saying that a file is absent, but a listing is fresh."""
        return os.listdir(self._folder)

    def _write(self, name: str, content: Result) -> None:
        draft = f"{self._folder}/.{name}.tmp"
        with open(draft, "w", encoding="ascii") as file:
            json.dump(content, file)
        os.replace(draft, f"{self._folder}/{name}")


def _import_torch() -> Any:
    """Import PyTorch and the vendor's plug-in. No device is touched, so the process can still fork."""
    torch = importlib.import_module("torch")
    importlib.import_module("torch.distributed")
    if not _on_cpu() and not hasattr(torch, os.environ["DEVICE_TYPE"]):
        importlib.import_module("torch_" + os.environ["DEVICE_TYPE"])
    return torch


def _on_cpu() -> bool:
    return os.environ["DEVICE_TYPE"] == "cpu"


def _open_device(torch: Any, index: int) -> str:
    torch.set_num_threads(1)
    if _on_cpu():
        return "cpu"
    getattr(torch, os.environ["DEVICE_TYPE"]).set_device(index)
    return f"{os.environ['DEVICE_TYPE']}:{index}"


def _multiply(index: int) -> Result:
    """Return one device's best speed at a seeded matrix product, with its checksum and the right one.

    The entries are -1, 0 and 1, so every sum is a small integer, which every chip gets exact even in FP16.
    """
    torch = _import_torch()
    device = _open_device(torch, index)
    size, batch, dtype = (256, 1, torch.float32) if _on_cpu() else (4096, 20, torch.float16)
    seeded = torch.Generator().manual_seed(_SEED)
    left, right = torch.randint(-1, 2, (2, size, size), generator=seeded, dtype=torch.float64)
    weights = torch.randint(1, 1000, (size,), generator=seeded, dtype=torch.float64)
    expected = (weights @ left) @ (right @ weights)
    left, right = left.to(dtype).to(device), right.to(dtype).to(device)
    product = first = torch.matmul(left, right)
    times: list[float] = []
    while (sum(times) < _MULTIPLY_S and torch.equal(product, first)) or not times:
        began = time.perf_counter()
        for _ in range(batch):
            product = torch.matmul(left, right)
        product[0, 0].item()  # waits for the device
        times.append(time.perf_counter() - began)
    checksums = [weights @ each.cpu().double() @ weights for each in (first, product)]
    checksum = next((each for each in checksums if each != expected), expected)
    # The best time, since other work on the host can only add to it.
    tflops = 2 * size**3 * batch / min(times) / 1e12
    return {"tflops": tflops, "checksum": f"{checksum.item():.0f}", "expected": f"{expected.item():.0f}"}


def _all_reduce(index: int, rank: int, world_size: int, address: Result) -> Result:
    """Return one rank's best time for an all-reduce among all devices of two nodes."""
    torch = _import_torch()
    device, dist, timeout = _open_device(torch, index), torch.distributed, timedelta(seconds=_TEST_LIMIT_S)
    store = dist.TCPStore(address["host"], address["port"], world_size, rank == 0, timeout)
    dist.init_process_group(
        os.environ["DIST_BACKEND"], store=store, rank=rank, world_size=world_size, timeout=timeout
    )
    times, right = [], True
    for _ in range(_REDUCTIONS):
        values = torch.full((2**18 if _on_cpu() else 2**26,), rank + 1.0, device=device)
        values[0].item()
        began = time.perf_counter()
        dist.all_reduce(values)
        values[0].item()
        times.append(time.perf_counter() - began)
        right &= bool((values == world_size * (world_size + 1) / 2).all())
    with suppress(Exception):  # the first rank to leave breaks the others' connections
        dist.all_reduce(values[:1])
    return {"seconds": min(times)} if right else {"error": "a wrong sum", "wrong": True}


def _in_processes(tests: Sequence[Callable[[], Result]]) -> list[Result]:
    """Run the tests at once, and return each one's result or its error."""
    context = multiprocessing.get_context("fork")
    running = []
    for test in tests:
        reader, writer = context.Pipe(duplex=False)
        process = context.Process(target=_run_test, args=(test, writer))
        process.start()
        writer.close()
        running.append((process, reader))
    deadline, results = time.monotonic() + _TEST_LIMIT_S, []
    for process, reader in running:
        try:
            answered = reader.poll(max(deadline - time.monotonic(), 0))
            results.append(reader.recv() if answered else {"error": f"no result within {_TEST_LIMIT_S} s"})
        except EOFError:
            process.join(1)
            results.append({"error": f"its process ended with status {process.exitcode}"})
    for process, _ in running:
        process.kill()
        process.join(1)
    return results


def _run_test(test: Callable[[], Result], writer: Any) -> None:
    try:
        writer.send(test())
    except Exception as error:
        writer.send({"error": _describe(error)})


def _describe(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def _own_address() -> Result:
    """Return this node's address on the way to node 0, with a free port. Connecting UDP sends nothing."""
    host = os.environ.get("TRAINLANE_POD_IP") or socket.gethostname()
    with suppress(OSError):
        family, _, _, _, master = socket.getaddrinfo(os.environ["MASTER_ADDR"], 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as route:
            route.connect(master)
            host = route.getsockname()[0]
    with socket.socket() as listener:
        listener.bind(("", 0))
        return {"host": host, "port": listener.getsockname()[1]}


def main(folder: str, node: str) -> None:
    """Run the check, and leave without waiting for a process that is stuck in a driver."""
    NodeCheck(folder, int(node)).run()
    os._exit(0)
