"""Tests and guarantees on Diabetes 130, whose patients have several stays each.

python -m benchmarks.people diabetic_data.csv [--trials 400] [--samples 60]

A model flags the tenth of the stays that are likeliest to end in a readmission. For the tests, each
patient gets a random group. For the guarantee, the patients are the population, and each sample
draws half as many of them. Each is run by rows, and then by person.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GroupKFold, cross_val_predict

import fl_fair as ff

INPUTS = "number_|num_|time_in_hospital|discharge_disposition_id|admission_type_id"
GAPS = (0.06, 0.15)


def stays(path):
    frame = pd.read_csv(path, low_memory=False)
    readmitted, patients = frame["readmitted"] == "<30", pd.factorize(frame["patient_nbr"])[0]
    model = HistGradientBoostingClassifier(max_iter=40, max_depth=4, random_state=0)
    inputs, folds = frame.filter(regex=INPUTS), GroupKFold(2)
    risk = cross_val_predict(
        model, inputs, readmitted, groups=patients, cv=folds, method="predict_proba"
    )[:, 1]
    # The few children join the next age, so that the group of 20 to 30 is the least certain.
    ages = frame["age"].replace(["[0-10)", "[10-20)"], "[30-40)")
    rows = pd.DataFrame({"patient": patients, "age": ages, "y": readmitted.astype(int)})
    return rows.assign(risk=risk, flagged=(risk >= np.quantile(risk, 0.9)).astype(int))


def print_tests(rows, trials):
    rng, found = np.random.default_rng(0), []
    for trial in range(trials):
        groups = rng.integers(2, size=rows["patient"].max() + 1)[rows["patient"]]
        for persons in (None, rows["patient"]):
            counts = ff.Counts.from_predictions(
                None, rows["flagged"], sensitive_features=groups, persons=persons, pos_label=0
            )
            result = ff.audit(counts, seed=trial)
            gap = result.intervals["global_gap"]
            found.append([persons is not None, result.global_p_value <= 0.05, gap.low == 0])
    shares = pd.DataFrame(found, columns=["by person", "false alarms", "gap covered"])
    print(shares.groupby("by person").mean().to_string(float_format="{:.1%}".format))


def print_guarantees(rows, samples):
    rng, found = np.random.default_rng(0), []
    size = rows["patient"].max() + 1
    for _ in range(samples):
        drawn = pd.DataFrame({"patient": rng.integers(size, size=size // 2)})
        sample = drawn.reset_index(names="person").merge(rows)
        for gap in GAPS:
            for persons in (None, sample["person"]):
                fair = ff.BudgetClassifier(
                    unit="gap", global_budget=gap, local_budget=None, volume=0.1, pos_label=1
                )
                fair.set_params(deterministic=False)
                fair.fit(
                    sample["risk"], sample["y"], sensitive_features=sample["age"], persons=persons
                )
                chances = fair.predict_proba(rows["risk"], sensitive_features=rows["age"])[:, 1]
                held = np.ptp(pd.Series(chances).groupby(rows["age"]).mean()) <= gap
                found.append([gap, persons is not None, fair.rule_.confidence or 0, held])
    frame = pd.DataFrame(found, columns=["gap", "by person", "stated", "held"])
    frame["guaranteed"] = frame["stated"] >= 0.95
    frame["held if guaranteed"] = frame["held"].astype(float).where(frame["guaranteed"])
    print(frame.groupby(["gap", "by person"]).mean().to_string(float_format="{:.0%}".format))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--samples", type=int, default=60)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ff.FlFairWarning)
    rows = stays(arguments.path)
    print_tests(rows, arguments.trials)
    print_guarantees(rows, arguments.samples)


if __name__ == "__main__":
    main()
