"""Puts its constant on the GPU when it is imported."""

import torch

TWO = torch.tensor(2.0, device="cuda")


def double(number: float) -> float:
    return float(TWO * number)
