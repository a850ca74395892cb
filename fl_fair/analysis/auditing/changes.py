"""Whether a gap between two groups changes from period to period by more than noise.

A group's gap is its rate of the favourable class less that of a reference group, within a slice of
the notion. Each period is tried as the start of a lasting change, and as a passing one.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from fl_fair.analysis.cells import cells_of, has_rows, rates_of
from fl_fair.analysis.noise.contrasts import contrast, effective_counts, stratum_terms
from fl_fair.analysis.noise.significance import LEVEL
from fl_fair.core.arrays import Floats, Table, total
from fl_fair.core.names import Name
from fl_fair.core.notions import NOTIONS, NotionName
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
    if first is None or len(periods) < 2 or first.weighted:
        return ()
    scopes = (True, False) if len(first.clients) > 1 else (True,)
    found = (_search(periods, notion, reference, pooled, level / len(scopes)) for pooled in scopes)
    return tuple(filter(None, found))


def _search(
    periods: Mapping[str, Counts], name: NotionName, named: Name | None, pooled: bool, level: float
) -> Change | None:
    notion, counts = NOTIONS[name], next(iter(periods.values()))

    def own(period: Counts) -> Table:
        """The successes and the trials, by `[slice, group, place]`."""
        cells = total(cells_of(period), 1)[:, None] if pooled else cells_of(period)
        tables = notion.slices(cells, counts.positive)
        return np.array([tables[..., counts.positive], total(tables, 3)])

    sizes = np.sum([own(period)[1].real.sum(axis=0) for period in periods.values()], axis=0)
    references = sizes.argmax(axis=0)
    if named is not None:
        references[:] = counts.groups.index(named)
    compared = np.arange(len(counts.groups))[:, None] != references

    def terms(period: Counts) -> Table:
        cells = own(period)
        theirs = np.take_along_axis(cells, references[None, None, None], axis=2) * compared
        return stratum_terms(*np.stack([cells, theirs], axis=1))

    whole = sum(map(terms, periods.values()), np.zeros(()))
    tried, candidates = 0, []
    for period, lasting, then in _splits(periods, terms):
        # Rounding must not leave a trace of rows where `then` has them all.
        rest = np.where(np.isclose(then[2], whole[2], rtol=1e-10, atol=0), 0, whole - then)
        successes, trials = effective_counts(np.concatenate([then, rest], axis=1))
        known = has_rows(trials).all(axis=0)
        tried += int(known.sum())
        successes, trials, places = successes[:, known], trials[:, known], np.argwhere(known)
        for at in np.argsort(-_evidence(successes, trials))[:_CANDIDATES]:
            candidates.append((successes[:, at], trials[:, at], period, lasting, places[at]))
    if not candidates:
        return None

    successes, trials = (np.array([each[side] for each in candidates]).T for side in (0, 1))
    shifts = contrast(successes, trials, _SIGNS, level / 2 / tried)
    real = (shifts.low > 0) | (shifts.high < 0)
    if not real.any():
        return None
    best = int(np.where(real, _evidence(successes, trials), -1).argmax())
    period, lasting, (part, group, place) = candidates[best][2:]
    among = notion.slice_labels(len(counts.classes), counts.positive)[part]
    rates = rates_of(successes[:, best], trials[:, best])
    return Change(
        client=None if pooled else counts.clients[place],
        period=period,
        lasting=lasting,
        among=None if among is None else counts.classes[among],
        group=counts.groups[group],
        reference=counts.groups[references[place]],
        gap=float(rates[0] - rates[1]),
        other_gap=float(rates[2] - rates[3]),
        low=float(shifts.low[best]),
        high=float(shifts.high[best]),
    )


def _splits(
    periods: Mapping[str, Counts], terms: Callable[[Counts], Table]
) -> Iterator[tuple[str, bool, Table]]:
    """The terms of each period with all later ones, and of each inner period alone."""
    names, later = list(periods), np.zeros(())
    for name in reversed(names[1:]):
        later = later + (own := terms(periods[name]))
        yield name, True, later
        if name != names[-1]:
            yield name, False, own


def _evidence(successes: Table, trials: Table) -> Floats:
    """About how many standard errors a change measures."""
    yes, no = successes.real.clip(0) + 1, (trials - successes).real.clip(0) + 1
    variance = (yes * no / (yes + no) + trials.imag / 4) / (yes + no) ** 2
    return np.abs(np.dot(_SIGNS, rates_of(successes, trials))) / np.sqrt(variance.sum(axis=0))
