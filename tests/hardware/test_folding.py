import os
import shutil
import site
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import BINARIES, EXPANDABLE, POOLED, REPOSITORY, Project, nvidia_smi, peaks

FEATURES = ["python", "programs/torch_devices.py"]
RUNTIMES = [
    *Path(site.getsitepackages()[0]).glob("nvidia/*/lib/libcudart.so.*"),
    *filter(None, os.environ.get("VRAMGATE_TEST_RUNTIMES", "").split(":")),
]
SET_DEVICE = "torch.cuda.set_device(rank)\n"
ON_A_THREAD = "import threading; t = threading.Thread(target={}); t.start(); t.join()\n"


@pytest.fixture
def project(project):
    project.copy("tests/hardware/programs", "cases")
    project.env["OMP_NUM_THREADS"] = "1"
    return project


def watch(project, devices, *command, code=0):
    flags = ["--rig", "folded" if devices > 1 else "real", "--devices", devices]
    return project.vramgate("watch", *flags, "--json", "report.json", "--", *command, code=code)


def run_case(project, case, code=0):
    flags = ["--rig", "folded", "--json", "report.json", "--verbose"]
    return project.vramgate("run", f"pytorch/{case}", *flags, code=code)


def line_of(path, text):
    return path.read_text().split(text)[0].count("\n") + 1


@pytest.mark.parametrize("attempt", range(5))
def test_clean_ddp_stays_home(project, attempt):
    run_case(project, "ddp")
    print(f"ddp: used {peaks(project, 'used')} MiB")
    assert peaks(project, "contexts") == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("torch.cuda.mem_get_info()\n", ""),
        ("", "torch.load('saved.pt')\n"),
        ("", ON_A_THREAD.format("lambda: torch.cuda.synchronize()")),
    ],
)
def test_a_one_line_regression_of_ddp_is_named(project, before, after):
    if "saved.pt" in after:
        project.call("python", "-c", "import torch; torch.save(torch.ones(9).cuda(), 'saved.pt')")
    project.edit("cases/pytorch/ddp.py", SET_DEVICE, before + SET_DEVICE + after)
    line = line_of(project.root / "cases/pytorch/ddp.py", before + after)
    output = run_case(project, "ddp", code=1)
    assert "stay_home: 3 of 4 `trainer` processes opened a context on device 0" in output
    blamed = output.split("stay_home:")[1].splitlines()[1]
    assert f"--> cases/pytorch/ddp.py:{line} " in blamed and "(ranks 1-3," in blamed
    # Rank 0 has no stray context. NCCL's kernels must not be loaded into those of the others.
    other = peaks(project, "other")
    assert all(abs(mib - other[0]) <= 8 for mib in other)


def test_pinning_on_a_new_thread_is_no_alarm(project):
    pinning = ON_A_THREAD.format("lambda: print('pinned', torch.ones(9).pin_memory().sum())")
    project.edit("cases/pytorch/ddp.py", SET_DEVICE, SET_DEVICE + pinning)
    command = "torchrun --standalone --nproc-per-node 4 cases/pytorch/ddp.py".split()
    assert watch(project, 4, *command).count("tensor(9.)") == 4
    assert peaks(project, "contexts") == [1, 1, 1, 1]
    run_case(project, "ddp")


def test_the_first_copy_is_blamed_for_the_other_devices(project):
    line = line_of(REPOSITORY / "cases/pytorch/linears.py", "hidden.to(second_device)")
    output = run_case(project, "first-copy")
    assert "device 2 has 1 context" in output and "(devices 3-7 too)" in output
    assert f"--> cases/pytorch/linears.py:{line} " in output


@pytest.mark.parametrize("env", [{}, EXPANDABLE])
def test_each_folded_device_uses_what_a_real_one_does(project, env):
    project.env.update(env)
    watch(project, 1, *FEATURES, "one")
    real = project.report()[0]["devices"][0]["peak"]
    watch(project, 2, *FEATURES, "one")
    print(f"one rank: real {real}, folded {peaks(project, 'used')} MiB")
    assert project.report()[0]["devices"][1]["peak"] == real
    assert peaks(project, "used")[0] == 0


def test_threads_on_two_devices_are_told_apart_and_add_up(project):
    command = [BINARIES / "vramgate", "watch", "--rig", "folded", "--devices", "3"]
    command += ["--json", "report.json", *FEATURES, "threads", "ready"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=project.root, env=project.env, **pipes) as run:
        pid = int(run.stdout.readline().split()[1])
        shown = nvidia_smi()[pid]
    unused, first, second = peaks(project, "used")
    print(f"threads: used {first} and {second} MiB, nvidia-smi {shown} MiB")
    assert (unused, first, first + second) == (0, second, shown)
    assert peaks(project, "other")[1] > 0


