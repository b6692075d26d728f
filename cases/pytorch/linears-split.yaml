description: Two small Linears on two devices. Each pays for a context, so splitting saves nothing.
source: https://github.com/pytorch/pytorch/issues/86780
devices: 2
requires: {command: [python, cases/installed.py, torch]}
processes:
  model:
    run: [python, cases/pytorch/linears.py, 0, 1]
expect:
  - balance: {ratio: 1.05}
expect_failure:
  - overhead: {max: 50%}
