description: A batch over two replicas, with all outputs gathered on the first device.
source: https://github.com/apache/mxnet/issues/8861
devices: 2
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    run: [python, cases/pytorch/batch.py, gather]
expect_failure:
  - balance: {ratio: 1.05}
