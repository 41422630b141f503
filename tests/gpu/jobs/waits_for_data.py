"""A training of matrix products on one device, which waits 50 ms for each batch."""

import itertools
import os
import time

import torch

device = os.environ["DEVICE_TYPE"]
width = 256 if device == "cpu" else 4096
model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(3))).to(device)
optimizer, batch = torch.optim.SGD(model.parameters(), lr=0.001), torch.randn(1024, width, device=device)
for _ in itertools.count():
    time.sleep(0.05)
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
