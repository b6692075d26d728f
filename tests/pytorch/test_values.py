"""Each read of the device is either true or known to be uncomputed."""

import pytest
from conftest import PROGRAMS

LARGE = "big = torch.randn(4096, 4096, device='cuda')\n"


def placeholder_lines(project):
    notes = [note for note in project.report["notes"] if "placeholders" in note]
    return [int(place.split(":")[1]) for note in notes for place in note.split(": ")[1].split(", ")]


def test_small_tensors_have_the_cpus_values(project):
    project.run(f"vramgate watch --rig sim -- python {PROGRAMS}/small_values.py")
    assert placeholder_lines(project) == []


def test_ranks_exchange_true_values_and_stay_on_their_devices(project):
    launch = f"torchrun --standalone --nproc-per-node 2 {PROGRAMS}/ranks.py"
    project.run(f"vramgate watch --rig sim --devices 2 -- {launch}")
    assert project.peaks("contexts") == [1, 1] and placeholder_lines(project) == []


def test_placeholders_are_harmless_and_their_lines_are_listed(project):
    project.watch(f"""{LARGE}small = torch.ones(3, device='cuda')
assert 1 / big.square().mean().item() > 0
assert big.isfinite().all() and not big.isnan().any()
assert ((big[0, :3] > 0) | small.bool()).all()
assert small.sum().item() == 3
small[0] = big[0, 0]
assert small[1:].tolist() == [1, 1]
small.tolist()
assert small.zero_().sum().item() == 0
print(big.mean(), big)
""")
    assert placeholder_lines(project) == [4, 5, 6, 10, 12]


def test_placeholders_are_the_same_at_every_size(project):
    project.watch(f"""{LARGE}for size in 1000, 20_000, 500_000, 4_000_000:
    x = big.flatten()[:size].view(2, -1) * 2
    assert x.isfinite().all() and not x.isnan().any() and torch.allclose(x, x.clone())
    chances = x.softmax(-1)
    picks = [x.argmax(1), x.max(1).indices, x.flatten().topk(4).indices, chances.multinomial(1)]
    tokens = torch.cat([it.flatten() for it in picks]) % x.size(1)
    assert all(10 < token < x.size(1) - 10 for token in tokens.tolist())
""")


def test_every_profile_lacks_the_gpus_times_and_not_only_the_first(project):
    profile = "with torch.profiler.profile(): x + 1\n"
    project.watch("x = torch.ones(8, device='cuda')\n" + profile * 2)
    assert placeholder_lines(project) == [3, 4]


def test_what_a_graph_or_a_compiled_kernel_writes_is_uncomputed(project):
    project.watch("""counter, other, bystander = (torch.ones(4, device='cuda') for _ in range(3))
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()): counter += 1
assert counter.fill_(5).sum().item() == 20
graph.replay()
counter.tolist()
torch.compile(lambda x: x.mul_(2).add_(1))(other)
other.tolist()
assert bystander.sum().item() == 4
assert torch._dynamo.utils.counters['stats']['unique_graphs'] == 1
""")
    assert placeholder_lines(project) == [6, 8]


@pytest.mark.parametrize(
    "line",
    [
        "big[big[:, 0] > 0]",
        "big[0].long().unique()",
        "torch.zeros(int((big > 0).sum()) + 1, 64, device='cuda')",
        "torch.zeros(int((big[0] > 0).sum()), device='cuda')",
        "big[big[:, 0].cpu().numpy() > 2]",
    ],
)
def test_a_size_from_an_uncomputed_value_is_inconclusive(project, line):
    output = project.watch(LARGE + line, code=3)
    assert "decided a tensor's size" in output and "main.py:3" in output


def test_a_loop_that_waits_for_a_value_says_so_at_its_timeout(project):
    project.write("main.py", f"import torch\n{LARGE}while big.std() > 0.01: big /= 2\n")
    project.write("cases/a.yaml", "timeout: 25s\nprocesses: {p: {run: [python, main.py]}}\n")
    output = project.run("vramgate run --rig sim", 3)
    assert "timed out" in output and "main.py:3" in output


def test_pytest_skips_every_test_that_takes_a_size_from_the_same_placeholder(project):
    body = f"():\n {LARGE} torch.zeros(int((big > 0).sum()), device='cuda')\n"
    project.write("test_a.py", f"import torch\ndef test_a{body}def test_b{body}")
    command = "pytest -p vramgate.plugin --disable-plugin-autoload --vramgate-rig sim --vramgate"
    assert "2 skipped" in project.run(command)


def test_pytest_skips_a_test_that_fails_on_a_placeholder_and_gates_the_others(project):
    tests = f"import torch\ndef test_loss():\n {LARGE} assert big.mean() < 0.5\n"
    tests += "def test_size(): torch.ones(%d << 18, device='cuda')\n"
    command = "pytest -p vramgate.plugin --disable-plugin-autoload --vramgate-rig sim --vramgate"
    project.write("test_a.py", tests % 20)
    assert "1 passed, 1 skipped" in project.run(f"{command}-update")
    project.write("test_a.py", tests % 500)
    assert "480 MiB more" in project.run(command, 1)
