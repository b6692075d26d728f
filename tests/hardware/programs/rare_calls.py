"""Takes 256 MiB for a moment, through one of the driver's less usual calls."""

import ctypes
import subprocess
import sys

from driver_calls import call, driver, make

BYTES = ctypes.c_size_t(256 << 20)
DEVICE, PINNED = 1, 1


class IpcHandle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


def default_pool():
    pool = make("cuMemGetDefaultMemPool", (ctypes.c_int * 2)(DEVICE, ordinal), PINNED)
    call("cuMemFreeAsync", make("cuMemAllocFromPoolAsync", BYTES, pool, None), None)


def unhooked_pool():
    lookup = ctypes.CDLL("libc.so.6").dlsym
    lookup.restype = ctypes.c_void_p
    address = lookup(ctypes.c_void_p(driver._handle), b"cuDeviceGetDefaultMemPool")
    pool = ctypes.c_void_p()
    assert (
        ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(address)(
            ctypes.byref(pool), 0
        )
        == 0
    )
    call("cuMemFreeAsync", make("cuMemAllocFromPoolAsync", BYTES, pool, None), None)


def graph_node():
    stream, graph = make("cuStreamCreate", 0), ctypes.c_void_p()
    call("cuStreamBeginCapture_v2", stream, 0)
    call("cuMemFreeAsync", make("cuMemAllocAsync", BYTES, stream), stream)
    call("cuStreamEndCapture", stream, ctypes.byref(graph))
    call("cuGraphLaunch", make("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0)), stream)
    call("cuStreamSynchronize", stream)
    call("cuDeviceGraphMemTrim", ordinal)


def detached_context():
    for _ in range(2):
        context = make("cuCtxCreate_v2", 0, ordinal)
        make("cuMemAlloc_v2", BYTES)
        call("cuCtxDetach", context)


def shared_block():
    handle = IpcHandle()
    call("cuIpcGetMemHandle", ctypes.byref(handle), make("cuMemAlloc_v2", BYTES))
    command = [sys.executable, __file__, "open_shared_block", str(ordinal)]
    subprocess.run(command, input=bytes(handle), check=True)


def open_shared_block():
    block = make("cuIpcOpenMemHandle_v2", IpcHandle.from_buffer_copy(sys.stdin.buffer.read()), 1)
    subprocess.run(["vramgate", "mark", "opened"], check=True)
    call("cuIpcCloseMemHandle", block)


ordinal = int(sys.argv[2])
call("cuInit", 0)
call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", ordinal))
globals()[sys.argv[1]]()
call("cuCtxSynchronize")
