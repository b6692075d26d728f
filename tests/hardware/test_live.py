"""`live` and `tensors`, and the lines that a snapshot names, with PyTorch itself."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import EXPANDABLE, POOLED, Project, peaks

GROWTH = "expect: [growth: {from: warm, to: done, of: live}]"
HOOK = "        if state.global_step in (5, 20):"
HARMLESS = {
    "renamed": [("Hooks", "Marks"), ("trainer", "tuner"), ("import torch", "\nimport torch")],
    "reseeded": [("manual_seed(0)", "manual_seed(7)")],
    "logs more": [("logging_steps=10", "logging_steps=1")],
    "retuned": [("bf16=True", "bf16=True, learning_rate=1e-3, warmup_steps=3")],
}
# The edit, then the text and the note of the first line that is named.
REGRESSIONS = {
    "batch": (("batch_size=8", "batch_size=12"), ".train()", "forward: +"),
    "optimiser": (('"adafactor"', '"adamw_torch_fused"'), ".train()", "optimiser: +"),
    "precision": (("bf16=True", "bf16=False"), ".train()", "forward: +"),
    "best weights": (
        (HOOK, f"        self.best = [p.detach().clone() for p in model.parameters()]\n{HOOK}"),
        "self.best = ",
        "new",
    ),
    "evaluation": (
        (".train()\n", ".train()\nscores = trainer.predict(examples(256))\n"),
        "scores = ",
        "new",
    ),
}


@pytest.mark.parametrize("env", [{}, EXPANDABLE])
@pytest.mark.parametrize("devices", [1, 2])
def test_tensors_equal_pytorchs_counters(project, env, devices):
    project.copy("tests/hardware/programs")
    project.env.update(env)
    flags = ["--devices", devices, "--json", "report.json"]
    project.vramgate("watch", *flags, "python", "programs/torch_counters.py")
    counters = json.loads((project.root / "counters.json").read_text())
    assert len(counters) == 3 * devices + 2
    for point, expected in counters.items():
        figures = [{"peak": d["peak"], **d["marks"]} for d in project.report()[0]["devices"]]
        assert [device[point]["tensors"] for device in figures] == expected, point


@pytest.mark.parametrize("devices", [1, 2])
def test_a_leak_inside_pytorchs_pool_fails(project, devices):
    script = f"""import subprocess, torch
def mib(count): return torch.empty(count << 20, dtype=torch.uint8, device={devices - 1})
mib(16)
subprocess.run(["vramgate", "mark", "warm"])
kept = mib(1)
subprocess.run(["vramgate", "mark", "done"])
"""
    project.env.update(POOLED)
    project.write("main.py", script)
    case = f"devices: {devices}\nprocesses: {{p: {{run: [python, main.py]}}}}\n{GROWTH}"
    project.write("cases/a.yaml", case)
    output = project.vramgate("run", code=1)
    assert f"device {devices - 1} grew by 1 MiB" in output and "main.py:5" in output


def test_a_leak_inside_cudarcs_pool_fails(project):
    command = "gpu-user, open=0, pooled=1, mark=warm, pooled=1, mark=done"
    project.write("cases/a.yaml", f"processes: {{p: {{run: [{command}]}}}}\n{GROWTH}")
    assert "device 0 grew by 1 MiB" in project.vramgate("run", code=1)


@pytest.mark.parametrize("between", ["sync", "pooled=40", "pooled=96"])
def test_a_block_that_comes_again_is_seen_to_grow_its_pool(project, between):
    words = f"open=0 pooled=64 free-async pooled=64 free-async {between} pooled=64 mark=again"
    project.write(
        "cases/a.yaml", f"processes: {{p: {{run: [gpu-user, {words.replace(' ', ', ')}]}}}}"
    )
    project.vramgate("run", "--update", "--json", "report.json")
    assert peaks(project, "other") == [0] and peaks(project, "allocated") >= [64]


@pytest.mark.parametrize("rig, devices", [("real", 1), ("folded", 2)])
def test_every_growth_of_a_pool_is_seen_at_once(project, rig, devices):
    project.copy("tests/hardware/programs")
    run = "[python, programs/pool_growth.py]"
    project.write("cases/a.yaml", f"devices: {devices}\nprocesses: {{p: {{run: {run}}}}}")
    project.vramgate("run", "--update", "--rig", rig, "--json", "report.json")
    reserved = json.loads((project.root / "reserved.json").read_text())
    marks = project.report()[0]["devices"][0]["marks"]
    assert {name: marks[name]["allocated"] for name in reserved} == reserved


def test_edits_to_a_program_under_the_trainer(project, tmp_path_factory):
    project.copy("tests/hardware/programs")
    case = "processes: {p: {run: [python, programs/finetune.py]}}\n"
    project.write(
        "cases/a.yaml", case + "expect: [growth: {from: warm, to: done, of: live, max: 2 MiB}]"
    )
    project.vramgate("run", "--update", "--record", "saved")

    def first_cause(edits, code):
        edited = Project(tmp_path_factory.mktemp("e"))
        shutil.copytree(project.root, edited.root, dirs_exist_ok=True)
        for old, new in edits:
            edited.edit("programs/finetune.py", old, new)
        edited.vramgate("run", "--strict", "--json", "report.json", "--record", "saved", code=code)
        return code and edited.report()[0]["findings"][-1]["causes"][0]

    with ThreadPoolExecutor(10) as pool:
        passes = [pool.submit(first_cause, edits, 0) for edits in HARMLESS.values()]
        causes = [
            (pool.submit(first_cause, [edit, *HARMLESS["renamed"]], 1), text, note)
            for edit, text, note in REGRESSIONS.values()
        ]
    for passed in passes:
        passed.result()
    for cause, text, note in causes:
        assert text in cause.result()["text"] and note in cause.result()["note"]
