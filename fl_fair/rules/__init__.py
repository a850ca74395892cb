"""From scores to decisions: fitting a rule, applying it, its file, and `BudgetClassifier`."""
