"""Repeats, kills and scales runs on the simulator. It needs no GPU, and takes some minutes."""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from common import REPOSITORY, parse_options

TREE = """processes:
  p: {count: 2, run: [sh, -c, "gpu-user detach open=0 loop=99 alloc=2 free; gpu-user open=0 fork"]}
"""


def write_case(root: Path, text: str, name: str = "a") -> None:
    (root / "cases").mkdir(exist_ok=True)
    (root / f"cases/{name}.yaml").write_text(text)


def start(root: Path, *arguments: str) -> subprocess.Popen[bytes]:
    env = {**os.environ, "VRAMGATE_RIG": "sim", "TMPDIR": str(root)}
    quiet = subprocess.DEVNULL
    return subprocess.Popen(["vramgate", *arguments], cwd=root, env=env, stdout=quiet, stderr=quiet)


def timed(root: Path, *arguments: str, code: int = 0) -> str:
    began = time.perf_counter()
    process = start(root, *arguments)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == code, process.returncode
    return f"{time.perf_counter() - began:.2f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def under_load(root: Path, rounds: int) -> None:
    for folder in ("cases", "snapshots"):
        shutil.copytree(REPOSITORY / folder, root / folder)
    spin = [sys.executable, "-c", "while True: pass"]
    spinners = [subprocess.Popen(spin) for _ in range(os.cpu_count() or 1)]
    results = set()
    try:
        for _ in range(rounds):
            timed(root, "run", "--json", "report.json")
            scenarios = json.loads((root / "report.json").read_text())["scenarios"]
            results.add(json.dumps([scenario["devices"] for scenario in scenarios]))
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
    print(f"{rounds} runs under load: {len(results)} distinct set of figures")
    assert len(results) == 1


def working_in(root: Path) -> list[str]:
    return [link.parent.name for link in Path("/proc").glob("[0-9]*/cwd") if is_at(link, root)]


def is_at(link: Path, root: Path) -> bool:
    try:
        return link.readlink() == root
    except OSError:
        return False


def kills(root: Path, rounds: int) -> None:
    chance, slowest, in_time = random.Random(1), 0.0, 0
    write_case(root, TREE, "tree")
    for turn in range(rounds):
        step = f"alloc: {{size: {10 * turn + 10} MiB}}"
        write_case(root, f"matrix: {{n: {list(range(8))}}}\nprocesses: {{p: {{steps: [{step}]}}}}")
        command = [["run", "tree"], ["run", "a.n", "--update"], ["accept"]][turn % 3]
        # A whole run says how long one takes. The killed one has new figures to write.
        began = time.perf_counter()
        start(root, *command).wait()
        length = time.perf_counter() - began
        write_case(root, (root / "cases/a.yaml").read_text().replace(" MiB", "0 MiB"))
        if command == ["accept"]:
            start(root, "run", "a.n").wait()
        runner = start(root, *command)
        time.sleep(chance.uniform(0, length))
        runner.kill()
        in_time += runner.wait() < 0
        killed = time.perf_counter()
        while left := working_in(root):
            assert time.perf_counter() - killed < 5, left
        slowest = max(slowest, time.perf_counter() - killed)
        timed(root, "check")
    print(f"{rounds} kills, {in_time} in mid-run: nothing left after {slowest:.2f} s, none damaged")


def scaling(root: Path, _rounds: int) -> None:
    work = "steps: [alloc: {size: 2 MiB}]"
    for count in (100, 1000):
        write_case(root, f"matrix: {{n: {list(range(count))}}}\nprocesses: {{p: {{{work}}}}}")
        print(f"{count} scenarios: {timed(root, 'run', '--update')}")
    for count in (16, 160):
        write_case(root, f"processes: {{p: {{count: {count}, {work}}}}}")
        print(f"{count} processes: {timed(root, 'run', '--update')}")
    for count in (10_000, 100_000):
        program = f"processes: {{p: {{run: [gpu-user, open=0, spans={count}]}}}}"
        write_case(root, f"{program}\nexpect: [max: {{live: 1 GiB, during: '*'}}]")
        print(f"{count} spans: {timed(root, 'run', '--no-strict')}")


def refusals(root: Path, _rounds: int) -> None:
    def steps(step: str, count: int) -> str:
        return f"processes: {{p: {{steps: [{', '.join([step] * count)}, oops]}}}}"

    aliases = "".join(f"k{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
    for name, text in {
        "a large file": "#" * (2 << 20),
        "brackets": "a: " + "[" * 1_000_000,
        "block nesting": "- " * 500_000,
        "aliases": f"k0: &a0 x\n{aliases}",
        "many values": "a: [" + "a," * 500_000 + "]",
        "a fault after 1 MiB of steps": steps("init_runtime", 70_000),
        "matrix times steps": f"matrix: {{a: {list(range(1000))}}}\n" + steps("init_runtime", 9000),
        "loops": steps("repeat: {times: 999999999999, steps: [init_runtime]}", 1),
    }.items():
        write_case(root, text)
        print(f"refusing {name}: {timed(root, 'check', code=2)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="part of a trial's name")
    arguments = parse_options(parser, rounds=200)
    trials: list[Callable[[Path, int], None]] = [refusals, scaling, kills, under_load]
    for trial in trials:
        if arguments.filter in trial.__name__:
            with tempfile.TemporaryDirectory() as root:
                trial(Path(root), arguments.rounds)


if __name__ == "__main__":
    main()
