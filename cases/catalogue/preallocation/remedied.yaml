description: JAX takes only what it needs.
source: https://github.com/flatironinstitute/nemos/issues/208
requires: {gpu: true, command: [python, cases/installed.py, jax]}
processes:
  analysis:
    env: {XLA_PYTHON_CLIENT_PREALLOCATE: false}
    run: [python, cases/catalogue/preallocation/analysis.py]
expect:
  - max: {allocated: 1 GiB}
