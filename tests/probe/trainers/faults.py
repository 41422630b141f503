"""Trains tiny real models, with or without a planted difference: python faults.py CASES.json

The file maps each case's name to the keywords of `train`. Each case is a fork, so the probe meets it as a job
of its own. What it left is then moved to a folder of that name, beside its losses. With no file, it trains
the one case in the variable CASE.
"""

import json
import os
import shutil
import sys
import traceback
from functools import partial
from pathlib import Path

import torch
import torch._dynamo
import torch.distributed.fsdp
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers import (
    LlamaForCausalLM,
    MixtralForCausalLM,
    ResNetForImageClassification,
)

VOCABULARY = 256
TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "use_cache": False,
}
ARCHITECTURES = {
    "llama": (LlamaForCausalLM, TEXT),
    "mixtral": (MixtralForCausalLM, {**TEXT, "num_local_experts": 8}),
    "resnet": (
        ResNetForImageClassification,
        {"embedding_size": 16, "hidden_sizes": [32, 64, 128], "depths": [2, 2, 2], "num_labels": 10},
    ),
}


class Backward(torch.autograd.Function):
    """Changes a gradient, and nothing in the forward pass."""

    @staticmethod
    def forward(context, tensor, change):
        context.change = change
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        return context.change(gradient), None


def noisy(tensor, share):
    noise = torch.randn(tensor.shape, generator=torch.Generator().manual_seed(1))
    return tensor + (share * noise * tensor.detach().float().square().mean().sqrt()).to(tensor.dtype)


def one_element(tensor, value):
    addend = torch.zeros_like(tensor)
    addend.view(-1)[7] = value
    return tensor + addend


CHANGES = {
    "times": lambda tensor, size: tensor * (1 + size),
    "noise": noisy,
    "roll": lambda tensor, size: tensor.roll(size, -1),
    "element": lambda tensor, size: one_element(tensor, float(size)),
}


def plant(model, now, module, change, size, backward=False, step=1, rank=None):
    """Change a module's first result, or that result's gradient, from a step on."""
    target = model.get_submodule(module)
    forward = target.forward

    def faulty(*arguments, **keywords):
        result = forward(*arguments, **keywords)
        if now["step"] < step or rank not in (None, int(os.environ["RANK"])):
            return result
        first, *rest = result if isinstance(result, tuple) else [result]
        changed = lambda tensor: CHANGES[change](tensor, size)  # noqa: E731
        first = Backward.apply(first, changed) if backward else changed(first)
        return (first, *rest) if isinstance(result, tuple) else first

    target.forward = faulty


def after_unused(owner, forward, hidden):
    owner.unused(hidden)
    return forward(hidden)


def by_unfolding(layer, images):
    """Another kernel for a convolution, which rounds the sum of each half of its products."""
    patches = nn.functional.unfold(images, layer.kernel_size, padding=layer.padding, stride=layer.stride)
    halves = zip(layer.weight.flatten(1).chunk(2, 1), patches.chunk(2, 1), strict=True)
    sums = sum(weights @ values for weights, values in halves)
    return sums.unflatten(2, (round(sums.shape[2] ** 0.5), -1))


def batch(architecture, seed, rows):
    random = torch.Generator().manual_seed(seed)
    if architecture == "resnet":
        images = torch.randn(8, 3, 32, 32, generator=random)
        return {"pixel_values": images, "labels": torch.randint(10, (8,), generator=random)}
    tokens = torch.randint(VOCABULARY, (rows, 32), generator=random)
    return {"input_ids": tokens, "labels": tokens}


def blocks(model):
    return [each for each in model.modules() if type(each).__name__.endswith(("DecoderLayer", "Stage"))]


def checkpointed(forward, is_reentrant, hidden, **keywords):
    return checkpoint(partial(forward, **keywords), hidden, use_reentrant=is_reentrant)


