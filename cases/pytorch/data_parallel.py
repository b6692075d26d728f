"""Trains under `nn.DataParallel`, with the loss taken on the first device or on each replica."""

import copy
import sys

import torch

SAMPLES, STEPS = 8192, 2


class Model(torch.nn.Linear):
    def forward(self, batch: torch.Tensor, keep_outputs: bool = True) -> torch.Tensor:
        outputs = super().forward(batch)
        return outputs if keep_outputs else outputs.square().mean().unsqueeze(0)


def train(model: torch.nn.Module, batch: torch.Tensor, gather: bool) -> None:
    optimiser = torch.optim.SGD(model.parameters(), lr=100)
    for _ in range(STEPS):
        if gather:
            outputs = model(batch)
            loss = outputs.square().mean()
        else:
            loss = model(batch, keep_outputs=False).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()


torch.manual_seed(0)
on_the_cpu, batch = Model(16, 8192), torch.rand(SAMPLES, 16)
replicated = torch.nn.DataParallel(copy.deepcopy(on_the_cpu).cuda())
train(replicated, batch, gather=sys.argv[1] == "gather")
# The simulator does not compute tensors of this size.
if "simulator" not in torch.cuda.get_device_name():
    train(on_the_cpu, batch, gather=True)
    trained = replicated.module.weight.cpu()
    torch.testing.assert_close(trained, on_the_cpu.weight, rtol=1e-3, atol=1e-4)
