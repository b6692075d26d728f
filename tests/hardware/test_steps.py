import difflib
import json
import signal
import time
from pathlib import Path

import pytest
from conftest import BINARIES, MIB, nvidia_smi

# Keeps the other workers waiting at `end` for a few seconds.
SLOW = "  slow:\n    steps: [{}repeat: {{times: {}, steps: [init_runtime]}}]\n"


def pids(recording):
    events = [json.loads(line) for line in recording.read_text().splitlines()]
    return [event["began"]["pid"] for event in events if "began" in event]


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
    project.copy("cases")
    text = (project.root / f"cases/{case}.yaml").read_text().split("expect")[0]
    project.write(f"cases/{case}.yaml", text + SLOW.format(marks, 150_000))
    flags = ["--update", "--json", "report.json", "--record", "."]
    run = project.start(BINARIES / "vramgate", "run", case, *flags)
    listings = []
    while run.poll() is None:
        listings.append(nvidia_smi())
    assert run.returncode == 0, run.stdout.read()

    ours = pids(project.root / f"{case}.jsonl")
    shown = max(sum(listing.get(pid, 0) for pid in ours) for listing in listings)
    used = sum(device["marks"]["end"]["used"] for device in project.report()[0]["devices"])
    print(f"{case}: used {used / MIB} MiB, nvidia-smi {shown} MiB")
    assert used == shown * MIB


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
    pending = {path: Path(f"{path}.new").read_text() for path in before}
    for path, text in before.items():
        assert path.read_text() == text
        diff = difflib.ndiff(text.splitlines(), pending[path].splitlines())
        changed = [line[2:] for line in diff if line[0] in "+-"]
        assert changed
        assert all(line.startswith(("peak", "end")) and untouched not in line for line in changed)

    project.vramgate("accept")
    assert {path: path.read_text() for path in before} == pending


@pytest.mark.parametrize("interrupt", [False, True])
def test_no_worker_is_left_behind(project, interrupt):
    group = SLOW.format("", 10**6) + "    count: 3\n"
    timeout = "5m" if interrupt else "8s"
    project.write("cases/a.yaml", f"timeout: {timeout}\nprocesses:\n{group}")
    run = project.start(BINARIES / "vramgate", "run")
    workers = []
    while len(workers) < 3:
        assert run.poll() is None
        tasks = Path(f"/proc/{run.pid}/task").glob("*/children")
        children = [int(pid) for task in tasks for pid in task.read_text().split()]
        workers = [pid for pid in nvidia_smi() if pid in children]
        time.sleep(0.1)
    if interrupt:
        run.send_signal(signal.SIGINT)
    assert run.wait() == (-signal.SIGINT if interrupt else 1)
    assert not any(Path(f"/proc/{pid}").exists() or pid in nvidia_smi() for pid in workers)
