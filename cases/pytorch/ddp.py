"""Data-parallel training over NCCL, whose weights must end as they do on the CPU."""

import copy
import os

import torch

STEPS = 5


def train(model: torch.nn.Module, batch: torch.Tensor) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()


rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
torch.distributed.init_process_group("nccl")

torch.manual_seed(0)
on_cpu = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Tanh(), torch.nn.Linear(256, 8))
batches = torch.rand(torch.distributed.get_world_size(), 32, 256)
on_gpu = copy.deepcopy(on_cpu).cuda()

train(torch.nn.parallel.DistributedDataParallel(on_gpu), batches[rank].cuda())
train(on_cpu, batches)
torch.testing.assert_close(on_gpu.cpu().state_dict(), on_cpu.state_dict())

torch.distributed.barrier(device_ids=[rank])
torch.distributed.destroy_process_group()
