"""A worker that selects its device before or after a library has used CUDA."""

import os
import sys

import torch


def select_device() -> None:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())


if sys.argv[1] == "device-first":
    select_device()
# As a library does when it is imported.
scale = torch.tensor(2.0).cuda()
select_device()

numbers = torch.arange(1000.0)
torch.testing.assert_close((numbers.cuda() * scale.item()).cpu(), numbers * 2)
