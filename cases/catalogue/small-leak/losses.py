"""A training loop that keeps each step's loss, to draw a curve at the end."""

import subprocess
import sys

import torch

MARKS = {9: "warm", 209: "done"}

model = torch.nn.Linear(64, 1).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
batch = torch.ones(32, 64, device="cuda")

curve = []
for step in range(210):
    optimizer.zero_grad()
    loss = (model(batch) - 5).abs().mean()
    loss.backward()
    optimizer.step()
    curve.append(loss.detach() if sys.argv[1] == "faulty" else loss.item())
    if step in MARKS:
        subprocess.run(["vramgate", "mark", MARKS[step]], check=True)

assert curve[-1] < curve[0]
