"""People with several rows, whose rows say less than as many rows of different people.

A row of weight w, whose person's rows weigh K in all, adds w² + ρ·w·(K − w) to its cell's variance,
where ρ is how closely a person's rows move together. It is fitted so that a rate's variance is at
least Σ(f − kp)², for people with k rows and f successes at the rate p. These `squares` add up like
any counts, so nobody who reads them needs to know who the people are. One ρ serves all of a group's
rates at a client, so intervals err on the wide side, most of all in one period of many.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats, Table, ratio
from fl_fair.counts.cells import Cells
from fl_fair.tables.spelling import merge_key

Codes: TypeAlias = NDArray[np.intp]
# The slice of each line, and outcomes whose rates are taken within the slices.
_Rates: TypeAlias = tuple[Table, list[Table]]

# The shares of the rows below the cut-offs at which the rates of a score are tried.
_CUTS = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
_MOST_CLASSES = 8
# A group's or a site's own ρ counts as much as that of all rows once it rests on so many people.
_PEOPLE = 10

COUNTED_APART = (
    "Counts hold no IDs, so a person who is counted by several sites, or in several files, counts "
    "as several people. If many are, the intervals are too narrow."
)


def with_people(
    lines: Cells,
    persons: Table,
    *,
    groups: Table,
    clients: Table,
    labels: Table | None = None,
    predictions: Table | None = None,
    bins: Table | None = None,
    controls: Table | None = None,
    fitted: NDArray[np.bool_] | None = None,
) -> Cells:
    """The lines with their layers for people. Each holds rows of one person in one cell.

    The arguments are whole numbers that name each line's person and, from 0, its cell. One ρ has
    to serve all rates, so it is the largest that any of them needs. Lines that are not `fitted`
    have no say in it, and get a ρ of 1.
    """
    count, own, persons = lines.count, lines.sampling_variance, _numbered(persons)
    shared = (count * np.bincount(persons, count)[persons] - own).clip(0)
    together = np.ones(len(count))
    used = count > 0 if fitted is None else fitted & (count > 0)
    if shared[used].any():
        given = labels, predictions, bins, controls
        outcomes = (None if codes is None else codes[used] for codes in given)
        rows = _Rows(count[used], own[used], shared[used], persons[used])
        rates = _rates(rows.weight, *outcomes)
        together[used] = _correlations(rows, groups[used], clients[used], rates)
    return replace(lines, squares=own + together * shared, clustered=own + shared)


def person_hashes(ids: Iterable[str]) -> NDArray[np.uint64]:
    """A number for each ID, which is the same in every file and at every site.

    Two people who are taken for one only make a result more cautious, so spellings always merge.
    """
    import pandas as pd  # A site loads this module for every message.

    keys = np.array([merge_key(text) for text in ids], dtype=object)
    return pd.util.hash_array(keys, categorize=False)


def one_row_each(hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """One row of each person, which privacy noise can hide as it hides any row.

    The person's hash picks it, so the choice is as good as random and depends on nobody else.
    """
    order = np.argsort(hashes, kind="stable")
    people, starts, sizes = np.unique(hashes[order], return_index=True, return_counts=True)
    chosen = np.zeros(len(hashes), dtype=bool)
    chosen[order[starts + (people % sizes.astype(np.uint64)).astype(np.intp)]] = True
    return chosen


class _Rows(NamedTuple):
    """Each line's weight, its rows' squared weights, and what it shares with its person's rows."""

    weight: Table
    own: Table
    shared: Table
    persons: Table


