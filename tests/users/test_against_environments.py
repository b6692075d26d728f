"""`--against` and Python's packages: the user's environments, and versions that the diff pins."""

import sys
import zipfile

import pytest

LIBRARY = "import torch\ndef build(): return torch.Tensor(%d)\n"
CASE = "processes: {p: {run: [%s, train.py]}}\n"
SETUP = "setup: [%s, install, -q, --no-index, --find-links, wheels, -r, requirements.txt]\n"
STATE = "find %s ! -type d -print0 | sort -z | xargs -0 cksum | cksum"


@pytest.fixture
def project(project):
    """With a library at version 1 in `.venv`. Version 2 takes more memory."""
    project.write("train.py", "import layers\nmodel = layers.build()\n")
    project.write("requirements.txt", "big-layers==1\nunused==1\n")
    (project.folder / "wheels").mkdir()
    for name, module in [("big_layers", "layers"), ("unused", "unused")]:
        for version in (1, 2):
            about = f"{name}-{version}.dist-info"
            files = {
                f"{module}/__init__.py": LIBRARY % (100 * version),
                f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
                f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            }
            files[f"{about}/RECORD"] = "".join(f"{file},,\n" for file in files)
            path = project.folder / f"wheels/{name}-{version}-py3-none-any.whl"
            with zipfile.ZipFile(path, "w") as wheel:
                for file, text in files.items():
                    wheel.writestr(file, text)
    project.run(f"{sys.executable} -m venv .venv && echo .venv >> .gitignore")
    project.env["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"
    project.run(".venv/bin/pip install --no-index --find-links wheels -r requirements.txt")
    project.run("git init -qb main")
    return project


def commit(project, case):
    project.write("cases/train.yaml", case)
    project.run("git add -A && git commit -qm next")


def test_a_changed_pin_is_inconclusive_only_for_a_package_that_took_memory(project):
    commit(project, CASE % ".venv/bin/python")
    project.edit("requirements.txt", "unused==1", "unused==2")
    project.run("vramgate run --against HEAD")
    project.edit("requirements.txt", "layers==1", "layers==2")
    project.run(".venv/bin/pip install --no-index --find-links wheels -r requirements.txt")
    output = project.run("vramgate run --against HEAD", 3)
    assert "requirements.txt no longer pins big_layers to 1" in output and "`setup`" in output
    commit(project, "setup: ['true']\n" + CASE % ".venv/bin/python")
    project.edit("requirements.txt", "layers==2", "layers==3")
    project.run("vramgate run --against HEAD", 3)


@pytest.mark.parametrize("folder", [".venv/bin/", ""], ids=["by path", "activated"])
def test_setup_installs_the_bases_packages_beside_the_users_environment(project, folder):
    if not folder:
        project.prefer(project.folder / ".venv/bin")
    commit(project, SETUP % f"{folder}pip" + CASE % f"{folder}python")
    project.edit("requirements.txt", "layers==1", "layers==2")
    project.run(".venv/bin/pip install --no-index --find-links wheels -r requirements.txt")
    # The present has no `setup` now, and so installs nothing back.
    project.write("cases/train.yaml", CASE % f"{folder}python")
    before = project.run(STATE % ".venv")
    output = project.run("vramgate run --against HEAD", 1)
    assert "100 MiB more at peak" in output
    assert "big-layers 2, was 1" in output and "in layers/__init__.py:2" in output
    assert project.run(STATE % ".venv") == before


def test_an_environment_in_another_projects_build_folder_is_used_where_it_is(
    project, tmp_path_factory
):
    build = tmp_path_factory.mktemp("build")
    project.run(f"{sys.executable} -m venv --without-pip {build}/venv")
    (build / "CMakeCache.txt").touch()
    project.write("layers.py", LIBRARY % 100)
    commit(project, "setup: ['true']\n" + CASE % f"{build}/venv/bin/python")
    project.write("layers.py", LIBRARY % 200)
    assert "100 MiB more at peak" in project.run("vramgate run --against HEAD", 1)
