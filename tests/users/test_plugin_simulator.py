"""`pytest --vramgate-rig sim`. The suites make disclosures as the simulated runtime does."""

import json

import pytest
from junitparser import JUnitXml

SNAPSHOT = "snapshots/pytest/test_model.py@sim.snap"
SAYS = """import ctypes
def says(what, subject=""):
    ctypes.CDLL(None).vramgate_simulator_says(what.encode(), subject.encode())
"""
SUITE = """import subprocess, sys, unittest
import pytest
from simulator import says
from torch import Tensor
says("started")

def loss():
    says("value")

@pytest.fixture(scope="module")
def trained():
    loss()

@pytest.fixture(scope="module")
def filtered():
    says("size", "nonzero")
    return Tensor(30)

@pytest.fixture(scope="module")
def derived(request):
    return request.getfixturevalue("filtered"), Tensor(20)

@pytest.fixture
def checked_afterwards():
    yield
    assert loss()

@pytest.fixture
def shared_afterwards():
    yield
    says("function", "cudaIpcGetMemHandle")

@pytest.fixture(scope="module")
def broken():
    assert loss()

@pytest.fixture(scope="class")
def reads_at_its_end():
    yield
    says("size", "unique")
    loss()

def test_measured_in_spite_of_a_read(trained):
    Tensor(40), loss(), says("workspace", "cuDNN")

def test_skipped_for_its_own_read():
    assert Tensor(50) and loss()

def test_skipped_for_the_same_read():
    assert loss()

def test_fails_with_no_read():
    assert False

def test_skipped_for_a_size():
    Tensor(60), says("size", "masked_select")

@pytest.mark.xfail
def test_skipped_though_expected_to_fail():
    says("size", "masked_select")

def test_skipped_for_its_child():
    child = "import simulator; simulator.says('value'); exit(1)"
    subprocess.run([sys.executable, "-c", child], check=True)

def test_skipped_for_a_fixtures_read(trained):
    assert False

def test_skipped_for_a_fixture_that_it_asks_for(request):
    assert request.getfixturevalue("trained")

@pytest.mark.parametrize("turn", [1, 2])
def test_skipped_for_a_fixtures_size(derived, turn):
    Tensor(10)

@pytest.mark.parametrize("turn", [1, 2])
def test_skipped_in_setup(broken, turn):
    pass

def test_skipped_in_teardown(checked_afterwards):
    Tensor(10)

def test_skipped_for_a_function_in_teardown(shared_afterwards):
    Tensor(10)

def test_fails_before_any_read(checked_afterwards):
    assert False

class TestLast:
    def test_measured_before_a_shared_teardown(self, reads_at_its_end):
        Tensor(70)

class Old(unittest.TestCase):
    def test_skipped_in_unittest(self):
        self.assertTrue(loss())

    def test_fails_in_unittest(self):
        self.fail()

class OldWithSetUp(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        loss()

    def test_skipped_for_its_class(self):
        self.fail()
"""


@pytest.fixture
def project(project):
    # As an installed package, so that its callers get the blame.
    project.write("site-packages/simulator.py", SAYS)
    project.env["PYTHONPATH"] += f":{project.folder / 'site-packages'}"
    return project


def run(project, flags="", code=0):
    """The output, the reason of each test that was skipped, and the names of those that failed."""
    output = project.run(f"pytest --vramgate-rig sim --junitxml out.xml {flags}", code)
    cases = [case for group in JUnitXml.fromfile(project.folder / "out.xml") for case in group]
    skipped = {case.name: case.result[0].text for case in cases if case.is_skipped}
    return output, skipped, {it.name for it in cases if not (it.is_passed or it.is_skipped)}


def recorded(project):
    return {line.split(" || ")[0] for line in project.read(SNAPSHOT).splitlines() if "||" in line}


@pytest.mark.parametrize("flags", ["", "-n 2", "--random-order"])
def test_what_the_simulator_cannot_run_is_skipped_and_the_rest_is_judged(project, flags):
    project.write("test_model.py", SUITE)
    project.env.update(VRAMGATE_RECORD="saved", VRAMGATE_JSON="live.json")
    output, skipped, failed = run(project, f"--vramgate-update {flags}", code=1)
    assert "3 failed, 2 passed, 15 skipped" in output
    assert all(name.startswith("test_fails") for name in failed)
    assert all(name.startswith("test_skipped") for name in skipped)
    assert all("not measured: " in reason for reason in skipped.values())
    assert "did not compute, at test_model.py:8" in skipped["test_skipped_for_the_same_read"]
    assert "`nonzero`, at test_model.py:16" in skipped["test_skipped_for_a_fixtures_size[2]"]
    assert "`cudaIpcGetMemHandle`" in skipped["test_skipped_for_a_function_in_teardown"]
    assert recorded(project) == {
        "test_measured_in_spite_of_a_read",
        "TestLast::test_measured_before_a_shared_teardown",
    }
    for text in [
        "2 tests measured, of which 2 used a GPU",
        "18 tests not measured, 15 because of the simulator",
        "any workspaces are not included",
        "the workspaces of cuDNN",
        "were placeholders: ",
        "`masked_select` at test_model.py:56",
    ]:
        assert output.count(text) == 1, output
    project.run("vramgate replay saved --json replayed.json")
    [live], [again] = (
        json.loads(project.read(f"{it}.json"))["scenarios"] for it in ("live", "replayed")
    )
    assert live["tests"] == again["tests"] and live["verdict"] == again["verdict"] == "passed"


