"""Trains a little on every device, and prints PyTorch's own counters at each mark as JSON."""

import json
import os
import subprocess

import torch

DEVICES = range(torch.cuda.device_count())
counters = {}


def mark(name):
    subprocess.run(["vramgate", "mark", name], check=True)
    counters[name] = [torch.cuda.memory_allocated(device) for device in DEVICES]


def train(device):
    layer = torch.nn.TransformerEncoderLayer(256, 4, 700 * (device + 1), batch_first=True)
    layer.to(device)
    optimizer = torch.optim.AdamW(layer.parameters())
    for length in (100, 333, 57):
        layer(torch.ones(16, length, 256, device=device)).sum().backward()
        optimizer.step()
        mark(f"device{device}-length{length}")
    return layer


layers = [train(device) for device in DEVICES]
counters["peak"] = [torch.cuda.max_memory_allocated(device) for device in DEVICES]
for device in DEVICES:
    torch.cuda.reset_peak_memory_stats(device)
del layers
torch.cuda.empty_cache()
mark("emptied")
with open("counters.json", "w") as file:
    json.dump(counters, file)
os._exit(0)
