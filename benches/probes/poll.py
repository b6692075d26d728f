"""Runs a command, and polls NVML for the memory of its descendants: poll.py MS FOLDER COMMAND..."""

import json
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import psutil
import pynvml

ORPHANED_AFTER_SECONDS = 3


def usage() -> dict[int, int]:
    """The bytes of each process on the first GPU."""
    listed = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    return {process.pid: process.usedGpuMemory or 0 for process in listed}


def ancestors(pid: int) -> list[int]:
    try:
        return [parent.pid for parent in psutil.Process(pid).parents()]
    except psutil.NoSuchProcess:
        return []


def main() -> int:
    interval, folder = int(sys.argv[1]) / 1000, Path(sys.argv[2])
    pynvml.nvmlInit()
    command = subprocess.Popen(sys.argv[3:])
    # Those of each process when it was first listed.
    first_ancestors: dict[int, list[int]] = {}
    peaks: dict[int, int] = defaultdict(int)
    orphaned_since: dict[int, float] = {}
    totals, orphaned = list[int](), 0
    due = looked = time.monotonic()
    while command.poll() is None:
        listed = usage()
        first_ancestors.update(
            {pid: ancestors(pid) for pid in listed if pid not in first_ancestors}
        )
        ours = {
            pid: held for pid, held in listed.items() if command.pid in [pid, *first_ancestors[pid]]
        }
        peaks.update({pid: max(peaks[pid], held) for pid, held in ours.items()})
        totals += [sum(ours.values())] if ours else []
        now = time.monotonic()
        if now - looked > 0.5:
            looked = now
            for pid in (pid for pid in ours if ancestors(pid) not in (first_ancestors[pid], [])):
                if now - orphaned_since.setdefault(pid, now) > ORPHANED_AFTER_SECONDS:
                    orphaned = max(orphaned, ours[pid])
        due = max(due + interval, now)
        time.sleep(due - now)
    figures = {
        "peak": max(totals, default=0),
        "sum of the processes' peaks": sum(peaks.values()),
        "median of the later half": statistics.median_low(totals[len(totals) // 2 :] or [0]),
        "held by an orphan": orphaned,
    }
    seen = {"figures": {kind: {"": size} for kind, size in figures.items()}, "levels": totals}
    (folder / "seen.json").write_text(json.dumps(seen))
    return command.returncode


if __name__ == "__main__":
    sys.exit(main())
