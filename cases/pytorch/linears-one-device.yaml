description: Two small Linears on one device, which pays for one context.
source: https://github.com/pytorch/pytorch/issues/86780
requires: {command: [python, cases/installed.py, torch]}
processes:
  model:
    run: [python, cases/pytorch/linears.py, 0, 0]
expect:
  - max: {contexts: 1}
