"""Findings in plain words. Nothing within the noise is named as a finding."""

import math
from collections.abc import Iterator, Mapping

from fl_fair.analysis.auditing.budget_checks import BudgetCheck, Side, Status
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.remedies import remedies
from fl_fair.analysis.auditing.wording import amount, listed, named
from fl_fair.analysis.decomposition import PARTS
from fl_fair.analysis.limits import client_limits

_SIDES: tuple[Side, ...] = ("global", "local")
_FOUR_FIFTHS = 0.8
_PLACES = {"global": "over all clients together", "local": "within clients"}
_MEANINGS = {
    "unique": "it shows both overall and within clients",
    "redundant": "it shows overall, and the clients' different group mixes could account for it",
    "masked": "it shows within clients, and the overall figures hide it",
}


def verdict(findings: Findings) -> str:
    """The one sentence to read first."""
    sides: dict[Status, list[Side]] = {}
    for side, check in findings.checks.items():
        sides.setdefault(check.status, []).append(side)
    clauses = []
    if "exceeded" in sides:
        basis = " as measured with weights" if findings.counts.weighted else ""
        clauses.append(f"exceeds {_budgets(sides['exceeded'])}{basis}")
    if "met" in sides:
        constant = any(flag.kind == "constant_model" for flag in findings.flags)
        basis = ", but only by predicting one class" if constant else " on these rows"
        clauses.append(f"meets {_budgets(sides['met'])}{basis}")
    if "unclear" in sides:
        clauses.append(f"is over {_budgets(sides['unclear'])} by no more than noise could explain")
    if "undefined" in sides:
        clauses.append(
            f"cannot be judged against {_budgets(sides['undefined'])}, "
            "as no two groups can be compared"
        )
    if clauses:
        return f"The model {', and '.join(clauses)}."
    if findings.counts.weighted:
        return "No budget is set, and with weights a disparity cannot be told from noise."
    real = [side for side in _SIDES if findings.is_real(f"{side}_disparity")]
    shown = f"real {' and '.join(real)} disparity" if real else "no disparity beyond noise"
    return f"No budget is set; the model shows {shown}."


def diagnosis(findings: Findings) -> tuple[str, ...]:
    """Short sentences: each total, the main part, the clients behind it, and the fixes."""
    sentences: list[str] = []
    for side in _SIDES:
        sentences += _total(findings, side)
    sentences += [*_rates(findings), *_parts(findings), *_clients(findings)]
    if any(check.status == "exceeded" for check in findings.checks.values()):
        sentences += remedies(findings)
    return tuple(sentences)


def _budgets(sides: list[Side]) -> str:
    return "both fairness budgets" if len(sides) == 2 else f"the {sides[0]} fairness budget"


def _total(findings: Findings, side: Side) -> Iterator[str]:
    key, check = f"{side}_disparity", findings.checks.get(side)
    subject = f"{side.capitalize()} disparity ({_PLACES[side]})"
    if (findings.global_gap if side == "global" else findings.worst_client_gap) is None:
        yield f"{subject} cannot show, as no two groups can be compared."
    elif (interval := findings.intervals.get(key)) is None:
        yield f"{subject} measures {amount(getattr(findings, key))}."
    elif interval.within_noise:
        yield (
            f"{subject} is within sampling noise: it measures {amount(getattr(findings, key))}, "
            f"and a fair model would show about {amount(getattr(findings, f'{side}_noise_floor'))}."
            f" The true value could be anything up to {amount(interval.high)}."
        )
    else:
        small = check and check.status == "met" and check.notion == findings.notion
        limits = client_limits(findings.budget, findings.counts.clients)
        if side == "local" and limits is not None and math.inf in limits:
            small = False  # The disparity may lie at a client that has no limit.
        yield (
            f"{subject} is real{' but small' if small else ''}: it measures "
            f"{amount(getattr(findings, key))}, and net of noise it lies between "
            f"{amount(interval.low).removesuffix(' bits')} and {amount(interval.high)}."
        )
    if check is not None and check.measured is not None:
        yield _check(findings, side, check, check.measured)


