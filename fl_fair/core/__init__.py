"""What every layer shares: errors, names, limits, notions, budgets, settings and `Counts`."""
