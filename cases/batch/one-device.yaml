description: A batch of 30 on one device, the baseline for the cases with 60 on two.
source: https://github.com/apache/mxnet/issues/8861
processes:
  trainer:
    steps:
      - scatter: {name: outputs, batch: 30, per_sample: 20 MiB, over: [0]}
expect:
  - max: {contexts: 1, allocated: 600 MiB}
