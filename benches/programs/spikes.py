"""For each line of input, makes short spikes of memory, and prints how long one lasts.

They start at 1 GiB and each is larger than the last, so distinct figures are distinct spikes.
"""

import random
import statistics
import sys
import time

import torch

SPIKES = 100
MIB = 1 << 20


def spike(size: int) -> float:
    start = time.perf_counter()
    torch.zeros(size, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()
    return time.perf_counter() - start


def main() -> None:
    spike(MIB)
    print("ready", flush=True)
    pauses = random.Random(0)
    for _ in sys.stdin:
        seconds = []
        for number in range(SPIKES):
            # Uneven, so that no poller falls into step with them.
            time.sleep(pauses.uniform(0.005, 0.025))
            seconds.append(spike((1024 + 4 * number) * MIB))
        print(statistics.median(seconds), flush=True)


if __name__ == "__main__":
    main()
