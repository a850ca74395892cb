"""What a run that trained to its budgets says of its model: a miss, or a certificate."""

from collections.abc import Iterator, Mapping
from typing import Any

from fl_fair.analysis.assurance import Miss, find_misses
from fl_fair.analysis.audit import Audit
from fl_fair.analysis.auditing.budget_checks import BudgetCheck, Side
from fl_fair.analysis.fitting.margin import certify
from fl_fair.core.names import brief, named
from fl_fair.report.formats import amount, number
from fl_fair.report.words.margin import remedies_text
from fl_fair.runs.summary import Certificate
from fl_fair.settings.run import Settings


def add_assurance(method: dict[str, Any], audit: Audit, settings: Settings) -> None:
    """Add what the delivered model's `audit` shows to the summary's entry on the `method`."""
    rows = "all rows" if settings.evaluate_on == "all" else f"the {settings.evaluate_on} rows"
    misses = find_misses(audit.counts, audit.checks, settings.seed)
    sentences = [_miss(each, rows) for each in misses]
    if "shortfall" in method:
        method["missed_in_training"] = True
        sentences.append(method["shortfall"])
    if isinstance(confidence := settings.confidence, float):
        if cause := _against_a_certificate(audit, confidence):
            start = f"This model is not certified with {100 * confidence:.10g}% confidence"
            sentences.insert(0, f"{start}, since {cause}")
        else:
            method["certificate"] = {"confidence": confidence, "rows": audit.counts.size}
    if sentences:
        method["shortfall"] = " ".join(sentences)


def not_reached(missed: Mapping[Side, tuple[str, BudgetCheck]], *, noisy: bool) -> str:
    """The budgets that a round of training has missed, each with the name of its rows."""
    parts = []
    for side, (rows, check) in missed.items():
        basis = "the noisy training counts" if noisy else f"the {rows} rows"
        unit = " bits" if check.unit == "bits" else ""
        parts.append(
            f"on {basis}, the {side} {_figure(check)} is {check.measured:.3g}{unit}, against "
            f"{check.limit:g}"
        )
    return f"A budget was not reached: {'; '.join(parts)}." if parts else ""


def certified(certificate: Certificate | None) -> Iterator[str]:
    if certificate:
        yield (
            f"Certified: with {100 * certificate.confidence:.10g}% confidence, this model keeps "
            f"its budgets in the population. That is shown on {certificate.rows:,} test rows, on "
            "which nothing was chosen."
        )


def _against_a_certificate(audit: Audit, confidence: float) -> str:
    holds, remedies = certify(audit.counts, audit.budget, confidence)
    if audit.clients_missing:
        return "the test rows lack some clients."
    if audit.local_is_dealt:
        return "test rows that name no client cannot show the local budget."
    if empty := audit.cautions.get("empty_groups"):
        return f"no test row can be compared in {named('group', empty)}."
    if audit.left_out and audit.left_out.could_overturn:
        return "the rows that were left out of the test could overturn its result."
    if remedies:
        return f"the test rows are too few. {remedies_text(remedies)}"
    if not holds:
        return "it is not far enough within its budgets on the test rows."
    return "it has not learnt enough to be called fair." if audit.model_flaw else ""


def _figure(check: BudgetCheck) -> str:
    figure = "disparity" if check.unit == "bits" else check.unit
    return figure if check.client is None else f"{figure} at the client {brief(check.client)}"


def _miss(miss: Miss, rows: str) -> str:
    check = miss.check
    text = (
        f"The model misses its {miss.side} budget on {rows}: the {_figure(check)} is "
        f"{amount(check.measured or 0, check.unit)}, against {number(check.limit, check.unit)}."
    )
    if check.status == "exceeded":
        return text
    return (
        f"{text} Net of noise, that is {miss.times:.1f} times what the budget allows, though so "
        "few rows cannot settle it."
    )
