"""Inference on batches that are sorted by length, shortest first. Nothing is kept."""

import torch

embedding = torch.nn.Embedding(1000, 2048).cuda()

with torch.no_grad():
    for length in range(256, 512, 16):
        tokens = torch.zeros(32, length, dtype=torch.long, device="cuda")
        assert embedding(tokens).sum().isfinite()
