"""Makes a virtual environment that adds to the running one, and never writes to it.

pip and uv leave a package alone if it is outside the environment that they install into.
"""

import os
import re
import site
import sys
import sysconfig
import venv
from pathlib import Path

LAYER, BELOW = Path(sys.argv[1]), Path(sys.prefix)
LARGEST_SCRIPT = 1 << 20


def lend_packages() -> None:
    sites = site.getsitepackages()
    settings = BELOW / "pyvenv.cfg"
    if not settings.exists() or "packages = true" in settings.read_text():
        sites.insert(0, site.getusersitepackages())
        sites += site.getsitepackages([sys.base_prefix])
    lines = [f"import site; site.addsitedir({folder!a})\n" for folder in dict.fromkeys(sites)]
    [own] = LAYER.glob("lib/python*/site-packages")
    # These files are read in order of their names, and the layer's own packages must come first.
    (own / "zzz_vramgate.pth").write_text("".join(lines))


def lend_command(command: Path) -> None:
    """A script names its Python, and would otherwise run in the environment below."""
    copy = LAYER / "bin" / command.name
    if os.path.lexists(copy) or not command.is_file() or not os.access(command, os.R_OK):
        return
    script = command.read_bytes() if command.stat().st_size < LARGEST_SCRIPT else b""
    python = re.escape(os.fsencode(Path(sys.executable).with_name("python"))) + rb"[\d.]*"
    ours = os.fsencode(LAYER / "bin/python")
    if script.startswith(b"#!") and re.search(python, script):
        copy.write_bytes(re.sub(python, lambda _: ours, script))
        copy.chmod(0o755)
    elif (BELOW / "pyvenv.cfg").exists() or (BELOW / "conda-meta").exists():
        copy.symlink_to(command)


venv.create(LAYER, symlinks=True)
lend_packages()
for folder in map(Path, (sysconfig.get_path("scripts"), os.path.dirname(sys.executable))):
    for command in folder.glob("*"):
        lend_command(command)
