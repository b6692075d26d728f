description: A tensor from every step is kept on the GPU for logging.
source: https://github.com/Lightning-AI/pytorch-lightning/issues/4556
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    run: [python, cases/catalogue/leak/train.py, faulty]
expect_failure:
  - growth: {from: warm, to: done, max: 4 MiB}
