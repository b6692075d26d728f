"""A few training steps. `graph` replays them from a CUDA graph; `profile` runs the profiler."""

import sys

import torch

model = torch.nn.Sequential(torch.nn.Linear(1000, 1000), torch.nn.Linear(1000, 1000)).cuda()
optimizer = torch.optim.Adam(model.parameters())
batch = torch.ones(4096, 1000, device="cuda")


def step():
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()


for _ in range(3):
    step()
if "profile" in sys.argv:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
        torch.cuda.synchronize()
    assert any("gemm" in event.key.lower() for event in profile.key_averages())
if "graph" in sys.argv:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = batch * 2
    graph.replay()
    assert doubled[0, 0].item() == 2
torch.cuda.synchronize()
print("ready", flush=True)
sys.stdin.read()
