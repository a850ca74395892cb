"""What an audit says of a score or an amount that has no threshold.

Nobody is called worse off until the user has said which end is the favourable one.
"""

import math
from collections.abc import Iterator, Sequence

from fl_fair.analysis.audit import Audit
from fl_fair.analysis.auditing.breakdown import FEW_ROWS
from fl_fair.analysis.auditing.distribution import Distribution, GroupMean, GroupScores
from fl_fair.core.budget import FOUR_FIFTHS
from fl_fair.core.names import Name, brief, display, listed
from fl_fair.core.text import printable
from fl_fair.report.formats import UNDEFINED, amount, quantity, rate, ratio_range, whole
from fl_fair.report.outline import Badge, Block, Figures, Paragraph, Row, TextTable
from fl_fair.report.words import controls
from fl_fair.report.words.budgets import budget_in_words
from fl_fair.report.words.phrases import capital, group

_MOST_SHOWN, _WIDTH = 8, 36


def cause(audit: Audit, scores: Distribution) -> str:
    """The headline after the outcome."""
    behind = _who_is_behind(audit, scores)
    if audit.outcome_as_shown == "over":
        return f"the groups' values differ by more than the fairness budget allows{behind}."
    if audit.concerns or audit.stratum_concerns or scores.is_concern:
        return f"the groups' values differ widely, by more than chance explains{behind}."
    if audit.outcome_as_shown == "within":
        return "the values are spread alike in all groups, to within the fairness budget."
    text = "these rows cannot show that the values are spread alike in all groups."
    if audit.clients_missing or (audit.left_out and audit.left_out.could_overturn):
        return f"{text} Those that were left out could overturn the result."
    if "thin_strata" in audit.cautions:
        return f"{text} Too few have somebody of another group to be compared with."
    if "proxy" in audit.cautions:
        return f"{text} The controls stand in for the group, so audit without them too."
    if needed := audit.rows_to_settle:
        return f"{text} About {needed:,} rows would settle it."
    return text if audit.checks else f"{text} No budget is set."


def _who_is_behind(audit: Audit, scores: Distribution) -> str:
    pair, place = _lead(scores, scores.groups), ""
    if (typical := _behind_at_the_median(scores, pair)) is not None:
        if pair is not None:
            return ", and the means and the medians disagree on who is ahead"
        if scores.high_is_favourable is not None:
            return f", and {group(typical.name)} is worse off at the median"
    if pair is None and scores.site is not None:
        pair, place = _lead(scores, scores.site_groups), f" at {audit.site} {brief(scores.site)}"
    if pair is None:
        return ""
    if scores.high_is_favourable is None:
        return f", and {group(pair[0].name)} has a lower mean than {group(pair[1].name)}{place}"
    return f", and {group(pair[0].name)} is worse off{place}"


def who(audit: Audit, scores: Distribution) -> Iterator[str]:
    pair = _lead(scores, scores.groups)
    known = sorted((g for g in scores.groups if g.mean is not None), key=lambda g: -(g.rows or 0))
    if audit.counts.controls and len(known) > 1:
        yield from _like_with_like(audit, pair or known[:2])
    elif pair is not None:
        yield capital(_means(pair))
    elif len(known) < 2:
        yield "No two groups have enough rows, clear of any privacy noise, to compare their means."
    else:
        yield f"No two means differ by more than chance explains: {_means(known[:2])}"
    if others := [brief(each.name) for each in _behind(scores, scores.groups)[1:]]:
        side = "lower" if scores.high_is_favourable is None else "worse off"
        yield f"Also {side}, by more than chance explains: {listed(others, quoted=False, most=5)}."

    typical = _behind_at_the_median(scores, pair)
    if typical is None and pair is not None and not scores.controls:
        typical = next(each for each in scores.groups if each.name == pair[0].name)
    if typical is not None:
        yield from _at_the_median(scores, typical)
    there = _lead(scores, scores.site_groups)
    if there and [each.name for each in there] != [each.name for each in pair or ()]:
        yield f"At {audit.site} {brief(scores.site or '')}, {_means(there)}"
    elif _unseen_at_the_median(scores, typical) and not (pair and scores.controls):
        yield from _in_one_band(audit)
    if pair is not None and audit.is_real("redundant") and not scores.controls:
        yield f"The groups' mixes at the {audit.sites} differ, which could account for some of it."
    rated = [g for g in scores.groups if g.auc is not None and not g.few_people]
    if len(rated) > 1:
        rated.sort(key=lambda each: -(each.rows or 0))
        one, other = (f"{_auc(g)} in {group(g.name)}" for g in rated[:2])
        yield f"As a predictor of “{brief(scores.outcome or 0)}”, its AUC is {one}, and {other}."


