"""A training loop with small kernels, so that any cost on the host shows.

For each line of input it trains for a while, and prints the time that took.
"""

import os
import sys
import time

import torch

WARM_UP_STEPS = 50
TIMED_STEPS = 100


def main() -> None:
    layers = [torch.nn.Linear(1000, 1000) for _ in range(4)]
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    batch = torch.ones(256, 1000, device="cuda")

    def train(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
            loss.item()

    train(WARM_UP_STEPS)
    # Moving between cores changes the time by more than observing does.
    cores = sorted(os.sched_getaffinity(0))[-2:]
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cores)
    print("ready", flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        train(TIMED_STEPS)
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
