"""The runner's socket for marks."""

from __future__ import annotations

import os
import socket


def ask(line: str) -> str | None:
    """Returns the runner's answer, or None outside a run."""
    path = os.environ.get("VRAMGATE_MARK")
    return exchange(path, line) if path else None


def exchange(path: str, line: str) -> str | None:
    with socket.socket(socket.AF_UNIX) as runner:
        runner.settimeout(None)
        try:
            runner.connect(path)
        except (FileNotFoundError, ConnectionRefusedError):
            # The run is over, and a check that needed this was inconclusive.
            return None
        # A line break would make two messages of it.
        runner.sendall((line.replace("\n", "\\n") + "\n").encode(errors="backslashreplace"))
        with runner.makefile(encoding="utf-8") as answers:
            return answers.readline().strip()
