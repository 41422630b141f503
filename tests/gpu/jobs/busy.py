"""Keeps each device busy between all-reduces, for which the last of several ranks is late.

Then it captures graphs while the flight recorder is dumped without a pause, and writes what that shows.
"""

import json
import os
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from _trainlane_probe.recorders import Recorders

STEPS, STEP_S, LATE_S = 40, 0.2, 0.1
ON_GPU = os.environ["DEVICE_TYPE"] == "cuda"
CAPTURES = 5 if ON_GPU else 0
WATCHDOG_S = 2.5

device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if ON_GPU else "cpu")
getattr(torch, device.type).set_device(device)
dist.init_process_group(os.environ["DIST_BACKEND"])
rank, size = dist.get_rank(), dist.get_world_size()
held, total = torch.ones(2**28 if ON_GPU else 1, device=device), torch.zeros(1, device=device)

for step in range(1, STEPS + 1):
    time.sleep(LATE_S if 0 < rank == size - 1 else 0)
    until = time.monotonic() + STEP_S
    while time.monotonic() < until:
        held.sin_().sum().item() if ON_GPU else time.sleep(0.01)
    dist.all_reduce(total)
    loss = total.item() + 1 / step
    if rank == 0:
        print(json.dumps({"step": step, "loss": loss}), flush=True)

recorders, finished = Recorders(), threading.Event()
recorders.watch()
time.sleep(WATCHDOG_S)
groups = recorders.groups()


def dump():
    while not finished.wait(0.001):
        recorders.groups()


dumper = threading.Thread(target=dump, daemon=True)
dumper.start()
for _ in range(CAPTURES):
    dist.all_reduce(total)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        held.sin_()
        time.sleep(0.2)
    time.sleep(WATCHDOG_S)
finished.set()
dumper.join()
if rank == 0:
    seen = {"steps": STEPS, "captures": CAPTURES, "groups": groups}
    Path(os.environ["OUTPUT_DIR"], "recorder.json").write_text(json.dumps(seen))
dist.destroy_process_group()