def _in_one_band(audit: Audit) -> Iterator[str]:
    """The gravest concern about a band of the values."""
    if not (concerns := (*audit.concerns, *audit.stratum_concerns)):
        return
    each, place = concerns[0], ""
    if each.client is not None and audit.concerns:
        place = f" at {audit.site} {brief(each.client)}"
    elif each.client is not None:
        place = f" {controls.where(audit.counts, each.client)}"
    yield (
        f"The values are spread differently{place}: {rate(each.rate)} of {group(each.group)} have "
        f"a value of {each.prediction}, against {rate(each.other_rate)} of "
        f"{group(each.other_group)}."
    )


def _like_with_like(audit: Audit, pair: Sequence[GroupMean]) -> Iterator[str]:
    one, other = pair
    own, base = sorted(pair, key=lambda each: each.is_reference)
    text, scope = f"In the raw figures, {_raw(pair)}", controls.scope(audit.counts)
    if not base.is_reference or own.adjusted is None or one.mean is None or other.mean is None:
        yield f"{text} They cannot be compared {scope}."
        return
    raw, gap = one.mean - other.mean, own.adjusted if own is one else -own.adjusted
    margin = (own.adjusted_high or 0) - own.adjusted
    size, low, high = (quantity(abs(gap) + step, own.sd) for step in (0, -margin, margin))
    text += (
        f" {capital(scope)}, {group(one.name)} has {size} {'less' if gap < 0 else 'more'} "
        f"(95% interval: {low} to {high})."
    )
    if (size := quantity(abs(raw), own.sd)) != quantity(0, own.sd):
        text += f" {controls.accounted_for(audit, raw, gap, size, real=own.beyond_noise)}"
    yield text
    if not own.beyond_noise:
        yield "Chance could explain what is left of that difference."


def _behind(scores: Distribution, groups: Sequence[GroupMean]) -> list[GroupMean]:
    """Those on the worse side of the reference beyond chance, the most surely far behind first.

    That is the low side, unless a low value is favourable.
    """
    sign, sure = -1 if scores.high_is_favourable is False else 1, {}
    for each in (each for each in groups if each.beyond_noise):
        base = next(each for each in groups if each.is_reference)
        gap, margin = (each.mean or 0) - (base.mean or 0), (each.mean_high or 0) - (each.mean or 0)
        if each.adjusted is not None:
            gap, margin = each.adjusted, (each.adjusted_high or 0) - each.adjusted
        if sign * gap < 0:
            sure[each.name] = abs(gap) - margin
    return sorted((each for each in groups if each.name in sure), key=lambda g: -sure[g.name])


def _lead(scores: Distribution, groups: Sequence[GroupMean]) -> tuple[GroupMean, GroupMean] | None:
    """A group that is behind and one that is ahead, of which one is the reference."""
    if not (real := [each for each in groups if each.beyond_noise]):
        return None
    base = next(each for each in groups if each.is_reference)
    if behind := _behind(scores, groups):
        return behind[0], base
    return base, max(real, key=lambda each: each.rows or 0)


def _median_cutoff(scores: Distribution) -> int:
    return min(range(len(scores.shares)), key=lambda at: abs(scores.shares[at] - 0.5))


def _behind_at_the_median(
    scores: Distribution, pair: tuple[GroupMean, GroupMean] | None
) -> GroupScores | None:
    """A group that is clearly far behind there, though its mean is not, as a few huge values do."""
    if scores.controls or not scores.shares:
        return None
    at, names = _median_cutoff(scores), [each.name for each in pair or scores.groups]
    known = [g for g in scores.groups if g.name in names and g.ratios[at] is not None]
    known = sorted((g for g in known if not g.few_people), key=lambda g: g.ratios[at] or 0)
    if len(known) < 2 or (pair is not None and known[0].name == pair[0].name):
        return None
    worse, better = known[0], known[-1]
    far = (worse.ratios[at] or 0) < FOUR_FIFTHS * (better.ratios[at] or 0)
    return worse if far and (worse.ratios_high[at] or 1) < (better.ratios_low[at] or 0) else None


