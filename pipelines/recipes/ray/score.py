"""Measure MODEL's loss on the text in DATA, with one Ray task for each device of the job."""

import importlib
import json
import math
import os
import sys
from pathlib import Path

import ray

env = os.environ
DEVICE_TYPE, SEQ_LEN = env["DEVICE_TYPE"], int(env["SEQ_LEN"])
DEVICES = int(env["NNODES"]) * int(env["NPROC_PER_NODE"])
RESOURCE = {"cpu": "CPU", "npu": "NPU"}.get(DEVICE_TYPE, "GPU")  # Ray's name for PyTorch's device


def score(model_folder: str, text: str, share: int) -> tuple[float, int]:
    """Return the summed loss of one share of the text, and how many tokens it is summed over."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    if not hasattr(torch, DEVICE_TYPE):
        importlib.import_module(f"torch_{DEVICE_TYPE}")  # such as torch_npu, which adds torch.npu
    tokens = AutoTokenizer.from_pretrained(model_folder)(text, verbose=False, return_tensors="pt")[
        "input_ids"
    ]
    model = AutoModelForCausalLM.from_pretrained(model_folder).to(DEVICE_TYPE)
    loss_sum, count = 0.0, 0
    for sample in tokens.to(DEVICE_TYPE).split(SEQ_LEN, dim=1)[share::DEVICES]:
        if predicted := sample.numel() - 1:
            with torch.no_grad():
                loss_sum += model(input_ids=sample, labels=sample).loss.item() * predicted
            count += predicted
    return loss_sum, count


def main() -> None:
    text = "\n".join(path.read_text("utf-8-sig") for path in sorted(Path(env["DATA"]).rglob("*.txt")))
    if not text:
        sys.exit(f"DATA ({env['DATA']}) holds no text in a .txt file")
    ray.init()
    if (found := ray.cluster_resources().get(RESOURCE, 0)) < DEVICES:
        sys.exit(f"Ray finds {found:g} of {RESOURCE}, and the job has {DEVICES} devices; set RAY_START_ARGS")
    needs = {"CPU": {}, "GPU": {"num_gpus": 1}}.get(RESOURCE, {"resources": {RESOURCE: 1}})
    task = ray.remote(scheduling_strategy="SPREAD", **needs)(score)
    scores = ray.get([task.remote(env["MODEL"], text, share) for share in range(DEVICES)])
    loss = sum(loss_sum for loss_sum, _ in scores) / sum(count for _, count in scores)
    print(json.dumps({"eval_loss": loss, "perplexity": math.exp(loss), "ray_nodes": len(ray.nodes())}))


if __name__ == "__main__":
    main()
