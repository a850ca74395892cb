"""The pieces that many sentences share: the names of groups, places and rates."""

import re

from fl_fair.analysis.auditing.comparisons import Comparison, Share
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.fitting.search import Flaw
from fl_fair.core.names import Name, brief
from fl_fair.counts.table import Counts
from fl_fair.tables.spelling import evident_positive

FAMILIES: dict[str, str] = {
    "any": "any model",
    "hull": "a model with no better confusion matrices than this one",
    "derived": "a rule on this model",
}
MODEL_FLAWS = {
    "improving": "was still improving when training ended",
    "weak": "barely beats giving everybody the same decision, if at all",
}
FLAWS: dict[Flaw, str] = {
    "constant": "nearly a constant",
    "lottery": "mostly a lottery",
    "coarse": "far from the best rule's in some place",
}

# By whether yes is the favourable class, and then by whether the prediction is yes.
_VERBS = {
    True: {True: "selected", False: "turned down"},
    False: {True: "flagged", False: "cleared"},
}


def capital(text: str) -> str:
    return text[0].upper() + text[1:]


def group(name: Name) -> str:
    """A group in a sentence. A name of several words is quoted, to show where it ends."""
    text = brief(name)
    return f"group “{text}”" if " " in text else f"group {text}"


def site_noun(column: str | None) -> str:
    """What to call a client: its column's name if that reads as one noun, and otherwise "site"."""
    noun = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column or "").lower()
    return noun if re.fullmatch(r"[a-z]{2,19}[a-rt-z]", noun) else "site"


def rate_name(
    counts: Counts, prediction: Name, label: Name | None = None, swapped: bool = False
) -> str:
    """What happens to those who get a prediction, as in "20% are wrongly flagged".

    With a `label`, it is the rate among the people of that true class. If the two are `swapped`, as
    in predictive parity, it is the rate of a true class among the people with one prediction.
    """
    if swapped:
        return f"truly “{brief(prediction)}”"
    verb = f"predicted “{brief(prediction)}”"
    if yes := evident_positive(counts.classes):
        verb = _VERBS[counts.pos_label == yes][prediction == yes]
    return verb if label is None else f"{'rightly' if label == prediction else 'wrongly'} {verb}"


def compared_rate(counts: Counts, each: Comparison) -> str:
    return rate_name(counts, each.prediction, each.label, each.swapped)


def among(counts: Counts, label: Name, swapped: bool = False) -> str:
    """The people of one slice: those with this true class or, if `swapped`, this prediction."""
    if swapped:
        return f"among people who are {rate_name(counts, label)}"
    return f"among people whose true outcome is “{brief(label)}”"


def place(findings: Findings, each: Comparison) -> str:
    """The start of a sentence about these rates, with its comma."""
    clauses = [] if each.client is None else [f"at {findings.site} {brief(each.client)}"]
    if each.client is None and not findings.one_client:
        clauses.append(f"over all {findings.sites}")
    if each.label is not None:
        clauses.append(among(findings.counts, each.label, each.swapped))
    return "".join(f"{clause}, " for clause in clauses)


def tally(counts: Counts, share: Share) -> str:
    """The people behind a rate, as in "8 of 40", or nothing if only their weights are known."""
    if share.count is None:
        basis = "adjusted" if counts.controls else "by weight"
        return "" if share.rows is None else f"{basis}, of {share.rows:,}"
    return roughly(counts, f"{share.count:,} of {share.rows:,}")


def roughly(counts: Counts, rows: str) -> str:
    """Words for a number of rows, with "about" in front if privacy noise blurs it."""
    return rows if counts.noise is None else f"about {rows}"
