"""A batch over two replicas, with the loss taken on the first device or on each."""

import copy
import sys

import torch

DEVICES = ["cuda:0", "cuda:1"]

torch.manual_seed(0)
model = torch.nn.Linear(64, 4096)
batch = torch.rand(60, 512, 64)

with torch.no_grad():
    expected = model(batch).mean().item()
    shards = zip(DEVICES, batch.chunk(len(DEVICES)), strict=True)
    outputs = [copy.deepcopy(model).to(device)(shard.to(device)) for device, shard in shards]
    if sys.argv[1] == "gather":
        outputs = [torch.cat([output.to(DEVICES[0]) for output in outputs])]
    loss = sum(output.mean().item() for output in outputs) / len(outputs)

# The simulator does not compute tensors of this size.
if "simulator" not in torch.cuda.get_device_name():
    torch.testing.assert_close(loss, expected, rtol=1e-3, atol=1e-6)
