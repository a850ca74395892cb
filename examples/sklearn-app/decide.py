"""What a branch does afterwards: it decides new applicants by the model and the rule.

Usage: python decide.py outputs/sklearn-app 0
"""

import sys
from pathlib import Path

import loans
import numpy as np

import fl_fair as ff

folder, branch = Path(sys.argv[1]), int(sys.argv[2])
model = loans.model_with(np.load(folder / "weights.npz").values())
rule = ff.BudgetClassifier.load(folder / "rule.json")

features, repaid, sex = loans.load(branch, "new")
scores = model.predict_proba(features)[:, 1]
fair = rule.predict(scores, sensitive_features=sex, clients=[f"branch {branch}"] * len(sex))
for name, approved in (("model", model.predict(features)), ("rule", fair)):
    women, men = (approved[sex == group].mean() for group in ("female", "male"))
    print(
        f"{name}: accuracy {(approved == repaid).mean():.1%}, approves {women:.1%} of women and "
        f"{men:.1%} of men, ratio {women / men:.2f}"
    )
