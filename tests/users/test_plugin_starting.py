"""The ways in which pytest is started, and when it is strict."""

import pytest

TEST = """import os, pytest
%s
def test_it():
    import torch
    torch.Tensor(20)
"""
SKIPS = {
    "marker": "pytestmark = pytest.mark.skipif('NO_CUDA' in os.environ, reason='')",
    "module": "if 'NO_CUDA' in os.environ: pytest.skip(allow_module_level=True)",
}


@pytest.mark.parametrize(
    "command",
    [
        "pytest --vramgate-strict",
        "pytest --vramgate -o vramgate_strict=true",
        "__TOX_ENVIRONMENT_VARIABLE_ORIGINAL_CI=true pytest --vramgate",
    ],
)
def test_a_strict_run_fails_a_test_with_no_snapshot(project, command):
    project.write("test_a.py", TEST % "")
    project.run("pytest --vramgate")
    assert "has no line in the snapshots" in project.run(command, 1)


@pytest.mark.parametrize("skip", [*SKIPS, "conftest"])
def test_a_strict_run_that_measures_no_recorded_test_is_inconclusive(project, skip):
    project.write("test_a.py", TEST % SKIPS.get(skip, ""))
    project.write("test_cpu.py", "def test_cpu(): pass")
    if skip == "conftest":
        project.write("conftest.py", "import os\ncollect_ignore = [os.getenv('NO_CUDA', 'none')]")
    project.run("pytest --vramgate-update && pytest --vramgate-strict")
    project.env["NO_CUDA"] = "test_a.py"
    project.run("pytest --vramgate && pytest --vramgate-strict test_cpu.py")
    assert "none of the tests in the snapshots" in project.run("pytest --vramgate-strict", 3)


def test_a_checkout_below_a_folder_of_packages_is_not_an_installed_one(project):
    project.write("python-packages/mine/pytest.ini", "")
    project.write("python-packages/mine/my-packages/test_a.py", TEST % "")
    project.run("cd python-packages/mine && pytest --vramgate-update")
    project.run("test -f python-packages/mine/snapshots/pytest/my-packages/test_a.py@*.snap")


@pytest.mark.parametrize("how", ["launch.py", "$PWD/launch.py", "-m launch", '-c "$(<launch.py)"'])
def test_a_launcher_may_change_its_directory(project, how):
    project.write("part/test_a.py", TEST % "")
    project.write(
        "launch.py", "import os, pytest\nos.chdir('part')\nexit(pytest.main(['--vramgate']))"
    )
    assert "1 test measured, of which 1 used a GPU" in project.run(f"python {how}")


@pytest.mark.parametrize("how", ["- < launch.py", "< launch.py", "<(cat launch.py)"])
def test_a_script_on_standard_input_is_refused_with_the_reason(project, how):
    project.write("launch.py", "import pytest\nexit(pytest.main(['--vramgate']))")
    assert "standard input" in project.run(f"python {how}", 4)
