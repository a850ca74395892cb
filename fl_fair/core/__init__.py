"""What every layer shares: errors, names, limits, notions and budgets."""
