description: PyTorch 2.11's first copy between two devices opens a context on every other one.
devices: 8
requires: {command: [python, cases/installed.py, torch, 2.11]}
processes:
  model:
    run: [python, cases/pytorch/linears.py, 0, 1]
expect_failure:
  - max: {contexts: 0, devices: [2, 3, 4, 5, 6, 7]}
