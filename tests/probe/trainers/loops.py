"""Trainers that need only PyTorch, and print nothing: python loops.py NAME"""

import math
import os
import time
from pathlib import Path

import torch
from common import STEPS, WIDTH, Model, batch, join, loss_of, main
from torch import nn


def accumulate(truth, model=None, seed=0, first=0, optimizer=None, length=None):
    """Two batches a step, clipping, and an evaluation after every fourth step."""
    model = model or Model()
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), lr=0.01)
    for step in range(first, STEPS):
        for part in range(2):
            inputs = batch(seed + 2 * step + part, length)
            loss = model(**inputs)
            truth.add(loss, **inputs)
            loss /= 2
            loss.backward()
            loss.detach().mul_(7)  # as one does for printing
        norm = {} if seed else {"grad_norm": float(nn.utils.clip_grad_norm_(model.parameters(), 1.0))}
        time.sleep(0.05)
        optimizer.step()
        truth.step(**norm)
        optimizer.zero_grad()
        if step % 4 == 3:
            truth.has_evaluated = True
            model.eval()
            with torch.no_grad():
                model(**batch(999, length))
                time.sleep(0.2)
            model.train()
        yield step, model, optimizer


def plain(truth):
    list(accumulate(truth))


def compiled(truth):
    model = torch.compile(Model(), backend="aot_eager", fullgraph=True)
    list(accumulate(truth, model, length=8))


def two_trainings(truth):
    list(accumulate(truth, first=7))
    plain(truth)


def packed(truth):
    class Packed(Model):
        def forward(self, input_ids, position_ids):
            return super().forward(input_ids)

    model, ids = Packed(), batch(0, 8)["input_ids"].view(1, -1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(4):
        if step == 2:
            Model.forward(model.eval(), ids).backward()
        model.train()(input_ids=ids, position_ids=ids).backward()
        optimizer.step()


def unusual(truth):
    """One training for each way. Each makes four steps, and then 12 passes with no backward pass."""
    for way in ("skips", "careless", "evaluates", "shared loop", "sam", "drops", "vector"):
        model, inputs = nn.Linear(4, 1), torch.ones(8, 4)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step in range(4):
            if way == "sam" or (way, step) == ("drops", 2):
                model(inputs).mean().backward()
            (model if step % 2 else optimizer).zero_grad()
            if way == "vector":
                model(inputs).backward(torch.ones(8, 1))
            else:
                model(inputs).mean().backward()
            optimizer.step()
            model.train(step < 3 or way in ("skips", "careless", "shared loop"))
            for _ in range(12 if step == 3 or way == "shared loop" else 0):
                if way != "careless":
                    optimizer.zero_grad()
                model(inputs)


def resumed(truth):
    """The first attempt dies after step 7, and has a checkpoint of step 5."""
    model, first, path = Model(), 0, os.environ["CHECKPOINT_DIR"] + "/state"
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    if Path(path).exists():
        for holder, state in zip((model, optimizer), torch.load(path)):  # noqa: B905
            holder.load_state_dict(state)
        first = 5
    for step, *_ in accumulate(truth, model, first=first, optimizer=optimizer):
        if step == 4:
            torch.save([model.state_dict(), optimizer.state_dict()], path)
        if step == 6 and not first:
            os.kill(os.getpid(), 9)


def endless(truth, nan_from=math.inf):
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(1, 10_000):
        (model(**batch(step)) + (math.nan if step >= float(nan_from) else 0)).backward()
        optimizer.step()
        time.sleep(0.02)


def hangs(truth):
    plain(truth)
    loss = Model()(**batch(0))
    loss.register_hook(lambda _: time.sleep(600))
    loss.backward()


def fp16(truth, fused=""):
    """The scale starts so high that the first steps overflow."""
    model, scaler = Model(), torch.amp.GradScaler("cpu", init_scale=2.0**24)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, fused=bool(fused))
    for step in range(STEPS):
        inputs, scale = batch(step), scaler.get_scale()
        with torch.autocast("cpu", torch.float16):
            loss = model(**inputs)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        truth.add(loss, **inputs)
        truth.step(skipped=scaler.get_scale() < scale)


def own_loss_scale(truth):
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-5)
    for step in range(STEPS):
        with torch.autocast("cpu", torch.float16):
            loss = model(**batch(step))
        (loss * 128).backward()
        optimizer.step()
        truth.add(**batch(step))
        truth.step()


def gan(truth):
    generator, critic = nn.Linear(4, WIDTH), nn.Linear(WIDTH, 1)
    for_generator, for_critic = (torch.optim.Adam(each.parameters()) for each in (generator, critic))
    for _ in range(STEPS):
        fake = generator(torch.randn(8, 4))
        for_critic.zero_grad()
        (critic(fake.detach()).mean() - critic(torch.randn(8, WIDTH)).mean()).backward()
        for_critic.step()
        for_generator.zero_grad()
        (-critic(fake).mean()).backward()
        for_generator.step()
        truth.step()


def ddp(truth):
    """Both ranks make up the same data, as benchmarks do."""
    join()
    list(accumulate(truth, nn.parallel.DistributedDataParallel(Model())))


def fsdp2(truth):
    from torch.distributed.fsdp import fully_shard

    rank, model = join(), Model()
    for module in (*model.blocks, model):
        fully_shard(module)
    list(accumulate(truth, model, seed=100 + 100 * rank))


def tensor_parallel(truth):
    from torch.distributed.tensor import init_device_mesh
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    join()
    model, mesh = Model(), init_device_mesh("cpu", (2,))
    for block in model.blocks:
        parallelize_module(block, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    list(accumulate(truth, model, seed=100))


def pipeline_parallel(truth):
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    rank, model = join(), Model()
    part = nn.Sequential(*((model.embed, model.blocks[0]), (model.blocks[1], model.head))[rank])
    optimizer = torch.optim.AdamW(part.parameters(), lr=0.01)
    schedule = ScheduleGPipe(PipelineStage(part, rank, 2, torch.device("cpu")), 2, loss_fn=loss_of)
    for step in range(STEPS):
        ids, losses = batch(step, 8)["input_ids"], []
        if rank:
            schedule.step(target=ids, losses=losses)
            truth.add(sum(losses) / 2)
        else:
            schedule.step(ids)
            truth.add(input_ids=ids)
        optimizer.step()
        optimizer.zero_grad()
        truth.step()


def hostile(truth):
    """Its batch raises when the hook looks into it."""

    class Batch(dict):
        def items(self):
            raise LookupError("private")

    class Wrapper(Model):
        def forward(self, inputs):
            return super().forward(inputs["input_ids"])

    model = Wrapper()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(STEPS):
        model(Batch(batch(step))).backward()
        optimizer.step()
        truth.step()


if __name__ == "__main__":
    main(globals())
