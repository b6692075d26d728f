"""A training loop that keeps each step's predictions for the end of the epoch."""

import subprocess
import sys

import torch

MARKS = {9: "warm", 59: "done"}

model = torch.nn.Linear(256, 1024).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
batch = torch.ones(256, 256, device="cuda")

logged = []
for step in range(60):
    optimizer.zero_grad()
    predictions = model(batch)
    predictions.square().mean().backward()
    optimizer.step()
    logged.append(predictions.detach() if sys.argv[1] == "faulty" else predictions.detach().cpu())
    if step in MARKS:
        subprocess.run(["vramgate", "mark", MARKS[step]], check=True)

assert logged[-1].abs().sum() < logged[0].abs().sum()
