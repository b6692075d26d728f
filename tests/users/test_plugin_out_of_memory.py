"""The post-mortem of a test that runs out of memory under `pytest --vramgate`."""

import pytest
from plugin_runs import gate

SUITE = """import subprocess, sys
import pytest
from torch import Tensor

@pytest.fixture(scope="module")
def too_large():
    return Tensor(2000)

def test_too_much():
    Tensor(800)
    kept = Tensor(700)
    Tensor(600)

def test_innocent():
    assert Tensor(1).mib == 2

def test_expects_it():
    with pytest.raises(MemoryError):
        Tensor(2000)

def test_fails_of_something_else():
    with pytest.raises(MemoryError):
        Tensor(2000)
    assert False

def test_the_hosts_memory():
    raise MemoryError("out of memory")

@pytest.mark.flaky(reruns=1)
def test_twice():
    Tensor(2000)

@pytest.mark.xfail
def test_known():
    Tensor(2000)

def test_child():
    subprocess.run([sys.executable, "-c", "import torch; torch.Tensor(1500)"], check=True)

def test_fixture(too_large):
    pass
"""


@pytest.fixture
def project(project):
    project.env["STAND_IN_LIMIT"] = "1000"
    return project


@pytest.mark.parametrize("flags", ["", "-n 2", "--tb=native"])
def test_only_the_test_that_ran_out_gets_it(project, flags):
    project.write("test_model.py", SUITE)
    output, failed = gate(project, flags, code=1)
    explained = {name for name, text in failed.items() if "had no room for" in text}
    assert explained == {"test_too_much", "test_twice", "test_child", "test_fixture"}
    assert failed.keys() - explained == {
        "test_innocent",
        "test_fails_of_something_else",
        "test_the_hosts_memory",
    }
    assert "6 failed, 1 passed, 1 xfailed, 1 error" in output
    for text in (output, failed["test_too_much"]):
        assert "MemoryError" in text and "too much is live" in text
        assert "test_model.py:12  Tensor(600)   asked for 600 MiB" in text
        assert "test_model.py:11  kept = Tensor(700)   700 MiB" in text
    assert "test_model.py:10 " not in failed["test_too_much"].split("had no room")[1]


def test_an_import_gets_it_unless_it_skips(project):
    project.write("test_fine.py", "def test_nothing(): pass")
    project.write("test_model.py", "import pytest, torch\ntorch.Tensor(2000)")
    assert "test_model.py:2  torch.Tensor(2000)   asked for" in gate(project, code=2)[0]
    skipping = "try: torch.Tensor(2000)\nexcept MemoryError: pytest.skip(allow_module_level=True)"
    project.edit("test_model.py", "torch.Tensor(2000)", skipping)
    assert "had no room" not in gate(project)[0]


def test_a_conftest_gets_it(project):
    project.write("conftest.py", "import torch\ntorch.Tensor(2000)")
    assert "conftest.py:2  torch.Tensor(2000)   asked for" in project.run("pytest --vramgate", 4)


@pytest.mark.parametrize("flags", ["", "--reruns 1"])
def test_a_subtest_gets_it(project, flags):
    test = "def test_parts(subtests):\n    with subtests.test('a'): torch.Tensor(2000)"
    project.write("test_model.py", f"import torch\n{test}")
    assert "asked for 2,000 MiB" in gate(project, flags, code=1)[0]


def test_a_pass_on_a_rerun_stays_a_pass(project):
    test = "SIZES = [1, 2000]\ndef test_shrinks(): torch.Tensor(SIZES.pop())"
    project.write("test_model.py", f"import torch\n{test}")
    project.run("VRAMGATE_RECORD=saved pytest --vramgate --reruns 1 && vramgate replay saved")
