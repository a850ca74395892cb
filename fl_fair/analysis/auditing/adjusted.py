"""Two groups' rates as if the groups were spread alike over the clients.

An adjusted rate weighs a group's rate at each client by that client's share of everybody, which is
direct standardisation. What it takes off the pooled gap is the paper's redundant disparity.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import chdtrc

from fl_fair.analysis.auditing.comparisons import compare, sliced
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.information import information_mass
from fl_fair.analysis.rates import LEVEL, rates_of
from fl_fair.core.names import Name
from fl_fair.counts.cells import Cells

# The shares of the pooled gap that may be left, if all or a part of it lies between the clients.
_NEXT_TO_NONE, _CLEARLY_LESS = 0.1, 0.75


@dataclass(frozen=True)
class AdjustedRate:
    group: Name
    rate: float
    adjusted_rate: float


@dataclass(frozen=True, kw_only=True)
class SiteAdjusted:
    """The pooled and the adjusted rates of the group that is worse off overall, and of the other.

    Attributes:
        prediction, label, by_prediction: Which rates these are, as in a `Concern`.
        clients: How many clients have rows of both groups. Only those count in the adjusted rates.
        between: Whether `all` or a `part` of the pooled gap lies between the clients. It is `None`
            unless redundant disparity is beyond noise.
    """

    prediction: Name
    label: Name | None
    by_prediction: bool
    groups: tuple[AdjustedRate, ...]
    clients: int
    between: Literal["all", "part"] | None


def adjust_for_sites(findings: Findings) -> SiteAdjusted | None:
    """It is `None` unless the clients differ in their mix of the two groups that lead overall."""
    if findings.counts.controls:
        return None  # Its rates would ignore them.
    if len(findings.clients) < 2 or (lead := compare(findings, None)) is None:
        return None
    counts = findings.counts
    if lead.label is not None and counts.labelled is not None:
        counts = counts.labelled
    cells = sliced(counts.totals, counts, lead.label, lead.swapped)
    pair = [counts.groups.index(share.group) for share in (lead.worse, lead.better)]
    sizes = cells.sum(2)
    rates = rates_of(cells[pair, :, counts.classes.index(lead.prediction)], sizes[pair])
    both = ~np.isnan(rates).any(axis=0)
    if not both.any() or not _mixes_differ(sizes[pair]):
        return None
    worse, better = np.average(rates[:, both], axis=1, weights=sizes.count.clip(0).sum(0)[both])

    between: Literal["all", "part"] | None = None
    if findings.is_real("redundant") and lead.better.rate != lead.worse.rate:
        left = (better - worse) / (lead.better.rate - lead.worse.rate)
        if left < _CLEARLY_LESS:
            between = "all" if left < _NEXT_TO_NONE else "part"
    return SiteAdjusted(
        prediction=lead.label if lead.swapped and lead.label is not None else lead.prediction,
        label=lead.prediction if lead.swapped else lead.label,
        by_prediction=lead.swapped,
        groups=(
            AdjustedRate(lead.worse.group, lead.worse.rate, float(worse)),
            AdjustedRate(lead.better.group, lead.better.rate, float(better)),
        ),
        clients=int(both.sum()),
        between=between,
    )


def _mixes_differ(sizes: Cells) -> bool:
    """A G-test of two groups' rows by client. Bare weights are taken as they are."""
    if not sizes.is_sample:
        return True
    rows = sizes.count.clip(0) / sizes.as_people.sum().design_effect
    freedom = max(np.count_nonzero(rows.sum(axis=0)) - 1, 1)
    return bool(chdtrc(freedom, 2 * np.log(2) * information_mass(rows)) <= LEVEL)
