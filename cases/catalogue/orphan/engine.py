"""An engine starts a worker, and then ends without any clean-up, as a killed one does."""

import multiprocessing
import os
import sys
import time
from multiprocessing.connection import Connection


def work(engine: Connection) -> None:
    import torch

    weights = torch.ones(16 << 20, device="cuda")
    engine.send(weights.numel())
    parent = multiprocessing.parent_process()
    if sys.argv[1] == "remedied" and parent:
        parent.join()
    else:
        time.sleep(60)


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=work, args=[theirs]).start()
    theirs.close()
    assert ours.recv() == 16 << 20
    os._exit(0)
