"""Run a command that is built on Hugging Face's Trainer, so that it resumes and can be measured.

    python hf_trainer.py torchrun my_script.py --learning_rate 1e-5

It adds the flags in `default_flags`, except those that the command has, and at the end puts the trained
model in $OUTPUT_DIR/model. It needs only the standard library.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

env = os.environ
MODEL_CONFIGS = ("config.json", "adapter_config.json")
TRAINING_STATE = ("optimizer*", "scheduler.pt", "scaler.pt", "rng_state*.pth", "trainer_state.json")


def is_complete(checkpoint: Path) -> bool:
    """Return whether a save ran to its end.

    Rank 0 writes trainer_state.json last, but does not wait for the other ranks' files. What torch.save
    writes is a zip archive, whose index is at its end, so a cut file is found without reading it all.
    """
    try:
        json.loads((checkpoint / "trainer_state.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return False
    return all(zipfile.is_zipfile(path) for path in checkpoint.rglob("*") if path.suffix in (".pt", ".pth"))


def newest_checkpoint(folder: Path) -> Path | None:
    """Return the newest complete checkpoint. The Trainer itself takes the newest, complete or not."""
    steps = [path.name.partition("-")[2] for path in folder.glob("checkpoint-*")]
    for step in sorted(filter(str.isdecimal, steps), key=int, reverse=True):
        if is_complete(checkpoint := folder / f"checkpoint-{step}"):
            return checkpoint
        print(f"{checkpoint.name} is incomplete, so it is not used", flush=True)
    return None


def default_flags(checkpoints: Path) -> dict[str, str]:
    flags = {
        "--output_dir": str(checkpoints),
        "--logging_steps": "1",
        "--include_num_input_tokens_seen": "true",  # gives tokens/s, padding included
        "--logging_nan_inf_filter": "false",  # else a NaN loss is logged as the mean of earlier ones
        "--report_to": "none",
    }
    if env["DEVICE_TYPE"] == "cpu":
        flags |= {"--use_cpu": "true", "--ddp_backend": env["DIST_BACKEND"]}  # else each rank trains alone
    if checkpoint := newest_checkpoint(checkpoints):
        flags["--resume_from_checkpoint"] = str(checkpoint)
    return flags


def export_model(checkpoints: Path, target: Path) -> None:
    """Copy the final model: some trainers save it beside the checkpoints, others only as the last one."""
    saved_beside = any((checkpoints / name).exists() for name in MODEL_CONFIGS)
    source = checkpoints if saved_beside else newest_checkpoint(checkpoints)
    if source is None:
        print(f"the command saved no model in {checkpoints}, so {target} is not written")
        return
    target.mkdir(exist_ok=True)
    for path in source.iterdir():
        if path.is_file() and not any(path.match(pattern) for pattern in TRAINING_STATE):
            shutil.copyfile(path, target / path.name)


def main(command: list[str]) -> int:
    if "," in env.get("LOCAL_RANK", ""):  # Ascend Operator sets a list, and the frameworks read a number
        del env["LOCAL_RANK"]
    checkpoints = Path(env["CHECKPOINT_DIR"])
    given = {word.partition("=")[0].replace("-", "_") for word in command if word.startswith("--")}
    flags = {
        name: value
        for name, value in default_flags(checkpoints).items()
        if name.replace("-", "_") not in given
    }
    if "--output_dir" not in flags:
        sys.exit(
            "remove --output_dir from the command: a retry resumes from $CHECKPOINT_DIR, so it is set to that"
        )
    if resumed := flags.get("--resume_from_checkpoint"):
        print(f"resuming from {resumed}", flush=True)
    if env["DEVICE_TYPE"] == "cpu":
        env.setdefault(
            "ACCELERATE_TORCH_DEVICE", "cpu"
        )  # accelerate 1.11 says cpu:0, which torch.load refuses
    status = subprocess.call([*command, *(word for flag in flags.items() for word in flag)])
    if status == 0 and env["NODE_RANK"] == "0":
        export_model(checkpoints, Path(env["OUTPUT_DIR"], "model"))
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
