description: A helper thread calls CUDA without selecting the rank's device.
source: https://github.com/pytorch/pytorch/issues/58626
devices: 2
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    count: 2
    run: [python, cases/catalogue/helper-thread/loader.py, faulty]
expect_failure:
  - stay_home: trainer
