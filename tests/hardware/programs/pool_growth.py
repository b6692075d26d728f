"""Uses three pools at random, and sends a mark straight after each allocation that grew one.

What the pools had reserved at each mark goes to `reserved.json`.
"""

import ctypes
import json
import random
import subprocess
from pathlib import Path

from driver_calls import call, make

MARKS = 250
RELEASE_THRESHOLD, RESERVED_NOW = 4, 5


def size_of(pool):
    size = ctypes.c_uint64()
    call("cuMemPoolGetAttribute", pool, RESERVED_NOW, ctypes.byref(size))
    return size.value


call("cuInit", 0)
call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", 0))
pinned_on_device_0 = (ctypes.c_int * 22)(1, 0, 1, 0)
pools = [make("cuDeviceGetMemPool", 0)]
pools += [make("cuMemPoolCreate", pinned_on_device_0) for _ in range(2)]
call("cuMemPoolSetAttribute", pools[1], RELEASE_THRESHOLD, ctypes.byref(ctypes.c_uint64(96 << 20)))
streams = [make("cuStreamCreate", 1) for _ in range(3)]

random.seed(1)
blocks, reserved = [], {}
while len(reserved) < MARKS:
    pool, stream, dice = random.choice(pools), random.choice(streams), random.random()
    if dice < 0.01:
        call("cuStreamSynchronize", stream)
    elif dice < 0.015:
        call("cuMemPoolTrimTo", pool, ctypes.c_size_t(0))
    elif len(blocks) > random.randrange(24):
        call("cuMemFreeAsync", *blocks.pop(random.randrange(len(blocks))))
    else:
        before, wanted = size_of(pool), ctypes.c_size_t(int(2 ** random.uniform(8, 26.5)))
        blocks.append((make("cuMemAllocFromPoolAsync", wanted, pool, stream), stream))
        if size_of(pool) > before:
            name = f"grown-{len(reserved)}"
            subprocess.run(["vramgate", "mark", name], check=True)
            reserved[name] = sum(map(size_of, pools))
Path("reserved.json").write_text(json.dumps(reserved))
