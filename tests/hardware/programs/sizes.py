"""Checks that every way of asking gives each device the same size, and the same free memory."""

import sys

import pynvml
import torch

capacity = int(sys.argv[1])
devices = range(torch.cuda.device_count())
kept = [torch.ones((device + 1) << 26, device=device) for device in devices]
pynvml.nvmlInit()
for device in devices:
    free, total = torch.cuda.mem_get_info(device)
    by_nvml = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(device))
    assert total == torch.cuda.get_device_properties(device).total_memory == capacity
    assert (by_nvml.total, by_nvml.free) == (total, free)
    print("free", free)
