description: Every rank restores a checkpoint to the device that saved it.
source: https://github.com/pytorch/pytorch/issues/23138
devices: 2
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    count: 2
    run: [python, cases/catalogue/checkpoint-load/resume.py, faulty]
expect_failure:
  - stay_home: trainer
