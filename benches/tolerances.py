"""Makes a gate of a peer's figures, with the tolerances that serve it best."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

from common import MIB

# In bytes, by the kind of figure and then by its device or site.
Figures = Mapping[str, Counter[str]]
# The kind of figure whose keys end in a tab and a line's text.
SITES = "by site"

# A rise must exceed both the size and the share. The widest come first, and win a tie.
TOLERANCES = {
    "ignored": (float("inf"), 0.0),
    "256 MiB or 30%": (256 * MIB, 0.3),
    "64 MiB or 10%": (64 * MIB, 0.1),
    "16 MiB or 2%": (16 * MIB, 0.02),
    "4 MiB or 0.5%": (4 * MIB, 0.005),
    "1 MiB": (MIB, 0.0),
    "exact": (0, 0.0),
}


@dataclass
class Comparison:
    baseline: Figures
    now: Figures
    is_fault: bool

    def rises(self, kind: str) -> Counter[str]:
        return self.now.get(kind, Counter()) - self.baseline.get(kind, Counter())

    def exceeds(self, kind: str, tolerance: str) -> bool:
        size, share = TOLERANCES[tolerance]
        was = self.baseline.get(kind, Counter())
        return any(rise > max(size, share * was[key]) for key, rise in self.rises(kind).items())

    def alarms(self, setting: dict[str, str]) -> bool:
        return any(self.exceeds(kind, tolerance) for kind, tolerance in setting.items())

    def first_line(self) -> str | None:
        """The text of the site that rose most."""
        return next((key.split("\t")[-1] for key, _ in self.rises(SITES).most_common()), None)


def best_setting(comparisons: list[Comparison]) -> dict[str, str]:
    """A tolerance for each kind of figure, for the most faults caught less false alarms."""
    kinds = sorted({kind for comparison in comparisons for kind in comparison.now})
    settings = (
        dict(zip(kinds, tolerances, strict=True))
        for tolerances in product(TOLERANCES, repeat=len(kinds))
    )

    def merit(setting: dict[str, str]) -> tuple[int, int]:
        alarms = Counter(each.is_fault for each in comparisons if each.alarms(setting))
        return alarms[True] - alarms[False], -alarms[False]

    return max(settings, key=merit)
