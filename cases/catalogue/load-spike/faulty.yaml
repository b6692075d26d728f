description: A checkpoint is loaded onto the GPU, beside the model that it overwrites.
source: https://github.com/huggingface/transformers/issues/20920
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    run: [python, cases/catalogue/load-spike/load_model.py, faulty]
expect_failure:
  - max: {allocated: 192 MiB}
