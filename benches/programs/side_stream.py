"""For each line of input, fills buffers on a slow stream, and prints the MiB that this reserved.

A buffer cannot be reused until that stream is done with it, so a faster CPU takes more.
"""

import sys

import torch

slow = torch.cuda.Stream()
print("ready", flush=True)
for _ in sys.stdin:
    for _ in range(32):
        buffer = torch.empty(1 << 24, device="cuda")
        with torch.cuda.stream(slow):
            torch.cuda._sleep(1_000_000)
            buffer.zero_()
        buffer.record_stream(slow)
        del buffer
    torch.cuda.synchronize()
    print(torch.cuda.memory_reserved() >> 20, flush=True)
    torch.cuda.empty_cache()
