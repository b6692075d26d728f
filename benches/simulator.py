"""The peak of PyTorch's tensors on the simulator and on a GPU, for each program of `zoo.py`.

python benches/simulator.py [--binaries FOLDER] [--jobs N] [--only-sim] [NAME...]
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ZOO = Path(__file__).parent / "programs/zoo.py"


def watch(vramgate: Path, name: str, rig: str, *more: str) -> tuple[float | None, str]:
    """The peak in MiB, and the libraries whose workspaces the report lacks."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [vramgate, "watch", f"--rig={rig}", "--devices=1", f"--json={report}", "--"]
        variables = {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/torchinductor_cold"}
        done = subprocess.run(
            [*map(str, command), sys.executable, str(ZOO), name, *more],
            env=os.environ | variables | {"TORCH_SYMBOLIZE_MODE": "dladdr"},
            capture_output=True,
            text=True,
        )
        [run] = json.loads(report.read_text())["scenarios"]
    if done.returncode:
        print(name, rig, done.stderr[-1500:], file=sys.stderr)
        return None, ""
    lacking = re.findall(r"the workspaces of (.*?), whose", " ".join(run["notes"]))
    return run["devices"][0]["peak"]["tensors"] / 2**20, "".join(lacking)


def unmatched_requests(vramgate: Path, name: str) -> str:
    """For each rig, the kernels that asked for a size of 1 MiB or more that the other did not."""
    requests = {}
    for rig in ("real", "sim"):
        with tempfile.NamedTemporaryFile() as file:
            watch(vramgate, name, rig, file.name)
            requests[rig] = Counter(tuple(it) for it in json.load(file) if it[0] >= 1 << 20)
    extra = requests["real"] - requests["sim"], requests["sim"] - requests["real"]
    return " | ".join(", ".join(sorted({kernel for _, kernel in it})) for it in extra)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", default=os.getenv("VRAMGATE_BINARIES", "target/release"))
    parser.add_argument("--jobs", type=int, default=8)
    parser.add_argument("--only-sim", action="store_true")
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    vramgate = Path(options.binaries, "vramgate").resolve()
    names = options.names or subprocess.check_output([sys.executable, ZOO], text=True).split()

    def row(name: str) -> str:
        simulated, lacking = watch(vramgate, name, "sim")
        real = None if options.only_sim else watch(vramgate, name, "real")[0]
        differs = real and simulated and abs(simulated / real - 1) > 0.01
        why = unmatched_requests(vramgate, name) if differs else " | "
        peaks = " | ".join(f"{it:,.1f}" if it else "none" for it in (real, simulated))
        return f"| `{name}` | {peaks} | {lacking} | {why} |"

    print("| program | GPU | `sim` | `sim` lacks | only the GPU allocates in | only `sim` in |")
    with ThreadPoolExecutor(options.jobs) as pool:
        for line in pool.map(row, names):
            print(line, flush=True)


if __name__ == "__main__":
    main()
