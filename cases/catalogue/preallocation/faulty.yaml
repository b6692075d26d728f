description: A constant that is computed at import makes JAX take most of the GPU.
source: https://github.com/flatironinstitute/nemos/issues/208
requires: {gpu: true, command: [python, cases/installed.py, jax]}
processes:
  analysis:
    env: {XLA_PYTHON_CLIENT_PREALLOCATE: true}
    run: [python, cases/catalogue/preallocation/analysis.py]
expect_failure:
  - max: {allocated: 1 GiB}
