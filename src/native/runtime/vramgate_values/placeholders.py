"""What a result holds when it was not computed: a value that lets most programs carry on."""

from __future__ import annotations

from typing import Any

import torch

from . import memory
from .on_cpu import CpuKernel

# In bytes: of floats, and of ids, masks and the like. Placeholders are computed on up to here, so
# that `done | uncomputed` is true where `done` is. A larger result keeps its zeros.
LARGEST = {True: 1 << 16, False: 1 << 20}
# It is seldom a tensor's size by chance, so `reads` can tell when it becomes one.
SOME_COUNT = 37
COUNTS = {"sum", "count_nonzero", "max", "amax"}
# `assert x.isfinite().all()` holds, and `x.isnan().any()` does not.
AFFIRMED = {"all"}
# These give positions in their input.
CHOICES = {"argmax", "argmin", "max", "min", "topk", "sort"}
SMALLEST_VOCABULARY = 256
# Tokens that end a text are among the first or the last. This share of the candidates is far from
# both, also where several beams' vocabularies are laid end to end.
FAVOURITE = 0.382


def candidates(operator: str, arguments: dict[str, Any]) -> int:
    """How many elements it picks positions among, or 0."""
    if operator not in CHOICES or not arguments["self"].is_floating_point():
        return 0
    scores = arguments["self"]
    axis = arguments.get("dim", -1 if operator in ("topk", "sort") else None)
    return int(scores.numel() if axis is None or not scores.dim() else scores.size(axis))


def picks_tokens(operator: str, arguments: dict[str, Any]) -> bool:
    """Among placeholders, which are all alike, the CPU would pick the first."""
    return candidates(operator, arguments) >= SMALLEST_VOCABULARY


def fill(kernel: CpuKernel, arguments: dict[str, Any], outputs: list[Any]) -> None:
    for part in outputs:
        if 0 < part.nbytes <= LARGEST[part.dtype.is_floating_point]:
            value = choose(kernel, arguments, part)
            if isinstance(value, torch.Tensor) or value:
                memory.dense_on_host(part)[...] = value


def choose(kernel: CpuKernel, arguments: dict[str, Any], part: Any) -> Any:
    # A loss of 1 can be divided by, and has a logarithm.
    if part.dtype.is_floating_point:
        return 1
    if part.dtype is torch.bool:
        return kernel.name in AFFIRMED or kernel.holds_for_first_elements(arguments)
    if count := candidates(kernel.name, arguments):
        first = int(count * FAVOURITE)
        if kernel.name not in ("topk", "sort") or not part.dim():
            return first
        axis = arguments.get("dim", -1) % part.dim()
        positions = (first + torch.arange(part.size(axis), device="cpu")) % count
        return positions.view(-1, *[1] * (part.dim() - 1 - axis))
    return SOME_COUNT if kernel.name in COUNTS and part.dim() == 0 else 0
