description: Every rank restores a checkpoint to its own device.
source: https://github.com/pytorch/pytorch/issues/23138
devices: 2
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    count: 2
    run: [python, cases/catalogue/checkpoint-load/resume.py, remedied]
expect:
  - stay_home: trainer
