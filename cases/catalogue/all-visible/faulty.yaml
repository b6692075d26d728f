description: Each JAX process opens every device that it can see.
source: https://github.com/mpi4jax/mpi4jax/issues/194
devices: 2
requires: {gpu: true, command: [python, cases/installed.py, jax]}
processes:
  trial:
    count: 2
    env: {XLA_PYTHON_CLIENT_PREALLOCATE: false}
    run: [python, cases/catalogue/all-visible/trial.py, faulty]
expect_failure:
  - stay_home: trial
