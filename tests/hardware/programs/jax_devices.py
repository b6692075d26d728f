import jax
import numpy

numbers = numpy.arange(1 << 22, dtype="float32") % 7
first, second = jax.devices()
doubled = jax.device_put(numbers, first) * 2
numpy.testing.assert_array_equal(jax.device_put(doubled, second) + 1, numbers * 2 + 1)
square = numbers[:4096].reshape(64, 64)
numpy.testing.assert_array_equal(jax.device_put(square, second) @ square, square @ square)
