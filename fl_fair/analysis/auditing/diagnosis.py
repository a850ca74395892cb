"""An audit's findings in plain words: the headline, the diagnosis, and the price of each fix.

Nothing that is within the noise is named as a finding.
"""

import math
from collections.abc import Iterator, Mapping

from fl_fair.analysis.auditing.breakdown import has_flag
from fl_fair.analysis.auditing.budget_checks import BudgetCheck, Side, notion_of
from fl_fair.analysis.auditing.concerns import FOUR_FIFTHS, LARGE_GAP, Concern
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.fixes import Fix, constant_accuracy
from fl_fair.analysis.auditing.wording import amount, rate
from fl_fair.analysis.decomposition import PARTS
from fl_fair.core.budget import client_limits
from fl_fair.core.names import brief, named
from fl_fair.core.notions import NOTIONS

_SIDES: tuple[Side, ...] = ("global", "local")
_PLACES = {"global": "over all clients together", "local": "within clients"}
_MEANINGS = {
    "unique": "it shows both overall and within clients",
    "redundant": "it shows overall, and the clients' different group mixes could account for it",
    "masked": "it shows within clients, and the overall figures hide it",
}


def verdict(findings: Findings) -> str:
    """The headline: the outcome, a colon, and its cause."""
    checks = findings.checks
    match findings.outcome:
        case "over":
            sides = [side for side in checks if checks[side].status == "exceeded"]
            basis = " as measured with weights" * findings.counts.weighted
            cause = f"the model exceeds {_budgets(findings, sides)}{basis}."
        case "concern":
            cause = _concern(findings, findings.concerns[0])
        case "unproven":
            cause = _why_unproven(findings)
        case "within":
            cause = f"the model meets {_budgets(findings, list(checks))}, allowing for noise."
    return f"{findings.outcome.capitalize()}: {cause}"


def diagnosis(findings: Findings) -> tuple[str, ...]:
    """Short sentences: each total, the rates, the main part, the clients, and the fixes."""
    sentences: list[str] = []
    alone = has_flag(findings.flags, "one_client")
    for side in _SIDES:
        if side == "global" or not alone:
            sentences += _total(findings, side)
        check = findings.checks.get(side)
        if check and check.measured is not None and (side == "global" or not one_budget(findings)):
            sentences.append(_check(findings, side, check, check.measured))
    sentences += [*_rates(findings), *_concerns(findings)]
    if not alone:
        sentences += [*_parts(findings), *_clients(findings)]
    if findings.outcome == "over":
        sentences += remedies(findings)
    return tuple(sentences)


def _budgets(findings: Findings, sides: list[Side]) -> str:
    if one_budget(findings):
        return "the fairness budget"
    return "both fairness budgets" if len(sides) == 2 else f"the {sides[0]} fairness budget"


def _why_unproven(findings: Findings) -> str:
    checks = findings.checks
    if has_flag(findings.flags, "constant_model"):
        return "the model treats the groups alike only by predicting one class for everybody."
    if not checks:
        real = [side for side in _SIDES if findings.is_real(f"{side}_disparity")]
        if findings.counts.weighted:
            return "no budget is set, and with weights a disparity cannot be told from noise."
        shown = f"real {' and '.join(real)} disparity" if real else "no disparity beyond noise"
        return f"no budget is set; the model shows {shown}."
    if undefined := [side for side in checks if checks[side].status == "undefined"]:
        budgets = _budgets(findings, undefined)
        return f"the model cannot be judged against {budgets}, as no two groups can be compared."
    sides = [side for side in checks if not checks[side].proven]
    problem = f"cannot show that the model meets {_budgets(findings, sides)}."
    if findings.counts.weighted:
        return f"weighted rows {problem} Audit without the weights to learn how many rows would."
    problem = f"these rows {problem}"
    if over := [side for side in sides if checks[side].status == "unclear"]:
        budgets = _budgets(findings, over)
        problem = f"the model is over {budgets}, but by no more than noise could explain."
    needed = max(checks[side].rows_needed or math.inf for side in sides)
    if needed == math.inf:
        zero = any(checks[side].limit == 0 for side in sides)
        cause = "the budget is zero" if zero else "the disparity lies right at the budget"
        return f"{problem} No number of rows can prove that it is met, as {cause}."
    if any(findings.is_real(f"{side}_disparity") for side in sides):
        return f"{problem} At this disparity, about {needed:,} rows would settle it."
    return f"{problem} If the model is fair, about {needed:,} rows would show it."


def _concern(findings: Findings, concern: Concern) -> str:
    """The place, the groups and their rates, as a clause that ends a sentence."""
    if concern.client is not None:
        place = f"at client {brief(concern.client)}"
    else:
        place = "overall" if has_flag(findings.flags, "one_client") else "over all clients"
    if concern.label is not None:
        place += f", among rows with the label {brief(concern.label)}"
    less, more = sorted((concern.rate, concern.other_rate))
    return (
        f"{place}, the model predicts {brief(concern.prediction)} for {rate(concern.rate)} of "
        f"group {brief(concern.group)} and for {rate(concern.other_rate)} of group "
        f"{brief(concern.other_group)}, a ratio of {less / more:.2f}"
        f"{' with the weights' * findings.counts.weighted}."
    )


