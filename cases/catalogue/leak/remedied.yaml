description: What is kept for logging is moved to the CPU.
source: https://github.com/Lightning-AI/pytorch-lightning/issues/4556
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    run: [python, cases/catalogue/leak/train.py, remedied]
expect:
  - growth: {from: warm, to: done, max: 4 MiB}
