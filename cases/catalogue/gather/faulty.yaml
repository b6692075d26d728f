description: Two replicas' logits are collected on the first device for the loss.
source: https://github.com/huggingface/transformers/issues/279
devices: 2
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    run: [python, cases/catalogue/gather/language_model.py, faulty]
expect_failure:
  - balance: {ratio: 1.05}
