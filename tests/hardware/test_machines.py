import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from conftest import BINARIES, Project, nvidia_smi, peaks

CASE = """devices: 2
processes:
  steps: {steps: [scatter: {name: a, batch: 2, per_sample: 100 MiB}, gather: {from: a, to: 0}]}
  program: {run: [gpu-user, open=1, alloc=6, pooled=2, spikes=2]}
"""
ALLOCATED = [300, 100 + 6 + 32 + 1024]
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@contextmanager
def neighbour(words):
    command = [BINARIES / "examples/gpu-user", *words.split()]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield
            assert process.poll() is None
        finally:
            process.kill()


def test_a_noisy_neighbour_changes_no_figure(project):
    project.write("cases/a.yaml", CASE)
    figures = set()
    with neighbour("open=0 ready loop=1000000000 alloc=2 alloc=600 free free"):
        for _ in range(20):
            project.vramgate("run", "--json", "report.json")
            # The program does not wait at `end`, so only the peaks are fixed.
            figures.add(json.dumps([device["peak"] for device in project.report()[0]["devices"]]))
    assert len(figures) == 1 and peaks(project, "allocated") == ALLOCATED


def test_a_job_sees_its_own_memory_leave_what_is_free(project):
    script = "gpu-user open=0 print-free alloc=1000 print-free free print-free > free-$0"
    for name in "ab":
        project.write(
            f"cases/{name}.yaml", f"processes: {{p: {{run: [sh, -c, {script}, {name}]}}}}"
        )
    project.vramgate("run", "--update")
    assert "again alone" not in project.vramgate("run", "--jobs", "2")
    before, during, after = map(int, (project.root / "free-a").read_text().split())
    assert before == during + 1000 == after


def test_a_shortage_is_blamed_on_whoever_caused_it(project):
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    total = int(subprocess.check_output(query).split()[0])
    # Neither request can be met, so no other check is starved.
    with neighbour("open=0 alloc=8000 ready hang"):
        output = project.vramgate("watch", "gpu-user", "open=0", f"alloc={total - 4000}", code=3)
        assert "while other programs held" in output
        output = project.vramgate("watch", "gpu-user", "open=0", f"alloc={2 * total}", code=1)
        assert "device 0 then held" in output


@needs_root
def test_a_new_pid_namespace(project):
    project.write("cases/a.yaml", CASE)
    inside = ["unshare", "--pid", "--fork", "--mount-proc", BINARIES / "vramgate"]
    project.call(*inside, "run", "--json", "report.json")
    assert peaks(project, "allocated") == ALLOCATED


@needs_root
def test_a_user_who_is_not_root():
    with tempfile.TemporaryDirectory() as root:
        project = Project(Path(root))
        project.write("cases/a.yaml", CASE)
        for binary in ("vramgate", "examples/gpu-user"):
            shutil.copy(BINARIES / binary, root)
        os.chown(root, 65534, 65534)
        project.env["PATH"] = f"{root}:/usr/bin:/bin"
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        project.call(*nobody, "vramgate", "run", "--json", "report.json")
        assert peaks(project, "allocated") == ALLOCATED


def test_a_killed_runner_leaves_nothing_on_the_gpu(project):
    hang = "open=0 alloc=64 meet=9 hang"
    script = f"gpu-user detach {hang}; (gpu-user {hang} &); gpu-user {hang}"
    project.write("cases/a.yaml", f"processes: {{p: {{run: [sh, -c, '{script}']}}}}")
    run = project.start(BINARIES / "vramgate", "run")
    while len(ours := {int(path.name) for path in project.root.glob("met/*")}) < 3:
        assert run.poll() is None
        time.sleep(0.1)
    assert ours <= nvidia_smi().keys()
    run.kill()
    killed = time.monotonic()
    while ours & nvidia_smi().keys():
        assert time.monotonic() - killed < 60
    print(f"killed: the GPU was free after {time.monotonic() - killed:.1f} s")
