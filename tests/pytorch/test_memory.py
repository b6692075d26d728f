"""What PyTorch takes on the simulator, and what the simulator will not stand in for."""

import pytest
from conftest import MIB

TRAINING = """net = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.Linear(512, 4096)).cuda()
optimiser, side = torch.optim.AdamW(net.parameters()), torch.cuda.Stream()
for rows in (64, 4096, 512):
    with torch.cuda.stream(side):
        batch = torch.ones(rows, 64).pin_memory().cuda(non_blocking=True)
    torch.cuda.current_stream().wait_event(side.record_event())
    net(batch).square().mean().backward()
    optimiser.step()
assert batch.sum().item() == 512 * 64
print("PEAK", torch.cuda.max_memory_allocated())
"""


def printed_peak(output):
    return int(output.split("PEAK ")[1].split()[0])


@pytest.mark.parametrize("allocator", ["", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_each_allocator_is_measured_as_it_counts_itself(project, allocator):
    project.env["PYTORCH_CUDA_ALLOC_CONF"] = allocator
    peak = printed_peak(project.watch(TRAINING))
    assert project.peaks("live") == [peak] and peak > 300 * MIB
    assert project.peaks("other") == [None]


def test_computing_values_changes_nothing_that_is_allocated(project):
    counters = "print('COUNTERS', dict(torch.cuda.memory_stats()))"
    program = TRAINING.replace("assert batch", "batch") + counters
    without_values = "import vramgate_values.registry as it; it.wrap_new_kernels = lambda: None\n"
    outputs = [project.watch(text) for text in (program, without_values + program)]
    ours, untouched = (output.split("COUNTERS")[1].splitlines()[0] for output in outputs)
    assert ours == untouched
    assert ["placeholders" in output for output in outputs] == [False, True]


def test_graphs_that_share_a_pool_reserve_less(project):
    program = """pool, graphs = %s, [torch.cuda.CUDAGraph() for _ in range(4)]
for graph in graphs:
    with torch.cuda.graph(graph, pool): torch.ones(25 << 20, device='cuda').exp()
"""
    reserved = []
    for pool in ("None", "torch.cuda.graph_pool_handle()"):
        project.watch(program % pool)
        reserved += project.peaks("allocated")
    assert reserved[0] - reserved[1] == 600 * MIB


def test_a_large_model_takes_no_host_memory_and_capacity_has_its_post_mortem(project):
    program = """import resource
layers = [torch.randn(1 << 28, device='cuda') for _ in range(70)]
assert resource.getrusage(0).ru_maxrss < 1 << 20
copies = [layer * 2 for layer in layers]
"""
    output = project.watch(program, "--capacity 80GiB", 1)
    assert "OutOfMemoryError" in output and "main.py:3" in output and "71,680 MiB" in output


def test_a_function_that_is_not_simulated_is_named(project):
    program = "try: torch.ones(9, device='cuda').untyped_storage()._share_cuda_()\nexcept: pass"
    assert "`cudaIpcGetMemHandle`" in project.watch(program, code=3)


def test_a_convolution_says_that_its_workspace_is_not_known(project):
    output = project.watch("torch.nn.Conv2d(3, 8, 3).cuda()(torch.ones(1, 3, 9, 9).cuda())")
    assert "workspaces of cuDNN" in output and "main.py:2" in output


def test_watch_gives_pytorch_the_simulator_only_if_it_is_named(project):
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    project.write("main.py", "import torch\ntorch.save(torch.ones(9).cuda(), 'model.pt')")
    assert "--rig sim" in project.run("vramgate watch -- python main.py", 3)
    assert not (project.folder / "model.pt").exists()