def _concerns(findings: Findings) -> Iterator[str]:
    """Those that the headline does not hold: the overall one, and the gravest client's."""
    headline = findings.concerns[0] if findings.outcome == "concern" else None
    local = [concern for concern in findings.concerns if concern.client is not None]
    for concern in dict.fromkeys([*findings.concerns[:1], *local[:1]]):
        if concern is not headline:
            clause = _concern(findings, concern)
            yield clause[0].upper() + clause[1:]
    if others := [concern.client for concern in local[1:] if concern.client is not None]:
        yield f"Groups' rates are also far apart at {named('client', others)}."
    if headline and findings.checks and findings.budget.unit == "bits":
        yield (
            "A budget in bits can miss such a difference, since a rare outcome, a minority or one "
            "client among many weighs little in it. A budget on the gap catches it if it is under "
            f"{amount(abs(headline.rate - headline.other_rate), 'gap')}."
        )


def _total(findings: Findings, side: Side) -> Iterator[str]:
    key = f"{side}_disparity"
    subject = f"{side.capitalize()} disparity ({_PLACES[side]})"
    if has_flag(findings.flags, "one_client"):
        subject = "The disparity"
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
        yield (
            f"{subject} is real{' but small' * _is_small(findings, side)}: it measures "
            f"{amount(getattr(findings, key))}, and net of noise it lies between "
            f"{amount(interval.low).removesuffix(' bits')} and {amount(interval.high)}."
        )


def _is_small(findings: Findings, side: Side) -> bool:
    """It is proven within a budget that covers every client, and no rates look far apart."""
    check = findings.checks.get(side)
    limits = client_limits(findings.budget, findings.counts.clients)
    if findings.concerns or not check or not check.proven or check.notion != findings.notion:
        return False
    if side == "local" and limits is not None and math.inf in limits:
        return False
    gap = findings.global_gap if side == "global" else findings.worst_client_gap
    ratio = findings.selection_rate_ratio
    return (gap or 0) < LARGE_GAP and (ratio is None or ratio >= FOUR_FIFTHS)


def _check(findings: Findings, side: Side, check: BudgetCheck, measured: float) -> str:
    subject = "The measured value"
    if check.unit == "gap" or check.client is not None or check.notion != findings.notion:
        figure = "gap between groups" if check.unit == "gap" else "disparity"
        if check.notion != findings.notion:
            figure += f" in {NOTIONS[check.notion].words}"
        if check.client is None:
            place = _PLACES[side]
        elif check.clients_over:  # A client is named only when it is beyond noise.
            place = f"at client {brief(check.client)}"
        elif isinstance(findings.budget.local_budget, Mapping):
            place = "where it is highest against a client's own limit"
        else:
            place = "at its worst"
        subject = f"The {figure} {place}, {amount(measured, check.unit)},"
    whose = "" if one_budget(findings) else f"{side} "
    budget = f"the {whose}budget of {amount(check.limit, check.unit)}"
    if check.status == "met":
        doubt = "" if check.proven else ", but the true value could be over it"
        return f"{subject} is within {budget}{doubt}."
    if check.status == "unclear" and check.proven:
        return f"{subject} is over {budget} only through noise: the true value is within it."
    if check.status == "unclear":
        return f"{subject} is over {budget}, but it would take more rows to be sure."
    several = len(check.clients_over) > 1
    others = f" In all, {len(check.clients_over):,} clients are over their limit." * several
    return f"{subject} is over {budget}.{others}"


