"""Checks that need a real GPU. docs/development.md says how to run them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
BINARIES = Path(os.environ.get("VRAMGATE_BINARIES", REPOSITORY / "target/release")).resolve()
MIB = 1 << 20
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
# This pool ends a chunk larger or smaller from run to run, observed or not.
POOLED = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}


class Project:
    """A scratch root. Its own TMPDIR gives it its own GPU lock, so checks can run side by side."""

    def __init__(self, root):
        self.root = root
        self.env = {**os.environ, "TMPDIR": str(root), "VRAMGATE_NO_STRICT": "1"}
        self.env["PATH"] += f":{BINARIES / 'examples'}"

    def copy(self, *folders):
        for folder in folders:
            shutil.copytree(REPOSITORY / folder, self.root / Path(folder).name)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def start(self, *command):
        return subprocess.Popen(
            [str(word) for word in command],
            cwd=self.root,
            env=self.env,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def call(self, *command, code=0):
        process = self.start(*command)
        output = process.communicate()[0]
        print(output)
        assert process.returncode == code
        return output

    def vramgate(self, *arguments, code=0):
        return self.call(BINARIES / "vramgate", *arguments, code=code)

    def report(self):
        return json.loads((self.root / "report.json").read_text())["scenarios"]


@pytest.fixture
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("p"))


def peaks(project, figure):
    unit = 1 if figure == "contexts" else MIB
    return [device["peak"][figure] / unit for device in project.report()[0]["devices"]]


def nvidia_smi():
    """The MiB of each process, by pid."""
    query = ["--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    lines = subprocess.check_output(["nvidia-smi", *query], text=True).splitlines()
    return {int(pid): int(mib) for pid, mib in (line.split(",") for line in lines)}
