"""Compiles a kernel with NVRTC and runs it on the rank's only visible device, by the driver API."""

import ctypes
import os

os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["RANK"]

from cuda.bindings import driver, nvrtc  # noqa: E402


def ok(result):
    assert result[0] == 0, result
    return result[-1]


source = b'extern "C" __global__ void answer(int *out) { *out = 42; }'
program = ok(nvrtc.nvrtcCreateProgram(source, b"answer.cu", 0, [], []))
ok(nvrtc.nvrtcCompileProgram(program, 0, []))
ptx = b" " * ok(nvrtc.nvrtcGetPTXSize(program))
ok(nvrtc.nvrtcGetPTX(program, ptx))

ok(driver.cuInit(0))
assert ok(driver.cuDeviceGetCount()) == 1
ok(driver.cuCtxSetCurrent(ok(driver.cuDevicePrimaryCtxRetain(0))))
kernel = ok(driver.cuModuleGetFunction(ok(driver.cuModuleLoadData(ptx)), b"answer"))
out = ok(driver.cuMemAlloc((int(os.environ["RANK"]) + 1) * 64 << 20))
ok(driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, ((out,), (None,)), 0))
result = ctypes.c_int()
ok(driver.cuMemcpyDtoH(ctypes.addressof(result), out, 4))
assert result.value == 42
