"""A language model's head under `nn.DataParallel`. Its logits are far larger than its loss."""

import sys

import torch
from torch.nn.functional import cross_entropy

TOKENS, VOCABULARY = 4096, 16384


class Head(torch.nn.Linear):
    def forward(self, states: torch.Tensor, labels: torch.Tensor | None = None) -> torch.Tensor:
        logits = super().forward(states)
        return logits if labels is None else cross_entropy(logits, labels).unsqueeze(0)


torch.manual_seed(0)
head = Head(64, VOCABULARY).requires_grad_(False)
states, labels = torch.rand(TOKENS, 64), torch.randint(VOCABULARY, (TOKENS,))
expected = head(states, labels).item()
replicas = torch.nn.DataParallel(head.cuda())

if sys.argv[1] == "faulty":
    gathered = replicas(states)
    loss = cross_entropy(gathered, labels.cuda()).item()
else:
    loss = replicas(states, labels).mean().item()

# The simulator does not compute tensors of this size.
if "simulator" not in torch.cuda.get_device_name():
    torch.testing.assert_close(loss, expected, rtol=1e-3, atol=0)
