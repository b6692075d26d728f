"""Imports a library, and computes next to nothing."""

from constants import EULER

assert abs(float(EULER) - 2.718) < 0.001
