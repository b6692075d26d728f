description: Training under `nn.DataParallel`, on replicas each of which takes its own loss.
source: https://github.com/apache/mxnet/issues/8861
matrix: {devices: [2, 4]}
devices: $devices
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    run: [python, cases/pytorch/data_parallel.py, even]
expect:
  - balance: {ratio: 1.1}
