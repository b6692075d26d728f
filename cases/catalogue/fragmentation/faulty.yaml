description: Each batch is longer than the last, so no block in the cache fits it.
source: https://github.com/pytorch/pytorch/pull/96995
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    run: [python, cases/catalogue/fragmentation/batches.py]
expect_failure:
  - max: {cache: 256 MiB}
