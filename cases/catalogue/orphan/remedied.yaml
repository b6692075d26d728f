description: A worker ends when its parent does.
source: https://github.com/vllm-project/vllm/issues/55510
requires: {command: [python, cases/installed.py, torch]}
processes:
  engine:
    run: [python, cases/catalogue/orphan/engine.py, remedied]
expect:
  - released
