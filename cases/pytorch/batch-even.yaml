description: A batch over two replicas, each of which takes its own loss.
source: https://github.com/apache/mxnet/issues/8861
devices: 2
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    run: [python, cases/pytorch/batch.py, even]
expect:
  - balance: {ratio: 1.05}
