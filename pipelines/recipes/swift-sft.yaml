name: swift-sft
description: Fine-tune a chat model with ms-swift; the result is in the output's model folder
accelerator: cpu
models:
  MODEL:
    source: hf://HuggingFaceTB/SmolLM2-135M-Instruct
    exclude: ["onnx/*", "runs/*"]
datasets:
  DATA: ./chats  # train.jsonl, with "messages" in each line
code:
  TOOLS: {source: ./job_tools, include: ["*.py"]}
params:
  MODEL_TYPE: llama  # these two go with MODEL: ms-swift cannot tell them from a staged folder's name
  TEMPLATE: chatml
  TUNER: full  # or lora
  EPOCHS: 3
  STEPS: -1  # a positive number replaces EPOCHS
  SEQ_LEN: 2048  # longer samples are cut
  MBS: 2  # samples of one forward pass on each device
  GA: 1  # forward passes of one step
  # GBS: 64  # samples of one step on all devices; it replaces GA
  LR: 2e-5
  BF16: true
  DTYPE: bfloat16  # of the weights
  CHECKPOINT_EVERY: 500  # steps
  ARGS: ""  # more flags, such as --deepspeed zero2
per_accelerator:
  cpu: {params: {BF16: false, DTYPE: float32}}
jobs:
  train:
    nodes: 2
    retries: 2
    run: |
      [ -z "${GBS-}" ] || GA=$((GBS / MBS / NNODES / NPROC_PER_NODE))
      python "$TOOLS/hf_trainer.py" swift sft --add_version false --check_model false \
        --model "$MODEL" --model_type "$MODEL_TYPE" --template "$TEMPLATE" --tuner_type "$TUNER" \
        --dataset "$DATA" --max_length "$SEQ_LEN" --truncation_strategy right --torch_dtype "$DTYPE" --fp16 false \
        --num_train_epochs "$EPOCHS" --max_steps "$STEPS" --learning_rate "$LR" --bf16 "$BF16" \
        --per_device_train_batch_size "$MBS" --gradient_accumulation_steps "$GA" \
        --save_steps "$CHECKPOINT_EVERY" --save_total_limit 2 $ARGS
    metrics: {format: hf-trainer}
    # To run each chip at its fastest micro-batch, uncomment GBS and this:
    # tune:
    #   grid: {MBS: [1, 2, 4, 8, 16, 32]}
    #   memory: [MBS]
    #   where: ["GBS % (MBS * NNODES * NPROC_PER_NODE) == 0"]
