"""Finds the `capacity` at which each of four programs starts to fit, and then tries both sides of
that limit on a GPU that is truly short: a ballast process holds all the rest."""

import argparse
import ctypes
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from common import MIB, REPOSITORY, nvidia_smi, parse_options, print_table

PROGRAMS = ["transformer", "expandable", "pooled", "arrays"]
STEP = 32
# What the driver takes for a process and its context, and charges to no process.
UNCHARGED = 10


def command(program: str) -> list[str]:
    return [sys.executable, str(REPOSITORY / "benches/programs/near_the_limit.py"), program]


def watch(program: str, *flags: str) -> dict[str, int] | None:
    """Its peak in MiB, or None if it ran out of memory."""
    with tempfile.NamedTemporaryFile("r") as report:
        watched = ["vramgate", "watch", "--devices=1", "--json", report.name, *flags]
        done = subprocess.run([*watched, *command(program)], input=b"\n", capture_output=True)
        if done.returncode != 0:
            assert b"out of memory on" in done.stderr or b"fits:" in done.stderr, done.stderr
            return None
        with open(report.name) as written:
            peak = json.load(written)["scenarios"][0]["devices"][0]["peak"]
    return {figure: (amount or 0) // MIB for figure, amount in peak.items()}


def limit(program: str) -> int:
    """A capacity in MiB at which it fits, and does not with one step less."""
    peak = watch(program)
    assert peak
    fails, fits = (peak["used"] - peak["cache"]) // STEP - 8, peak["used"] // STEP + 1
    with ThreadPoolExecutor(4) as pool:
        while fits - fails > 1:
            tried = sorted({fails + max(1, (fits - fails) * n // 5) for n in range(1, 5)})
            peaks = pool.map(lambda n: watch(program, f"--capacity={n * STEP}MiB"), tried)
            fits = min([fits, *(n for n, peak in zip(tried, list(peaks), strict=True) if peak)])
            fails = max([fails, *(n for n in tried if n < fits)])
    return fits * STEP


class Ballast:
    def __init__(self) -> None:
        self.cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        self.block = ctypes.c_uint64()
        assert self.cuda.cuInit(0) == 0
        assert self.cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        assert self.cuda.cuCtxSetCurrent(context) == 0

    def leave(self, mib: int) -> None:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        assert self.cuda.cuMemFree_v2(self.block) == 0
        assert self.cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
        size = ctypes.c_size_t((free.value // (2 * MIB) * 2 - mib) * MIB)
        assert self.cuda.cuMemAlloc_v2(ctypes.byref(self.block), size) == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--limits", type=int, nargs=len(PROGRAMS), help="skip the search, and use these MiB"
    )
    parser.add_argument("--search-only", action="store_true", help="leave the GPU to others")
    options = parse_options(parser, rounds=1)
    print(nvidia_smi("name,driver_version"), flush=True)
    with ThreadPoolExecutor() as pool:
        limits = options.limits or list(pool.map(limit, PROGRAMS))
    print("limits", *limits, flush=True)
    if options.search_only:
        return
    trials = [
        (program, fits + offset, offset >= 0)
        for program, fits in zip(PROGRAMS, limits, strict=True)
        for offset in (-STEP, 0)
    ]
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    started = [
        subprocess.Popen(command(t[0]), stdin=pipe, stdout=pipe, stderr=nowhere) for t in trials
    ]
    assert all(process.stdout and process.stdout.readline() for process in started)
    ballast, rows = Ballast(), []
    for (program, room, fits), process in zip(trials, started, strict=True):
        ballast.leave(room + UNCHARGED)
        process.communicate(b"\n")
        verdicts = ["fits" if it else "fails" for it in (fits, process.returncode == 0)]
        rows.append([program, f"{room:,} MiB", *verdicts])
    print_table(["program", "room", "by the limit under `capacity`", "beside a ballast"], rows)


if __name__ == "__main__":
    main()
