"""The runner's socket for marks."""

from __future__ import annotations

import os

# Suites that forbid the network patch `socket.socket`. They cannot patch this one.
from _socket import AF_UNIX, socket
from contextlib import closing


def ask(line: str) -> str | None:
    """Returns the runner's answer, or None outside a run."""
    path = os.environ.get("VRAMGATE_MARK")
    return exchange(path, line) if path else None


def exchange(path: str, line: str) -> str | None:
    with closing(socket(AF_UNIX)) as runner:
        runner.settimeout(None)
        try:
            runner.connect(path)
        except (FileNotFoundError, ConnectionRefusedError):
            # The run is over, and a check that needed this was inconclusive.
            return None
        # A line break would make two messages of it.
        runner.sendall((line.replace("\n", "\\n") + "\n").encode(errors="backslashreplace"))
        answer = b""
        while not answer.endswith(b"\n") and (more := runner.recv(1 << 16)):
            answer += more
        return answer.decode().strip()
