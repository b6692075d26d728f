"""Turns on PyTorch's own instruments in every Python process that has this folder on its path.

BENCH_COUNTER and BENCH_HISTORY each name the folder for an instrument's results.
"""

import atexit
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

HISTORY_ENTRIES = 100_000
SEGMENTS = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
TENSORS = {"alloc": 1, "free_completed": -1}
# For each device, the levels that it was seen at: reserved by the allocator, and in tensors.
Levels = list[tuple[list[int], list[int]]]


def save(folder: str, cuda: Any, read: Callable[[], Levels]) -> None:
    if not cuda.is_initialized():
        return
    devices = read()
    figures = {"peak": sum(max(reserved) for reserved, _ in devices)}
    for device, (reserved, tensors) in enumerate(devices):
        figures[f"peak reserved on {device}"] = max(reserved)
        figures[f"peak in tensors on {device}"] = max(tensors)
    seen = {"figures": figures, "levels": devices[0][0]}
    Path(folder, f"{os.getpid()}.json").write_text(json.dumps(seen))


def use_counter(folder: str, cuda: Any) -> None:
    """The counter is read and reset whenever memory is given back, so it misses no spike."""
    levels: Levels = []
    empty_cache = cuda.empty_cache

    def read() -> Levels:
        levels.extend(([], []) for _ in range(cuda.device_count() - len(levels)))
        for device, (reserved, tensors) in enumerate(levels):
            reserved.append(cuda.max_memory_reserved(device))
            tensors.append(cuda.max_memory_allocated(device))
        return levels

    def read_and_reset() -> None:
        empty_cache()
        read()
        cuda.reset_peak_memory_stats()

    cuda.empty_cache = read_and_reset
    atexit.register(save, folder, cuda, read)


def use_history(folder: str, cuda: Any) -> None:
    def rewind(level: int, trace: list[dict[str, Any]], signs: dict[str, int]) -> list[int]:
        """From the end, since the oldest entries may have been dropped."""
        levels = [level]
        for entry in reversed(trace):
            if entry["action"] in signs:
                levels.append(levels[-1] - signs[entry["action"]] * entry["size"])
        return levels

    def read() -> Levels:
        return [
            (
                rewind(cuda.memory_reserved(device), trace, SEGMENTS),
                rewind(cuda.memory_allocated(device), trace, TENSORS),
            )
            for device, trace in enumerate(cuda.memory._snapshot()["device_traces"])
        ]

    cuda.memory._record_memory_history(
        context="alloc", stacks="python", max_entries=HISTORY_ENTRIES
    )
    atexit.register(save, folder, cuda, read)


class AfterTorch:
    """An import hook, which leaves alone the processes that never import PyTorch."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_instrument(torch: Any) -> None:
            execute(torch)
            for variable, use in [("BENCH_COUNTER", use_counter), ("BENCH_HISTORY", use_history)]:
                if folder := os.environ.get(variable):
                    use(folder, torch.cuda)

        spec.loader.exec_module = execute_and_instrument
        return spec  # type: ignore[no-any-return]


sys.meta_path.insert(0, AfterTorch())
