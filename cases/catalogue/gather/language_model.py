"""A language model's head on two replicas. Its logits are far larger than its loss."""

import copy
import sys

import torch
from torch.nn.functional import cross_entropy

DEVICES = ["cuda:0", "cuda:1"]
TOKENS, VOCABULARY = 2048, 16384

torch.manual_seed(0)
head = torch.nn.Linear(64, VOCABULARY).requires_grad_(False)
states, labels = torch.rand(2, TOKENS, 64), torch.randint(VOCABULARY, (2, TOKENS))
logits = [copy.deepcopy(head).to(on)(states[n].to(on)) for n, on in enumerate(DEVICES)]

if sys.argv[1] == "faulty":
    gathered = torch.cat([shard.to(DEVICES[0]) for shard in logits])
    loss = cross_entropy(gathered, labels.flatten().to(DEVICES[0])).item()
else:
    loss = (
        sum(cross_entropy(logits[n], labels[n].to(on)).item() for n, on in enumerate(DEVICES)) / 2
    )

expected = cross_entropy(head(states.flatten(0, 1)), labels.flatten()).item()
torch.testing.assert_close(loss, expected, rtol=1e-3, atol=0)
