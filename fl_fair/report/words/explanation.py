"""What kind of disparity it is, and where it lies. Nothing within noise is named."""

from collections.abc import Iterator

from fl_fair.analysis.auditing.comparisons import (
    comparisons,
)
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.decomposition import PARTS
from fl_fair.core.names import named
from fl_fair.report.formats import SIDES, amount

_MEANINGS = {
    "unique": "It shows both overall and within {sites}, so both kinds of fairness need it gone.",
    "redundant": "It shows only overall, and the group mixes of the {sites} could account for it. "
    "Making each {site} fair can leave it.",
    "masked": "It shows only within {sites}. Making the overall figures fair can leave it.",
}


def part_meaning(findings: Findings, part: str) -> str:
    return _MEANINGS[part].format(site=findings.site, sites=findings.sites)


def explanation(findings: Findings) -> Iterator[str]:
    """What the table of figures does not say: the kind of disparity, and where it lies."""
    if not findings.one_client:
        yield from _parts(findings)
        yield from _clients(findings)


def beyond_the_budget(findings: Findings) -> Iterator[str]:
    """Differences that a budget which is met lets through."""
    in_bits = findings.checks and findings.budget.unit == "bits"
    if findings.outcome_as_shown == "concern" and findings.concerns and in_bits:
        lead = comparisons(findings)[0]
        yield (
            "A budget in bits can miss such a difference, since a rare outcome, a minority or one "
            f"{findings.site} among many weighs little in it. A budget on the gap catches it if it "
            f"is under {amount(abs(lead.worse.rate - lead.better.rate), 'gap')}."
        )


def _parts(findings: Findings) -> Iterator[str]:
    unsplit = [
        side
        for side, own in zip(SIDES, ("redundant", "masked"), strict=True)
        if findings.is_real(f"{side}_disparity") and not any(map(findings.is_real, ("unique", own)))
    ]
    if unsplit:
        yield (
            f"The {' and '.join(unsplit)} disparity is beyond noise, but these rows cannot say how "
            "it splits: any one of its parts could be zero."
        )
    if (dominant := findings.dominant_part) is None:
        return
    others = [part for part in PARTS if part != dominant]
    certain = findings.intervals[dominant].low > max(findings.intervals[p].high for p in others)
    subject = "The largest part" if certain else "The clearest part"
    real = " and ".join(filter(findings.is_real, others))
    also = f" There is also {real} disparity." if real else ""
    meaning = part_meaning(findings, dominant)
    yield f"{subject} is {dominant} disparity. {meaning}{also}"


def _clients(findings: Findings) -> Iterator[str]:
    check = findings.checks.get("local")
    if check and check.clients_over:
        yield f"The local budget is exceeded at {named(findings.site, check.clients_over)}."
    share = sum(client.share or 0 for client in findings.clients if client.significant)
    if findings.driving_clients and share < 0.5 and findings.is_real("local_disparity"):
        yield (
            f"The {findings.sites} that stand out hold only {share:.0%} of the local disparity, so "
            "it is not down to them alone."
        )
    if findings.unusual_clients:
        clients = named(findings.site, findings.unusual_clients)
        yield f"Both the group mix and the rates differ from the rest at {clients}."
