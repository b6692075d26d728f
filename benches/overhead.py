"""Times programs alone, on `real` and on `folded`, in turns on an otherwise idle GPU."""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path


def high_water_mib(pid: int) -> float:
    """0 once the process has ended."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def measure(command: list[str]) -> tuple[float, float]:
    """The seconds that the program reports for its loop, and the started process's peak MiB."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        memory = 0.0
        while process.poll() is None:
            memory = max(memory, high_water_mib(process.pid))
            time.sleep(0.02)
        output, errors = process.communicate()
    if process.returncode != 0:
        sys.exit(errors.decode())
    return float(output.split()[-1]), memory


def summary(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.3f} s ({min(seconds):.3f} to {max(seconds):.3f})"


def compare(name: str, command: list[str], vramgate: Path, rounds: int) -> None:
    watch = [str(vramgate), "watch", "--rig"]
    commands = {
        "alone": command,
        "real": [*watch, "real", "--", *command],
        "folded": [*watch, "folded", "--devices", "2", "--", *command],
    }
    ways = list(commands)
    results: dict[str, list[tuple[float, float]]] = {way: [] for way in ways}
    for turn in range(rounds * len(ways)):
        # Each round starts with another of them.
        way = ways[(turn + turn // len(ways)) % len(ways)]
        results[way].append(measure(commands[way]))
    seconds = {way: [taken for taken, _ in results[way]] for way in ways}
    print(f"{name}\n  alone: {summary(seconds['alone'])}")
    for way, base in [("real", "alone"), ("folded", "real")]:
        overhead = statistics.median(seconds[way]) / statistics.median(seconds[base]) - 1
        runner = max(memory for _, memory in results[way])
        print(f"  {way}: {summary(seconds[way])}, {overhead:+.1%} on {base}", end="")
        print(f", runner {runner:.0f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", type=Path, default=Path("target/release"))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("filter", nargs="?", default="", help="part of a benchmark's name")
    arguments = parser.parse_args()
    gpu_user = str(arguments.binaries / "examples/gpu-user")
    benchmarks = {
        "training loop": [sys.executable, str(Path(__file__).with_name("train_loop.py"))],
        "a million pooled allocations": [gpu_user, "open=0", "pool-loop=1000000"],
        "200 spikes of 1 GiB": [gpu_user, "open=0", "spikes=200"],
    }
    for name, command in benchmarks.items():
        if arguments.filter in name:
            compare(name, command, arguments.binaries / "vramgate", arguments.rounds)


if __name__ == "__main__":
    main()
