"""A healthy pipeline under PyTorch's 1F1B schedule: an equal stage on each of two nodes, which sleeps."""

import os
import time

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, Schedule1F1B


class Sleep(torch.autograd.Function):
    @staticmethod
    def forward(context, hidden):
        time.sleep(0.02)
        return hidden.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(0.04)
        return gradient


class Layer(torch.nn.Linear):
    def forward(self, hidden):
        return Sleep.apply(super().forward(hidden))


rank = int(os.environ["NODE_RANK"])
dist.init_process_group("gloo", rank=rank, world_size=2)
stage = PipelineStage(Layer(8, 8), rank, 2, torch.device("cpu"))
schedule = Schedule1F1B(stage, 4, loss_fn=torch.nn.functional.mse_loss)
for _ in range(24):
    schedule.step(target=torch.ones(4, 8)) if rank else schedule.step(torch.ones(4, 8))
    dist.all_reduce(torch.ones(1))  # the gradients' norm, for which the first stage is always the last
dist.destroy_process_group()
