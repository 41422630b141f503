"""A small DDP training with a planted delay: SLOW is `operator`, `data`, `collective` or anything else.

While it is traced, the file `collide` in its output makes it start a profiler of its own. `finish` ends it.
"""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

SLOW, DELAY_S, OUTPUT = os.environ.get("SLOW"), 0.6, Path(os.environ["OUTPUT_DIR"])
world_size, rank = int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"])


def slow_layer_norm(values, shape, weight, bias, eps):
    time.sleep(DELAY_S)
    mean = values.mean(-1, keepdim=True)
    scale = (values.var(-1, keepdim=True, unbiased=False) + eps).rsqrt()
    return (values - mean) * scale * weight + bias, mean, scale


def slow_link(_, bucket):
    time.sleep(DELAY_S * rank)
    future = dist.all_reduce(bucket.buffer().div_(world_size), async_op=True).get_future()
    return future.then(lambda done: done.value()[0])


def batches():
    for _ in range(int(os.environ.get("STEPS", 5000))):
        time.sleep(DELAY_S if SLOW == "data" else 0.01)
        yield torch.randn(16, 64), torch.randint(10, (16,))


torch.manual_seed(0)
if SLOW == "operator":
    library = torch.library.Library("aten", "IMPL")
    library.impl("native_layer_norm", slow_layer_norm, "CPU")
nn = torch.nn
model = nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.Dropout(0.1), nn.Linear(64, 10))
if world_size > 1:
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
    if SLOW == "collective":
        model.register_comm_hook(None, slow_link)
optimizer, own = torch.optim.AdamW(model.parameters()), None
for inputs, labels in batches():
    loss = nn.functional.cross_entropy(model(inputs), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    with (OUTPUT / f"losses-{rank}").open("a") as file:
        print(loss.item().hex(), file=file)
    is_traced = torch.autograd._profiler_enabled()
    if is_traced:
        with torch.profiler.record_function(f"login {os.environ.get('PLANTED')}"):
            pass
        SLOW = os.environ.get("AFTERWARDS", SLOW)
    if own is None and is_traced and (OUTPUT / "collide").exists():
        own = torch.profiler.profile(schedule=torch.profiler.schedule(wait=0, warmup=1, active=1))
        own.start()
        (OUTPUT / "warming-up").touch()
    if (OUTPUT / "finish").exists():
        break
if own:
    own.step()
    torch.ones(2).sum()
    own.stop()
    print("own profiler saw", sorted({event.name for event in own.events()} & {"aten::sum"}))
