import sys

import jax.numpy as jnp

numbers = jnp.ones((4096, 4096))
assert float((numbers * 2)[0, 0]) == 2
print("ready", flush=True)
sys.stdin.read()
