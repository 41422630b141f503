"""Time all-reduce for each message size. All settings come from the environment: see allreduce.yaml."""

import importlib
import json
import os
import sys
import time

import torch
import torch.distributed as dist

env = os.environ
MIN_BYTES, MAX_BYTES = (int(float(env[name]) * 2**20) for name in ("MIN_MIB", "MAX_MIB"))
ITERS, WARM_UP = int(env["ITERS"]), 3
DEVICE_TYPE, RANK, WORLD_SIZE = env["DEVICE_TYPE"], int(env["RANK"]), int(env["WORLD_SIZE"])

if not hasattr(torch, DEVICE_TYPE):
    importlib.import_module(f"torch_{DEVICE_TYPE}")  # such as torch_npu, which adds torch.npu and hccl
device_module = getattr(torch, DEVICE_TYPE)
device = torch.device("cpu" if DEVICE_TYPE == "cpu" else f"{DEVICE_TYPE}:{env['LOCAL_RANK']}")


def measure(size: int) -> float:
    """Return the seconds that one all-reduce of `size` bytes takes on the slowest rank."""
    message = torch.ones(size // 4, dtype=torch.float32, device=device)
    dist.all_reduce(message)
    if not bool((message == WORLD_SIZE).all()):
        sys.exit(f"all-reduce of {size} bytes gave a wrong sum on rank {RANK}")
    message.zero_()  # so that repeated sums cannot overflow
    for _ in range(WARM_UP):
        dist.all_reduce(message)
    device_module.synchronize()
    started = time.perf_counter()
    for _ in range(ITERS):
        dist.all_reduce(message)
    device_module.synchronize()
    seconds = torch.tensor((time.perf_counter() - started) / ITERS, device=device)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def main() -> None:
    if WORLD_SIZE < 2 or ITERS < 1 or not 4 <= MIN_BYTES <= MAX_BYTES:
        sys.exit("this check needs at least 2 devices, ITERS of at least 1, and 0 < MIN_MIB <= MAX_MIB")
    device_module.set_device(device)
    dist.init_process_group(env["DIST_BACKEND"])
    sizes = [MIN_BYTES // 4 * 4 << doublings for doublings in range((MAX_BYTES // MIN_BYTES).bit_length())]
    for step, size in enumerate(sizes, 1):
        seconds = measure(size)
        # As nccl-tests counts it: each rank sends and receives 2(n-1)/n of the message.
        busbw = size / seconds * 2 * (WORLD_SIZE - 1) / WORLD_SIZE / 1e9
        if RANK == 0:
            line = {"step": step, "total_steps": len(sizes), "bytes": size}
            print(json.dumps({**line, "busbw_gbs": round(busbw, 6), "step_time_s": seconds}), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