def _rates(findings: Findings) -> Iterator[str]:
    """The size of the global disparity, in the terms that a decision maker knows."""
    if findings.global_gap is None or not findings.is_real("global_gap"):
        return
    if findings.concerns and findings.concerns[0].client is None:
        return  # That concern gives the rates.
    rates = [(g.selection_rate, g.name) for g in findings.groups if g.selection_rate is not None]
    binary = len(rates) == len(findings.counts.classes) == 2
    parity = not NOTIONS[findings.notion].needs_labels
    if parity and binary:
        (low, behind), (high, ahead) = sorted(rates, key=lambda entry: entry[0])
        yield (
            f"The model predicts {brief(findings.counts.pos_label)} for {rate(high)} of group "
            f"{brief(ahead)} and for {rate(low)} of group {brief(behind)}, a ratio of "
            f"{low / high:.2f}."
        )
    else:
        among = "" if parity else ", among rows of the same label"
        least = amount(findings.intervals["global_gap"].low, "gap")
        yield (
            f"Groups' prediction rates differ by up to {amount(findings.global_gap, 'gap')}{among};"
            f" net of noise, by at least {least}."
        )
    check, ratio = findings.checks.get("global"), findings.selection_rate_ratio
    if parity and check and check.status == "met" and ratio is not None and ratio < FOUR_FIFTHS:
        yield (
            f"The budget is met, yet the selection-rate ratio of {ratio:.2f} is below the "
            "four-fifths that regulators often ask for. These rows cannot tell whether the true "
            "ratio is."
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
    if drivers := findings.driving_clients:
        share = sum(client.share or 0 for client in findings.clients if client.significant)
        if len(drivers) == count:
            yield f"Every client shows disparity beyond noise, led by client {brief(drivers[0])}."
        else:
            yield (
                f"Disparity is beyond noise at {len(drivers):,} of {count:,} clients, with "
                f"{share:.0%} of the local total: {named('client', drivers)}."
            )
            if share < 0.5 and findings.is_real("local_disparity"):
                yield "Most of it is spread over the others, so it is not down to these alone."
    elif findings.is_real("local_disparity"):
        yield "No single client stands out from the noise; the disparity shows only in their sum."
    if findings.unusual_clients:
        clients = named("client", findings.unusual_clients)
        yield f"Both the group mix and the predictions differ from the other clients' at {clients}."


_TARGETS = {"global": "the global budget", "local": "the local budget", "both": "both budgets"}
# Less than this does not show in a percentage with one decimal.
_VISIBLE = 0.0005
FROM_DECISIONS = (
    "That is the most that a fix should cost, since it is priced from the decisions alone. A fix "
    "that uses the model's scores usually costs far less."
)


def one_budget(findings: Findings) -> bool:
    """Whether the two budgets are the same limit on the same figure, as at a single client."""
    terms = [(check.notion, check.limit) for check in findings.checks.values()]
    return has_flag(findings.flags, "one_client") and len(terms) == 2 and terms[0] == terms[1]


def remedies(findings: Findings) -> Iterator[str]:
    """The sentences that say what each fix would cost and leave."""
    for fix in findings.fixes[-1:] if one_budget(findings) else findings.fixes:
        if fix.target == "both" or findings.checks[fix.target].status != "undefined":
            yield _fix(findings, fix)
    free, own = findings.unconstrained_accuracy, findings.accuracy
    if free is not None and own is not None and free - own >= 2 * _VISIBLE:
        yield (
            f"Costs are counted from {free:.1%}, which adjusted decisions reach with no budget; "
            f"the model as it is reaches {own:.1%}."
        )
    if any(fix.in_sample_accuracy is not None for fix in findings.fixes):
        by = "alike for all groups" if findings.budget.group_blind else "by each person's group"
        what = "thresholds on the scores" if findings.fixes[0].from_scores else "decisions"
        how = f"These fixes adjust the model's {what} at each client, {by} and partly at random."
        if any(fix.accuracy is not None for fix in findings.fixes):
            how += " Their accuracy is cross-fitted; what they leave is in-sample."
        yield how
        if _is_upper_limit(findings):
            yield FROM_DECISIONS


def _is_upper_limit(findings: Findings) -> bool:
    """With more than two classes, post-processing looks at no scores either."""
    return len(findings.counts.classes) == 2 and not findings.fixes[0].from_scores


def _fix(findings: Findings, fix: Fix) -> str:
    alone = " alone" if len(findings.fixes) > 1 and fix.target != "both" else ""
    subject = f"Meeting {'the budget' if one_budget(findings) else _TARGETS[fix.target]}{alone}"
    if fix.in_sample_accuracy is None:
        return f"{subject} could not be priced. {fix.failure}"
    if fix.accuracy is None or fix.cost is None:
        price = f"allows an in-sample accuracy of {fix.in_sample_accuracy:.1%}, which is optimistic"
    else:
        remains = f"{'at least ' * _is_upper_limit(findings)}{fix.accuracy:.1%} remains"
        if fix.accuracy - constant_accuracy(findings.counts) < _VISIBLE:
            remains += ", no more than always predicting the commonest label gives"
        if fix.cost < _VISIBLE:
            price = f"would cost no measurable accuracy ({remains})"
        else:
            about = "at most about" if _is_upper_limit(findings) else "about"
            price = f"would cost {about} {amount(fix.cost, 'gap')} of accuracy ({remains})"
    if fix.target == "both":
        return f"{subject} {price}."
    other: Side = "local" if fix.target == "global" else "global"
    return f"{subject} {price}{_left(findings, fix, other)}."


def _left(findings: Findings, fix: Fix, side: Side) -> str:
    """What is left on the other side, in the unit and under the notion of its budget."""
    gap = fix.global_gap if side == "global" else fix.worst_client_gap
    if gap is None:  # No two groups can be compared.
        return ""
    if side in findings.checks and fix.meets_all_budgets:
        return f", and would meet the {side} budget too"
    notion = notion_of(findings.budget, side)
    under = "" if notion == findings.notion else f" in {NOTIONS[notion].words}"
    bits = getattr(fix, f"{side}_disparity")
    ceiling = getattr(findings, f"{side}_noise_ceiling")
    if ceiling is not None and not under and bits <= ceiling:
        return f", and leave no more {side} disparity than noise can show"
    if findings.budget.unit == "gap":
        place = "overall" if side == "global" else "at the worst client"
        return f", and leave a gap{under} of {amount(gap, 'gap')} {place}"
    return f", and leave {amount(bits)} of {side} disparity{under}"
