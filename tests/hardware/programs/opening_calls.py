"""Prints, for each runtime call, whether it gives a new thread a context."""

import ctypes
import sys
import threading

runtime, driver = ctypes.CDLL(sys.argv[1]), ctypes.CDLL("libcuda.so.1")
device = int(sys.argv[2])


def room():
    return ctypes.create_string_buffer(4096)


def call(name, *arguments):
    assert getattr(runtime, name)(*arguments) == 0, name


event, block = ctypes.c_void_p(), ctypes.c_void_p()
call("cudaSetDevice", device)
call("cudaEventCreate", ctypes.byref(event))
call("cudaMalloc", ctypes.byref(block), 64)
CALLS = {
    "cudaDeviceCanAccessPeer": [room(), device, device],
    "cudaDeviceGetAttribute": [room(), 16, device],
    "cudaDeviceGetDefaultMemPool": [room(), device],
    "cudaDeviceGetLimit": [room(), 0],
    "cudaDeviceGetPCIBusId": [room(), 64, device],
    "cudaDeviceGetStreamPriorityRange": [room(), room()],
    "cudaDeviceSynchronize": [],
    "cudaEventCreate": [room()],
    "cudaEventQuery": [event],
    "cudaEventSynchronize": [event],
    "cudaFree": [None],
    "cudaGetDevice": [room()],
    "cudaGetDeviceCount": [room()],
    "cudaGetDeviceFlags": [room()],
    "cudaGetDeviceProperties": [room(), device],
    "cudaGetLastError": [],
    "cudaHostAlloc": [room(), 64, 0],
    "cudaInitDevice": [device, 0, 0],
    "cudaMemGetInfo": [room(), room()],
    "cudaMemcpyAsync": [room(), block, 8, 2, None],
    "cudaMemcpyPeerAsync": [block, device, block, device, 8, None],
    "cudaPointerGetAttributes": [room(), block],
    "cudaRuntimeGetVersion": [room()],
    "cudaStreamIsCapturing": [None, room()],
    "cudaStreamQuery": [None],
    "cudaStreamSynchronize": [None],
    "cudaThreadExchangeStreamCaptureMode": [room()],
}


def try_out(name):
    status, current = getattr(runtime, name)(*CALLS[name]), ctypes.c_int(-1)
    driver.cuCtxGetDevice(ctypes.byref(current))
    print(f"call {name}: status {status}, context on device {current.value}")


for name in CALLS:
    thread = threading.Thread(target=try_out, args=[name])
    thread.start()
    thread.join()
    # On a busy GPU an earlier copy may still be waiting, and a query would answer "not ready".
    call("cudaDeviceSynchronize")