def _unseen_at_the_median(scores: Distribution, behind: GroupScores | None) -> bool:
    """Whether the impact ratio that the first screen gives would leave a reader at ease."""
    value = behind.ratios[_median_cutoff(scores)] if behind and scores.shares else None
    return value is None or value >= FOUR_FIFTHS


def _raw(pair: Sequence[GroupMean]) -> str:
    one, other = pair
    sd = min(one.sd or 0, other.sd or 0)
    return (
        f"{group(one.name)} has a mean of {quantity(one.mean, sd)} ({whole(one.rows)} rows), "
        f"against {quantity(other.mean, sd)} for {group(other.name)} ({whole(other.rows)})."
    )


def _means(pair: Sequence[GroupMean]) -> str:
    (one, other), text = pair, _raw(pair)
    if not one.is_reference and not other.is_reference:
        return text
    own = other if one.is_reference else one
    if own.difference is None or own.difference_low is None or own.difference_high is None:
        return text
    sign = math.copysign(1, own.difference)
    low, high = sorted((sign * own.difference_low, sign * own.difference_high))
    return (
        f"{text} That is {abs(own.difference):.2f} standard deviations apart (95% interval: "
        f"{low:z.2f} to {high:.2f})."
    )


def _at_the_median(scores: Distribution, own: GroupScores) -> Iterator[str]:
    at = _median_cutoff(scores)
    value, low, high = own.ratios[at], own.ratios_low[at], own.ratios_high[at]
    if value is None or low is None or high is None:
        return
    start = "If a high value is favourable, the" if scores.high_is_favourable is None else "The"
    yield (
        f"{start} impact ratio of {group(own.name)} is {amount(value, 'ratio')} (95% interval: "
        f"{ratio_range(low, high)}) at a cut-off of {scores.cutoffs[at]:,.10g}, which selects "
        f"{scores.shares[at]:.0%} of everybody. The four-fifths rule asks for 0.80."
    )


def _auc(each: GroupScores) -> str:
    return f"{each.auc:.3f} ({each.auc_low:.3f} to {each.auc_high:.3f})"


def shown_groups(scores: Distribution) -> list[GroupScores]:
    """The largest groups, lowest mean first. A few people's quantiles would be their own values."""
    drawn = [each for each in scores.groups if each.quantiles and not each.few_people]
    named = [each.name for each in _lead(scores, scores.groups) or ()]
    drawn.sort(key=lambda each: (each.name not in named, -(each.rows or 0)))
    return sorted(drawn[:_MOST_SHOWN], key=lambda each: each.mean or 0)


def colours_of(scores: Distribution) -> dict[Name, str]:
    """Which group is `worse` off and which `better`, as far as that may be said."""
    if (pair := _lead(scores, scores.groups)) is None or scores.high_is_favourable is None:
        return {}
    if _behind_at_the_median(scores, pair):
        return {}
    return {pair[0].name: "worse", pair[1].name: "better"}


def text_picture(scores: Distribution) -> list[str]:
    if not (drawn := shown_groups(scores)):
        return []
    ranges = [each.quantiles or () for each in drawn]
    least, most = min(each[0] for each in ranges), max(each[-1] for each in ranges)
    names = [printable(brief(each.name)) for each in drawn]
    lines = ["The middle 80% (-), the middle half (■) and the median (|)"]
    if scores.controls:
        lines[0] += " of the raw values"
    for name, each, marks in zip(names, drawn, ranges, strict=True):
        places = [round(_WIDTH * (mark - least) / (most - least or 1)) for mark in marks]
        bar = [" "] * (_WIDTH + 1)
        for start, end, sign in ((0, 4, "-"), (1, 3, "■"), (2, 2, "|")):
            bar[places[start] : places[end] + 1] = sign * (places[end] + 1 - places[start])
        median = quantity(marks[2], each.sd)
        lines.append(f"    {name:<{max(map(len, names))}}  {''.join(bar)}  median {median}")
    return lines


def terms(audit: Audit, scores: Distribution) -> Iterator[str]:
    limits = " ".join(budget_in_words(audit, gaps=False))
    yield f"{limits} The values are compared in {len(audit.counts.classes)} bands."
    if scores.high_is_favourable is not None:
        yield f"A {'high' if scores.high_is_favourable else 'low'} value is taken as favourable."
    if scores.from_middles:
        yield "Each value counts as the middle of its bin, so the figures are as rough as the bins."


