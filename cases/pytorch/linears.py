"""Two Linear layers, each on the device that its argument names."""

import sys

import torch

first_device, second_device = (torch.device("cuda", int(index)) for index in sys.argv[1:])
torch.manual_seed(0)
first, second = torch.nn.Linear(1000, 1000), torch.nn.Linear(1000, 1000)
batch = torch.rand(8, 1000)

with torch.no_grad():
    expected = second(first(batch))
    first.to(first_device)
    second.to(second_device)
    hidden = first(batch.to(first_device))
    hidden = hidden.to(second_device)
    result = second(hidden).cpu()

# The simulator does not compute tensors of this size.
if "simulator" not in torch.cuda.get_device_name():
    torch.testing.assert_close(result, expected)
