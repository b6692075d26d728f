import os
import shutil
import sys

import pytest

WHEEL = os.environ.get("VRAMGATE_TEST_WHEEL")
SCRIPT = """import torch, vramgate
model = torch.nn.Linear(1000, 1000).cuda()
vramgate.mark("loaded")
model(torch.ones(BATCH, 1000, device="cuda")).sum().backward()
"""


@pytest.mark.skipif(not WHEEL, reason="VRAMGATE_TEST_WHEEL names no wheel")
def test_the_wheel_gates_a_pytorch_script(project):
    project.call(sys.executable, "-m", "venv", "venv")
    project.call("venv/bin/pip", "install", "--no-index", WHEEL)
    # The fresh environment borrows PyTorch, which is too large to install for a test.
    [packages] = project.root.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(p for p in sys.path if "site-packages" in p))
    project.env["PATH"] = f"{project.root}/venv/bin:{project.env['PATH']}"

    assert "one costs" in project.call("vramgate", "doctor")
    project.write("train.py", SCRIPT.replace("BATCH", "64"))
    project.call("vramgate", "watch", "--save", "train", "--", "python", "train.py")
    project.write("train.py", SCRIPT.replace("BATCH", "64000"))
    assert "--> train.py:4" in project.call("vramgate", "run", code=1)
    shutil.copytree(project.root / "snapshots", project.root / "artifact")
    project.call("vramgate", "accept", "--from", "artifact")
    project.call("vramgate", "run", "--strict")
