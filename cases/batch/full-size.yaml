# The report saw 19,989 and 9,383 MiB, and never established why. This case has the symptom at that
# size: equal shards, unequal memory. The gather is one way to get there, not the report's cause.
description: A batch of 60 on two devices at the reported size, with twice the memory on the first.
source: https://github.com/apache/mxnet/issues/8861
devices: 2
requires: {free: 20 GiB}
processes:
  trainer:
    steps:
      - scatter: {name: activations, batch: 60, per_sample: 118.7 MiB, over: [0, 1]}
      - scatter: {name: outputs, batch: 60, per_sample: 176.75 MiB, over: [0, 1]}
      - mark: scattered
      - gather: {name: all_outputs, from: outputs, to: 0}
expect:
  - balance: {ratio: 1.05, at: scattered}
expect_failure:
  - balance: {ratio: 2}