def action(outcome: str, scores: Distribution) -> Iterator[str]:
    if scores.high_is_favourable is None:
        yield (
            "Is a high value favourable, as with pay, or a low one, as with a risk or an interest "
            "rate? Give --positive high or --positive low, to be told who is worse off."
        )
    if outcome in ("over", "concern") and scores.controls:
        yield "Find out why people who are alike in the controls still differ."
    elif outcome in ("over", "concern"):
        yield (
            "Give legitimate factors as --control, to see whether they explain the difference. If "
            "people are decided on by a cut-off, give it as --threshold, which also prices a fix."
        )
    elif outcome == "within" and scores.controls:
        yield (
            "Before you call the values fair, check that no control was set with bias, or stands "
            "in for the group."
        )
    elif outcome == "within":
        yield "Nothing needs fixing. Check again when the values or the people change."
    else:
        yield "Do not call the values fair yet. Judge them by the intervals, or check more people."


def groups_section(scores: Distribution, most: int) -> Iterator[Block]:
    rows = []
    for each in sorted(scores.groups, key=lambda each: (each.mean is None, each.mean or 0)):
        cells = [whole(each.rows), quantity(each.mean, each.sd), "", UNDEFINED, ""]
        if each.mean_low is not None:
            cells[2] = f"{quantity(each.mean_low, each.sd)} to {quantity(each.mean_high, each.sd)}"
        badge = Badge("beyond noise", "bad") if each.beyond_noise else Badge("within noise")
        if each.difference_low is not None:
            interval = f"{each.difference_low:+z.2f} to {each.difference_high:+z.2f}"
            cells[3:] = f"{each.difference:+z.2f}", interval
        elif not each.beyond_noise and each.adjusted is None:
            badge = Badge("reference" if each.is_reference else "too few")
        if scores.controls:
            cells.insert(3, quantity(each.adjusted, each.sd))
        rows.append(Row(display(each.name), cells, (badge,)))
    headings = ["Group", "Rows", "Mean", "95% interval", "Difference (SD)", "95% interval"]
    if scores.controls:
        headings[4:5] = "Difference", "In SD"
    yield TextTable(headings, rows).cut(most)
    if scores.controls:
        yield Paragraph(
            "The differences and their standard deviation (SD) are those among people who are "
            "alike in the controls. The other figures are raw."
        )
    rows = [
        Row(display(each.name), [quantity(value, each.sd) for value in each.quantiles])
        for each in sorted(scores.groups, key=lambda each: each.mean or 0)
        if each.quantiles and not each.few_people
    ]
    if rows:
        yield TextTable(["Group", "10%", "25%", "Median", "75%", "90%"], rows).cut(most)
    yield Paragraph(
        f"The difference is a group’s mean less that of {group(scores.reference)}, in their pooled "
        "standard deviations. “Beyond noise” allows for the number of groups. A group of under "
        f"{FEW_ROWS} people has no quantiles or curves here.",
        "small",
    )


def cutoffs_section(scores: Distribution) -> Iterator[Block]:
    if not shown_groups(scores):
        return
    side = "below" if scores.high_is_favourable is False else "at or above"
    guide = (
        f"A cut-off selects those {side} it. The impact ratio is a group’s share that is selected, "
        "over that of the best-off group, or of the one given with --reference. Each band is a 95% "
        "interval at one cut-off, and the dashed line is the four-fifths rule."
    )
    if scores.controls:
        guide += " These ratios are raw, and do not allow for the controls."
    yield Figures(
        {"cutoffs": "Each group's impact ratio at each cut-off"}, [Paragraph(guide, "small")]
    )


def ranking_section(scores: Distribution, most: int) -> Iterator[Block]:
    rows = [
        Row(display(g.name), [f"{g.auc:.3f}", f"{g.auc_low:.3f} to {g.auc_high:.3f}"])
        for g in sorted(scores.groups, key=lambda each: -(each.rows or 0))
        if g.auc is not None
    ]
    if not rows:
        return
    yield Paragraph(
        f"The AUC is the chance that somebody with the outcome “{brief(scores.outcome or 0)}” has "
        "a higher score than somebody of the same group without it. A guess has 0.5.",
        "lead",
    )
    table = TextTable(["Group", "AUC", "95% interval"], rows).cut(most)
    yield Figures({"roc": "Each group's ROC curve"}, [table])
