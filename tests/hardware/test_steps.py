import difflib
import os
import signal
import time
from pathlib import Path

import pytest
from conftest import BINARIES, MIB, nvidia_smi


def add_latecomer(project, case, marks=""):
    """Keeps the case's workers waiting at `end`, however busy the GPU is.

    The latecomer opens no context. Its loader waits at a pipe until the result is called.
    """
    pipe = project.root / "pipe"
    os.mkfifo(pipe)
    text = (project.root / f"cases/{case}.yaml").read_text().split("expect")[0]
    latecomer = f"  latecomer: {{env: {{LD_PRELOAD: {pipe}}}, steps: [{marks}mark: last]}}\n"
    project.write(f"cases/{case}.yaml", f"{text}      - mark: last\n{latecomer}")
    return lambda: pipe.write_text("")


def children(run):
    tasks = Path(f"/proc/{run.pid}/task").glob("*/children")
    return [int(pid) for task in tasks for pid in task.read_text().split()]


@pytest.mark.parametrize(
    ("case", "marks"),
    [
        ("workers/library-first", ""),
        ("linears/one-device", ""),
        ("linears/split-small", ""),
        ("batch/gather-on-first", "mark: scattered, "),
    ],
)
def test_used_is_what_nvidia_smi_shows(project, case, marks):
    def reported():
        return sum(device["marks"]["end"]["used"] for device in project.report()[0]["devices"])

    def shown():
        listing = nvidia_smi()
        return sum(listing.get(pid, 0) for pid in children(run)) * MIB

    project.copy("cases")
    arguments = ["run", case, "--update", "--json", "report.json"]
    project.vramgate(*arguments)
    used = reported()

    release = add_latecomer(project, case, marks)
    run = project.start(BINARIES / "vramgate", *arguments)
    while (so_far := shown()) < used:
        assert run.poll() is None, f"nvidia-smi stayed below {used}"
    # If `used` were too low, the workers would still be on their way up.
    time.sleep(2)
    settled = shown()
    release()
    assert run.wait() == 0, run.stdout.read()
    print(f"{case}: used {used / MIB} MiB, nvidia-smi {settled / MIB} MiB")
    assert used == reported() == so_far == settled


def figures(snapshot):
    """Its lines after the header."""
    return snapshot.read_text().split("---\n")[2].splitlines()


@pytest.mark.parametrize(
    ("case", "old", "new", "expected", "untouched"),
    [
        (
            "workers/device-first",
            "      - set_device: home\n      - init_runtime\n",
            "      - init_runtime\n      - set_device: home\n",
            ["12 of 16", "on device 0", "device-first.yaml:10:9  init_runtime"],
            "device 1",
        ),
        (
            "linears/split-large",
            "expect:",
            "      - alloc: {size: 64 MiB, device: 1}\nexpect:",
            ["device 1 has 64 MiB more"],
            "device 0",
        ),
        (
            "batch/even",
            "expect:",
            "      - gather: {from: outputs, to: 0}\nexpect:",
            ["device 0 has 1,200 MiB more", "even.yaml:10:9  gather"],
            "device 1",
        ),
    ],
)
def test_a_regression_is_named(project, case, old, new, expected, untouched):
    project.copy("cases")
    project.vramgate("run", case, "--update")
    before = {path: path.read_text() for path in project.root.glob("snapshots/*/*.snap")}
    assert len(before) == 2

    project.edit(f"cases/{case}.yaml", old, new)
    output = project.vramgate("run", case, code=1)
    assert all(text in output for text in expected)
    pending = {path: figures(Path(f"{path}.new")) for path in before}
    for path, text in before.items():
        assert path.read_text() == text
        diff = difflib.ndiff(figures(path), pending[path])
        changed = [line[2:] for line in diff if line[0] in "+-"]
        assert changed
        assert all(line.startswith(("peak", "end")) and untouched not in line for line in changed)

    project.vramgate("accept")
    assert {path: figures(path) for path in before} == pending


@pytest.mark.parametrize("interrupt", [False, True])
def test_no_worker_is_left_behind(project, interrupt):
    group = "  worker:\n    count: 3\n    steps:\n      - init_runtime\n"
    timeout = "5m" if interrupt else "30s"
    project.write("cases/a.yaml", f"timeout: {timeout}\nprocesses:\n{group}")
    add_latecomer(project, "a")
    run = project.start(BINARIES / "vramgate", "run")
    workers = []
    while len(workers) < 3:
        assert run.poll() is None
        workers = list(nvidia_smi().keys() & children(run))
        time.sleep(0.1)
    if interrupt:
        run.send_signal(signal.SIGINT)
    assert run.wait() == (-signal.SIGINT if interrupt else 1)
    assert not any(Path(f"/proc/{pid}").exists() or pid in nvidia_smi() for pid in workers)