def _check(findings: Findings, side: Side, check: BudgetCheck, measured: float) -> str:
    subject = "The measured value"
    if check.unit == "gap" or check.client is not None or check.notion != findings.notion:
        figure = "gap between groups" if check.unit == "gap" else "disparity"
        if check.notion != findings.notion:
            figure += f" in {check.notion.replace('_', ' ')}"
        if check.client is None:
            place = _PLACES[side]
        elif check.clients_over:  # A client is named only when it is beyond noise.
            place = f"at client {listed([check.client])}"
        elif isinstance(findings.budget.local_budget, Mapping):
            place = "where it is highest against a client's own limit"
        else:
            place = "at its worst"
        subject = f"The {figure} {place}, {amount(measured, check.unit)},"
    budget = f"the {side} budget of {amount(check.limit, check.unit)}"
    if check.status == "met":
        return f"{subject} is within {budget}."
    if check.status == "unclear":
        return f"{subject} is over {budget}, but it would take more rows to be sure."
    several = len(check.clients_over) > 1
    others = f" In all, {len(check.clients_over):,} clients are over their limit." * several
    return f"{subject} is over {budget}.{others}"


def _rates(findings: Findings) -> Iterator[str]:
    """The size of the global disparity, in the terms that a decision maker knows."""
    if findings.global_gap is None or not findings.is_real("global_gap"):
        return
    rates = [(g.selection_rate, g.name) for g in findings.groups if g.selection_rate is not None]
    binary = len(rates) == len(findings.counts.classes) == 2
    if findings.notion == "statistical_parity" and binary:
        (low, behind), (high, ahead) = sorted(rates, key=lambda rate: rate[0])
        yield (
            f"The model predicts {listed([findings.counts.pos_label])} for {high:.1%} of group "
            f"{listed([ahead])} and for {low:.1%} of group {listed([behind])}, a ratio of "
            f"{low / high:.2f}."
        )
    else:
        among = "" if findings.notion == "statistical_parity" else ", among rows of the same label"
        least = amount(findings.intervals["global_gap"].low, "gap")
        yield (
            f"Groups' prediction rates differ by up to {amount(findings.global_gap, 'gap')}{among};"
            f" net of noise, by at least {least}."
        )
    check, ratio = findings.checks.get("global"), findings.selection_rate_ratio
    parity = findings.notion == "statistical_parity"
    if parity and check and check.status == "met" and ratio is not None and ratio < _FOUR_FIFTHS:
        yield (
            f"The budget is met, yet the selection-rate ratio of {ratio:.2f} is below the "
            "four-fifths that regulators often ask for: a rare outcome or a small group weighs "
            "little in the budget."
        )


def _parts(findings: Findings) -> Iterator[str]:
    dominant = findings.dominant_part
    if dominant is None:
        if any(findings.is_real(f"{side}_disparity") for side in _SIDES):
            yield "There are too few rows to say which kind of disparity this is."
        return
    others = [part for part in PARTS if part != dominant]
    certain = findings.intervals[dominant].low > max(findings.intervals[p].high for p in others)
    subject = "The largest part" if certain else "The clearest part"
    yield f"{subject} is {dominant} disparity: {_MEANINGS[dominant]}."
    for part in filter(findings.is_real, others):
        yield f"There is also {part} disparity: {_MEANINGS[part]}."
    if findings.is_real("masked") and findings.opposite_gaps:
        some, extent = (
            ("Some clients", "partly ") if findings.is_real("global_disparity") else ("Clients", "")
        )
        yield (
            f"{some} favour opposite groups, so their disparities {extent}cancel in the "
            "overall figures."
        )


def _clients(findings: Findings) -> Iterator[str]:
    count = len(findings.clients)
    if count == 1:
        return
    if drivers := findings.driving_clients:
        share = sum(client.share or 0 for client in findings.clients if client.significant)
        if len(drivers) == count:
            yield f"Every client shows disparity beyond noise, led by client {listed(drivers[:1])}."
        else:
            yield (
                f"Disparity is beyond noise at {len(drivers):,} of {count:,} clients, with "
                f"{share:.0%} of the local total: {listed(drivers)}."
            )
            if share < 0.5 and findings.is_real("local_disparity"):
                yield "Most of it is spread over the others, so it is not down to these alone."
    elif findings.is_real("local_disparity"):
        yield "No single client stands out from the noise; the disparity shows only in their sum."
    if findings.unusual_clients:
        clients = named("client", findings.unusual_clients)
        yield f"Both the group mix and the predictions differ from the other clients' at {clients}."
