name: qualify
description: Accept a new chip or cluster; measures and checks every device and node with plain PyTorch
accelerator: cpu
code:
  SRC: {source: ./qualify, include: ["*.py"]}
params:
  MIN_SHARE: 0.7  # a device or node that is slower than this share of the median fails
  TEST_LIMIT_S: 480  # a test that takes longer has hung; NCCL would end the waiting ranks at 600
  VOLUME_MIB: 1024  # what each node writes and reads
per_accelerator:
  cpu: {params: {MIN_SHARE: 0, VOLUME_MIB: 64}}  # these devices are processes that share their cores
jobs:
  train:
    nodes: 2
    timeout: 1h
    run: torchrun "$SRC/qualify.py"
    metrics: {format: trainlane, skip: 0}
    expect: {failed_checks: {max: 0}}
