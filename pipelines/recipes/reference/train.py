"""Fine-tune a causal language model with DDP. All settings come from the environment: see reference.yaml."""

import importlib
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer

env = os.environ
STEPS, SEQ_LEN, MBS = int(env["STEPS"]), int(env["SEQ_LEN"]), int(env["MBS"])
CHECKPOINT_EVERY = int(env.get("CHECKPOINT_EVERY") or 0)
CHECKPOINT = Path(env["CHECKPOINT_DIR"], "checkpoint.pt")
HAS_TOKENIZER = any(Path(env["MODEL"]).glob("tokenizer*"))
PRECISION, DEVICE_TYPE = env.get("PRECISION", "fp32"), env["DEVICE_TYPE"]
RANK, LOCAL_RANK, WORLD_SIZE = int(env["RANK"]), int(env["LOCAL_RANK"]), int(env["WORLD_SIZE"])

if not hasattr(torch, DEVICE_TYPE):
    importlib.import_module(f"torch_{DEVICE_TYPE}")  # such as torch_npu, which adds torch.npu and hccl
device_module = getattr(torch, DEVICE_TYPE)
device = torch.device("cpu" if DEVICE_TYPE == "cpu" else f"{DEVICE_TYPE}:{LOCAL_RANK}")


def read_tokens(vocab_size: int) -> Any:
    text = "\n".join(path.read_text("utf-8-sig") for path in sorted(Path(env["DATA"]).rglob("*.txt")))
    if HAS_TOKENIZER:
        tokens = AutoTokenizer.from_pretrained(env["MODEL"])(text, verbose=False)["input_ids"]
    else:
        print("MODEL has no tokenizer, so each byte of the text is a token", flush=True)
        tokens = [byte % vocab_size for byte in text.encode()]
    if not text:
        sys.exit(f"DATA ({env['DATA']}) holds no text in a .txt file")
    return torch.tensor(tokens)


def batch_of(tokens: Any, step: int) -> Any:
    """Return this rank's samples. They depend only on the step, so a resumed run gets the same ones."""
    starts = torch.randint(len(tokens), (WORLD_SIZE, MBS, 1), generator=torch.Generator().manual_seed(step))
    return tokens[(starts[RANK] + torch.arange(SEQ_LEN)) % len(tokens)].to(device)


def save(model: Any, optimizer: Any, step: int) -> None:
    partial = CHECKPOINT.with_suffix(f".partial-{RANK}")
    with partial.open("wb") as file:
        torch.save({"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(CHECKPOINT)
    print(f"saved a checkpoint at step {step}", flush=True)


def resume(model: Any, optimizer: Any) -> int:
    if not CHECKPOINT.exists():
        return 0
    state = torch.load(CHECKPOINT, map_location="cpu", weights_only=True)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    if LOCAL_RANK == 0:
        print(f"resumed from the checkpoint at step {state['step']}", flush=True)
    return int(state["step"])


def report(step: int, loss: float, seconds: float) -> None:
    samples_per_s = MBS * WORLD_SIZE / seconds
    line = {
        "step": step,
        "total_steps": STEPS,
        "loss": round(loss, 5),
        "step_time_s": round(seconds, 6),
        "tokens_per_s": round(samples_per_s * SEQ_LEN, 3),
        "samples_per_s": round(samples_per_s, 5),
        "seq_len": SEQ_LEN,
    }
    if DEVICE_TYPE != "cpu":
        line["peak_memory_gib"] = round(device_module.max_memory_allocated() / 2**30, 3)
    print(json.dumps(line), flush=True)


def train(model: Any) -> None:
    tokens = read_tokens(model.config.vocab_size)
    optimizer = torch.optim.AdamW(model.parameters(), float(env["LR"]), fused=DEVICE_TYPE in ("cpu", "cuda"))
    first = resume(model, optimizer) + 1
    ddp = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    interrupted = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: interrupted.set())

    for step in range(first, STEPS + 1):
        torch.manual_seed(step * WORLD_SIZE + RANK)  # for dropout
        batch, started = batch_of(tokens, step), time.perf_counter()
        try:
            with torch.autocast(DEVICE_TYPE, torch.bfloat16, enabled=PRECISION == "bf16"):
                loss = ddp(input_ids=batch, labels=batch, use_cache=False).loss
            loss.backward()
            # One rank's SIGTERM stops all of them after the same step.
            totals = torch.tensor([loss.item(), interrupted.is_set()], device=device)
            dist.all_reduce(totals)
        except RuntimeError:
            # Another rank may have died. Save the last step's weights on two nodes, in case it was on one.
            if LOCAL_RANK == 0 and int(env["GROUP_RANK"]) < 2 and step > first:
                save(model, optimizer, step - 1)
            raise
        optimizer.step()
        optimizer.zero_grad()
        device_module.synchronize()
        seconds, (loss_sum, signals) = time.perf_counter() - started, totals.tolist()
        if RANK == 0:
            report(step, loss_sum / WORLD_SIZE, seconds)
        if step < STEPS and (signals or (CHECKPOINT_EVERY and step % CHECKPOINT_EVERY == 0)):
            if RANK == 0:
                save(model, optimizer, step)
            dist.barrier()  # if a rank exited now, the job would be stopped during the save
            if signals:
                sys.exit(128 + signal.SIGTERM)


def save_model(model: Any) -> None:
    folder = Path(env["OUTPUT_DIR"], "model")
    model.save_pretrained(folder)
    if HAS_TOKENIZER:
        AutoTokenizer.from_pretrained(env["MODEL"]).save_pretrained(folder)


def check_settings() -> None:
    if PRECISION not in ("fp32", "bf16") or min(STEPS, MBS, SEQ_LEN - 1) < 1:
        sys.exit("PRECISION must be fp32 or bf16, STEPS and MBS at least 1, and SEQ_LEN at least 2")


def main() -> None:
    check_settings()
    device_module.set_device(device)
    dist.init_process_group(env["DIST_BACKEND"])
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(env["MODEL"]).to(device, torch.float32).train()
    train(model)
    if RANK == 0 and env.get("SAVE_MODEL") == "true":
        save_model(model)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
