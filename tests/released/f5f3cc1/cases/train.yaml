description: A product from every step is kept for logging.
requires: {gpu: true}
processes:
  trainer:
    run: [python, train.py]
expect:
  - max: {live: 1 GiB, during: step}
expect_failure:
  - growth: {from: warm, to: done, max: 4 MiB}
