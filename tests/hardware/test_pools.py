"""JAX's and CuPy's pools against their own counters, and a plugged-in allocator that sleeps."""

import json
import re
import shutil

import pytest
from conftest import MIB, REPOSITORY
from test_pytest import SHUFFLE, gate


def watch(project, devices, program):
    flags = f"--devices {devices} --capacity 8GiB --json report.json --record ."
    project.vramgate("watch", *flags.split(), "--", "python", program)
    return [{"peak": it["peak"], **it["marks"]} for it in project.report()[0]["devices"]]


def held_by_libraries(project, devices):
    """What cuBLAS and NCCL have taken from the driver at each mark. No framework counts that."""
    [recording] = project.root.glob("*.jsonl")
    blocks, held = {}, {}
    for event in map(json.loads, recording.read_text().splitlines()):
        call = event.get("called", {}).get("call", {})
        if "alloc" in call and call["alloc"].get("allocator") == "library":
            blocks[call["alloc"]["block"]] = call["alloc"]
        elif "free" in call:
            blocks = {at: it for at, it in blocks.items() if at not in call["free"]["blocks"]}
        elif "marked" in event:
            held[event["marked"]["name"]] = [
                sum(it["bytes"] for it in blocks.values() if it["device"] == device)
                for device in range(devices)
            ]
    # The programs peak in their last steps, when the libraries have all that they take.
    return held | {"peak": list(held.values())[-1]}


@pytest.mark.parametrize(("framework", "devices"), [("flax", 1), ("flax", 4), ("cupy", 2)])
def test_live_is_what_the_framework_counts(project, framework, devices):
    measured = watch(
        project, devices, REPOSITORY / f"tests/hardware/programs/{framework}_counters.py"
    )
    counters = json.loads((project.root / "counters.json").read_text())
    assert len(counters) >= 4
    libraries = held_by_libraries(project, devices)
    assert counters == {
        point: [it[point]["live"] - own for it, own in zip(measured, libraries[point], strict=True)]
        for point in counters
    }


def test_a_jax_suite_with_a_shared_fixture_is_gated_in_any_order(project):
    shutil.copy(REPOSITORY / "tests/hardware/programs/jax_tests.py", project.root / "test_a.py")
    project.write("conftest.py", SHUFFLE)
    project.env["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.05"
    gate(project, "--vramgate-update")
    for project.env["SEED"] in "123":
        assert "50 passed" in gate(project)
    project.edit(
        "test_a.py", "    assert gradient.", "    KEPT.append(gradient)\n    assert gradient."
    )
    output = gate(project, code=1)
    assert re.findall(r"^FAILED \S+::(\w+)", output, re.M) == ["test_gradient"]
    assert re.search(r"leaves 16.* behind.*  --> test_a.py:\d+ +gradient =", output, re.S)


def test_tensors_are_not_live_while_their_pages_are_taken_away(project):
    source = REPOSITORY / "tests/pytorch/programs/plugged_in.c"
    project.call("cc", "-w", "-shared", "-fPIC", source, "-o", "plugged_in.so", "-ldl")
    project.write(
        "main.py",
        """import ctypes, torch, vramgate
library = ctypes.CDLL("./plugged_in.so")
awake = torch.ones(10 << 18, device="cuda")
allocator = torch.cuda.memory.CUDAPluggableAllocator("./plugged_in.so", "sleepy", "keep")
pool = torch.cuda.MemPool(allocator.allocator())
with torch.cuda.use_mem_pool(pool):
    kept = torch.empty(100 << 18, device="cuda")
vramgate.mark("before")
library.fall_asleep(); vramgate.mark("during")
library.wake_up(); vramgate.mark("after")
""",
    )
    [measured] = watch(project, 1, "main.py")
    live = [measured[point]["live"] / MIB for point in ("before", "during", "after", "peak")]
    assert live == [110, 10, 110, 110]
