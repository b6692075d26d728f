"""Transformers' Trainer, which takes every device by itself, against a plain loop on the CPU."""

import copy

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

STEPS, ROWS, RATE = 3, 16, 0.1


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
        shape = {"vocab_size": 4000, "n_embd": 256, "n_layer": 2, "n_head": 4}
        self.inner = GPT2LMHeadModel(GPT2Config(**shape, **no_dropout))

    def forward(self, input_ids):
        return {"loss": self.inner(input_ids, labels=input_ids).loss}


torch.manual_seed(0)
model, rows = Model(), torch.randint(4000, (ROWS, 64))
on_the_cpu = copy.deepcopy(model)
arguments = TrainingArguments(
    max_steps=STEPS,
    # Each step has all the rows, so their order does not matter.
    per_device_train_batch_size=ROWS // max(1, torch.cuda.device_count()),
    optim="sgd",
    learning_rate=RATE,
    lr_scheduler_type="constant",
    max_grad_norm=0,
    save_strategy="no",
    disable_tqdm=True,
)
Trainer(model, arguments, train_dataset=[{"input_ids": row} for row in rows]).train()

optimiser = torch.optim.SGD(on_the_cpu.parameters(), lr=RATE)
for _ in range(STEPS):
    optimiser.zero_grad()
    on_the_cpu(rows)["loss"].backward()
    optimiser.step()
torch.testing.assert_close(model.cpu().state_dict(), on_the_cpu.state_dict(), rtol=0, atol=1e-5)
