"""Rank 0 saves a model from its GPU, and every rank loads it."""

import io
import os
import sys

import torch

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
torch.distributed.init_process_group("gloo")
model = torch.nn.Linear(1000, 1000).cuda()

saved = io.BytesIO()
if rank == 0:
    torch.save(model.state_dict(), saved)
shared = [saved]
torch.distributed.broadcast_object_list(shared)
shared[0].seek(0)

if sys.argv[1] == "faulty":
    checkpoint = torch.load(shared[0])
else:
    checkpoint = torch.load(shared[0], map_location=f"cuda:{rank}")
model.load_state_dict(checkpoint)

torch.testing.assert_close(model.weight.cpu(), checkpoint["weight"].cpu())
torch.distributed.destroy_process_group()
