name: deepspeed
description: The work of `reference` with DeepSpeed's ZeRO, by torchrun or as an MPI job
accelerator: cpu
models:
  MODEL:
    source: hf://HuggingFaceTB/SmolLM2-135M-Instruct
    exclude: ["onnx/*", "runs/*"]
datasets:
  DATA: ./reference/data  # every .txt file in it
code:
  SRC: {source: ./reference, include: [train.py, train_deepspeed.py, ds_config.json]}
params:
  STEPS: 20
  SEQ_LEN: 64
  MBS: 1  # samples of one step on each device
  LR: 1e-4
  PRECISION: fp32  # or bf16
  ZERO_STAGE: 2  # 0 to 3; DeepSpeed's other settings are in ds_config.json
  CHECKPOINT_EVERY: 500  # steps
  SAVE_MODEL: true  # write the result to $OUTPUT_DIR/model
jobs:
  train:
    nodes: 2
    retries: 2
    # With `kind: mpijob` the command runs once, and DeepSpeed reaches the hosts by pdsh.
    run: |
      if [ -n "${HOSTFILE-}" ]; then
        deepspeed --hostfile "$HOSTFILE" --master_addr "$MASTER_ADDR" --master_port "$MASTER_PORT" "$SRC/train_deepspeed.py"
      else
        torchrun "$SRC/train_deepspeed.py"
      fi
    metrics: {format: trainlane}
    # To run each chip at its fastest stage of ZeRO, uncomment this:
    # tune:
    #   grid: {ZERO_STAGE: [3, 2, 1, 0]}
    #   memory: [ZERO_STAGE]
