"""A federation's figures from sums over its sites, without any site's own table.

Unique information depends only on the pooled table and on the sites' sizes, so it is that of a
stand-in in which every site treats a group as all do together. Local disparity is a sum over the
sites, and so is its mean under chance. Masked is local less unique.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri, ndtri

from fl_fair.analysis.auditing.budget_checks import BudgetCheck, Side, Status
from fl_fair.analysis.auditing.findings import Findings, Outcome
from fl_fair.analysis.contingency import sides_of
from fl_fair.analysis.decomposition import Decomposition
from fl_fair.analysis.information import information_mass
from fl_fair.analysis.measures import Measures, measure
from fl_fair.analysis.noise.significance import shuffled_information
from fl_fair.analysis.rates import LEVEL
from fl_fair.core.arrays import Table, ratio
from fl_fair.core.budget import Budget
from fl_fair.core.notions import NotionName
from fl_fair.counts.table import Counts

ALL_SITES = "all sites"  # the one client of a pooled table
_SHUFFLES = 1000
_ROUNDING = 1e-9
_G = 2 * math.log(2)  # rows times bits, times this, is the G statistic


class LocalSum(NamedTuple):
    """A site's G statistic of disparity, and its mean under chance. All four fields add up.

    With all their digits, the sums would be a fingerprint: among a few sites, only one set of
    tables that fit the sizes would have them. So each site rounds, and the more coarsely the fewer
    there are. The sum is off by at most 1, which is less than its standard deviation by chance.
    The mean of a large site is a whole number, its degrees of freedom, and so tells nothing.
    """

    statistic: float
    mean: float
    rows: float
    sites: float

    @classmethod
    def of_site(
        cls, counts: Counts, notion: NotionName, rng: np.random.Generator, *, sites: int
    ) -> "LocalSum":
        (tables,) = sides_of(counts, notion).local.cells.count
        null = np.concatenate(list(shuffled_information(tables, _SHUFFLES, rng))).sum(axis=1)
        exact, chance, step = _G * information_mass(tables).sum(), _G * null.mean(), _step(sites)
        # A mean near 0 would tell that some site gives everybody one decision. Raising it towards
        # that of a large site with two classes only makes the test more cautious.
        freedom = np.maximum(np.count_nonzero(tables.sum(axis=2), axis=1) - 1, 0).sum()
        chance = np.clip(freedom, chance, chance + 2 * step)
        statistic, mean = (np.round(np.array([exact, chance]) / step) * step).tolist()
        return cls(statistic, mean, float(tables.sum()), 1)

    @property
    def disparity(self) -> float:
        return self._in_bits(self.statistic)

    @property
    def floor(self) -> float:
        return self._in_bits(self.mean)

    @property
    def p_value(self) -> float:
        """By the chi-square law with this mean."""
        return float(chdtrc(self.mean, self._least)) if self.mean else 1.0

    @property
    def limits(self) -> tuple[float, float]:
        """Of the true disparity. Its root behaves as a length, as in the limits of one client."""
        chance = chdtri(self.mean, LEVEL) if self.mean else self._least
        low = max(math.sqrt(self._least) - math.sqrt(chance), 0)
        high = math.sqrt(self.statistic + 1) + ndtri(1 - LEVEL / 2)
        return self._in_bits(low**2), self._in_bits(high**2)

    @property
    def _least(self) -> float:
        """The statistic with a continuity correction."""
        return max(self.statistic - _step(round(self.sites)) / 2, 0)

    def _in_bits(self, statistic: float) -> float:
        return float(statistic / _G / self.rows)


def _step(sites: int) -> float:
    return 1 / math.ceil(sites / 2)


NOTHING = LocalSum(0, 0, 0, 0)


class Tally(NamedTuple):
    """What a site's own audit has found, as 0 or 1. Summed, these are numbers of sites."""

    concern: float
    # Of its own limit, if each site has one:
    judged: float = 0
    unproven: float = 0
    unclear: float = 0
    exceeded: float = 0

    @classmethod
    def of_site(cls, concern: bool, check: BudgetCheck | None) -> "Tally":
        if check is None or check.status == "undefined":
            return cls(concern)
        status = check.status
        return cls(concern, 1, not check.proven, status == "unclear", status == "exceeded")


@dataclass(frozen=True, kw_only=True)
class Sums:
    """What is known of the sites behind a pooled table.

    Attributes:
        sizes: Their table with every prediction erased, which leaves the rows by group and label.
        local: Under the run's notion. Only held-out rows have it.
        tally, budgeted: Only for a delivered model. The latter is under the local budget's notion.
    """

    sizes: Counts
    local: LocalSum = NOTHING
    tally: Tally | None = None
    budgeted: LocalSum | None = None


