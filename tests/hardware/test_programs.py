import json
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import EXPANDABLE, MIB, POOLED, nvidia_smi, peaks

MARK = "import subprocess\ndef mark(name): subprocess.run(['vramgate', 'mark', name], check=True)\n"


def gate(project, script, rest="", code=0, flags=()):
    project.write("main.py", script)
    project.write("cases/a.yaml", f"processes:\n  p:\n    run: [python, main.py]\n{rest}\n")
    return project.vramgate("run", "--json", "report.json", *flags, code=code)


def unobserved_mib(project, command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=project.root, env=project.env, **pipes) as program:
        assert program.stdout.readline() == b"ready\n"
        return nvidia_smi()[program.pid]


@pytest.mark.parametrize(
    ("command", "env"),
    [
        ("python programs/torch_step.py", {}),
        ("python programs/torch_step.py", EXPANDABLE),
        ("python programs/torch_step.py profile", {}),
        ("python programs/jax_sum.py", {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}),
        ("python programs/cupy_product.py", {}),
        ("./runtime", {}),
        ("gpu-user safe-api=0 open=0 alloc=100 pooled=64 map=20 ready", {}),
    ],
)
def test_an_unmodified_program_is_gated_at_nvidia_smis_figure(project, command, env):
    project.copy("tests/hardware/programs")
    project.env.update(env)
    if command == "./runtime":
        flags = ["-g", "--default-stream=per-thread", "-lcuda"]
        project.call("nvcc", *flags, "-o", "runtime", "programs/runtime.cu")
    shown = unobserved_mib(project, command.split())
    project.vramgate("watch", "--save", "a", "--", *command.split())
    project.vramgate("run", "--strict", "--json", "report.json")
    print(f"{command} {env}: used {peaks(project, 'used')} MiB, nvidia-smi {shown} MiB")
    assert peaks(project, "used") == [shown]
    assert peaks(project, "allocated")[0] >= 32


@pytest.mark.parametrize("env", [{}, POOLED])
def test_graph_capture_is_undisturbed(project, env):
    project.copy("tests/hardware/programs")
    project.env.update(env)
    command = ["python", "programs/torch_step.py", "graph"]
    assert "ready" in project.vramgate("watch", "--json", "report.json", *command)
    assert peaks(project, "allocated")[0] > 200