def test_a_test_that_is_not_measured_keeps_its_line(project):
    tests = "def test_a(): Tensor(40)\ndef test_b(): Tensor(50)"
    project.write("test_model.py", f"from simulator import says\nfrom torch import Tensor\n{tests}")
    project.env["VRAMGATE_TESTBED"] = "h100"
    run(project, "--vramgate-update")
    before = project.read(SNAPSHOT)
    project.edit("test_model.py", "Tensor(40)", "Tensor(400), says('size', 'nonzero')")
    for flags in ("--vramgate-strict", "--vramgate-update", "--reruns 1"):
        assert "1 passed, 1 skipped" in run(project, flags)[0]
        assert project.read(SNAPSHOT) == before
    assert "could measure none of the tests" in run(project, "--vramgate-strict -k test_a", 3)[0]
    project.edit("test_model.py", "Tensor(50)", "Tensor(500), says('value')")
    assert run(project, code=1)[2] == {"test_b"}


@pytest.mark.parametrize("flags", ["", "-n 2"])
def test_an_import_is_excused_and_passes_its_doubts_on(project, flags):
    start = "from simulator import says\n"
    project.write("test_broken.py", f"{start}assert says('value')")
    project.write("test_sized.py", f"{start}says('size', 'nonzero')\ndef test_sized(): pass")
    project.write("deep/conftest.py", f"{start}says('value')")
    project.write("deep/test_deep.py", "def test_deep(): assert False")
    project.write("test_model.py", "import torch\ndef test_fine(): torch.Tensor(9)")
    output, skipped, _ = run(project, flags)
    assert skipped.keys() == {"test_broken", "test_sized", "test_deep"}
    assert "at test_broken.py:2" in skipped["test_broken"]
    assert "could not import 2 modules" in output and "1 test measured" in output


def test_a_subtest_that_is_not_measured_takes_its_test_with_it(project):
    part = "with subtests.test('a'): assert says('value')"
    test = f"def test_parts(subtests):\n    {part}\n    Tensor(9)"
    project.write("test_model.py", f"from simulator import says\nfrom torch import Tensor\n{test}")
    for flags in ("", "--reruns 1"):
        assert "1 test not measured, 1 because of the simulator" in run(project, flags)[0]


def test_running_out_of_memory_after_a_read_still_fails(project):
    project.env["STAND_IN_LIMIT"] = "1000"
    test = "def test_large(): says('value'), Tensor(2000)"
    project.write("test_model.py", f"from simulator import says\nfrom torch import Tensor\n{test}")
    assert "had no room for 2,000 MiB" in run(project, code=1)[0]


def test_the_flag_wins_over_the_variable_and_that_over_the_ini_key(project):
    project.write("test_model.py", "def test_nothing(): pass")
    project.write("pytest.ini", "[pytest]\nvramgate_rig = sim\n")
    assert "simulated by `sim`" in project.run("VRAMGATE_RIG= pytest --vramgate")
    assert "1 device, real" in project.run("VRAMGATE_RIG=real pytest --vramgate")
    assert "simulated by `sim`" in project.run("VRAMGATE_RIG=real pytest --vramgate-rig sim")
    assert "tests measured" not in project.run("pytest")
    assert "invalid choice: 'simm'" in project.run("pytest --vramgate-rig simm", 4)
    project.edit("pytest.ini", "sim", "simm")
    assert "vramgate_rig is `simm`: write one of auto, real" in project.run("pytest --vramgate", 4)


def test_a_suite_that_cannot_use_the_simulator_is_told_what_to_do(project):
    install = "`pip install --force-reinstall torch`"
    project.write("test_model.py", "def test_nothing(): pass")
    assert install in run(project)[0]
    at_exit = "import atexit, simulator\natexit.register(simulator.says, 'cpu-build')"
    project.write("conftest.py", at_exit)
    assert "built without CUDA" in run(project, code=3)[0]
    table = "bytes.fromhex('6bd5fb6c5bf4e74a8987d93912fd9df9')"
    start = f"torch.driver.cuGetExportTable(ctypes.byref(ctypes.c_void_p()), {table})"
    project.write("conftest.py", f"import ctypes, time, torch\n{start}\ntime.sleep(60)")
    project.write("machine/machine.conf", "gpus 0")
    project.env.pop("CUDA_VISIBLE_DEVICES")
    output = project.run("pytest --vramgate", 3)
    assert "`--vramgate-rig sim`" in output and "a checkpoint of zeros" in output
