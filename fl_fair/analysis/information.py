"""Disparities in bits, and gaps, of plain `[group, client, label, prediction]` arrays.

A table may hold counts, weights or probabilities. `positive` is the position of the favourable
class. A figure with no rows behind it is NaN, never zero. `contingency.py` has the same figures
for cells that may be uncertain.
"""

import numpy as np

from fl_fair.core.arrays import Floats, Table, ratio, total
from fl_fair.core.notions import NotionName, notion_named


def slices(table: Table, notion: NotionName, positive: int) -> Table:
    """The `[slice, group, client, prediction]` tables within which a notion compares groups."""
    return notion_named(notion).slices(table, positive)


def information_mass(tables: Table) -> Floats:
    """Mass times I(A; B) in bits, for each `[a, b]` table along the last two axes."""
    rows, columns = total(tables, -1), total(tables, -2)
    rates = ratio(tables, rows[..., None], undefined=0.0)
    overall = ratio(columns, total(columns, -1)[..., None], undefined=0.0)
    lift = ratio(rates, overall[..., None, :], undefined=0.0)
    logarithm = np.log2(lift, out=np.zeros_like(lift), where=lift > 0)
    return np.maximum(np.einsum("...ab,...ab->...", tables, logarithm), 0.0)


def conditional_information(tables: Table) -> float:
    """I(A; B | the leading axes) in bits, where A and B are the last two axes."""
    return float(ratio(information_mass(tables).sum(), tables.sum()))


def global_disparity(table: Table, notion: NotionName, positive: int) -> float:
    """I(Z; Ŷ | slice)."""
    return conditional_information(total(slices(table, notion, positive), 2))


def local_disparity(table: Table, notion: NotionName, positive: int) -> float:
    """I(Z; Ŷ | slice, S): the clients' disparities, weighted by their rows in the slices."""
    return conditional_information(by_client(table, notion, positive))


def client_disparities(table: Table, notion: NotionName, positive: int) -> Floats:
    """I(Z; Ŷ | slice, S = s) for each client: 0 if it has one group, NaN if it has no rows."""
    tables = by_client(table, notion, positive)
    return ratio(information_mass(tables).sum(axis=1), np.einsum("slzp->s", tables))


def global_gap(table: Table, notion: NotionName, positive: int) -> float:
    """The largest difference between two groups' rates of one prediction, within a slice."""
    return float(gaps(total(slices(table, notion, positive), 2)))


def client_gaps(table: Table, notion: NotionName, positive: int) -> Floats:
    """Each client's gap: NaN if none of its slices holds two groups."""
    return gaps(by_client(table, notion, positive))


def global_ratio(table: Table, notion: NotionName, positive: int) -> float:
    """The lowest group's rate of the favourable prediction over the highest's, within a slice."""
    return float(ratios(total(slices(table, notion, positive), 2), positive))


def client_ratios(table: Table, notion: NotionName, positive: int) -> Floats:
    """Each client's ratio: NaN unless a slice holds two groups and a favourable prediction."""
    return ratios(by_client(table, notion, positive), positive)


def by_client(table: Table, notion: NotionName, positive: int) -> Table:
    """The slices as `[client, slice, group, prediction]`."""
    return np.moveaxis(slices(table, notion, positive), 2, 0)


def gaps(tables: Table) -> Floats:
    """The gap of each `[slice, group, prediction]` table along the last three axes."""
    return rate_gaps(ratio(tables, total(tables, -1)[..., None]))


def ratios(tables: Table, positive: int) -> Floats:
    """The ratio of each `[slice, group, prediction]` table, which is that of its worst slice."""
    return rate_ratios(ratio(tables[..., positive], total(tables, -1)))


def rate_gaps(rates: Floats) -> Floats:
    """`gaps`, from rates that are NaN for the groups without rows."""
    lowest, highest = _extremes(rates, -2)
    return np.fmax.reduce(highest - lowest, axis=(-2, -1))


def rate_ratios(rates: Floats) -> Floats:
    """`ratios`, from the `[slice, group]` rates of the favourable prediction."""
    return np.fmin.reduce(ratio(*_extremes(rates, -1)), axis=-1)


def _extremes(rates: Floats, axis: int) -> tuple[Floats, Floats]:
    """The lowest and the highest along the groups' axis, or NaN unless two groups have a rate."""
    rates = np.moveaxis(rates, axis, 0).copy()  # which is reduced several times faster
    rates[:, np.count_nonzero(~np.isnan(rates), axis=0) < 2] = np.nan
    return np.fmin.reduce(rates), np.fmax.reduce(rates)
