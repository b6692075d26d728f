"""A CUDA tensor's values, in the simulated runtime's image of device memory."""

from __future__ import annotations

import ctypes
import functools
import itertools
from typing import Any

import torch

# Calls through this one release the GIL, since they may wait for another rank.
runtime, quick = ctypes.CDLL(None), ctypes.PyDLL(None)
runtime.vramgate_is_true.argtypes = [ctypes.c_size_t] * 2
runtime.vramgate_is_true.restype = ctypes.c_bool
runtime.vramgate_mark.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_bool]
quick.vramgate_image(image := (ctypes.c_size_t * 3)())
FIRST_ADDRESS, ADDRESSES, IMAGE = image

MOST_CHECKED_SINGLY = 1024
COMPRESSED_ROWS = (torch.sparse_csr, torch.sparse_bsr)


def parts(tensor: Any) -> list[Any]:
    """The dense tensors that it is made of."""
    if tensor.layout is torch.strided:
        return [tensor.values()] if tensor.is_nested else [tensor]
    if tensor.is_sparse:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in COMPRESSED_ROWS:
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]


def extent(part: Any) -> int:
    """The bytes from its first element to the end of its last."""
    if part.is_contiguous():
        return int(part.nbytes)
    last = sum((size - 1) * stride for size, stride in zip(part.size(), part.stride()))  # noqa: B905
    return int((last + 1) * part.itemsize) if part.numel() else 0


def is_true(part: Any) -> bool:
    if runtime.vramgate_is_true(part.data_ptr(), length := extent(part)):
        return True
    # What is uncomputed may all lie between the elements, as beside a table's column of counts.
    if length <= part.nbytes or part.numel() > MOST_CHECKED_SINGLY:
        return False
    steps = [
        [index * stride * part.itemsize for index in range(size)]
        for size, stride in zip(part.size(), part.stride())  # noqa: B905
    ]
    addresses = (part.data_ptr() + sum(it) for it in itertools.product(*steps))
    return all(runtime.vramgate_is_true(it, part.itemsize) for it in addresses)


def mark_joined(result: Any, pieces: list[Any], axis: int) -> None:
    """Where `cat` lays its pieces end to end, each stays as true as it was."""
    if (
        result.layout is torch.strided
        and result.is_contiguous()
        and result.size()[:axis].numel() == 1
    ):
        address = result.data_ptr()
        for piece in pieces:
            length = piece.numel() * result.itemsize
            runtime.vramgate_mark(address, length, is_true(piece))
            address += length


def mark(part: Any, is_true: bool) -> None:
    # What lies between the elements of a slice is no truer than it was.
    if (length := extent(part)) <= part.nbytes or not is_true:
        runtime.vramgate_mark(part.data_ptr(), length, is_true)


@functools.cache
def whole_image(dtype: Any) -> Any:
    memory = (ctypes.c_char * ADDRESSES).from_address(IMAGE)
    with torch.inference_mode(False):
        return torch.frombuffer(memory, dtype=torch.uint8).view(dtype)


def dense_on_host(part: Any) -> Any:
    """A CPU tensor that shares the image. Asking for its storage would make PyTorch copy more."""
    offset = (part.data_ptr() - FIRST_ADDRESS) // part.itemsize if part.numel() else 0
    view = whole_image(part.dtype).as_strided(part.size(), part.stride(), offset)
    view = view.conj() if part.is_conj() else view
    return view._neg_view() if part.is_neg() else view


def on_host(tensor: Any) -> Any:
    if tensor.is_nested or tensor.is_quantized:
        raise NotImplementedError
    views = [dense_on_host(part) for part in parts(tensor)]
    if tensor.layout is torch.strided:
        return views[0]
    # Placeholders may be no valid indices, and the CPU's sparse kernels do not check.
    checked = {"device": "cpu", "check_invariants": not all(map(is_true, parts(tensor)))}
    if tensor.is_sparse:
        sparse = torch.sparse_coo_tensor(*views, tensor.size(), **checked)
        return sparse._coalesced_(tensor.is_coalesced())
    return torch.sparse_compressed_tensor(*views, tensor.size(), layout=tensor.layout, **checked)
