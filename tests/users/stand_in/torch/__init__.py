"""As much of PyTorch as matters to vramgate, on the simulator. Sizes are MiB."""

import ctypes
from pathlib import Path

driver, _, allocator, kernels = (
    ctypes.CDLL(str(name), ctypes.RTLD_GLOBAL)
    for name in [
        "libcuda.so.1",
        *(Path(__file__).with_name(f"lib{n}.so") for n in ("c10", "c10_cuda", "torch_cuda")),
    ]
)
allocator.allocate.restype = ctypes.c_int64
contexts = {}


def device_count():
    count = ctypes.c_int()
    assert driver.cuInit(0) == driver.cuDeviceGetCount(ctypes.byref(count)) == 0
    return count.value


def set_device(device):
    if device not in contexts:
        contexts[device] = ctypes.c_void_p()
        assert driver.cuInit(0) == 0
        assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(contexts[device]), device) == 0
    assert driver.cuCtxSetCurrent(contexts[device]) == 0


class Tensor(ctypes.c_int64):
    def __init__(self, mib, device=0):
        set_device(device)
        self.value = allocator.allocate(ctypes.c_int64(int(mib * 2**20)))
        if mib and not self.value:
            raise MemoryError("CUDA out of memory")
        self.mib, self.grad = mib, None

    def __matmul__(self, other):
        result = Tensor(self.mib)
        assert kernels.prepare_product() == 0
        return result

    def __del__(self, release=allocator.release):
        release(self, False)
