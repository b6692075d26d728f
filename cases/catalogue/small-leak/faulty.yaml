description: Each step's loss stays on the GPU. It is too small to make the allocator take more.
source: https://github.com/IBM/mi-prometheus/issues/111
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    run: [python, cases/catalogue/small-leak/losses.py, faulty]
expect_failure:
  - growth: {from: warm, to: done, of: live, max: 16 KiB}
