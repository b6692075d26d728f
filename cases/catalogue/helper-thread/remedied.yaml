description: A helper thread selects the rank's device before it calls CUDA.
source: https://github.com/pytorch/pytorch/issues/58626
devices: 2
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    count: 2
    run: [python, cases/catalogue/helper-thread/loader.py, remedied]
expect:
  - stay_home: trainer
