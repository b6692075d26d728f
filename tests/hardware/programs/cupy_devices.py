"""Uses each of CuPy's libraries that carry a runtime, on two devices."""

import cupy
import numpy

numbers = (numpy.arange(1 << 20, dtype="float32") % 7).reshape(1024, 1024)
assert cupy.cuda.runtime.getDeviceCount() == 2
arrays = []
for device in (1, 0):
    with cupy.cuda.Device(device):
        array = arrays[0].copy() if arrays else cupy.asarray(numbers)
        arrays.append(array)
        assert array.device.id == device
        numpy.testing.assert_array_equal((array @ array).get(), numbers @ numbers)
        numpy.testing.assert_array_equal(cupy.sort(array).get(), numpy.sort(numbers))
        assert float(array.sum()) == numbers.sum()
        assert 0.4 < float(cupy.random.default_rng(1).random(9999).mean()) < 0.6
