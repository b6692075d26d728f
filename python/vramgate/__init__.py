"""Marks for programs that vramgate gates."""

import os
import socket

__all__ = ["mark"]


def mark(name: str) -> None:
    """Has every device measured now, under this name. Outside a run it does nothing.

    It does not wait for the GPU. Raises ValueError if the run refuses the name.
    """
    path = os.environ.get("VRAMGATE_MARK")
    if not path:
        return
    # A line break would make two marks of it. The runner refuses the escaped name.
    line = name.replace("\n", "\\n") + "\n"
    with socket.socket(socket.AF_UNIX) as runner:
        runner.settimeout(None)
        try:
            runner.connect(path)
        except (FileNotFoundError, ConnectionRefusedError):
            # The run is over, and a check that needed this mark was inconclusive.
            return
        runner.sendall(line.encode(errors="backslashreplace"))
        with runner.makefile(encoding="utf-8") as answers:
            answer = answers.readline().strip()
    if answer.startswith("error: "):
        raise ValueError(f"mark {name!r} was refused: {answer.removeprefix('error: ')}")
