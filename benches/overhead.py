"""What vramgate adds to programs that do little but call the driver, on one idle GPU."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import REPOSITORY, Part, nvidia_smi, print_table, run_parts
from turns import Resident, ratio, residents, rotated, take_turns

WATCH = "vramgate watch --rig real --devices 1 --".split()
FOLD = "vramgate watch --rig folded --devices 2 --".split()
TURNS = 3
# Starting the driver varies by as much as vramgate adds to it, so short runs need more.
SHORT_TURNS = 15
# A host's speed drifts within a second, so the pooled loops take turns in this many slices.
SLICES = 10
# For a case: how many bare processes do the same, and their words for `gpu-user`.
BARE = {
    "batch/one-device": (1, "open=0 written=600"),
    "workers/device-first": (16, "create=0 open=0 meet=16"),
    "catalogue/stack/faulty": (1, "open=0 stack=4096 written=64 free loop=200 written=2 free"),
}


def time_together(commands: list[list[str]]) -> float:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        started = [subprocess.Popen(c, cwd=folder, stdout=output, stderr=output) for c in commands]
        codes = [process.wait() for process in started]
        seconds = time.perf_counter() - start
        if any(codes):
            output.seek(0)
            sys.exit(output.read())
    return seconds


def time_pair(alone: list[list[str]], observed: list[str], turns: int) -> list[list[float]]:
    seconds: list[list[float]] = [[], []]
    for turn in range(turns):
        for index in rotated([0, 1], turn):
            seconds[index].append(time_together([alone, [observed]][index]))
    return seconds


def steps(options: argparse.Namespace) -> None:
    rows = []
    for case, (count, words) in BARE.items():
        # Step workers get this setting too.
        bare = ["env", "CUDA_DEVICE_MAX_CONNECTIONS=1", "gpu-user", *words.split()]
        gate = ["vramgate", "run", case, "--root", str(REPOSITORY)]
        alone, gated = time_pair(
            [bare] * count, gate, options.rounds * (SHORT_TURNS if count == 1 else 2)
        )
        rows.append([case, f"{statistics.median(alone):.2f} s", ratio(gated, alone)])
    print_table(["case", "bare program", "`vramgate run` against it"], rows)


def start(options: argparse.Namespace) -> None:
    rows = []
    for command in [["true"], ["gpu-user", "open=0", "alloc=64"]]:
        alone, watched = time_pair([command], WATCH + command, options.rounds * SHORT_TURNS)
        added = statistics.median(b - a for a, b in zip(alone, watched, strict=True))
        rows.append(
            [" ".join(command), *(f"{s * 1000:.0f} ms" for s in (statistics.median(alone), added))]
        )
    print_table(["command", "alone", "`watch` adds"], rows)
    totals = []
    for prefix in [[], WATCH]:
        with residents([[*prefix, "gpu-user", "open=0", "alloc=64", "ready"]]):
            totals.append(nvidia_smi("memory.used"))
    print(f"\nthe whole GPU holds {totals[0]} MiB alone, and {totals[1]} MiB watched", flush=True)


def children(options: argparse.Namespace) -> None:
    rows = []
    for count in (250, 1000):
        command = [sys.executable, str(REPOSITORY / "benches/programs/children.py"), str(count)]
        seconds = time_pair([command], WATCH + command, options.rounds)
        rows.append([f"{count:,}", *(f"{statistics.median(each):.2f} s" for each in seconds)])
    print_table(["live children", "alone", "watched"], rows)


def highest_mib(runner: Resident) -> float:
    status = Path(f"/proc/{runner.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def pool(options: argparse.Namespace) -> None:
    # Cores differ in speed by more than observing costs.
    core = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
    rows = []
    for blocks, loop in [("the same block", "pool-loop"), ("two sizes in turn", "mixed-pool-loop")]:
        program = [*core, "gpu-user", "open=0", f"each-line={loop}={1_000_000 // SLICES}"]
        seconds: list[list[float]] = [[], [], []]
        # Processes differ in speed by several percent, so each turn has new ones.
        for _ in range(options.rounds * TURNS):
            slices: list[list[float]] = [[], [], []]
            with residents([program, WATCH + program, FOLD + program]) as started:
                take_turns(started, SLICES, slices)
                most = highest_mib(started[1])
            for totals, own in zip(seconds, slices, strict=True):
                totals.append(sum(own))
        alone, real, folded = seconds
        rows.append(
            [blocks, f"{statistics.median(alone):.2f} s", ratio(real, alone), ratio(folded, alone)]
        )
    print_table(
        ["a million pooled pairs of", "alone", "`real` against it", "`folded` against it"], rows
    )
    print(f"\nthe runner held at most {most:.0f} MiB", flush=True)


def of_each_kind(seconds: list[list[float]], kinds: int) -> list[list[float]]:
    """Processes differ in speed by a percent or two, so each kind has several, listed in turn."""
    return [[s for own in seconds[kind::kinds] for s in own] for kind in range(kinds)]


def training(options: argparse.Namespace) -> None:
    program = [sys.executable, str(REPOSITORY / "benches/programs/train_loop.py")]
    commands = [prefix + program for _ in range(options.rounds) for prefix in ([], WATCH, FOLD)]
    seconds: list[list[float]] = [[] for _ in commands]
    held = []
    with residents(commands) as started:
        # The runner's memory must not grow with the length of the run.
        for _ in range(2):
            take_turns(started, 4 * TURNS, seconds)
            held.append(f"{highest_mib(started[1]):.1f} MiB after {len(seconds[1])} turns")
    alone, real, folded = of_each_kind(seconds, 3)
    print_table(
        ["100 training steps alone", "`real` against it", "`folded` against it"],
        [[f"{statistics.median(alone):.2f} s", ratio(real, alone), ratio(folded, alone)]],
    )
    print(f"\nthe runner held at most {' and '.join(held)}", flush=True)


def spans(options: argparse.Namespace) -> None:
    program = [sys.executable, str(REPOSITORY / "benches/programs/llama_loop.py")]
    program = ["env", f"PYTHONPATH={REPOSITORY / 'python'}", *program]
    commands = [program, WATCH + program, [*WATCH, *program, "spans"]] * options.rounds
    seconds: list[list[float]] = [[] for _ in commands]
    with residents(commands) as started:
        take_turns(started, 3 * TURNS, seconds)
    alone, watched, spanned = of_each_kind(seconds, 3)
    print_table(
        ["15 Llama steps alone", "watched against it", "with a span around each step"],
        [[f"{statistics.median(alone):.2f} s", ratio(watched, alone), ratio(spanned, alone)]],
    )


def frameworks(options: argparse.Namespace) -> None:
    rows = []
    for name in ("jax", "cupy"):
        program = [sys.executable, str(REPOSITORY / "benches/programs/array_loop.py"), name]
        # Two processes cannot both have JAX's default share of the GPU.
        program = ["env", "XLA_PYTHON_CLIENT_MEM_FRACTION=0.2", *program]
        seconds: list[list[float]] = [[], []]
        with residents([program, WATCH + program]) as started:
            take_turns(started, options.rounds * 4 * TURNS, seconds)
        alone, watched = seconds
        rows.append([name, f"{statistics.median(alone):.3f} s", ratio(watched, alone)])
    print_table(["500 steps in", "alone", "watched against it"], rows)


def delayed_reuse(options: argparse.Namespace) -> None:
    """How much this program reserves depends on how long its allocations take."""
    program = [sys.executable, str(REPOSITORY / "benches/programs/side_stream.py")]
    reserved: list[list[float]] = [[], []]
    with residents([program, WATCH + program]) as started:
        take_turns(started, options.rounds * TURNS, reserved)
    print_table(
        ["reserved alone", "watched"], [[f"{statistics.median(mib):,.0f} MiB" for mib in reserved]]
    )


if __name__ == "__main__":
    parts: list[Part] = [steps, start, children, pool, training, spans, frameworks, delayed_reuse]
    run_parts(argparse.ArgumentParser(description=__doc__), parts)
