description: A batch of 60 on two devices. Each reduces its own shard, and only the losses are gathered.
source: https://github.com/apache/mxnet/issues/8861
devices: 2
processes:
  trainer:
    steps:
      - scatter: {name: outputs, batch: 60, per_sample: 20 MiB, over: [0, 1]}
      - scatter: {name: losses, batch: 60, per_sample: 4 B, over: [0, 1]}
      - gather: {name: all_losses, from: losses, to: 0}
expect:
  - balance: {ratio: 1.05}
