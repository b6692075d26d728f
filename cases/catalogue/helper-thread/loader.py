"""A loader thread pins a batch, and waits for the GPU before it hands it over."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import torch

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)


def load_batch() -> torch.Tensor:
    if sys.argv[1] == "remedied":
        torch.cuda.set_device(rank)
    # Pinning was the report's cause. PyTorch 2.11 uses an open context for it.
    batch = torch.ones(1000).pin_memory()
    torch.cuda.synchronize()
    return batch


with ThreadPoolExecutor(1) as loader:
    assert loader.submit(load_batch).result().cuda().sum().item() == 1000
