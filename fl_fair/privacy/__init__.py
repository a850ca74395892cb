"""Differential privacy for a run: what it can cover, how its budget is split, and the ledger."""
