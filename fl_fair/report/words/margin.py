"""Why a margin for new people has less confidence than was aimed at, and what would give it."""

from collections.abc import Iterator

from fl_fair.analysis.fitting.margin import Margin, Remedies, Thinnest
from fl_fair.core.goal import DEFAULT_CONFIDENCE
from fl_fair.core.names import brief


def shortfall_sentences(margin: Margin, *, naming: bool) -> Iterator[str]:
    """Without `naming`, they hold no client's name or figures."""
    shortfall = margin.shortfall
    if shortfall == "group_blind":
        yield (
            "A group-blind rule with thresholds for each client fits the luck of its sample, so no "
            "confidence can be given for it. On new people it may well be over its budgets."
        )
    elif shortfall == "useless":
        yield (
            "The rule has no margin for new people, since any would leave a constant or a lottery. "
            "On them it will often be over its budgets."
        )
    elif shortfall is not None:
        yield _reached(shortfall.reached)
        if shortfall.remedies is None:
            yield "No number of rows can show exact fairness."
        else:
            yield remedies_text(shortfall.remedies)
        if shortfall.thinnest and naming:
            yield thinnest_text(shortfall.thinnest)


def _reached(reached: dict[str, float]) -> str:
    shares = {side: f"{share:.0%}" if share else "under 50%" for side, share in reached.items()}
    if len(set(shares.values())) == 1:
        shown = next(iter(shares.values()))
    else:
        shown = f"{shares['global']} for the global budget, and {shares['local']} for the local"
    return (
        "The rule has the largest margin for new people that these rows can carry. The confidence "
        f"that it reaches is {shown}, where {DEFAULT_CONFIDENCE:.0%} was aimed at."
    )


def remedies_text(remedies: Remedies) -> str:
    text = "No likely number of rows would give the full confidence."
    if remedies.rows is not None:
        text = f"The full confidence takes about {remedies.rows:,.0f} rows."
    if remedies.limits:
        unit = " bits" if remedies.unit == "bits" else ""
        budgets = [f"a {side} budget of {limit:g}{unit}" for side, limit in remedies.limits.items()]
        text += f" These rows should carry {' and '.join(budgets)}."
    return text


def thinnest_text(thinnest: Thinnest) -> str:
    text = f"Group {brief(thinnest.group)} has {thinnest.rows:,.0f} rows"
    if thinnest.label is not None:
        text += f" with the label {brief(thinnest.label)}"
    if thinnest.client is not None:
        text += f" at client {brief(thinnest.client)}"
    if thinnest.effective_rows < 0.9 * thinnest.rows:
        text += f", which say as much as {thinnest.effective_rows:,.0f} independent ones"
    if thinnest.unit == "ratio":
        text += ", and a ratio needs many of them to be accepted"
    return f"{text}."
