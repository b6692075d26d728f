description: One JAX process sums over four devices.
devices: 4
requires: {gpu: true, command: [python, cases/installed.py, jax]}
processes:
  analysis:
    env: {XLA_PYTHON_CLIENT_PREALLOCATE: false}
    run: [python, cases/jax/collectives.py]
expect:
  - balance: {ratio: 1.1}
