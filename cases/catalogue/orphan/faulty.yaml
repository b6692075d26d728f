description: A worker outlives its parent and keeps the GPU.
source: https://github.com/vllm-project/vllm/issues/55510
requires: {command: [python, cases/installed.py, torch]}
processes:
  engine:
    run: [python, cases/catalogue/orphan/engine.py, faulty]
expect_failure:
  - released