def _correlations(rows: _Rows, groups: Table, clients: Table, rates: Iterable[_Rates]) -> Floats:
    """Each line's ρ: that of all rows, of its group, or of its group at its client."""
    together, varies = np.zeros(len(groups)), False
    for within, outcomes in rates:
        by_group = _combined(within, groups)
        overall, places = _Places(rows, within), [_Places(rows, by_group)]
        if clients.any():
            places.append(_Places(rows, _combined(by_group, clients)))
        for outcome in outcomes:
            found = overall.correlation(outcome)
            for narrower in places:
                found = narrower.correlation(outcome, wider=found)
            together, varies = np.maximum(together, found), True
    # A few people, or outcomes that are all alike, cannot show that rows are independent.
    people = np.count_nonzero(np.bincount(rows.persons, rows.shared))
    doubt = 2 / (people + 1) if varies else 1
    return doubt + (1 - doubt) * together


class _Places:
    """The lines, divided by `codes` into the sets of rows that each have a rate."""

    def __init__(self, rows: _Rows, codes: Table) -> None:
        self.rows, self.codes = rows, codes
        self.sizes = np.bincount(codes, rows.weight)
        self.persons = _combined(codes, rows.persons)
        self.homes = np.zeros(self.persons.max() + 1, dtype=np.intp)
        self.homes[self.persons] = codes
        self.people = np.count_nonzero(np.bincount(self.persons, rows.shared))
        # Rates are taken from these very rows, so those who weigh most seem closest to them.
        person_share = np.bincount(self.persons, rows.weight) / self.sizes[self.homes]
        row_share = rows.own / rows.weight / self.sizes[codes]
        self.person_scale = ratio(1, (1 - person_share).round(12), undefined=0)
        self.row_scale = ratio(1, (1 - row_share).round(12), undefined=0)

    def correlation(self, outcome: Table, wider: Floats | None = None) -> Floats:
        """Each line's ρ for the rate of an `outcome`. It is at least that of a `wider` place."""
        count, own, shared, _ = self.rows
        rates = ratio(np.bincount(self.codes, count * outcome), self.sizes, undefined=0)
        residuals = outcome - rates[self.codes]
        by_person = np.bincount(self.persons, count * residuals) ** 2 * self.person_scale
        by_row = own * residuals**2 * self.row_scale
        excess = np.bincount(self.homes, by_person) - np.bincount(self.codes, by_row)
        most = np.bincount(self.codes, shared * residuals**2)
        if wider is None:
            return ratio(excess, most, undefined=0).clip(0, 1)[self.codes]
        prior = _PEOPLE * most.sum() / self.people
        found = ratio(excess[self.codes] + prior * wider, most[self.codes] + prior, undefined=0)
        return found.clip(wider, 1)


def _rates(
    count: Table,
    labels: Table | None,
    predictions: Table | None,
    bins: Table | None,
    strata: Table | None,
) -> Iterator[_Rates]:
    """The rates that audits and rules take."""
    decided = [] if predictions is None else _classes(predictions)
    if bins is not None:
        cuts = np.quantile(bins, _CUTS, weights=count, method="inverted_cdf")
        decided += [bins > cut for cut in np.unique(cuts) if cut < bins.max()]
        decided.append(bins)  # For a mean, which a few people far out in a tail can move.
    overall = list(decided)
    if strata is not None:
        yield strata, decided
    if labels is not None:
        true = _classes(labels)
        overall += true
        yield labels, decided
        if predictions is not None:
            # With two classes, these are the right or the wrong ones, whatever their codes.
            overall += _classes((labels == predictions).astype(np.intp))
            yield predictions, true
    yield np.zeros(len(count), dtype=np.intp), overall


def _classes(codes: Table) -> list[Table]:
    """Which lines have each of the commonest classes. The last follows from the others."""
    lines = np.bincount(codes)
    commonest = np.argsort(-lines)[: min(np.count_nonzero(lines) - 1, _MOST_CLASSES)]
    return [codes == code for code in commonest]


def _combined(one: Table, other: Table) -> Codes:
    """A code for each pair that occurs."""
    return _numbered(one.astype(np.int64) * (other.max() + 1) + other)


def _numbered(values: Table) -> Codes:
    return np.unique(values, return_inverse=True)[1]
