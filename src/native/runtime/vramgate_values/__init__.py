"""True values for small tensors on the simulator, whose kernels do nothing.

Each of PyTorch's CUDA kernels runs as it is, and so allocates what it would on a GPU. If its
tensors are small, the CPU's kernel then computes the results. This sits below autograd, every mode
and `torch.compile`, which all work as before. The simulated runtime imports it along with PyTorch.
"""

from __future__ import annotations

import atexit
import time
from typing import Any

SECONDS_FOR_AUTOGRAD_TO_SETTLE = 0.05


def start_with_cuda(bindings: Any) -> None:
    """`bindings` is `torch._C`. A process that never starts CUDA is left alone."""
    start_cuda = bindings._cuda_init

    def start_both() -> None:
        start_cuda()
        bindings._cuda_init = start_cuda
        # Deterministic mode puts NaNs and huge counts in new tensors, and no kernel replaces them.
        bindings._set_deterministic_fill_uninitialized_memory(False)
        from .registry import wrap_new_kernels

        wrap_new_kernels()
        # Autograd's thread needs the GIL to let go of its tensors after `backward()` has returned.
        # If Python is shutting down by then, the process aborts.
        atexit.register(time.sleep, SECONDS_FOR_AUTOGRAD_TO_SETTLE)

    bindings._cuda_init = start_both
