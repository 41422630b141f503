"""What the step hook costs a step, and how right its clock is: python -m bench.step_hook

A small transformer makes steps with and without the hook in turn, so that both meet the same load. Its
steps compute, on one core. PyTorch's python must be on PATH.
"""

import os
import subprocess
import sys
import tempfile
from itertools import compress
from pathlib import Path
from statistics import median

from tests.cluster.rig.layout import TORCH
from tests.frameworks import environments
from tests.support.hooked_trainers import command, run_job, truth_in
from trainlane.probe import layout
from trainlane.steps.train.probe import copy_package

PAIRS, ROUNDS, WARM_UP = 2, 300, 10
SKIPPED_STEPS = 3
TRAINERS = [
    *((f"loops.py {name}", 1, None) for name in ("plain", "fp16", "gan")),
    *((f"loops.py {name}", 2, None) for name in ("fsdp2", "tensor_parallel", "pipeline_parallel")),
    *((f"libraries.py {name}", 1, "lightning") for name in ("lightning", "lora")),
    *((f"libraries.py zero {stage}", 2, "deepspeed") for stage in (2, 3)),
]
TRAIN = """
import sys, time
if sys.argv[1]:
    __import__("_trainlane_probe.hook").hook.start()
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(500, 128), nn.Linear(128, 500)
        self.layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, 0, batch_first=True), 4)

    def forward(self, input_ids, attention_mask):
        hidden = self.layers(self.embed(input_ids), src_key_padding_mask=attention_mask == 0)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), input_ids.flatten())

torch.set_num_threads(1)
torch.manual_seed(0)
model = Model()
optimizer = torch.optim.AdamW(model.parameters())
hooks, ours = sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks, None
for line in sys.stdin:
    samples, *is_on = map(int, line.split())
    if is_on:  # put the hook's calls of a step in, or take them out
        places = [(torch.autograd, "backward"), (nn.utils, "clip_grad_norm_"), (Model, "__call__")]
        ours = ours or (dict(hooks), [getattr(*place) for place in places])
        hooks.clear()
        hooks.update(ours[0] if is_on[0] else {})
        for place, wrapper in zip(places, ours[1]):
            setattr(*place, wrapper if is_on[0] else wrapper.__wrapped__)
    ids = torch.randint(500, (samples, 64))
    began = time.process_time()
    model(input_ids=ids, attention_mask=torch.ones_like(ids)).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    optimizer.zero_grad()
    print(time.process_time() - began, flush=True)
"""


def overhead(folder: Path, pairs: int = PAIRS) -> None:
    """Two equal processes can differ by more than the hook costs, so the first figure is the precise one."""
    cases = {"in one process": [_measure(folder / "one", apart=False)]}
    cases["in two processes"] = [_measure(folder / str(index), apart=True) for index in range(pairs)]
    for name, found in cases.items():
        for ratio, seconds in found:
            print(f"step hook  ratio {ratio:.4f} {name}, on steps of {seconds * 1000:.0f} ms  target 1.01")


def _measure(folder: Path, *, apart: bool) -> tuple[float, float]:
    """Return the ratio in CPU time, and a step's seconds without the hook."""
    copy_package(folder)
    env = os.environ | {"PYTHONPATH": str(folder), layout.SCRATCH_VARIABLE: str(folder)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": env}
    trainers = [
        subprocess.Popen(["python", "-c", TRAIN, hooked], **pipes) for hooked in ("", "on")[not apart :]
    ]

    def step(hooked: int, samples: int, *switch: int) -> float:
        print(samples, *switch, file=trainers[hooked * apart].stdin, flush=True)
        return float(trainers[hooked * apart].stdout.readline())

    samples = max(round(0.1 / min(step(1, 8) for _ in range(WARM_UP)) * 8), 1)
    turns = [
        {hooked: step(hooked, samples, *[hooked] * (not apart)) for hooked in (turn % 2, 1 - turn % 2)}
        for turn in range(ROUNDS)
    ]
    for trainer in trainers:
        trainer.communicate()
    assert next(folder.glob(f"*{layout.STEPS}.0")).stat().st_size == (WARM_UP + ROUNDS) * layout.STEP_BYTES
    return median(each[1] / each[0] for each in turns[WARM_UP:]), median(each[0] for each in turns)


def accuracy(folder: Path) -> None:
    """Compare the speed in a run's result with the trainer's own clock and counts, less evaluations."""
    for index, (script, nodes, framework) in enumerate(TRAINERS):
        environment = environments.provide(framework) if framework else TORCH
        line = f"cd $OUTPUT_DIR; LEAST_STEP_S=0.2 {command(script, environment)}"
        (own := folder / str(index)).mkdir(parents=True)
        result, _, job = run_job(own, line, nodes=nodes, metrics={"skip": SKIPPED_STEPS})
        truth = truth_in(job / "output", shared="tensor_parallel" in script)
        kept = [not each and step >= SKIPPED_STEPS for step, each in enumerate(truth["has_evaluated"])]
        seconds = sum(compress(truth["step_time_s"], kept))
        expected = {"step_time_s": seconds / sum(kept)}
        for name, counts in (("samples", "samples"), ("tokens", "tokens"), ("tokens", "unpadded")):
            if counts in truth:
                expected[f"{name}_per_s"] = sum(compress(truth[counts], kept)) / seconds
        ratios = ", ".join(f"{name} {result['metrics'][name] / true:.4f}" for name, true in expected.items())
        print(f"step hook  ratios to the truth of {script}: {ratios}  target 0.98 to 1.02", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or ("overhead", "accuracy"):
            {"overhead": overhead, "accuracy": accuracy}[name](Path(scratch, name))
