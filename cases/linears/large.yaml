description: Two Linears of 4 GiB each, large enough that a second context is worth paying for.
source: https://github.com/pytorch/pytorch/issues/86780
processes:
  model:
    steps:
      - linear: {name: first, in: 32768, out: 32768}
      - linear: {name: second, in: 32768, out: 32768}
expect:
  - overhead: {max: 20%}
expect_failure:
  - max: {used: 5 GiB}
