"""Whether a gap between two groups changes from period to period by more than noise.

A group's gap is its rate of the favourable class less that of a reference group, within a slice of
the notion. Each period is tried as the start of a lasting change, and as a passing one.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from fl_fair.analysis.contingency import sides_of
from fl_fair.analysis.noise.contrasts import contrast, stratum_weights
from fl_fair.analysis.rates import LEVEL, rates_of
from fl_fair.core.arrays import Floats
from fl_fair.core.names import Name
from fl_fair.core.notions import NOTIONS, NotionName
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import Counts

# Exact limits are slow, so only the clearest few comparisons of each period get them.
_CANDIDATES = 8
_SIGNS = (1, -1, -1, 1)


@dataclass(frozen=True, kw_only=True)
class Change:
    """The clearest change that is beyond noise, overall or at any client.

    Attributes:
        client: Where, or `None` over all clients together.
        period: The period in which it shows best. A neighbouring one may be the true start.
        lasting: Whether `period` and all later ones are compared with those before. If not,
            `period` alone is compared with all the others.
        among: The class that makes the notion's slice, or `None` for all rows.
        gap, other_gap: The rate of `group` less that of `reference`, then and in the other periods.
        low, high: The interval of `gap` less `other_gap`, which allows for the search.
    """

    client: Name | None
    period: str
    lasting: bool
    among: Name | None
    group: Name
    reference: Name
    gap: float
    other_gap: float
    low: float
    high: float


def find_changes(
    periods: Mapping[str, Counts], notion: NotionName, reference: Name | None, level: float = LEVEL
) -> tuple[Change, ...]:
    """The change overall and that at a client. The chance of any false one is at most `level`.

    The counts share their axes. Without a `reference`, each place's largest group is taken.
    """
    first = next(iter(periods.values()), None)
    if first is None or len(periods) < 2:
        return ()
    scopes = (True, False) if len(first.clients) > 1 else (True,)
    found = (_search(periods, notion, reference, pooled, level / len(scopes)) for pooled in scopes)
    return tuple(filter(None, found))


def _search(
    periods: Mapping[str, Counts], name: NotionName, named: Name | None, pooled: bool, level: float
) -> Change | None:
    notion, counts = NOTIONS[name], next(iter(periods.values()))

    def own(period: Counts) -> Cells:
        """The cells by `[successes or trials, slice, group, place]`."""
        tables = sides_of(period, name).of("global" if pooled else "local").adjusted
        cells = Cells.stack([tables.cells[..., counts.positive], tables.sizes])
        return cells.einsum("tslz->tlzs")

    tables = {key: own(period) for key, period in periods.items()}
    sizes = np.sum([cells.count[1].sum(axis=0) for cells in tables.values()], axis=0)
    references = sizes.argmax(axis=0)
    if named is not None:
        references[:] = counts.groups.index(named)
    compared = np.arange(len(counts.groups))[:, None] != references

    def paired(cells: Cells) -> Cells:
        """With a second axis for the group and its reference, weighted alike in each period."""
        theirs = cells[:, :, references, np.arange(len(references))][:, :, None]
        pair = Cells.stack([cells, theirs.map(lambda table: table * compared)], axis=1)
        return pair.scaled(stratum_weights(pair[1]))

    terms = {key: paired(cells) for key, cells in tables.items()}
    whole = reduce(add, terms.values())
    tried, found, candidates = 0, [], []
    for period, lasting, then in _splits(terms):
        cells = Cells.concatenate([then, whole - then], axis=1)
        # Rounding can leave a trace of weight where `then` has all the rows.
        known = (cells[1].has_rows & (cells.sizes[1] > 0)).all(axis=0)
        tried += int(known.sum())
        cells = cells[:, :, known]
        clearest = np.argsort(-_evidence(cells[0], cells[1]))[:_CANDIDATES]
        found.append(cells[:, :, clearest])
        candidates += [(period, lasting, place) for place in np.argwhere(known)[clearest]]
    if not candidates:
        return None

    cells = Cells.concatenate(found, axis=2)
    successes, trials = cells[0], cells[1]
    shifts = contrast(successes, trials, _SIGNS, level / 2 / tried)
    real = (shifts.low > 0) | (shifts.high < 0)
    if not real.any():
        return None
    best = int(np.where(real, _evidence(successes, trials), -1).argmax())
    period, lasting, (part, group, place) = candidates[best]
    rates = rates_of(successes[:, best], trials[:, best])
    return Change(
        client=None if pooled else counts.clients[place],
        period=period,
        lasting=lasting,
        among=notion.slice_names(counts.classes, counts.positive)[part],
        group=counts.groups[group],
        reference=counts.groups[references[place]],
        gap=float(rates[0] - rates[1]),
        other_gap=float(rates[2] - rates[3]),
        low=float(shifts.low[best]),
        high=float(shifts.high[best]),
    )


def _splits(terms: Mapping[str, Cells]) -> Iterator[tuple[str, bool, Cells]]:
    """The terms of each period with all later ones, and of each inner period alone."""
    *earlier, last = list(terms)[1:]
    later = terms[last]
    yield last, True, later
    for name in reversed(earlier):
        later += terms[name]
        yield name, True, later
        yield name, False, terms[name]


def _evidence(successes: Cells, trials: Cells) -> Floats:
    """About how many standard errors a change measures."""
    effect = trials.design_effect
    yes, no = (part.count.clip(0) + effect for part in (successes, trials - successes))
    variance = (effect * yes * no / (yes + no) + trials.noise_variance / 4) / (yes + no) ** 2
    return np.abs(np.dot(_SIGNS, rates_of(successes, trials))) / np.sqrt(variance.sum(axis=0))
