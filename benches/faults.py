"""Which of the catalogue's faults each tool can tell from its remedy.

vramgate starts the processes for every tool, since nothing else puts two devices on one GPU.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from common import REPOSITORY, print_table
from tools import PASSIVE, PEERS, SANITIZER, Seen, Tool

KINDS = sorted(path.name for path in (REPOSITORY / "cases/catalogue").iterdir())
VARIANTS = ["faulty", "remedied"]


@dataclass
class Run:
    verdict: str
    seen: dict[Tool, Seen]


def run(kind: str, variant: str, tools: list[Tool]) -> Run:
    """Runs a case as a user would have it: with its check expected to hold, and no snapshot."""
    with tempfile.TemporaryDirectory() as scratch:
        root, name = Path(scratch), f"catalogue/{kind}/{variant}"
        shutil.copytree(REPOSITORY / "cases", root / "cases")
        case = root / f"cases/{name}.yaml"
        case.write_text(case.read_text().replace("expect_failure:", "expect:"))
        folders = {tool: Path(tempfile.mkdtemp(dir=root)) for tool in tools}
        command = [word for tool, folder in folders.items() for word in tool.prefix(folder)]
        command += ["vramgate", "run", name, "--update", "--json", "report.json"]
        # Its own TMPDIR gives it its own lock on the GPU.
        env = {**os.environ, "TMPDIR": scratch}
        ran = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
        if not (root / "report.json").exists():
            sys.exit(ran.stdout + ran.stderr)
        (report,) = json.loads((root / "report.json").read_text())["scenarios"]
        crashed = any(finding["check"] == "exit" for finding in report["findings"])
        if crashed or report["verdict"] not in ("passed", "failed"):
            sys.exit(ran.stdout + ran.stderr)
        return Run(report["verdict"], {tool: tool.read(at) for tool, at in folders.items()})


def telling_figure(faulty: list[Seen], remedied: list[Seen]) -> str | None:
    """A figure that is higher in every faulty run than in any remedied one."""
    for name in faulty[0].figures:
        least = min(seen.figures[name] for seen in faulty)
        if least > max(seen.figures[name] for seen in remedied):
            return name
    return None


def faults(options: argparse.Namespace) -> None:
    cases = [(kind, variant) for kind in KINDS for variant in VARIANTS]
    runs: dict[tuple[str, str], list[Run]] = {case: [] for case in cases}
    # The sanitizer enlarges contexts, so it runs apart. Its figures do not depend on timing.
    for tools in [*[PASSIVE] * options.rounds, [SANITIZER]]:
        with ThreadPoolExecutor(options.jobs) as pool:
            for case, future in [(case, pool.submit(run, *case, tools)) for case in cases]:
                runs[case].append(future.result())
    rows = []
    for kind in KINDS:
        faulty, remedied = (runs[kind, variant] for variant in VARIANTS)
        verdicts = [{run.verdict for run in runs[:-1]} for runs in (faulty, remedied)]
        row = [kind, "verdict" if verdicts == [{"failed"}, {"passed"}] else "no"]
        for tool in PEERS:
            seen = ([run.seen[tool] for run in of if tool in run.seen] for of in (faulty, remedied))
            row.append(telling_figure(*seen) or "no")
        rows.append(row)
    columns = list(zip(*rows, strict=True))[1:]
    totals = [f"{len(KINDS) - column.count('no')} of {len(KINDS)}" for column in columns]
    print_table(
        ["told apart by", "vramgate", *(tool.name for tool in PEERS)], [*rows, ["all", *totals]]
    )
