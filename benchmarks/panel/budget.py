"""strategy=budget with its defaults on the panel's federations, judged on the test rows.

Both budgets are 0.001 bits, unless a case says otherwise. A seed is *within* if both figures are at
most twice their budgets, net of the noise floor, and its model has learnt. It is *silent* if it is
not within and the run does not say so first.
"""

from typing import Any

import numpy as np

from benchmarks.panel.cases import Case, Folders, iid
from benchmarks.panel.trial import trial

BLIND = "data.use_sensitive=false"
GAPS = "bound.unit=gap bound.global_budget=0.05 bound.local_budget=0.05"
CERTIFIED = "bound.confidence=0.95 bound.global_budget=0.002 bound.local_budget=0.002"
MORE_CASES = (
    Case("Adult, blind, no margin", "adult", f"{iid(2)} {BLIND} strategy.margin=0"),
    Case("Adult, blind, certified at 0.002", "adult", f"{iid(2)} {BLIND} {CERTIFIED}"),
    Case(
        "Adult, blind, synergy 0.803", "adult", f"partition=synergy partition.level=0.803 {BLIND}"
    ),
    Case("Adult, synergy 0.803", "adult", "partition=synergy partition.level=0.803"),
    Case("COMPAS, blind", "compas", f"{iid(5)} {BLIND}"),
    Case("ACS, blind, both gaps 0.05", "acs", f"data.sensitive=RAC1P {BLIND} {GAPS}"),
    Case("FairFace, equalized odds", "fairface", f"{iid(5)} notion=equalized_odds"),
)
COLUMNS = (
    *("Accuracy, %", "Worst seed", "Balanced, %", "Global", "Local"),
    *("Within", "Says it missed", "Silent", "Personal", "Certified"),
)


def outcome(summary: dict[str, Any]) -> list[float]:
    """One seed's accuracies, its net disparities, and a 0 or 1 for each of the last columns."""
    method, checks = summary["method"], summary["checks"]
    net, within = [], not summary.get("model_flaw")
    for side in ("global", "local"):
        bits = summary[f"{side}_disparity"]
        net.append(max(bits - summary[f"{side}_noise_floor"], 0))
        figure = net[-1]
        if checks[side]["unit"] == "gap" and bits:
            figure = checks[side]["measured"] * np.sqrt(figure / bits)
        within &= figure <= 2 * checks[side]["limit"]
    said = "shortfall" in method or bool(summary.get("model_flaw"))
    flags = within, said, not (within or said), method["personal"], "certificate" in method
    return [summary["accuracy"], summary["balanced_accuracy"], *net, *flags]


def row(case: Case, folders: Folders, seeds: range, overrides: list[str]) -> list[str]:
    found = []
    for seed in seeds:
        with trial(case, folders, ["strategy=budget", f"seed={seed}", *overrides]) as done:
            found.append(outcome(done.run.summary))
    figures = np.array(found, dtype=float)
    accuracy, balanced, *bits = figures[:, :4].mean(axis=0)
    return [
        case.name,
        *(f"{100 * share:.1f}" for share in (accuracy, figures[:, 0].min(), balanced)),
        *(f"{value:.4f}" for value in bits),
        *(f"{count:.0f}" for count in figures[:, 4:].sum(axis=0)),
    ]
