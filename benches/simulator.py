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
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ZOO = Path(__file__).parent / "programs/zoo.py"
# cuDNN's own variable, with which it offers only convolutions that need no workspace.
NO_WORKSPACES = {"CUDNN_CONV_WSCAP_DBG": "0"}


def watch(vramgate: Path, name: str, rig: str, variables: dict[str, str]) -> tuple[str, str]:
    """The peak in MiB, or else the reason, and the libraries whose workspaces the report lacks."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [vramgate, "watch", f"--rig={rig}", "--devices=1", f"--json={report}", "--"]
        cold_caches = {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/torchinductor_cache"}
        done = subprocess.run(
            [*map(str, command), sys.executable, str(ZOO), name],
            env=os.environ | cold_caches | variables,
            capture_output=True,
            text=True,
        )
        [run] = json.loads(report.read_text())["scenarios"]
    if done.returncode:
        print(name, rig, done.stderr[-1500:], file=sys.stderr)
        return run["verdict"], ""
    lacking = re.findall(r"the workspaces of (.*?), whose", " ".join(run["notes"]))
    return f"{run['devices'][0]['peak']['tensors'] / 2**20:,.1f}", "".join(lacking)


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
        simulated, lacking = watch(vramgate, name, "sim", {})
        ways = [] if options.only_sim else [{}, NO_WORKSPACES] if "cuDNN" in lacking else [{}]
        real = [watch(vramgate, name, "real", variables)[0] for variables in ways] + ["", ""]
        return f"| `{name}` | {real[0]} | {real[1]} | {simulated} | {lacking} |"

    print("| program | GPU | GPU, convolutions without workspaces | `sim` | `sim` lacks |")
    with ThreadPoolExecutor(options.jobs) as pool:
        for line in pool.map(row, names):
            print(line, flush=True)


if __name__ == "__main__":
    main()
