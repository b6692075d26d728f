description: Two small Linears on one device. The weights are 8 MiB; the context is the rest.
source: https://github.com/pytorch/pytorch/issues/86780
processes:
  model:
    steps:
      - linear: {name: first, in: 1000, out: 1000}
      - linear: {name: second, in: 1000, out: 1000}
expect:
  - max: {contexts: 1, allocated: 12 MiB}
expect_failure:
  - overhead: {max: 50%}
