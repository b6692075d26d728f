"""Times programs alone, on `real` and on `folded`, in turns on an otherwise idle GPU."""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

WAYS = ["alone", "real", "folded"]
BLOCKS = 12
# The seconds of each measurement, with the peak MiB of the process that was started.
Results = dict[str, list[tuple[float, float]]]


def high_water_mib(pid: int) -> float:
    """0 once the process has ended."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def start(way: str, command: list[str], vramgate: Path) -> subprocess.Popen[str]:
    devices = "2" if way == "folded" else "1"
    watch = [] if way == "alone" else [str(vramgate), "watch", "--rig", way, "--devices", devices]
    pipe = subprocess.PIPE
    return subprocess.Popen([*watch, *command], stdin=pipe, stdout=pipe, stderr=pipe, text=True)


def finish(process: subprocess.Popen[str]) -> str:
    output, errors = process.communicate()
    if process.returncode != 0:
        sys.exit(errors)
    return output


def in_turns(rounds: int) -> Iterator[str]:
    """Each round starts with another of them."""
    for turn in range(rounds * len(WAYS)):
        yield WAYS[(turn + turn // len(WAYS)) % len(WAYS)]


def time_runs(command: list[str], vramgate: Path, rounds: int) -> Results:
    results: Results = {way: [] for way in WAYS}
    for way in in_turns(rounds):
        process, memory = start(way, command, vramgate), 0.0
        while process.poll() is None:
            memory = max(memory, high_water_mib(process.pid))
            time.sleep(0.02)
        results[way].append((float(finish(process).split()[-1]), memory))
    return results


def time_blocks(command: list[str], vramgate: Path, rounds: int) -> Results:
    """Starting PyTorch takes seconds, so three processes stay, and all but one are stopped."""
    results: Results = {way: [] for way in WAYS}
    for _ in range(rounds):
        processes = {way: start(way, command, vramgate) for way in WAYS}
        for process in processes.values():
            assert process.stdout and process.stdout.readline() == "ready\n", finish(process)
            os.kill(process.pid, signal.SIGSTOP)
        for way in in_turns(BLOCKS):
            process = processes[way]
            assert process.stdin and process.stdout
            os.kill(process.pid, signal.SIGCONT)
            print(file=process.stdin, flush=True)
            results[way].append((float(process.stdout.readline()), high_water_mib(process.pid)))
            os.kill(process.pid, signal.SIGSTOP)
        for process in processes.values():
            os.kill(process.pid, signal.SIGCONT)
            finish(process)
    return results


def report(name: str, results: Results) -> None:
    print(name)
    medians = {}
    for way, base in zip(WAYS, [None, *WAYS], strict=False):
        low, medians[way], high = statistics.quantiles(seconds for seconds, _ in results[way])
        print(f"  {way}: {medians[way]:.4f} s (quartiles {low:.4f} and {high:.4f})", end="")
        if base:
            runner = max(memory for _, memory in results[way])
            print(f", {medians[way] / medians[base] - 1:+.1%} on {base}", end="")
            print(f", runner {runner:.0f} MiB", end="")
        print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", type=Path, default=Path("target/release"))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("filter", nargs="?", default="", help="part of a benchmark's name")
    arguments = parser.parse_args()
    gpu_user = [str(arguments.binaries / "examples/gpu-user"), "open=0"]
    train_loop = [sys.executable, str(Path(__file__).with_name("train_loop.py"))]
    for name, timer, command in [
        ("200 training steps", time_blocks, train_loop),
        ("a million pooled allocations", time_runs, [*gpu_user, "pool-loop=1000000"]),
        ("200 spikes of 1 GiB", time_runs, [*gpu_user, "spikes=200"]),
    ]:
        if arguments.filter in name:
            report(name, timer(command, arguments.binaries / "vramgate", arguments.rounds))


if __name__ == "__main__":
    main()
