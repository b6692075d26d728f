import pytest
from conftest import EXPANDABLE, MIB, POOLED, peaks

GIB = 1024 * MIB
RISING = "import torch\nfor mib in range(500, 900, 20): torch.ones(mib << 18, device=0)\n"


@pytest.fixture
def project(project):
    project.copy("tests/hardware/programs")
    project.env["OMP_NUM_THREADS"] = "1"
    return project


def watch(project, devices, capacity, *command, code=0):
    flags = ["--rig", "folded" if devices > 1 else "real", "--devices", devices]
    flags += ["--capacity", capacity, "--json", "report.json"]
    return project.vramgate("watch", *flags, "--", "python", *command, code=code)


@pytest.mark.parametrize("devices", [1, 2])
def test_every_way_of_asking_gives_the_same_size(project, devices):
    output = watch(project, devices, "2GiB", "programs/sizes.py", 2 * GIB)
    free = [int(line.split()[1]) for line in output.splitlines() if line.startswith("free ")]
    assert free == [device["headroom"] for device in project.report()[0]["devices"]]


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("env", [{}, EXPANDABLE, POOLED])
def test_pytorch_gets_by_with_the_room_that_it_has_and_no_more(project, env, devices):
    project.env.update(env)
    watch(project, devices, "2GiB", "-c", RISING)
    assert peaks(project, "used")[0] <= 2048
    kept = RISING + "kept = [torch.ones(1 << 27, device=0) for _ in range(3)]"
    output = watch(project, devices, "2GiB", "-c", kept, code=1)
    assert "too much is live" in output and "no room for 512 MiB" in output
    assert "1,024 MiB in 2 allocations" in output


def test_growth_of_a_pool_that_is_undone_is_in_no_figure(project):
    project.copy("benches")
    program = "python benches/programs/near_the_limit.py pooled"
    # This near its limit, whether a pool's freed blocks come back in time differs from run to run.
    script = f"echo | {program} || true"
    project.vramgate("watch", "--capacity=2000MiB", "--json=report.json", "sh", "-c", script)
    assert peaks(project, "used")[0] <= 2000 and project.report()[0]["devices"][0]["refused"] > 0


def test_a_context_that_does_not_fit_is_refused(project):
    output = watch(project, 1, "400MiB", "-c", RISING, code=1)
    assert "had no room for a context of" in output


def test_pytorchs_own_limit_gets_a_post_mortem(project):
    program = "import torch; torch.cuda.set_per_process_memory_fraction(0.001)\n"
    output = project.vramgate("watch", "--", "python", "-c", program + RISING, code=1)
    assert "no room for 500 MiB within PyTorch's own limit" in output


def test_jax_preallocates_its_share_of_each_folded_device(project):
    program = "import jax\nfor on in jax.devices(): assert jax.device_put(2.0, on) * 2 == 4"
    watch(project, 4, "8GiB", "-c", program)
    assert all(6144 <= mib <= 6150 for mib in peaks(project, "allocated"))


@pytest.mark.parametrize(("capacity", "places"), [("1792MiB", "0 1"), ("1280MiB", "0 1 cpu")])
def test_a_model_is_spread_as_the_sizes_demand(project, capacity, places):
    assert f"placed on {places}\n" in watch(project, 2, capacity, "programs/spread_model.py")
