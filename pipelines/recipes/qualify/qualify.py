"""Measure and check every device and node. All settings come from the environment: see qualify.yaml."""

from __future__ import annotations

import faulthandler
import json
import os
import socket
from pathlib import Path
from typing import Any

import correctness
import speeds
import torch
import torch.distributed as dist
import transport
from this_rank import (
    DTYPES,
    LOCAL_RANK,
    NODE,
    NODES,
    ON_CPU,
    RANK,
    WORLD_SIZE,
    describe,
    device,
    device_module,
)
from verdict import verdict

env = os.environ


def begin(what: str) -> None:
    """Start a test on all ranks at once. A rank that hangs in it prints its stack and exits."""
    faulthandler.cancel_dump_traceback_later()
    dist.barrier()
    if RANK == 0:
        print(f"qualify: {what}", flush=True)
    faulthandler.dump_traceback_later(float(env["TEST_LIMIT_S"]), exit=True)


def measure() -> dict[str, Any]:
    found: dict[str, float | None] = {}
    absent, faults = {}, []
    for precision in speeds.PRECISIONS:
        begin(f"matrix products in {precision}")
        try:
            found[f"matmul_{precision}_tflops"] = speeds.matmul_tflops(precision)
        except Exception as error:
            absent[precision] = str(error) if type(error) is NotImplementedError else describe(error)
    usable = [precision for precision in DTYPES if precision not in absent]
    begin("operators and loss curves")
    checks = list(correctness.checks(usable))
    half = next((precision for precision in usable if precision != "fp32" and not ON_CPU), "fp32")
    for name, what, work in (
        ("memory_gbs", "memory", speeds.memory_gbs),
        ("host_to_device_gbs", "copies from the host", speeds.host_to_device_gbs),
        (
            "tokens_per_s_per_device",
            f"a transformer in {half}",
            lambda: speeds.transformer_tokens_per_s(half),
        ),
    ):
        begin(what)
        try:
            found[name] = work()
        except Exception as error:
            faults.append(f"the test of {what} failed: {describe(error)}")
    # Each node meets both of its neighbours, so that a bad one is slow twice and they only once.
    ring = [[node, (node + 1) % NODES] for first in (0, 1) for node in range(first, NODES, 2)]
    for name, what, groups in (
        ("allreduce_in_node_gbs", "within nodes", [[node] for node in range(NODES)]),
        ("allreduce_node_pair_gbs", "between neighbours", ring if NODES > 2 else []),
        ("allreduce_all_nodes_gbs", "of all nodes", [list(range(NODES))] if NODES > 1 else []),
    ):
        begin(f"all-reduce {what}")
        found[name], right = speeds.all_reduce_gbs(groups)
        faults += [] if right else [f"all-reduce {what} gave a wrong sum"]
    begin("the volume")
    faulthandler.cancel_dump_traceback_later()  # slow storage is no hang
    found["volume_write_gbs"], found["volume_read_gbs"], whole = speeds.volume_gbs(int(env["VOLUME_MIB"]))
    faults += [] if whole else ["it read other bytes from the volume than were written"]
    return {"speeds": found, "absent": absent, "checks": checks, "faults": faults}


def main() -> None:
    device_module.set_device(device)
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    backend, log = env["DIST_BACKEND"], Path(env["OUTPUT_DIR"], "nccl", f"rank-{RANK}.log")
    transport.turn_on_log(backend, log)
    dist.init_process_group(backend)
    place = {
        "node": NODE,
        "device": LOCAL_RANK,
        "host": env.get("TRAINLANE_HOST") or socket.gethostname(),
        "name": "CPU" if ON_CPU else device_module.get_device_name(device),
    }
    ranks = [None] * WORLD_SIZE
    dist.all_gather_object(ranks, {**place, **measure(), "transports": transport.transports(backend, log)})
    if RANK == 0:
        metrics, page = verdict(ranks, float(env["MIN_SHARE"]))
        Path(env["OUTPUT_DIR"], "trainlane-page.json").write_text(json.dumps(page))
        Path(env["OUTPUT_DIR"], "ranks.json").write_text(json.dumps(ranks))
        print(*page["lines"], json.dumps({"step": 1, **metrics}), sep="\n", flush=True)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
