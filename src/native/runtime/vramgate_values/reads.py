"""Reads of uncomputed values, and whether they decide a tensor's size.

Inside an operator, that is known. A whole number that Python has read is followed: it is taken for
a size if it soon appears as a dimension that no tensor has had before. So is 0, once a tensor of
placeholders has been copied to the host.
"""

from __future__ import annotations

import sys
import traceback
from typing import Any

import torch

from . import memory

NONE, VALUE, SIZE = range(3)
# For how many operators a number is followed.
MEMORY = 50
MOST_NUMBERS = 256

dimensions = {1}
suspects: set[int] = set()
# Sizes that placeholders decided stay new, since the next test may be given the same ones.
tainted: set[int] = set()
operators_left = 0


def tell(read: int, operator: str) -> None:
    if read == SIZE and not is_printing():
        memory.runtime.vramgate_simulator_says(b"size", operator.encode())
    elif read != NONE:
        memory.runtime.vramgate_simulator_says(b"value", b"")


def is_printing() -> bool:
    """To choose a format, PyTorch picks the finite values among those that it is about to show."""
    callers = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(file.endswith("/torch/_tensor_str.py") for file in callers)


def follow(read: int, operator: str, result: Any, inputs: list[Any], outputs: list[Any]) -> int:
    """Is given each operator that the program calls. Returns what it has read, all told."""
    global operators_left
    # `torch.tensor([])` is how many a list of tensors begins, and it stands for a result that is
    # left out. So it counts only as what an operator is called for.
    shapes = [part.size() for part in inputs + outputs if part.size() != (0,)]
    shapes += [part.size() for part in outputs[:1] if operator != "copy_"]
    new = {size for shape in shapes for size in shape} - dimensions
    if read == SIZE or operators_left and new & suspects:
        tainted.update(new if read == SIZE else new & suspects)
        suspects.clear()
        return SIZE
    dimensions.update(new - tainted)
    operators_left = max(operators_left - 1, 0)
    if read == VALUE and not outputs and (sizes := possible_sizes(result)):
        if not operators_left:
            suspects.clear()
        suspects.update(sizes)
        operators_left = MEMORY
    return read


def possible_sizes(result: Any) -> set[int]:
    is_tensor = isinstance(result, torch.Tensor)
    values = result.flatten().tolist() if is_tensor and result.numel() <= MOST_NUMBERS else [result]
    # The highest index is one less than a count.
    sizes = {value + more for value in values if type(value) is int for more in (0, 1)}
    # What the host selects by placeholders, which are all alike, may well be nothing.
    return sizes | {0} if is_tensor and result.numel() > 1 else sizes
