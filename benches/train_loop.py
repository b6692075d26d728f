"""A training loop with small kernels, so that any cost on the host shows. Prints its own time."""

import os
import time

import torch

WARM_UP_STEPS = 50
TIMED_STEPS = 1000


def main() -> None:
    # Moving between cores changes the time by more than observing does.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-2:])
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
    start = time.perf_counter()
    train(TIMED_STEPS)
    print("seconds", time.perf_counter() - start)


if __name__ == "__main__":
    main()
