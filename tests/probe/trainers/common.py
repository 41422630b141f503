"""A tiny model and its data, and the truth that a trainer keeps about itself. None knows of the hook."""

import json
import os
import sys
import time
from pathlib import Path

import torch
from torch import nn

STEPS = 12
VOCABULARY, WIDTH = 50, 16


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH)) for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def run_block(self, block, hidden):
        return block(hidden)

    def forward(self, input_ids, attention_mask=None):
        hidden = self.embed(input_ids)
        for block in self.blocks:
            hidden = hidden + self.run_block(block, hidden)
        return loss_of(self.head(hidden), input_ids)


def loss_of(logits, targets):
    return nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


def batch(seed, length=None):
    """Return four samples of several lengths, with padding."""
    random, length = torch.Generator().manual_seed(seed), length or 8 + seed % 5
    lengths = torch.randint(2, length + 1, (4, 1), generator=random)
    return {
        "input_ids": torch.randint(VOCABULARY, (4, length), generator=random),
        "attention_mask": (torch.arange(length) < lengths).long(),
    }


def join():
    torch.distributed.init_process_group("gloo")
    return torch.distributed.get_rank()


class Truth:
    """Each step of this rank, as lines of a file."""

    def __init__(self):
        self._path = f"truth-{os.environ.get('RANK', 0)}.jsonl"
        self._losses, self._counts, self._began = [], {}, time.perf_counter()
        self.has_evaluated = False

    def add(self, loss=None, input_ids=None, attention_mask=None, **_):
        self._losses += [] if loss is None else [loss.item()]
        counts = {} if input_ids is None else {"samples": len(input_ids), "tokens": input_ids.numel()}
        counts.update({} if attention_mask is None else {"unpadded": int(attention_mask.sum())})
        self._counts = {name: self._counts.get(name, 0) + count for name, count in counts.items()}

    def step(self, **more):
        now = time.perf_counter()
        loss = {"loss": sum(self._losses) / len(self._losses)} if self._losses else {}
        times = {"step_time_s": now - self._began, "has_evaluated": self.has_evaluated}
        with Path(self._path).open("a") as file:
            print(json.dumps({**loss, **self._counts, **times, **more}), file=file)
        self._losses, self._counts, self._began, self.has_evaluated = [], {}, now, False
        time.sleep(float(os.environ.get("LEAST_STEP_S", 0)))  # the tiny model's steps are too short to time


def main(trainers):
    torch.set_num_threads(1)
    trainers[sys.argv[1]](Truth(), *sys.argv[2:])
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
