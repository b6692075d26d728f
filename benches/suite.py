"""Records a pytest suite once, and then runs it with and without `--vramgate`, side by side."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import REPOSITORY, nvidia_smi, parse_options, print_table


def run_pytest(root: str, flags: list[str]) -> tuple[float, str]:
    """The seconds that it took, and its last line."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *flags]
    # With a TMPDIR of its own, a run does not wait for the others' lock on the GPU.
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "TMPDIR": folder, "VRAMGATE_STRICT": "1"}
        began = time.perf_counter()
        done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout[-8000:], done.stderr, file=sys.stderr)
    return time.perf_counter() - began, (done.stdout.splitlines() or ["no output"])[-1]


def main() -> None:
    options = parse_options(argparse.ArgumentParser(description=__doc__), rounds=3)
    print(nvidia_smi("name,driver_version"), flush=True)
    runs = [[], ["--vramgate"]] * options.rounds
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(len(runs)) as pool:
        shutil.copy(REPOSITORY / "benches/programs/operators.py", Path(root, "test_operators.py"))
        print("recording:", run_pytest(root, ["--vramgate-update"])[1], flush=True)
        results = list(pool.map(run_pytest, [root] * len(runs), runs))
    rows = zip(runs, results, strict=True)
    print_table(
        ["flags", "time", "result"], ([*(f or [""]), f"{s:.1f} s", r] for f, (s, r) in rows)
    )
    alone, gated = (statistics.median(s for s, _ in results[kind::2]) for kind in range(2))
    print(f"\nwith the plugin it takes {gated / alone:.3f} times as long")


if __name__ == "__main__":
    main()