class Pooled(Counts):
    """The table of all sites as one client, which knows the `sums` over them."""

    sums: Sums

    @classmethod
    def knowing(cls, table: Counts, sums: Sums) -> "Pooled":
        pooled = object.__new__(cls)
        vars(pooled).update(vars(table), sums=sums)
        return pooled

    @property
    def stand_in(self) -> Counts:
        """Right for whatever needs only the sites' sizes and the pooled table, and for no more."""
        chances = ratio(self.array, self.array.sum(axis=3, keepdims=True), undefined=0)
        return self.sums.sizes.map(lambda sizes: sizes.sum(axis=3, keepdims=True) * chances)


@dataclass(frozen=True, kw_only=True)
class Across(Decomposition):
    """What a run's summary says across sites. An unfinished run lacks the last three."""

    sites_summed: int
    accuracy: float | None
    global_p_value: float | None
    local_p_value: float | None
    global_noise_floor: float | None
    local_noise_floor: float | None
    checks: dict[Side, BudgetCheck] = field(default_factory=dict)
    sites_with_concern: int | None = None
    outcome: Outcome | None = None

    @property
    def has_trouble_at_sites(self) -> bool:
        local = self.checks.get("local")
        return bool(self.sites_with_concern or (local and local.status == "exceeded"))

    def outcome_beside(self, pooled: Findings) -> Outcome:
        """Until the sites have made their own audits, the pooled table can prove no `within`."""
        return self.outcome or ("unproven" if pooled.outcome == "within" else pooled.outcome)


def pooled_table(sizes: Counts, cells: Table) -> Counts:
    """The sum of the sites' tables, from its `[group, label, prediction or bin]` cells."""
    return sizes.map(lambda _: cells[:, None], client=[ALL_SITES])


def measure_sums(counts: Pooled, notion: NotionName) -> Measures:
    """As `measure` of the sites' own tables, without the figures that need those."""
    pooled, parts = measure(counts, notion=notion), measure(counts.stand_in, notion=notion)
    unique = min(parts.unique, pooled.global_disparity)
    local = max(counts.sums.local.disparity, unique)  # The sites' rounding may fall below it.
    return replace(
        pooled,
        local_disparity=local,
        unique=unique,
        redundant=pooled.global_disparity - unique,
        masked=local - unique,
        solver_gap=parts.solver_gap,
        group_client_information=parts.group_client_information,
        interaction_information=pooled.global_disparity - local,
        prediction_client_information=None,
        worst_client_gap=None,
        worst_client_ratio=None,
    )


def local_limit(budget: Budget) -> float | None:
    """The one limit of all sites, if there is any."""
    assert not isinstance(budget.local_budget, Mapping)
    if budget.unit == "ratio" and budget.local_budget == 0:
        return None
    return budget.local_budget


def binds_each_site(budget: Budget) -> bool:
    return budget.worst_client or budget.unit != "bits"


def conclude_across(pooled: Findings, counts: Pooled, budget: Budget) -> dict[str, Any]:
    """The last three fields of `Across`, given the audit of the pooled table."""
    assert counts.sums.tally is not None
    checks, concerned = dict(pooled.checks), round(counts.sums.tally.concern)
    if (limit := local_limit(budget)) is not None:
        local = _check_local_budget(counts, budget, limit)
        checks["local"] = replace(local, proven=local.proven and not pooled.dealt)
    outcome = replace(pooled, checks=checks).outcome
    if concerned and outcome != "over":
        outcome = "concern"
    return {"checks": checks, "sites_with_concern": concerned, "outcome": outcome}


def _check_local_budget(counts: Pooled, budget: Budget, limit: float) -> BudgetCheck:
    """By the sites' own checks if each has the limit, and else by the interval of their mean."""
    tally, local, measured = counts.sums.tally, counts.sums.budgeted, None
    assert tally is not None and local is not None
    if binds_each_site(budget):
        judged, proven = tally.judged > 0, not tally.unproven
        over, beyond_noise = tally.unclear > 0, tally.exceeded > 0
    else:
        gaps = sides_of(counts.stand_in, budget.local_notion).local.gaps
        judged, (low, high) = not np.isnan(gaps).all(), local.limits
        over, beyond_noise, proven = local.disparity > limit + _ROUNDING, low > limit, high <= limit
        measured = local.disparity if judged else None
    status: Status = "met" if judged else "undefined"
    if judged and (over or beyond_noise):
        status = "exceeded" if beyond_noise else "unclear"
    return BudgetCheck(
        status=status,
        notion=budget.local_notion,
        unit=budget.unit,
        limit=limit,
        measured=measured,
        proven=judged and proven,
    )
