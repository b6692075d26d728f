"""What `--against` adds to its two runs, in a project with a large environment and many files.

python benches/against.py [--binaries FOLDER]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ENVIRONMENT_GIB = 5
IGNORED_FILES = 100_000
TRACKED_FILES = 2_000
TURNS = 5
# It lists every ignored folder if it is given an argument, as pytest's search for tests does.
PROGRAM = """import ctypes, os, sys
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
driver.cuInit(0), driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
open("data/0/0").read()
if sys.argv[1:]:
    list(os.walk("data"))
"""


def fill(folder: Path, files: int) -> None:
    for index in range(files):
        (inner := folder / str(index // 100)).mkdir(parents=True, exist_ok=True)
        (inner / str(index % 100)).write_text(f"{index}\n" * 100)


def make_project(top: Path) -> None:
    subprocess.run([sys.executable, "-m", "venv", top / ".venv"], check=True)
    [site] = top.glob(".venv/lib/*/site-packages")
    for index in range(ENVIRONMENT_GIB):
        (site / f"library{index}.so").write_bytes(bytes(1 << 30))
    fill(top / "data", IGNORED_FILES)
    fill(top / "src", TRACKED_FILES)
    (top / "train.py").write_text(PROGRAM)
    (top / ".gitignore").write_text(".venv\ndata\n")
    (top / "cases").mkdir()
    for name, more in [("reads", ""), ("lists", ", all")]:
        case = f"processes: {{p: {{run: [.venv/bin/python, train.py{more}]}}}}\n"
        (top / f"cases/{name}.yaml").write_text(case)
    commit = "git -c user.name=bench -c user.email=bench@localhost commit -qm bench"
    subprocess.run(f"git init -q && git add -A && {commit}", shell=True, cwd=top, check=True)


def seconds(command: list[str | Path], top: Path) -> float:
    def once() -> float:
        start = time.perf_counter()
        subprocess.run(command, cwd=top, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(TURNS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", default=os.getenv("VRAMGATE_BINARIES", "target/release"))
    vramgate = Path(parser.parse_args().binaries, "vramgate").resolve()
    with tempfile.TemporaryDirectory() as folder:
        make_project(top := Path(folder))
        for case in ("reads", "lists"):
            run: list[str | Path] = [vramgate, "run", case, "--rig=sim", "--no-strict"]
            alone = seconds([*run, "--update"], top)
            added = seconds([*run, "--against=HEAD"], top) - 2 * alone
            print(f"{case}: one run takes {alone:.2f} s, and --against adds {added:.2f} s to two")


if __name__ == "__main__":
    main()
