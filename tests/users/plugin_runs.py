"""Runs `pytest --vramgate`, and reads what it leaves."""

import re

from junitparser import JUnitXml

SNAPSHOT = "snapshots/pytest/test_model.py@vramgate-simulator.snap"


def gate(project, flags="", code=0):
    """The output, and the message of each test that failed."""
    output = project.run(f"pytest --vramgate --strict-markers --junitxml out.xml {flags}", code)
    cases = [case for group in JUnitXml.fromfile(project.folder / "out.xml") for case in group]
    failed = [case for case in cases if not (case.is_passed or case.is_skipped)]
    return output, {case.name: case.result[0].text for case in failed}


def figures(project):
    lines = [line.split(" || ") for line in project.read(SNAPSHOT).splitlines() if "||" in line]
    return {name: [int(n) for n in re.findall(r"\d+", sizes)] for name, sizes, *_ in lines}
