"""A set of runs side by side: one table, and its figures."""
