"""vramgate as its users get it, and as other tools read it. `.ci/run` installs what these need."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
BUILT = REPOSITORY / "target/debug"
# Shared, so that each dependency is built once for all the ways of installing.
TARGET = REPOSITORY / "target/users"


class Shell:
    """A folder outside the checkout, on a machine that is not in CI and shows no GPU."""

    def __init__(self, folder):
        self.folder = folder
        foreign = ("CI", "GITHUB_", "VRAMGATE_", "INSTA_", "NEXTEST")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
        self.env.update(CARGO_TARGET_DIR=str(TARGET), CUDA_VISIBLE_DEVICES="")

    def prefer(self, *folders):
        self.env["PATH"] = ":".join([*map(str, folders), self.env["PATH"]])

    def run(self, script, code=0):
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        output = done.stdout.decode()
        assert done.returncode == code, output
        return output

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def read(self, name):
        return (self.folder / name).read_bytes().decode()

    def edit(self, name, old, new):
        assert old in self.read(name)
        self.write(name, self.read(name).replace(old, new))

    def plug_in_a_gpu(self):
        """The simulator's libraries in the driver's place, so that testbed snapshots are made."""
        self.write("machine/machine.conf", "gpus 1")
        shutil.copy(BUILT / "examples/libsim.so", self.folder / "machine/libcuda.so.1")
        for name in ("libcuda.so", "libnvidia-ml.so.1"):
            (self.folder / "machine" / name).symlink_to("libcuda.so.1")
        self.env.update(LD_LIBRARY_PATH=str(self.folder / "machine"), CUDA_VISIBLE_DEVICES="0")


@pytest.fixture
def newcomer(tmp_path):
    return Shell(tmp_path)


@pytest.fixture
def shell(newcomer):
    """With the debug build on its PATH."""
    newcomer.prefer(BUILT, BUILT / "examples")
    return newcomer


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """A repository that has the working tree as its one commit."""
    shell = Shell(tmp_path_factory.mktemp("clone"))
    listed = f"git -C '{REPOSITORY}' ls-files -z --cached --others --exclude-standard"
    shell.run(f"{listed} | tar -C '{REPOSITORY}' --null --ignore-failed-read -cT - | tar -x")
    author = "-c user.name=test -c user.email=test@localhost"
    shell.run(f"git init -q && git add -A && git {author} commit -qm test")
    return shell.folder


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (REPOSITORY / page).read_text(), re.M | re.S)


def readme_block(*, having):
    [block] = [block for block in blocks("README.md", "sh") if having in block]
    return block


def readme_line(start):
    lines = "".join(blocks("README.md", "sh")).splitlines()
    [line] = [line for line in lines if line.startswith(start)]
    return line


@pytest.fixture(scope="session")
def environment(request, tmp_path_factory):
    """A virtual environment with the wheel, pytest and some of its plugins."""
    if ready := os.environ.get("VRAMGATE_TEST_VENV"):
        return Path(ready)
    shell = Shell(tmp_path_factory.mktemp("environment"))
    shell.env["URL"] = request.getfixturevalue("clone").as_uri()
    shell.run(f"{sys.executable} -m venv venv && . venv/bin/activate && {readme_line('pip ')}")
    shell.run("venv/bin/pip install pytest pytest-xdist pytest-rerunfailures pytest-random-order")
    return shell.folder / "venv"


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    """A folder for PYTHONPATH, with a stand-in for PyTorch."""
    shell = Shell(tmp_path_factory.mktemp("packages") / "site-packages")
    shutil.copytree(Path(__file__).with_name("stand_in"), shell.folder)
    shell.run(f"cp {BUILT}/examples/libc10.so {BUILT}/examples/libc10_cuda.so torch")
    for name, needs in [("cublas", ""), ("torch_cuda", "-L. -lcublas")]:
        flags = f"-shared -fPIC -Wl,-rpath,'$ORIGIN',-soname,lib{name}.so"
        shell.run(f"cd torch && cc {flags} -o lib{name}.so {name}.c {needs}")
    return shell.folder


@pytest.fixture
def project(newcomer, environment, packages):
    """With the wheel, the stand-in for PyTorch and a simulated GPU."""
    newcomer.prefer(environment / "bin")
    newcomer.plug_in_a_gpu()
    newcomer.env.update(PYTHONPATH=str(packages), COLUMNS="200")
    newcomer.env.pop("PYTEST_CURRENT_TEST")
    for role in ("AUTHOR", "COMMITTER"):
        newcomer.env.update({f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@localhost"})
    newcomer.write("pytest.ini", "[pytest]\n")
    newcomer.write(".gitignore", "machine\n__pycache__\n*.xml\n*.json\n")
    return newcomer