@pytest.mark.parametrize("env", [{}, EXPANDABLE])
def test_every_spike_reaches_the_peak(project, env):
    # Each is 20 MiB higher than the last, so a missed one cannot hide.
    script = """import torch
torch.cuda.init()
for spike in range(100):
    torch.empty((1024 + 20 * spike) << 20, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()
"""
    project.env.update(env)
    gate(project, script, flags=["--record", "."])
    events = [json.loads(line) for line in (project.root / "a.jsonl").read_text().splitlines()]
    readings = [event["called"]["reading"][0] // MIB for event in events if "called" in event]
    context = peaks(project, "context")[0]
    seen = sum(any(0 <= r - context - 1024 - 20 * n < 20 for r in readings) for n in range(100))
    print(f"{seen} of 100 spikes")
    assert seen == 100
    assert peaks(project, "allocated")[0] >= 1024 + 20 * 99


def test_spikes_of_one_size_are_each_read(project):
    flags = ["--record", ".", "--json", "report.json"]
    project.vramgate("watch", *flags, "gpu-user", "open=0", "spikes=100")
    top = int(peaks(project, "context")[0] + 1024) * MIB
    lines = (project.root / "watch.jsonl").read_text().splitlines()
    assert sum('"alloc"' in line and f"[{top}]" in line for line in lines) == 100
    assert peaks(project, "used") == [top / MIB]


@pytest.mark.parametrize(
    "touch",
    [
        "import torch\nSCALE = torch.ones(1).cuda()",
        "import jax.numpy as jnp\nSCALE = jnp.ones(1)",
        "import cupy\nSCALE = cupy.ones(1)",
    ],
)
def test_touching_the_gpu_at_import_is_blamed(project, touch):
    project.env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    project.write("constants.py", touch)
    output = gate(project, "import constants", "expect: [max: {contexts: 0}]", code=1)
    assert "--> constants.py:2  in <module>" in output


def test_a_leak_of_one_tensor_a_step_fails_growth(project):
    script = f"""{MARK}import torch
kept = []
for step in range(60):
    loss = torch.ones(256, 1024, device="cuda") * step
    kept.append(loss)
    if step in (9, 59):
        mark(f"step{{step}}")
"""
    check = "expect: [growth: {from: step9, to: step59, max: 4 MiB}]"
    assert "--> main.py:6" in gate(project, script, check, code=1)
    gate(project, script.replace("kept.append(loss)", "kept = [loss]"), check)


def test_a_worker_that_outlives_its_parent_fails_and_is_gone(project):
    script = """import subprocess, sys
work = "import cupy, time; a = cupy.ones(9); print(flush=True); time.sleep(600)"
worker = subprocess.Popen([sys.executable, "-c", work], stdout=-1, start_new_session=True)
worker.stdout.readline()
open("pid", "w").write(str(worker.pid))
"""
    assert "released: 1 process still held the GPU" in gate(project, script, code=1)
    pid = int((project.root / "pid").read_text())
    assert not Path(f"/proc/{pid}").exists() and pid not in nvidia_smi()


def test_a_server_is_gated_through_its_clients_marks(project):
    server = """import http.server, os, torch
cache = []
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        cache.append(torch.empty(32 << 20, dtype=torch.uint8, device="cuda"))
        self.send_response(200)
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", int(os.environ["VRAMGATE_PORT"])), Handler).serve_forever()
"""
    client = f"""{MARK}import os, time, urllib.request
def get(): urllib.request.urlopen("http://127.0.0.1:" + os.environ["VRAMGATE_PORT"])
for attempt in range(600):
    try:
        get()
        break
    except OSError:
        time.sleep(0.1)
mark("warm")
get(), get()
mark("done")
"""
    project.write("server.py", server)
    rest = "  server: {run: [python, server.py], background: true}\n"
    rest += "expect: [growth: {from: warm, to: done, max: 0}]"
    output = gate(project, client, rest, code=1)
    assert "grew by 64 MiB" in output and "--> server.py:5" in output
    assert [finding["check"] for finding in project.report()[0]["findings"]] == ["growth"]


@pytest.mark.parametrize(("method", "contexts"), [("fork", 1), ("spawn", 3)])
def test_dataloader_workers_are_followed(project, method, contexts):
    script = f"""import torch
def start(worker):
    if "{method}" == "spawn":
        torch.ones(1, device="cuda")
if __name__ == "__main__":
    total = torch.zeros(1, device="cuda")
    options = dict(num_workers=2, multiprocessing_context="{method}", worker_init_fn=start)
    for batch in torch.utils.data.DataLoader(torch.ones(8), pin_memory=True, **options):
        total += batch.cuda()
    assert total.item() == 8
"""
    gate(project, script)
    assert peaks(project, "contexts") == [contexts]


def test_ranks_under_torchrun_are_one_entry(project):
    project.write("main.py", "import torch\ntorch.cuda.mem_get_info(0)\n")
    group = "{run: [torchrun, --standalone, --nproc-per-node=3, main.py], home: none}"
    project.write("cases/a.yaml", f"processes:\n  p: {group}\nexpect: [stay_home: p]")
    assert "--> main.py:2  in <module>  (ranks 0-2, pid" in project.vramgate("run", code=1)


def test_a_child_with_an_empty_environment_is_inconclusive(project):
    child = [shutil.which("gpu-user", path=project.env["PATH"]), "open=0"]
    script = f"import subprocess\nsubprocess.run({child}, env={{}}, check=True)"
    for _ in range(10):
        output = gate(project, script, "expect: [max: {contexts: 0}]", code=3)
        assert "INCONCLUSIVE" in output and "did not see it take" in output


def test_the_shortest_unobserved_child_is_seen_by_jobs_too(project):
    names = "abcdefgh"
    for name in names:
        project.write(f"cases/{name}.yaml", "processes: {p: {run: [sh, main.sh]}}")
    project.write("main.sh", "gpu-user open=0")
    project.vramgate("run", "--update")
    project.write("main.sh", "gpu-user open=0; env -u LD_PRELOAD gpu-user open=0")
    output = project.vramgate("run", "--jobs", 2, code=3)
    assert all(f"INCONCLUSIVE {name} " in output for name in names)


def test_the_driver_api_folds(project):
    script = (Path(__file__).parent / "programs/driver_kernel.py").read_text()
    gate(project, script, "    count: 2\ndevices: 2\nexpect: [stay_home: p]")
    assert peaks(project, "allocated") == [64, 128]


def test_folded_devices_have_a_pool_each(project):
    words = "open=0 alloc=400 free-async sync pooled=4 free-async mark=m".split()
    words += "open=1 pooled=4 map=20 safe-api=1 stack=4096".split()
    project.vramgate("watch", "--devices", 2, "--json", "report.json", "gpu-user", *words)
    assert peaks(project, "allocated") == [400, 84]
    assert project.report()[0]["devices"][0]["marks"]["m"]["allocated"] == 32 * MIB
    assert peaks(project, "other")[0] == 0 < peaks(project, "other")[1]


@pytest.mark.parametrize("script", ["jax_sum.py", "cupy_product.py"])
def test_a_real_runtime_is_inconclusive_on_the_simulator(project, script):
    project.copy("tests/hardware/programs")
    output = project.vramgate("watch", "--rig", "sim", "python", f"programs/{script}", code=3)
    assert "starts a real CUDA runtime, as JAX and CuPy do" in output


def test_the_simulator_gives_pytorch_the_tensors_of_the_gpu(project):
    project.copy("benches/programs")
    peaks = []
    for rig in ("real", "sim"):
        command = ["python", "programs/zoo.py", "recommender"]
        project.vramgate("watch", "--rig", rig, "--json", "report.json", *command)
        peaks.append(project.report()[0]["devices"][0]["peak"]["tensors"])
    assert peaks[0] == peaks[1] > 1000 * MIB
