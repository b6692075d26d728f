"""Succeeds if a package is installed, in the version given if one is. Importing takes seconds."""

import sys
from importlib.metadata import version

installed = version(sys.argv[1]).split(".")
wanted = sys.argv[2].split(".") if sys.argv[2:] else []
sys.exit(installed[: len(wanted)] != wanted)
