"""A logistic regression on made-up loans. Nothing here knows of fl-fair."""

import numpy as np

FEATURES = 3


def load(branch, split):
    """A branch's features, labels and groups. Every other branch favours the other group."""
    generator = np.random.default_rng([branch, split == "test"])
    groups = generator.choice(["female", "male"], size=2000)
    favoured = groups == ("female" if branch % 2 else "male")
    income, debt = generator.normal(favoured - 0.5), generator.normal(size=len(groups))
    repaid = income - debt + generator.normal(size=len(groups)) > 0
    return np.column_stack([income, debt, np.ones(len(groups))]), repaid.astype(int), groups


def fit(weights, features, labels):
    for _ in range(20):
        errors = 1 / (1 + np.exp(-features @ weights)) - labels
        weights = weights - 0.5 * features.T @ errors / len(labels)
    return weights


def predict(weights, features):
    return (features @ weights > 0).astype(int)
