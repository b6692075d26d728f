"""Computes on the GPU when it is imported."""

import jax.numpy as jnp

EULER = jnp.exp(1.0)
