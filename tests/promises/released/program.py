"""A program for the release at commit c9208bb, which printed `output.json`. Never edit it."""

import contextlib
import io
import json

import numpy as np
import pandas as pd

import fl_fair as ff
from fl_fair.cli.main import main


def command(line):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(line.split()) == 0, line
    return output.getvalue()


def pick(plain, keys):
    return {key: plain[key] for key in keys.split()}


FIGURES = "accuracy global_disparity local_disparity unique redundant masked global_gap"
draw = np.random.RandomState(0)
sex, site = draw.choice(["f", "m"], 3000), draw.choice(["a", "b", "c"], 3000)
score = draw.beta(2 + (sex == "m") * (site != "c"), 2)
y = (draw.rand(3000) < score).astype(int)
pd.DataFrame({"y": y, "score": score, "sex": sex, "site": site}).to_csv("rows.csv", index=False)

counts = ff.Counts.from_predictions(y, score > 0.5, sensitive_features=sex, clients=site)
audit = ff.audit(ff.Counts.from_dict(counts.to_dict()), notion="equalized_odds", seed=1)
gaps = {"unit": "gap", "global_budget": 0.02, "local_budget": 0.05}
fair = ff.BudgetClassifier(bins=16, **gaps).fit(score, y, sensitive_features=sex, clients=site)
fair.save("rule.json")
chances = ff.BudgetClassifier.load("rule.json").predict_proba(
    score, sensitive_features=sex, clients=site
)
columns = "--label y --score score --threshold 0.5 --sensitive sex --client site"
command(f"count rows.csv {columns} -o counts.json")
audited = json.loads(command("audit counts.json --json --worst-client --local-budget 0.01"))
command(
    "run data=table data.path=rows.csv data.label=y data.sensitive=sex data.exclude=[site] "
    "model=logistic rounds=2 strategy=fairfed reweighing=local postprocess=budget "
    "training.learning_rate=0.05 output_dir=run"
)
run = ff.load_run("run")
predicted = pd.read_csv(io.StringIO(command("predict run rows.csv --no-rule")))

results = {
    "counts": counts.array.tolist(),
    "decompose": pick(ff.decompose(counts).to_dict(), "unique redundant masked"),
    "audit": pick(audit.to_dict(), f"{FIGURES} global_p_value dominant_part"),
    "checks": {side: check.status for side, check in audit.checks.items()},
    "bound": [ff.bound(counts, family=name, **gaps).accuracy for name in ("any", "derived")],
    "frontier": ff.frontier(counts, size=2)["accuracy"].tolist(),
    "rule": float(chances[np.arange(len(y)), y].mean()),
    "audit of files": pick(audited, f"{FIGURES} rows worst_client_gap selection_rate_ratio"),
    "run": pick(run.summary, f"{FIGURES} status"),
    "rounds": run.rounds["accuracy"].tolist(),
    "fitted on": int(run.postprocessing.score_counts.array.sum()),
    "predict": [list(predicted), float(predicted["score"].mean())],
}
print(json.dumps(results, indent=1))
