"""Prints all that the hook could disturb, for each way of training: python harmless.py NAME..."""

import copy
import hashlib
import io
import logging
import os
import pickle
import sys
from functools import partial

import torch
import torch._dynamo
from common import Model, batch
from torch.utils import checkpoint

GRAPHS = []
DEVICE = os.environ.get("DEVICE_TYPE", "cpu")


def counting(graph, inputs):
    GRAPHS.append(len(graph.graph.nodes))
    return graph


def checkpointed(model, **options):
    model.run_block = partial(checkpoint.checkpoint, **options)
    return model


def selective(model):
    saved = [torch.ops.aten.addmm.default, torch.ops.aten.sum.default, torch.ops.aten.ne.Scalar]
    contexts = partial(checkpoint.create_selective_checkpoint_contexts, saved)
    return partial(checkpoint.checkpoint, model, use_reentrant=False, context_fn=contexts)


def compiled_blocks(model):
    model.blocks = torch.nn.ModuleList(torch.compile(each, backend=counting) for each in model.blocks)
    return model


def compiled_in_place(model):
    model.compile(backend=counting)
    return model


WAYS = {
    "eager": lambda model: model,
    "compiled": lambda model: torch.compile(model, backend=counting, fullgraph=True),
    "compiled-function": lambda model: torch.compile(
        lambda **x: model(**x), backend=counting, fullgraph=True
    ),
    "compiled-step": lambda model: model,
    "compiled-checkpoints": lambda model: torch.compile(
        checkpointed(model, use_reentrant=False), backend=counting, fullgraph=True
    ),
    "exported": lambda model: model,
    "compiled-blocks": compiled_blocks,
    "compiled-in-place": compiled_in_place,
    "reentrant": partial(checkpointed, use_reentrant=True),
    "non-reentrant": partial(checkpointed, use_reentrant=False),
    "selective": selective,
}


def on_device(seed):
    return {name: tensor.to(DEVICE) for name, tensor in batch(seed, 8).items()}


def train(way):
    if DEVICE != "cpu":
        torch.use_deterministic_algorithms(True, warn_only=True)
    model = Model().to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    call = WAYS[way](model)

    def step(inputs):
        loss = call(**inputs)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    if way == "compiled-step":
        step = torch.compile(step, backend=counting)
    for index in range(4):
        if index % 2 == 0:  # also before the first step
            with torch.no_grad():
                model.eval()
                print(way, "evaluation", call(**on_device(99)).item().hex())
                model.train()
        print(way, step(on_device(index)).item().hex())
    weights = repr([each.tolist() for each in model.parameters()]).encode()
    print(way, hashlib.sha256(weights + bytes(torch.get_rng_state().tolist())).hexdigest())
    print(way, "graphs", GRAPHS)
    if way == "exported":
        ids = batch(0, 8)["input_ids"]
        print(torch.export.export(model, (ids,)).graph, torch.fx.symbolic_trace(model).code)
        print(torch.compile(model, backend=counting, fullgraph=True)(ids).item().hex(), GRAPHS)
    if way == "eager":
        saved = io.BytesIO()
        torch.save([copy.deepcopy(model), optimizer], saved)
        print("saved", len(saved.getvalue()), pickle.loads(pickle.dumps(torch.save)) is torch.save)


torch.set_num_threads(1)
logging.disable()  # its lines have the time
for name in sys.argv[1:]:
    if not os.fork():  # the hook meets each as the first in its process
        train(name)
        sys.exit()
    assert os.wait()[1] == 0
