"""Measure each rank from inside, independently of what the trainer logs, and kill one during a save.

Python loads this file by itself when its folder is on PYTHONPATH. Each optimizer step adds a line to
$OBSERVED/attempt-N-rank-R.jsonl. KILL_IN is `RANK PATTERN`: in the first attempt, that rank dies when it has
written half of a file whose path matches, after step KILL_AFTER.
"""

import json
import os
import signal
import time
from pathlib import Path

env = os.environ
# Makes a step of the tiny model long beside the delays of a busy machine.
PAUSE_S = 0.4


class Observer:
    def __init__(self, rank):
        self.rank, self.attempt = rank, env["TRAINLANE_ATTEMPT"]
        self.steps = self.tokens = self.samples = 0
        self.has_saved = False
        self.log = Path(env["OBSERVED"], f"attempt-{self.attempt}-rank-{rank}.jsonl")

    def before_forward(self, embedding, token_ids):
        self.weights = float(embedding.weight.detach().abs().sum())
        self.tokens += int(token_ids.numel())
        self.samples += token_ids.shape[0]
        self.batch = hash(tuple(token_ids.flatten().tolist()))
        time.sleep(PAUSE_S)

    def after_step(self):
        if self.tokens:  # an optimizer may wrap another
            line = {
                "ended": time.time(),
                "tokens": self.tokens,
                "samples": self.samples,
                "batch": self.batch,
                "has_saved": self.has_saved,
            }
            with self.log.open("a") as log:
                print(json.dumps(line | {"weights_before": self.weights}), file=log)
            self.steps, self.tokens, self.samples, self.has_saved = self.steps + 1, 0, 0, False

    def killing(self, save):
        victim, _, pattern = env.get("KILL_IN", "").partition(" ")

        def save_or_die(state, target, *arguments, **options):
            save(state, target, *arguments, **options)
            self.has_saved = True
            due = self.steps >= int(env.get("KILL_AFTER", 0))
            if (self.attempt, self.rank) == ("1", victim) and due and Path(str(target)).match(pattern):
                os.truncate(target, Path(target).stat().st_size // 2)
                time.sleep(2)  # the other rank gets as far as it can
                os.kill(os.getpid(), signal.SIGKILL)

        return save_or_die


def observe_torch(observer):
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    def before_forward(module, inputs):
        if isinstance(module, torch.nn.Embedding) and module.training:
            observer.before_forward(module, inputs[0])

    torch.nn.modules.module.register_module_forward_pre_hook(before_forward)
    register_optimizer_step_post_hook(lambda *_: observer.after_step())
    torch.save = observer.killing(torch.save)


def observe_paddle(observer):
    import paddle

    forward, step = paddle.nn.Embedding.forward, paddle.optimizer.AdamW.step

    def observed_forward(embedding, token_ids):
        observer.before_forward(embedding, token_ids)
        return forward(embedding, token_ids)

    def observed_step(optimizer):
        step(optimizer)
        observer.after_step()

    paddle.nn.Embedding.forward, paddle.optimizer.AdamW.step = observed_forward, observed_step
    paddle.save = observer.killing(paddle.save)


if env.get("TRAINLANE_ATTEMPT") == "2":
    env["CHECKPOINT_EVERY"] = "0"  # the recipes' own scripts leave saves out of a step's time, and we cannot
if "PADDLE_TRAINER_ID" in env:
    observe_paddle(Observer(env["PADDLE_TRAINER_ID"]))
elif "RANK" in env:
    observe_torch(Observer(env["RANK"]))
