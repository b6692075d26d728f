description: Kernels are loaded when they are first used.
source: https://github.com/pytorch/pytorch/issues/86509
requires: {gpu: true, command: [python, cases/installed.py, torch]}
processes:
  model:
    env: {CUDA_MODULE_LOADING: LAZY}
    run: [python, cases/catalogue/eager-kernels/small_sum.py]
expect:
  - max: {used: 800 MiB}
