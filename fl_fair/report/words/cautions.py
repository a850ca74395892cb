"""What a reader must know of the counts to trust their figures, and why some are left out."""

from collections.abc import Iterator

from fl_fair.analysis.audit import Audit, Flag
from fl_fair.analysis.auditing.breakdown import FEW_ROWS
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.noise_cost import NoiseCost
from fl_fair.core.names import Name, brief, named
from fl_fair.core.notions import ENFORCEABLE
from fl_fair.counts.cells import Cells
from fl_fair.report.words import controls
from fl_fair.report.words.phrases import MODEL_FLAWS

# By the kind of caution. `groups` and `clients` are those that it is about.
_MESSAGES = {
    "seeded_noise": "The noise was drawn from a seed, for simulation, so these counts are not "
    "private.",
    "weighted": "The table holds only sums of weights, which do not say how much evidence there "
    "is, so p-values, noise floors and intervals are withheld. Count the rows with their weights.",
    "no_labels": "Without true labels, accuracy and error rates are unknown.",
    "labels_by_decision": "Whether a row has a true label depends on its decision, so accuracy and "
    "error rates would mislead, and are withheld. The selection rates use all rows.",
    "backwards": "At {clients}, the predictions clearly go against the labels. If the two classes "
    "are swapped there, so is who is worse off.",
    "one_client": "All rows are at one {site}, so differences between {sites} cannot show.",
    "hidden_groups": "Even over all {sites}, privacy noise hides the rows to compare in {groups}, "
    "whose rates are therefore withheld.",
    "empty_groups": "There are no rows to compare in {groups}.",
    "small_groups": "In all, there are fewer than {few} rows to compare in {groups}.",
    "empty_clients": "There are no rows to compare at {clients}.",
    "one_group_clients": "No two groups can be compared at {clients}, so no local disparity can "
    "show there.",
    "small_clients": "A group has fewer than {few} rows to compare at {clients}, so its rate is "
    "rough.",
    "hidden_clients": "Privacy noise hides whether some group has rows to compare at {clients}, so "
    "that group's rates there are withheld, and left out of the measured gaps and ratios.",
}
_DEALT = (
    "Held-out rows that name no client were dealt to the clients by their mixes of groups and "
    "labels. So the figures by client show no other difference between clients."
)
HIDDEN_INPUT_NOTES = "The notes on the input are not shown, since they cover the small groups too."
HIDDEN_RULE_NOTES = (
    "The rule's notes rest in part on small groups, so they are not shown. Read them in rule.json "
    "before you deploy it."
)
TOO_LARGE_FOR_FRONTIER = (
    "This table is too large for a quick frontier. The command fl-fair frontier draws it, or says "
    "what to merge first."
)


def flags(audit: Audit) -> Iterator[Flag]:
    if audit.hidden_below:
        yield Flag("suppressed", hiding(audit.hidden_below, audit.site))
    for doubt in audit.doubts:
        yield Flag("doubt", doubt)
    if audit.dealt:
        yield Flag("dealt", _DEALT)
    if audit.model_flaw and "constant_model" not in audit.cautions:
        text = f"The model {MODEL_FLAWS[audit.model_flaw]}. A better one may be less fair."
        yield Flag("unlearnt", text)
    for kind, names in audit.cautions.items():
        yield Flag(kind, _message(audit, kind, names), names)


def hiding(least: int, site: str) -> str:
    return (
        f"Where a group has fewer than {least:,} people at one {site}, in one period or in one "
        "stratum, they are pooled with its other such people, or left out of every figure if they "
        "are still too few. The outcome rests on all rows. This is no formal guarantee of privacy. "
        "--suppress-below 0 shows all."
    )


def without_frontier(audit: Findings) -> str | None:
    """Why these counts can have no frontier, if that is so."""
    if audit.labelled is None:
        return "The frontier needs the true labels of the rows of every decision."
    if audit.counts.controls:
        return "There is no frontier, since a rule evens out the raw rates and not the adjusted."
    if "noise" in audit.cautions:
        return "There is no frontier, since the best rule would profit from the privacy noise."
    if not {audit.budget.global_notion, audit.budget.local_notion} <= {*ENFORCEABLE}:
        return "There is no frontier, since no rule can be held to this budget's notion."
    return None


def frontier_failed(error: Exception) -> str:
    return f"The report leaves out the frontier. {error}"


def _message(audit: Audit, kind: str, names: tuple[Name, ...]) -> str:
    if kind == "noise" and (cost := audit.noise_cost):
        return _noise(cost, audit.sites)
    if kind in ("people", "sampling_weights"):
        return _design(audit.counts.totals.sum())
    if kind in ("thin_strata", "proxy"):
        return controls.caution(audit, kind, names)
    if kind == "constant_model":
        text = (
            f"The model predicts the class {brief(names[0])} for every row, so it treats the "
            "groups alike only by ignoring its inputs."
        )
        if "noise" in audit.cautions:
            text += " At least, no other class shows through the privacy noise."
        return text
    if kind == "some_labels" and (labelled := audit.labelled):
        rows = "rows" if labelled.rows is None else f"{labelled.rows:,} rows"
        return (
            f"Accuracy and error rates use the {rows} that have a true label. The selection rates "
            "use all rows."
        )
    groups, clients = named("group", names), named(audit.site, names)
    return _MESSAGES[kind].format(
        site=audit.site, sites=audit.sites, groups=groups, clients=clients, few=FEW_ROWS
    )


def _design(cells: Cells) -> str:
    rows = float(f"{cells.count / cells.design_effect:.2g}")
    worth = f"so the rows say as much as about {rows:,.0f} independent ones."
    if cells.clustered is None:
        return (
            f"Tests and intervals take the weights as those of a sample, {worth} If a weight is a "
            "number of rows, give it as --count."
        )
    causes = "people with several rows"
    if cells.weighted:
        causes = f"the weights and for {causes}"
    return f"Tests and intervals allow for {causes}, {worth}"


def _noise(cost: NoiseCost, sites: str) -> str:
    least, most = cost.epsilons[0], cost.epsilons[-1]
    level = f"{least:.3g}"
    if most > least:
        level += f" to {most:.3g}"
    if cost.exact_clients:
        level += f"; none at {len(cost.exact_clients):,} of the {sites}"
    start = f"The counts hold privacy noise (epsilon {level})"
    if cost.global_widening is None or cost.local_widening is None:
        return f"{start}, which hides nearly all that they would say."
    start += ", and the figures allow for it."
    if max(cost.global_widening, cost.local_widening) < 1.01:
        return f"{start} It widens the error bars of rates by less than 1%."
    wider = f"{cost.global_widening:.2f} times as wide"
    worth = f"{cost.global_rows:,} exact rows"
    if cost.local_rows != cost.global_rows:
        wider += f" overall, and {cost.local_widening:.2f} times as wide within {sites}"
        worth += f" overall and {cost.local_rows:,} within {sites}"
    return (
        f"{start} It makes the error bars of rates about {wider}, so the counts are worth about "
        f"{worth}."
    )
