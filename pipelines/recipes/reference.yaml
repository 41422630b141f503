name: reference
description: Fine-tune SmolLM2-135M with plain PyTorch DDP; the same work on every chip
accelerator: cpu
models:
  MODEL:
    source: hf://HuggingFaceTB/SmolLM2-135M-Instruct
    include: [config.json, generation_config.json, model.safetensors, special_tokens_map.json, "tokenizer*.json"]
datasets:
  DATA: ./reference/data  # every .txt file in it
code:
  SRC: {source: ./reference, include: [train.py]}
params:
  STEPS: 20
  SEQ_LEN: 64
  MBS: 1  # samples of one step on each device
  LR: 1e-4
  PRECISION: fp32  # or bf16
  CHECKPOINT_EVERY: 0  # steps; with 0, only when the job is interrupted
  SAVE_MODEL: false  # true: write the result to $OUTPUT_DIR/model
jobs:
  train:
    nodes: 2
    run: torchrun "$SRC/train.py"
    metrics: {format: trainlane}
    # To run each chip at its fastest batch size, uncomment this. Chips that choose differently have no parity.
    # tune:
    #   grid: {MBS: [1, 2, 4, 8, 16, 32]}
    #   memory: [MBS]
