description: A checkpoint is loaded on the CPU and copied into the model.
source: https://github.com/huggingface/transformers/issues/20920
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    run: [python, cases/catalogue/load-spike/load_model.py, remedied]
expect:
  - max: {allocated: 192 MiB}
