"""Turns on PyTorch's own instruments in every Python process that has this folder on its path.

BENCH_COUNTER and BENCH_HISTORY each name the folder for an instrument's results.
"""

import atexit
import functools
import importlib.util
import json
import linecache
import os
import sys
from collections import Counter
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

# A gate needs marks and the whole history. Where only the cost is timed, it does without.
IS_A_GATE = "VRAMGATE_MARK" in os.environ
HISTORY_ENTRIES = 10_000_000 if IS_A_GATE else 100_000
SEGMENTS = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
TENSORS = {"alloc": 1, "free_completed": -1}
# For each device, the levels that it was seen at: reserved by the allocator, and in tensors.
Levels = list[tuple[list[int], list[int]]]
Trace = list[dict[str, Any]]


def save_at_exit(
    folder: str, cuda: Any, read: Callable[[], Levels], sites: Callable[[], Counter[str]] = Counter
) -> None:
    """Tensors are also counted wherever the program sends vramgate a mark."""
    at_marks: list[int] = []

    def notice_mark(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen" and arguments[1][:2] == ["vramgate", "mark"]:
            at_marks.append(cuda.memory_allocated())

    def save() -> None:
        if not cuda.is_initialized():
            return
        devices = dict(enumerate(read()))
        figures = {
            "peak reserved": {device: max(levels[0]) for device, levels in devices.items()},
            "peak in tensors": {device: max(levels[1]) for device, levels in devices.items()},
            "growth between marks": {"": max(0, at_marks[-1] - at_marks[0]) if at_marks else 0},
            "by site": sites(),
        }
        seen = {"figures": figures, "levels": devices[0][0]}
        Path(folder, f"{os.getpid()}.json").write_text(json.dumps(seen))

    if IS_A_GATE:
        sys.addaudithook(notice_mark)
    atexit.register(save)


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
    save_at_exit(folder, cuda, read)


def highest_by_site(traces: list[Trace]) -> Counter[str]:
    """A site is the text of the program's own innermost line, so that it may move."""
    root, highest = os.getcwd(), Counter[str]()
    for device, trace in enumerate(traces):
        held, site_of = Counter[str](), dict[int, str]()
        for entry in trace:
            if entry["action"] == "free_requested" and entry["addr"] in site_of:
                held[site_of.pop(entry["addr"])] -= entry["size"]
            elif entry["action"] == "alloc":
                own = (frame for frame in entry["frames"] if frame["filename"].startswith(root))
                if frame := next(own, None):
                    text = linecache.getline(frame["filename"], frame["line"]).strip()
                    site = site_of[entry["addr"]] = f"{device}\t{text}"
                    held[site] += entry["size"]
                    highest[site] = max(highest[site], held[site])
    return highest


def use_history(folder: str, cuda: Any) -> None:
    traces = functools.cache(lambda: cuda.memory._snapshot()["device_traces"])

    def rewind(level: int, trace: Trace, signs: dict[str, int]) -> list[int]:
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
            for device, trace in enumerate(traces())
        ]

    cuda.memory._record_memory_history(
        context="alloc", stacks="python", max_entries=HISTORY_ENTRIES
    )
    save_at_exit(folder, cuda, read, lambda: highest_by_site(traces()))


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
