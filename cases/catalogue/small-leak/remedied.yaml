description: The loss is kept as a Python number.
source: https://github.com/IBM/mi-prometheus/issues/111
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    run: [python, cases/catalogue/small-leak/losses.py, remedied]
expect:
  - growth: {from: warm, to: done, of: live, max: 16 KiB}
