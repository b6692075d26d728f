"""Succeeds if PyTorch is installed, in the version given if one is. Importing it takes seconds."""

import sys
from importlib.metadata import version

installed = version("torch").split(".")
wanted = sys.argv[1].split(".") if sys.argv[1:] else []
sys.exit(installed[: len(wanted)] != wanted)
