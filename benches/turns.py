"""Times programs in turns, so that a change in the machine's speed hits them all alike."""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeVar

T = TypeVar("T")


class Resident:
    """A program that prints `ready`, and then answers each line with the seconds of some work.

    It is stopped between turns, with whatever watches it.
    """

    def __init__(self, command: list[str]) -> None:
        self.errors = tempfile.TemporaryFile("w+")
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self.errors, text=True, process_group=0
        )

    def answer(self) -> str:
        assert self.process.stdout
        line: str = self.process.stdout.readline() or self.fail()
        os.killpg(self.process.pid, signal.SIGSTOP)
        return line

    def work(self) -> float:
        os.killpg(self.process.pid, signal.SIGCONT)
        print(file=self.process.stdin, flush=True)
        return float(self.answer().split()[-1])

    def dismiss(self) -> None:
        assert self.process.stdin
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGCONT)
        self.process.stdin.close()

    def fail(self) -> str:
        self.errors.seek(0)
        sys.exit(f"{self.process.args!r} failed:\n{self.errors.read()}")


@contextmanager
def residents(commands: list[list[str]]) -> Iterator[list[Resident]]:
    with ExitStack() as stack:
        started = [Resident(command) for command in commands]
        for resident in started:
            stack.callback(resident.process.wait)
        for resident in started:
            stack.callback(resident.dismiss)
        for resident in started:
            resident.answer()
        yield started
    for resident in started:
        if resident.process.returncode != 0:
            resident.fail()


def rotated(items: Sequence[T], turn: int) -> list[T]:
    """Each turn starts with another of them."""
    first = turn % len(items)
    return [*items[first:], *items[:first]]


def take_turns(started: list[Resident], turns: int, seconds: list[list[float]]) -> None:
    for turn in range(turns):
        for index in rotated(range(len(started)), turn):
            seconds[index].append(started[index].work())


def ratio(seconds: list[float], base: list[float]) -> str:
    """The median of the turns' ratios, their quartiles and their number."""
    ratios = [a / b for a, b in zip(seconds, base, strict=True)]
    low, median, high = statistics.quantiles(ratios, method="inclusive")
    return f"{median:.3f} ({low:.2f} to {high:.2f}; {len(ratios)})"
