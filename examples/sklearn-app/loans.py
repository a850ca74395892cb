"""A scikit-learn model of made-up loans. Nothing here knows of fl-fair."""

import numpy as np
from sklearn.linear_model import SGDClassifier

FEATURES = 2
SPLITS = ("train", "validation", "new")


def load(branch, split):
    """A branch's features, labels and groups. Women earn less, and more so at every other one."""
    generator = np.random.default_rng([branch, SPLITS.index(split)])
    sex = generator.choice(["female", "male"], size=5000)
    income = generator.normal((sex == "male") * (0.6 + 0.5 * (branch % 2)))
    debt = generator.normal(size=len(sex))
    repaid = income - debt + generator.normal(size=len(sex)) > 0
    return np.column_stack([income, debt]), repaid.astype(int), sex


def initial_weights():
    return [np.zeros((1, FEATURES)), np.zeros(1)]


def model_with(weights):
    model = SGDClassifier("log_loss", learning_rate="constant", eta0=0.002, random_state=0)
    model.coef_, model.intercept_ = (array.copy() for array in weights)
    model.classes_ = np.array([0, 1])
    return model
