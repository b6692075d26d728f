"""One of two workers, each meant for a device of its own."""

import os
import sys

import cupy
import numpy

SOURCE = 'extern "C" __global__ void twice(float *x) { x[threadIdx.x] *= 2; }'

device = cupy.cuda.Device(int(os.environ["LOCAL_RANK"]))
if sys.argv[1] == "remedied":
    device.use()
twice = cupy.RawModule(code=SOURCE).get_function("twice")
device.use()

numbers = cupy.arange(256, dtype=cupy.float32)
twice((1,), (256,), (numbers,))
numpy.testing.assert_array_equal(numbers.get(), numpy.arange(256) * 2)
