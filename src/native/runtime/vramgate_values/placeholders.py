"""What a result holds when it was not computed: a value that lets most programs carry on."""

from __future__ import annotations

from typing import Any

import torch

from . import memory

# A larger result keeps the zeros that it began with.
LARGEST_FILLED = 1 << 16
# It is seldom a tensor's size by chance, so `reads` can tell when it becomes one.
SOME_COUNT = 37
COUNTS = {"sum", "count_nonzero", "max", "amax"}
# `assert x.isfinite().all()` holds, and `x.isnan().any()` does not.
AFFIRMED = {"all"}
CHOICES = {"argmax", "argmin"}


def fill(operator: str, arguments: dict[str, Any], outputs: list[Any]) -> None:
    for part in outputs:
        if 0 < part.nbytes <= LARGEST_FILLED and (value := choose(operator, arguments, part)):
            memory.dense_on_host(part).fill_(value)


def choose(operator: str, arguments: dict[str, Any], part: Any) -> int:
    # A loss of 1 can be divided by, and has a logarithm.
    if part.dtype.is_floating_point or part.dtype is torch.bool and operator in AFFIRMED:
        return 1
    if operator in CHOICES:
        # Tokens that end a text are among the first or the last.
        return int(arguments["self"].numel() // part.numel() // 2)
    is_a_count = operator in COUNTS and part.dim() == 0 and part.dtype is not torch.bool
    return SOME_COUNT if is_a_count else 0
