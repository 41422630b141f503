name: trl-sft
description: Fine-tune a chat model with TRL; the result is in the output's model folder
accelerator: cpu
models:
  MODEL:
    source: hf://HuggingFaceTB/SmolLM2-135M-Instruct
    exclude: ["onnx/*", "runs/*"]
datasets:
  DATA: ./chats  # train.jsonl, with "messages" or "text" in each line
code:
  TOOLS: {source: ./job_tools, include: ["*.py"]}
params:
  EPOCHS: 3
  STEPS: -1  # a positive number replaces EPOCHS
  SEQ_LEN: 2048  # longer samples are cut
  MBS: 2  # samples of one forward pass on each device
  GA: 1  # forward passes of one step
  # GBS: 64  # samples of one step on all devices; it replaces GA
  LR: 2e-5
  BF16: true
  CHECKPOINT_EVERY: 500  # steps
  ARGS: ""  # more flags, such as --use_peft or --packing
per_accelerator:
  cpu: {params: {BF16: false}}
jobs:
  train:
    nodes: 2
    retries: 2
    run: |
      [ -z "${GBS-}" ] || GA=$((GBS / MBS / NNODES / NPROC_PER_NODE))
      python "$TOOLS/hf_trainer.py" torchrun -m trl.scripts.sft \
        --model_name_or_path "$MODEL" --dataset_name "$DATA" --max_length "$SEQ_LEN" \
        --num_train_epochs "$EPOCHS" --max_steps "$STEPS" --learning_rate "$LR" --bf16 "$BF16" \
        --per_device_train_batch_size "$MBS" --gradient_accumulation_steps "$GA" \
        --save_steps "$CHECKPOINT_EVERY" --save_total_limit 2 $ARGS
    metrics: {format: hf-trainer}
    # To run each chip at its fastest micro-batch, uncomment GBS and this:
    # tune:
    #   grid: {MBS: [1, 2, 4, 8, 16, 32]}
    #   memory: [MBS]
    #   where: ["GBS % (MBS * NNODES * NPROC_PER_NODE) == 0"]
