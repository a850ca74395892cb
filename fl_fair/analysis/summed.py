"""A federation's figures from sums over its sites, without any site's own table.

Unique information depends only on the pooled table and on the sites' sizes, so it is that of a
stand-in in which every site treats a group as all do together. Local disparity is a sum over the
sites, and so are its mean and variance under chance. Masked is local less unique.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaincc, gammainccinv, ndtri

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
_RESOLUTION = 1e-6  # of a site's disparity, in bits


class LocalSum(NamedTuple):
    """A site's rows times its disparity in bits, with that figure's moments under chance.

    All four add up over the sites.
    """

    mass: float
    mean: float
    variance: float
    rows: float

    @classmethod
    def of_site(cls, counts: Counts, notion: NotionName, rng: np.random.Generator) -> "LocalSum":
        (tables,) = sides_of(counts, notion).local.cells.count
        null = np.concatenate(list(shuffled_information(tables, _SHUFFLES, rng))).sum(axis=1)
        mass, rows = float(information_mass(tables).sum()), float(tables.sum())
        # Further digits mean nothing, and would be a fingerprint of the table.
        mean, variance = np.round([null.mean(), null.var()], 2).tolist()
        step = 2.0 ** math.floor(math.log2(_RESOLUTION * max(rows, 1)))
        return cls(round(mass / step) * step, mean, variance, rows)

    @property
    def disparity(self) -> float:
        return self.mass / self.rows

    @property
    def floor(self) -> float:
        return self.mean / self.rows

    @property
    def p_value(self) -> float:
        """By the gamma law with these moments, which is the chi-square one for large sites."""
        if not (self.mean and self.variance):
            return 1.0
        scale = self.variance / self.mean
        return float(gammaincc(self.mean / scale, self.mass / scale))

    @property
    def limits(self) -> tuple[float, float]:
        """Of the true disparity. Its root behaves as a length, as in the limits of one client."""
        length, chance = math.sqrt(self.mass), math.sqrt(self.mass)
        if self.mean and self.variance:
            scale = self.variance / self.mean
            chance = math.sqrt(scale * gammainccinv(self.mean / scale, LEVEL))
        most = length + ndtri(1 - LEVEL / 2) / math.sqrt(2 * math.log(2))
        return max(length - chance, 0) ** 2 / self.rows, float(most**2 / self.rows)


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
    local = counts.sums.local.disparity
    unique = min(parts.unique, pooled.global_disparity, local)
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
        checks["local"] = _check_local_budget(counts, budget, limit)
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
