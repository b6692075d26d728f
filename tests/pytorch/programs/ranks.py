"""Collectives, DDP, FSDP2 and a pipeline, on two ranks. Small results must be true."""

import copy
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl", device_id=torch.device("cuda", rank))

own, other = torch.tensor([rank + 1, 10], device="cuda"), torch.zeros(2, dtype=int, device="cuda")
# A receive that is posted first must not keep the send from being made.
exchange = [dist.P2POp(dist.irecv, other, 1 - rank), dist.P2POp(dist.isend, own, 1 - rank)]
for request in dist.batch_isend_irecv(exchange):
    request.wait()
assert other.tolist() == [2 - rank, 10]
dist.all_to_all_single(other, own)
assert other.tolist() == [[1, 2], [10, 10]][rank]
dist.all_reduce(own, group=dist.new_group([0, 1]))
assert own.tolist() == [3, 20]
dist.all_gather_object(names := [None, None], f"rank {rank}")
assert names == ["rank 0", "rank 1"]
dist.all_gather_object(names, str(rank) * 3_000_000)
assert names == ["0" * 3_000_000, "1" * 3_000_000]

# It gathers its counts in one tensor with statistics that are not computed, and selects by them.
nn.SyncBatchNorm(64).cuda()(torch.randn(8, 64, 64, 64, device="cuda")).sum().backward()
totals = torch.stack([torch.randn(1 << 20, device="cuda").sum(), own[0].float()]).clone()
dist.all_reduce(totals)
assert totals[1].item() == 6

torch.manual_seed(0)
model, batches = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)), torch.randn(2, 4, 8)
replica, shards, stage = (copy.deepcopy(model).cuda() for _ in range(3))
model(batches).square().mean().backward()

parallel = nn.parallel.DistributedDataParallel(replica)
parallel(batches[rank].cuda()).square().mean().backward()
torch.testing.assert_close(replica[0].weight.grad.cpu(), model[0].weight.grad)

fully_shard(shards)(batches[rank].cuda()).square().mean().backward()
torch.testing.assert_close(shards[0].weight.grad.full_tensor().cpu(), model[0].weight.grad)

part = PipelineStage(stage[rank], rank, 2, torch.device("cuda", rank))
schedule = Schedule1F1B(part, 2, loss_fn=nn.functional.mse_loss)
batch = batches.flatten(0, 1).cuda()
schedule.step(target=torch.zeros_like(batch)) if rank else schedule.step(batch)
torch.testing.assert_close(stage[rank].weight.grad.cpu(), model[rank].weight.grad)

dist.barrier()
dist.destroy_process_group()