def wrapped(model, wrapper):
    """Return what to call, and what makes a step of a loss."""
    if wrapper in ("ddp", "fsdp2", "zero3"):
        rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        torch.distributed.init_process_group(
            "gloo", f"file://{Path.cwd()}/meeting", rank=rank, world_size=ranks
        )
    if wrapper == "fsdp2":
        mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (ranks,))
        for block in blocks(model):
            torch.distributed.fsdp.fully_shard(block, mesh=mesh)
        torch.distributed.fsdp.fully_shard(model, mesh=mesh)
    if wrapper in ("reentrant", "non-reentrant"):
        for block in blocks(model):
            block.forward = partial(checkpointed, block.forward, wrapper == "reentrant")
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.001)
    if wrapper == "zero3":
        import deepspeed

        zero = {"stage": 3, "reduce_bucket_size": 50000, "stage3_param_persistence_threshold": 0}
        config = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": zero}
        engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
        return engine, lambda loss: (engine.backward(loss), engine.step())
    scaler = torch.amp.GradScaler(
        "cpu", init_scale=2.0**20 if wrapper == "overflow" else 256, enabled=wrapper in ("scaler", "overflow")
    )

    def learn(loss):
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    if wrapper == "compiled":
        return torch.compile(model, backend="aot_eager"), learn
    if wrapper == "compiled-function":
        return torch.compile(lambda **inputs: model(**inputs), backend="eager"), learn
    return nn.parallel.DistributedDataParallel(model) if wrapper == "ddp" else model, learn


def train(
    architecture="llama",
    *,
    config=None,
    autocast=None,
    dtype=None,
    wrapper=None,
    fault=None,
    steps=2,
    **other,
):
    torch.set_num_threads(other.get("threads", 1))
    torch.manual_seed(other.get("seed", 0))
    kind, sizes = ARCHITECTURES[architecture]
    if folder := other.get("pretrained"):
        model = kind.from_pretrained(folder, **config or {})
    else:
        model = kind(kind.config_class(**sizes | (config or {})))
    model.to(getattr(torch, dtype or "float32")).train()
    if other.get("unfold"):
        nn.Conv2d.forward = by_unfolding
    if name := other.get("other_weight"):
        model.get_parameter(name).data.view(-1)[5] += float(other.get("by", 0.1))
    if name := other.get("unused_nan"):
        owner = model.get_submodule(name)
        owner.unused = nn.Threshold(1e9, float("nan"))
        owner.forward = partial(after_unused, owner, owner.forward)
    if name := other.get("weight_gradient"):
        layer = model.get_submodule(name)
        layer.forward = lambda x: nn.functional.linear(x, Backward.apply(layer.weight, lambda it: it * 1.01))
    os.environ.update(other.get("variables", {}))
    now = {}
    if fault:
        plant(model, now, **fault)
    call, learn = wrapped(model, wrapper)
    torch.manual_seed(other.get("dropout_seed", 0))
    for now["step"] in range(1, steps + 1):
        seed = 1000 * other.get("seed", 0) + 100 * int(os.environ["RANK"]) + now["step"]
        inputs = batch(architecture, seed, other.get("rows", 2))
        if other.get("other_token"):
            inputs["input_ids"][1, 30] ^= 1
        if now["step"] == other.get("nan_pixel_at"):
            inputs["pixel_values"][0, 0, 0, 0] = torch.nan
        with torch.autocast("cpu", getattr(torch, autocast or "bfloat16"), enabled=bool(autocast)):
            loss = call(**inputs).loss
        if other.get("penalty"):  # a backward pass before the one that learns
            torch.autograd.grad(loss, model.get_input_embeddings().weight, retain_graph=True)
        learn(loss)
        if other.get("functional"):
            torch.func.grad(lambda hidden: model.lm_head(hidden).sum())(torch.ones(TEXT["hidden_size"]))
        with Path(f"losses-{os.environ['RANK']}").open("a") as file:
            print(loss.item().hex(), file=file)


def in_fork(folder, case):
    if not (pid := os.fork()):
        try:
            os.chdir(folder)
            if not case.pop("ordinary", False):
                os.environ["TRAINLANE_EXPLAIN_STEPS"] = "12"
            train(**case)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0, folder
    for path in Path().glob(f"attempt-1/explain/{os.environ['RANK']}-{pid}.*"):
        shutil.move(path, folder / "explain")


def main(cases_file=None):
    if cases_file is None:
        train(**json.loads(os.environ["CASE"]))
        return
    if "zero3" in Path(cases_file).read_text():
        import deepspeed  # noqa: F401
    for name, case in json.loads(Path(cases_file).read_text()).items():
        Path(f"cases/{name}/explain").mkdir(parents=True, exist_ok=True)
        in_fork(Path("cases", name), case)


main(*sys.argv[1:])
