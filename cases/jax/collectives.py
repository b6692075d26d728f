"""An all-reduce over all of one process's devices, written with `pmap` and with a sharded `jit`."""

import jax
import numpy
from jax.sharding import Mesh, NamedSharding, PartitionSpec

numbers = numpy.arange(jax.device_count() << 20, dtype="float32") % 7
shards = numbers.reshape(jax.device_count(), -1)
expected = shards.sum(axis=0)

summed = jax.pmap(lambda shard: jax.lax.psum(shard, "devices"), axis_name="devices")(shards)
for copy in numpy.asarray(summed):
    numpy.testing.assert_array_equal(copy, expected)

mesh = Mesh(numpy.array(jax.devices()), ("rows",))
by_rows = jax.device_put(shards, NamedSharding(mesh, PartitionSpec("rows")))
add_up = jax.jit(lambda rows: rows.sum(axis=0), out_shardings=NamedSharding(mesh, PartitionSpec()))
assert "all-reduce" in add_up.lower(by_rows).compile().as_text()
numpy.testing.assert_array_equal(add_up(by_rows), expected)
