"""Trains a small Llama on random tokens. The benchmark of gates edits copies of this file."""

import os
import subprocess
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

STEPS, ROWS, LONGEST, WORDS = 40, 12, 384, 12_000
MARKS = {9: "warm", STEPS - 1: "done"}


def make_network() -> Any:
    shape = LlamaConfig(
        vocab_size=WORDS,
        hidden_size=640,
        intermediate_size=1792,
        num_hidden_layers=5,
        num_attention_heads=10,
        use_cache=False,
    )
    network = LlamaForCausalLM(shape).to(device="cuda", dtype=torch.bfloat16)
    network.gradient_checkpointing_enable()
    return network.train()


def learn_from(tokens: torch.Tensor) -> Any:
    result = network(input_ids=tokens, labels=tokens)
    result.loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return result


torch.manual_seed(0)
network = make_network()
corpus = torch.randint(WORDS, (STEPS, ROWS, LONGEST)).cuda()
optimizer = torch.optim.AdamW(network.parameters(), lr=3e-4)
lengths = torch.full((STEPS,), LONGEST)
if os.environ.get("VARYING_LENGTH"):
    # The same lengths whatever the seed, in another order, as a shuffled data set has them.
    lengths = torch.linspace(LONGEST // 4, LONGEST, STEPS).long()[torch.randperm(STEPS)]

log: list[object] = []
for step, length in enumerate(lengths.tolist()):
    result = learn_from(corpus[step, :, :length])
    log.append(result.loss.item())
    del result
    if step in MARKS:
        subprocess.run(["vramgate", "mark", MARKS[step]], check=True)
