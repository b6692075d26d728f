"""Fine-tunes a small GPT-2 with Transformers' Trainer, where one line does all the work."""

import subprocess

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class Hooks(TrainerCallback):
    def __init__(self):
        self.kept = []

    def on_step_end(self, args, state, control, model, **rest):
        if state.global_step in (5, 20):
            name = "warm" if state.global_step == 5 else "done"
            subprocess.run(["vramgate", "mark", name], check=True)


def examples(count):
    return [{"input_ids": ids, "labels": ids} for ids in torch.randint(0, 4000, (count, 256))]


torch.manual_seed(0)
config = GPT2Config(vocab_size=4000, n_positions=256, n_embd=512, n_layer=6, n_head=8)
model = GPT2LMHeadModel(config)
arguments = TrainingArguments(
    max_steps=20,
    per_device_train_batch_size=8,
    optim="adafactor",
    bf16=True,
    logging_steps=10,
    save_strategy="no",
    disable_tqdm=True,
)
trainer = Trainer(model, arguments, train_dataset=examples(400), callbacks=[Hooks()])
trainer.train()
