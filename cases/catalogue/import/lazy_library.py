"""Puts its constant on the GPU when it is first needed."""

import functools

import torch


@functools.cache
def two() -> torch.Tensor:
    return torch.tensor(2.0, device="cuda")


def double(number: float) -> float:
    return float(two() * number)
