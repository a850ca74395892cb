"""Sampling noise: floors and p-values from shuffled tables, and intervals."""

from fl_fair.analysis.noise.significance import p_values

__all__ = ["p_values"]
