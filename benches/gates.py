"""Each tool as a gate: what it makes of faults and of harmless changes, from one recorded baseline.

vramgate starts the processes for every tool, since nothing else puts two devices on one GPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import print_table
from tolerances import Comparison, Figures, best_setting
from tools import PASSIVE
from workloads import WORKLOADS, Change, Program

# vramgate's checks that need no word in a scenario.
ALWAYS_ON = {"snapshot", "released"}


@dataclass
class Run:
    # The check of each of vramgate's failures, and the text of the first line that it names.
    failures: list[tuple[str, str | None]]
    snapshots: dict[str, str]
    figures: dict[str, Figures]


@dataclass
class Trial:
    program: str
    change: Change
    baseline: Run
    now: Run


@dataclass
class Verdict:
    alarm: bool
    first_line: str | None


def first_line(finding: dict[str, Any], files: dict[str, str]) -> str | None:
    places = [place for cause in finding["causes"][:1] for place in cause["places"][:1]]
    for place in places:
        file, _, rest = place.split()[0].partition(":")
        if file in files and rest:
            return files[file].splitlines()[int(rest.split(":")[0]) - 1]
    return None


def run(files: dict[str, str], *flags: str) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        folders = {tool: Path(tempfile.mkdtemp(dir=root)) for tool in PASSIVE}
        command = [word for tool, folder in folders.items() for word in tool.prefix(folder)]
        command += ["vramgate", "run", "--json", "report.json", *flags]
        # Its own TMPDIR gives it its own lock on the GPU, and JAX must leave room for other runs.
        env = {**os.environ, "TMPDIR": scratch, "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.1"}
        ran = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
        if ran.returncode not in (0, 1):
            sys.exit(ran.stdout + ran.stderr)
        (report,) = json.loads((root / "report.json").read_text())["scenarios"]
        failures = [finding for finding in report["findings"] if not finding["expected"]]
        if report["skipped"] or any(finding["check"] == "exit" for finding in failures):
            sys.exit(ran.stdout + ran.stderr)
        return Run(
            [(finding["check"], first_line(finding, files)) for finding in failures],
            {str(path.relative_to(root)): path.read_text() for path in root.rglob("*.snap")},
            {tool.name: tool.read(at).figures for tool, at in folders.items()},
        )


def try_changes(programs: list[Program], jobs: int) -> list[Trial]:
    with ThreadPoolExecutor(jobs) as pool:
        baselines = [pool.submit(run, it.files, "--update") for it in programs]

        def attempt(index: int, change: Change) -> Trial:
            program, baseline = programs[index], baselines[index].result()
            if baseline.failures:
                sys.exit(f"the baseline of {program.name} fails: {baseline.failures}")
            files = program.files | baseline.snapshots | change.files
            return Trial(program.name, change, baseline, run(files))

        trials = [
            pool.submit(attempt, index, change)
            for index, program in enumerate(programs)
            for change in program.changes
        ]
        return [trial.result() for trial in trials]


def vramgates_verdict(trial: Trial, with_checks: bool) -> Verdict:
    lines = [line for check, line in trial.now.failures if with_checks or check in ALWAYS_ON]
    return Verdict(bool(lines), next(filter(None, lines), None))


def peers_verdicts(peer: str, trials: list[Trial]) -> list[Verdict]:
    comparisons = [
        Comparison(it.baseline.figures[peer], it.now.figures[peer], bool(it.change.culprit))
        for it in trials
    ]
    setting = best_setting(comparisons)
    print(f"{peer}: {setting}")
    return [Verdict(each.alarms(setting), each.first_line()) for each in comparisons]


def grade(change: Change, verdict: Verdict) -> str:
    if not change.culprit:
        return "false alarm" if verdict.alarm else "passed"
    if not verdict.alarm:
        return "missed"
    if not verdict.first_line:
        return "no line"
    return "right line" if change.culprit in verdict.first_line else "wrong line"


def totals(grades: list[str]) -> list[str]:
    harmless = grades.count("passed") + grades.count("false alarm")
    faults = len(grades) - harmless
    return [
        f"{faults - grades.count('missed')} of {faults}",
        f"{grades.count('false alarm')} of {harmless}",
        *(str(grades.count(line)) for line in ("right line", "wrong line")),
    ]


def print_grades(trials: list[Trial]) -> None:
    verdicts = {
        "vramgate, with the case's check": [vramgates_verdict(it, True) for it in trials],
        "vramgate, snapshot alone": [vramgates_verdict(it, False) for it in trials],
        **{peer: peers_verdicts(peer, trials) for peer in trials[0].now.figures},
    }
    grades = {
        tool: [grade(it.change, verdict) for it, verdict in zip(trials, own, strict=True)]
        for tool, own in verdicts.items()
    }
    rows = zip((f"{it.program}: {it.change.name}" for it in trials), *grades.values(), strict=True)
    print_table(["change", *grades], (list(row) for row in rows if set(row[1:]) != {"passed"}))
    print_table(
        ["tool", "faults caught", "false alarms", "first line right", "wrong"],
        ([tool, *totals(own)] for tool, own in grades.items()),
    )


def gates(options: argparse.Namespace) -> None:
    programs = [program for workload in WORKLOADS.values() for program in workload]
    trials = try_changes(programs, options.jobs)
    for name, workload in WORKLOADS.items():
        print(f"\n## {name}\n")
        print_grades([it for it in trials if it.program in [program.name for program in workload]])
