"""Unmodified PyTorch on the simulator. These need its CUDA build, and no GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
BINARIES = Path(os.environ.get("VRAMGATE_BINARIES", REPOSITORY / "target/debug")).resolve()
PROGRAMS = Path(__file__).with_name("programs")
MIB = 1 << 20


class Project:
    def __init__(self, folder):
        self.folder = folder
        foreign = ("CI", "GITHUB_", "VRAMGATE_", "INSTA_", "PYTEST_")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
        self.env["PATH"] = f"{BINARIES}:{Path(sys.executable).parent}:{self.env['PATH']}"
        self.env["PYTHONPATH"] = str(REPOSITORY / "python")
        self.env["VRAMGATE_JSON"] = "report.json"

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def run(self, command, code=0):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(
            command, shell=True, cwd=self.folder, env=self.env, timeout=600, **output
        )
        assert done.returncode == code, done.stdout
        return done.stdout

    def watch(self, program, flags="", code=0):
        """`program` is Python, after `import torch`. Its first line is line 2."""
        self.write("main.py", f"import torch\n{program}")
        return self.run(f"vramgate watch --rig sim {flags} -- python main.py", code)

    @property
    def report(self):
        return json.loads((self.folder / "report.json").read_text())["scenarios"][0]

    def peaks(self, figure):
        return [device["peak"][figure] for device in self.report["devices"]]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