@pytest.mark.parametrize(
    ("feature", "env", "contexts"),
    [
        ("described", {}, [0, 0, 0, 0]),
        ("across", {}, [1, 1, 1, 1]),
        ("across", EXPANDABLE, [1, 1, 1, 1]),
        ("across", POOLED, [1, 1, 1, 1]),
        ("libraries", {}, [0, 1, 1, 0]),
        ("compiled", {}, [0, 1, 1, 0]),
        ("graph", {}, [0, 0, 1, 0]),
        ("profiled", {}, [0, 0, 1, 0]),
        ("spawn_nccl", {}, [0, 1, 1, 0]),
        ("spawn_nccl_visible", {}, [0, 1, 1, 0]),
        ("spawn_gloo_visible", {}, [0, 1, 1, 0]),
        # Gloo's worker threads select device 0 themselves.
        ("spawn_gloo", {}, [2, 1, 1, 0]),
    ],
)
def test_pytorchs_features_fold(project, feature, env, contexts):
    project.env.update(env)
    watch(project, 4, *FEATURES, feature)
    assert peaks(project, "contexts") == contexts
    if feature in ("libraries", "compiled"):
        assert peaks(project, "other")[1] == peaks(project, "other")[2]


def test_jax_folds(project):
    project.env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    watch(project, 2, "python", "programs/jax_devices.py")
    assert peaks(project, "contexts") == [1, 1]
    assert min(peaks(project, "allocated")) >= 16


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_calls_that_open_a_context_are_those_that_do_unfolded(project, runtime):
    def calls(devices):
        output = watch(
            project, devices, "python", "programs/opening_calls.py", runtime, devices - 1
        )
        return [line for line in output.splitlines() if line.startswith("call ")]

    real = calls(1)
    assert len(real) == 27 and all("status 0" in line for line in real)
    assert calls(3) == real
    assert peaks(project, "contexts") == [1, 0, 1]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_each_runtime_folds(project, runtime):
    project.env.update(RUNTIME=str(runtime))
    words = "nvml-count?=4 count?=4 missing?=4 peers?=0 open?=0 set=1 nvml-index?=1 alloc=10 set=2"
    words += " block?=1 alloc=20 copy stream?=2 from-pool=1 block?=1 [ device?=0 ] wait open?=2"
    words += " init=3 device?=2 open?=3 sync reset open?=2 device?=2 alloc=2 open?=3"
    watch(project, 4, "runtime-user", *words.split())
    assert peaks(project, "contexts") == [0, 1, 1, 1]
    assert peaks(project, "allocated") == [0, 42, 20, 0]


def test_a_stripped_static_runtime_is_inconclusive(project):
    project.call("nvcc", "-o", "copy", "cases/nvcc/copy.cu")
    project.call("strip", "copy")
    assert "leave it unstripped" in watch(project, 3, "./copy", "clean", code=3)


@pytest.mark.parametrize("source", ["programs/runtime.cu", "cases/nvcc/copy.cu"])
def test_a_static_runtime_folds_as_the_shared_one_does(project, source):
    figures = []
    for linking in ("static", "shared"):
        flags = ["-g", "-cudart", linking, "--default-stream=per-thread", "-lcuda"]
        project.call("nvcc", *flags, "-o", linking, source)
        watch(project, 3, f"./{linking}", "stray")
        figures.append([peaks(project, figure) for figure in ("contexts", "allocated", "used")])
    assert figures[0] == figures[1] and figures[0][0][0] == 1


HELD = "import os, runpy, sys; sys.argv.pop(0); kept = runpy.run_path(sys.argv[0]); "
HELD += "import vramgate; vramgate.mark('done'); input(f'ready {os.getpid()}\\n')"


@pytest.mark.parametrize(
    ("devices", "program"),
    [
        (4, "cases/pytorch/data_parallel.py gather"),
        (4, "cases/jax/collectives.py"),
        (2, "programs/cupy_devices.py"),
        (4, "programs/nccl_devices.py"),
        (2, "programs/finetune.py"),
    ],
)
def test_the_devices_of_one_process_add_up_to_nvidia_smis_figure(project, devices, program):
    project.env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    command = [BINARIES / "vramgate", "watch", "--rig", "folded", "--devices", str(devices)]
    command += ["--json", "report.json", "python", "-c", HELD, *program.split()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project.root, env=project.env, **pipes) as run:
        pid = int(next(line for line in run.stdout if line.startswith("ready ")).split()[1])
        shown = nvidia_smi()[pid]
        run.communicate("\n")
    held = [device["marks"]["done"] for device in project.report()[0]["devices"]]
    print(program, shown, [figures["used"] >> 20 for figures in held])
    assert run.returncode == 0 and [figures["contexts"] for figures in held] == [1] * devices
    assert sum(figures["used"] for figures in held) == shown << 20
    assert not any("split wrongly" in note for note in project.report()[0]["notes"])


def test_the_trainer_is_gated_on_two_devices(project, tmp_path_factory):
    case = "devices: 2\nprocesses: {p: {run: [python, programs/trainer_devices.py]}}"
    project.write("cases/trainer.yaml", case)
    project.vramgate("run", "trainer", "--update", "--json", "report.json")
    assert peaks(project, "contexts") == [1, 1] and min(peaks(project, "tensors")) > 10

    def again(_):
        other = Project(tmp_path_factory.mktemp("e"))
        shutil.copytree(project.root, other.root, dirs_exist_ok=True)
        other.vramgate("run", "trainer", "--strict")

    with ThreadPoolExecutor() as pool:
        list(pool.map(again, range(5)))
