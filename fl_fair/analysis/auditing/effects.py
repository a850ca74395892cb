"""The figures of a model's own decisions, and those to expect of a rule on the same rows."""

from dataclasses import replace
from typing import Any

from fl_fair.analysis.auditing.breakdown import group_figures
from fl_fair.analysis.auditing.budget_checks import check_budget
from fl_fair.analysis.contingency import sides_of
from fl_fair.analysis.measures import measure, selection_rates
from fl_fair.analysis.rates import rates_of
from fl_fair.core.arrays import defined
from fl_fair.core.budget import Budget
from fl_fair.core.notions import NOTIONS
from fl_fair.counts.table import Counts


def effects(before: Counts, after: Counts, budget: Budget) -> dict[str, Any]:
    by_label = any(NOTIONS[n].needs_labels for n in (budget.global_notion, budget.local_notion))
    if by_label and before.labelled is not None and after.labelled is not None:
        before, after = before.labelled, after.labelled
    return {"before": _figures(before, budget), "after": _figures(after, budget)}


def _figures(counts: Counts, budget: Budget) -> dict[str, Any]:
    overall = vars(measure(counts, notion=budget.global_notion))
    local = vars(measure(counts, notion=budget.local_notion))
    figures = {
        k: overall[k] for k in ("accuracy", "global_ratio", "global_gap", "global_disparity")
    }
    figures |= {k: local[k] for k in ("worst_client_ratio", "worst_client_gap", "local_disparity")}
    if budget.unit == "bits" and budget.worst_client:
        alike = replace(budget, local_budget=0.0)
        figures["worst_client_disparity"] = check_budget(counts, alike, "local").measured
    cells, positive = counts.totals.sum(0), counts.positive
    figures["selection_rate"] = defined(selection_rates(cells.sum(0)[None], positive)[0])
    of_groups = ["selection_rate"]
    of_clients = {
        "selection_rate": selection_rates(cells, positive),
        "gap": sides_of(counts, budget.local_notion).local.gaps,
    }
    if counts.has_labels:
        of_groups += ["false_positive_rate", "true_positive_rate"]
        of_clients["accuracy"] = rates_of(cells.einsum("syy->s"), cells.sum((1, 2)))
    figures["groups"] = [
        {"group": each.name} | {key: getattr(each, key) for key in of_groups}
        for each in group_figures(counts)
    ]
    figures["clients"] = [
        {"client": name} | {key: defined(values[at]) for key, values in of_clients.items()}
        for at, name in enumerate(counts.clients)
    ]
    return figures
