description: All of PyTorch's kernels are loaded into the context.
source: https://github.com/pytorch/pytorch/issues/86509
requires: {gpu: true, command: [python, cases/installed.py, torch]}
processes:
  model:
    env: {CUDA_MODULE_LOADING: EAGER}
    run: [python, cases/catalogue/eager-kernels/small_sum.py]
expect_failure:
  - max: {used: 800 MiB}
