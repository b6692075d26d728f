"""NCCL on all devices of one process: groups, a thread for each device, a split, and teardown."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_void_p

import torch

FLOAT, SUM = 7, 0
DEVICES = range(torch.cuda.device_count())
nccl = ctypes.CDLL("libnccl.so.2")


def grouped(call):
    assert nccl.ncclGroupStart() == 0
    assert [call(device) for device in DEVICES] == [0] * len(DEVICES)
    assert nccl.ncclGroupEnd() == 0


def on_threads(call):
    with ThreadPoolExecutor(len(DEVICES)) as pool:
        assert list(pool.map(call, DEVICES)) == [0] * len(DEVICES)


def sums(communicators, run):
    tensors = [torch.full((1 << 20,), device + 1.0, device=device) for device in DEVICES]

    def reduce(device):
        at, communicator = c_void_p(tensors[device].data_ptr()), c_void_p(communicators[device])
        return nccl.ncclAllReduce(at, at, c_size_t(1 << 20), FLOAT, SUM, communicator, None)

    run(reduce)
    return [set(tensor.cpu().tolist()) for tensor in tensors]


whole, halves = (c_void_p * 4)(), (c_void_p * 4)()
assert nccl.ncclCommInitAll(whole, 4, None) == 0
assert sums(whole, grouped) == sums(whole, on_threads) == [{10}] * 4
grouped(lambda n: nccl.ncclCommSplit(c_void_p(whole[n]), n // 2, n, byref(halves, 8 * n), None))
assert sums(halves, grouped) == [{3}, {3}, {7}, {7}]
for n, communicator in enumerate([*halves, *whole]):
    device = ctypes.c_int()
    assert nccl.ncclCommCuDevice(c_void_p(communicator), byref(device)) == 0
    assert device.value == n % 4 and nccl.ncclCommDestroy(c_void_p(communicator)) == 0
