"""Makes Python import the revision of `--against` where it would import the working tree.

vramgate puts this first on PYTHONPATH, as `sitecustomize`.
"""

from __future__ import annotations

import csv
import importlib.util
import json
import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec as Spec
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote

TREES = json.loads(Path(os.environ["VRAMGATE_BASE"]).read_text())
PRESENT, BASE, MIRROR = (Path(TREES[name]) for name in ("present", "base", "mirror"))


def is_installed(path: Path) -> bool:
    return "site-packages" in path.parts or "dist-packages" in path.parts


def installed_from_the_project(site: Path) -> Iterator[Path]:
    """The files that pip or uv put there from the working tree, by their own records."""
    for origin in site.glob("*.dist-info/direct_url.json"):
        source = Path(unquote(json.loads(origin.read_bytes())["url"]).removeprefix("file://"))
        record = origin.with_name("RECORD")
        if source.is_absolute() and source.resolve().is_relative_to(PRESENT) and record.exists():
            rows = csv.reader(record.read_text(encoding="utf-8").splitlines())
            yield from (Path(row[0]) for row in rows if row)


OWN_FILES = {
    site.resolve(): set(installed_from_the_project(site))
    for site in filter(is_installed, map(Path, sys.path))
}
CHANGED_NAMES = {Path(file).name for file, _ in TREES["changed"]}


def installed_copies() -> Iterator[tuple[Path, Path]]:
    """Each package that was installed from changed code, and its place in the base."""
    for site, own_files in OWN_FILES.items():
        own_packages = {file.parts[0] for file in own_files if file.suffix == ".py"}
        for file, checksum in TREES["changed"]:
            parts = Path(file).parts
            for start, name in enumerate(parts):
                copy, package = site.joinpath(*parts[start:]), Path(*parts[: start + 1])
                is_the_same = copy.is_file() and zlib.crc32(copy.read_bytes()) == checksum
                if is_the_same or name in own_packages and is_source_of(site / name, package):
                    yield site / name, BASE / package
                    break


def is_source_of(installed: Path, package: Path) -> bool:
    """The name is not enough: a project's outer folder, or that of its tests, may have it too."""
    if not installed.is_dir():
        return True
    modules = [module.name for module in installed.glob("*.py")]
    found = sum((PRESENT / package / name).exists() for name in modules)
    return 2 * found >= len(modules) > 0


COPIES = dict(installed_copies())


def in_base(location: str) -> str:
    path = Path(location).resolve()
    for copy, counterpart in COPIES.items():
        if path.is_relative_to(copy):
            return str(counterpart / path.relative_to(copy))
    # An environment inside the working tree is no part of the project.
    is_elsewhere = is_installed(path) or path.is_relative_to(MIRROR)
    is_pythons = PRESENT in Path(sys.base_prefix).parents and path.is_relative_to(sys.base_prefix)
    if is_elsewhere or is_pythons or not path.is_relative_to(PRESENT):
        return location
    return str(BASE / path.relative_to(PRESENT))


def may_be_the_present_code(file: Path) -> bool:
    """For an installed file that has no known place in the base."""
    is_own = any(
        file.is_relative_to(site) and file.relative_to(site) in own_files
        for site, own_files in OWN_FILES.items()
        if own_files
    )
    is_stale = TREES["binaries_are_stale"] and file.suffix == ".so"
    return is_own and (is_stale or file.name in CHANGED_NAMES)


def redirected(spec: Spec | None) -> Spec | None:
    if spec is None or spec.origin is None or not spec.has_location:
        return spec
    file, origin = Path(spec.origin).resolve(), in_base(spec.origin)
    if origin != spec.origin and os.path.exists(origin):
        ours = importlib.util.spec_from_file_location(spec.name, origin)
        if ours and ours.submodule_search_locations and is_installed(file):
            # What the installer generated, such as `_version.py`, is only there.
            ours.submodule_search_locations.append(str(file.parent))
        return ours
    if origin != spec.origin and (PRESENT / Path(origin).relative_to(BASE)).exists():
        raise ModuleNotFoundError(f"the base revision has no module {spec.name!r}", name=spec.name)
    if may_be_the_present_code(file):
        Path(TREES["unreplaced"]).write_text(str(file))
    return spec


class BaseFinder:
    """An editable install may find its modules by a finder of its own, and not by `sys.path`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> Spec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                return spec if finder is PathFinder else redirected(spec)
        return None


def redirect_the_path_finder() -> None:
    """pytest asks it directly for the modules that it rewrites, and not through `sys.meta_path`."""
    find = PathFinder.find_spec

    def find_spec(
        _: type, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> Spec | None:
        return redirected(find(name, path, target))

    PathFinder.find_spec = classmethod(find_spec)  # type: ignore[method-assign, assignment]


def run_the_sitecustomize_that_this_one_hides() -> None:
    spec = PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.path[:] = [in_base(entry) for entry in sys.path if entry != os.path.dirname(__file__)]
sys.meta_path.insert(0, BaseFinder())
redirect_the_path_finder()
run_the_sitecustomize_that_this_one_hides()
