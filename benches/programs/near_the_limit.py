"""Four programs whose needs differ in kind. Each starts at the first line of its input."""

import os
import sys


def transformer() -> None:
    """Training on ever longer batches, which fragments the default allocator's cache."""
    import torch

    layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4)
    optimiser = torch.optim.AdamW(model.parameters())
    input("ready\n")
    model.cuda()
    for length in range(256, 513, 64):
        model(torch.rand(16, length, 512, device="cuda")).square().mean().backward()
        optimiser.step()
        optimiser.zero_grad()
    torch.cuda.synchronize()


def expandable() -> None:
    """The same in virtual memory."""
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    transformer()


def pooled() -> None:
    """Convolutions, with tensors from the driver's pool."""
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"
    import torch

    model = torch.nn.Sequential(*(torch.nn.Conv2d(32, 32, 3) for _ in range(6)))
    input("ready\n")
    model.cuda()
    for _ in range(3):
        model(torch.rand(16, 32, 256, 256, device="cuda")).mean().backward()
    torch.cuda.synchronize()


def arrays() -> None:
    """CuPy's own pool, and a sort that needs room to work in."""
    import cupy

    input("ready\n")
    numbers = cupy.ones((8192, 8192), dtype=cupy.float32)
    assert float(cupy.sort((numbers @ numbers).ravel())[0]) == 8192


globals()[sys.argv[1]]()
