"""Sampling noise: floors and p-values from shuffled tables, and intervals."""
