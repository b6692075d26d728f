"""What the simulator assumes about the driver's less usual calls, and about forked children."""

import pytest
from conftest import peaks


def watch(project, devices, *command):
    return project.vramgate("watch", "--devices", devices, "--json", "report.json", "--", *command)


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize(
    ("way", "figure", "contexts"),
    [
        ("default_pool", "live", 1),
        ("unhooked_pool", "live", 1),
        ("graph_node", "other", 1),
        ("detached_context", "live", 2),
        ("shared_block", "live", 2),
    ],
)
def test_a_spike_counts_once(project, devices, way, figure, contexts):
    project.copy("tests/hardware/programs")
    watch(project, devices, "python", "programs/rare_calls.py", way, devices - 1)
    assert peaks(project, "contexts") == [0, contexts][-devices:]
    beyond_contexts = peaks(project, "used")[-1] - peaks(project, "context")[-1]
    assert 256 <= peaks(project, figure)[-1] <= beyond_contexts < 300


@pytest.mark.parametrize(
    ("script", "live"),
    [
        ("gpu-user open=0 alloc=100 && exec gpu-user open=0 alloc=10", 100),
        ("gpu-user open=0 alloc=100 detach meet=2; gpu-user open=0 alloc=10 meet=2", 110),
    ],
)
def test_memory_counts_for_as_long_as_nvml_lists_it(project, script, live):
    watch(project, 1, "sh", "-c", script)
    assert peaks(project, "live") == [live]


def test_a_child_selects_a_folded_device_by_its_own_variable(project):
    watch(project, 3, "env", "CUDA_VISIBLE_DEVICES=2", "gpu-user", "open=0", "managed=64")
    assert peaks(project, "live") == [0, 0, 64]
