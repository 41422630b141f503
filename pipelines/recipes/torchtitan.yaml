name: torchtitan
description: Pretrain Qwen3-8B from random weights with torchtitan 0.4 and FSDP
accelerator: nvidia
models:
  MODEL: {source: hf://Qwen/Qwen3-8B, include: [config.json, "tokenizer*.json"]}
datasets:
  DATA: '<required: a folder of .jsonl files with "text" in each line, at least one line for each device>'
code:
  SRC: {source: ./torchtitan, include: ["*.py"]}
params:
  FAMILY: qwen3  # these two go with MODEL: a folder of torchtitan.models, and a size that it knows
  FLAVOR: 8B
  ATTENTION: flex  # varlen needs FlashAttention 3 on Hopper and 4 on Blackwell; '' for a family with no choice
  STEPS: 100
  SEQ_LEN: 4096
  MBS: 1  # samples of one step on each device
  LR: 3e-4
  TP: 1  # devices that split each layer
  CHECKPOINT_EVERY: 500  # steps
jobs:
  train:
    nodes: 2
    retries: 2
    run: PYTHONPATH="$SRC${PYTHONPATH:+:$PYTHONPATH}" torchrun -m torchtitan.train --module job_config --config pretrain
    metrics: {format: torchtitan}
    # To run each chip at its fastest batch size, uncomment this. Chips that choose differently have no parity.
    # tune:
    #   grid: {MBS: [1, 2, 4, 8, 16, 32]}
    #   memory: [MBS]
