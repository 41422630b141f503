name: paddle
description: Fine-tune SmolLM2-135M with PaddlePaddle and PaddleFormers, data-parallel
accelerator: cpu
models:
  MODEL:  # in Hugging Face's format
    source: hf://HuggingFaceTB/SmolLM2-135M-Instruct
    exclude: ["onnx/*", "runs/*"]
datasets:
  DATA: ./reference/data  # every .txt file in it
code:
  SRC: {source: ./paddle, include: ["*.py"]}
params:
  STEPS: 20
  SEQ_LEN: 64
  MBS: 1  # samples of one step on each device
  LR: 1e-4
  PRECISION: fp32  # or bf16
  CHECKPOINT_EVERY: 500  # steps
  SAVE_MODEL: true  # write the result to $OUTPUT_DIR/model
jobs:
  train:
    nodes: 2
    retries: 2
    # The launcher shows the log of each node's first rank, and keeps the others' in --log_dir.
    run: |
      python -m paddle.distributed.launch --master "$MASTER_ADDR:$MASTER_PORT" \
        --nnodes "$NNODES" --rank "$NODE_RANK" --nproc_per_node "$NPROC_PER_NODE" \
        --log_dir "$OUTPUT_DIR/log/attempt-$TRAINLANE_ATTEMPT/node-$NODE_RANK" "$SRC/train.py"
    metrics: {format: trainlane}
    # To run each chip at its fastest batch size, uncomment this. Chips that choose differently have no parity.
    # tune:
    #   grid: {MBS: [1, 2, 4, 8, 16, 32]}
    #   memory: [MBS]
