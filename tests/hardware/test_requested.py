"""`requested`, against PyTorch's counter."""

import json

import pytest
from conftest import BINARIES, EXPANDABLE, POOLED


@pytest.mark.parametrize("env", [{}, EXPANDABLE, POOLED], ids=["native", "expandable", "pooled"])
@pytest.mark.parametrize("work", ["training", "convolution", "holes", "storages"])
def test_requested_is_pytorchs_counter_less_the_workspaces(project, work, env):
    project.copy("tests/hardware/programs")
    project.env.update(env, PATH=f"{BINARIES}:{project.env['PATH']}")
    # cuDNN's benchmarks take all the room that they find, and would starve other checks.
    flags = ["--capacity", "4GiB", "--json", "report.json"]
    project.vramgate("watch", *flags, "python", "programs/requested.py", work)
    device = project.report()[0]["devices"][0]
    points = {"peak": device["peak"], **device["marks"]}
    expected = json.loads((project.root / "expected.json").read_text())
    assert {point: points[point]["requested"] for point in expected} == expected
    if work in ("training", "convolution"):
        assert device["peak"]["live"] > expected["peak"] + (1 << 20), "there was no workspace"
