description: Each replica takes the loss of its own logits.
source: https://github.com/huggingface/transformers/issues/279
devices: 2
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    run: [python, cases/catalogue/gather/language_model.py, remedied]
expect:
  - balance: {ratio: 1.05}
