"""One of two trials, each meant for a device of its own."""

import os
import sys

import jax
import numpy

rank = os.environ["LOCAL_RANK"]
if sys.argv[1] == "remedied":
    os.environ["CUDA_VISIBLE_DEVICES"] = rank
devices = jax.devices()

numbers = numpy.arange(1 << 20, dtype="float32")
doubled = jax.device_put(numbers, devices[int(rank) % len(devices)]) * 2
numpy.testing.assert_array_equal(doubled, numbers * 2)
