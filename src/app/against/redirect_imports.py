"""Makes Python import the revision of `--against` where it would import the working tree.

vramgate puts this first on PYTHONPATH, as `sitecustomize`.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import json
import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

TREES = json.loads(Path(os.environ["VRAMGATE_BASE"]).read_text())
PRESENT, BASE = Path(TREES["present"]), Path(TREES["base"])


def is_installed(path: Path) -> bool:
    return "site-packages" in path.parts or "dist-packages" in path.parts


def installed_copies() -> Iterator[tuple[Path, Path]]:
    """Each package that was installed from the present code, and its place in the base."""
    for site in filter(is_installed, map(Path, sys.path)):
        for file, checksum in TREES["changed"]:
            parts = Path(file).parts
            for start in range(len(parts)):
                copy = site.joinpath(*parts[start:])
                if copy.is_file() and zlib.crc32(copy.read_bytes()) == checksum:
                    yield site.resolve() / parts[start], BASE.joinpath(*parts[: start + 1])


COPIES = dict(installed_copies())


def in_base(location: str) -> str:
    path = Path(location).resolve()
    for copy, counterpart in COPIES.items():
        if path.is_relative_to(copy):
            return str(counterpart / path.relative_to(copy))
    # An environment inside the working tree is no part of the project.
    is_elsewhere = is_installed(path) or path.is_relative_to(BASE)
    is_pythons = PRESENT in Path(sys.base_prefix).parents and path.is_relative_to(sys.base_prefix)
    if is_elsewhere or is_pythons or not path.is_relative_to(PRESENT):
        return location
    return str(BASE / path.relative_to(PRESENT))


class BaseFinder:
    """An editable install may find its modules by a finder of its own, and not by `sys.path`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        finders = (finder for finder in later if hasattr(finder, "find_spec"))
        spec = next(
            filter(None, (finder.find_spec(name, path, target) for finder in finders)), None
        )
        if spec is None or spec.origin is None or not spec.has_location:
            return spec
        origin = in_base(spec.origin)
        if origin == spec.origin:
            return spec
        if not os.path.exists(origin):
            raise ModuleNotFoundError(f"the base revision has no module {name!r}", name=name)
        return importlib.util.spec_from_file_location(name, origin)


def run_the_sitecustomize_that_this_one_hides() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.path[:] = [in_base(entry) for entry in sys.path if entry != os.path.dirname(__file__)]
sys.meta_path.insert(0, BaseFinder())
run_the_sitecustomize_that_this_one_hides()
