"""An audit's figures for each group and each client, and the cautions that go with them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from fl_fair.analysis import information
from fl_fair.analysis.auditing.labels import rows_for, with_labels
from fl_fair.analysis.cells import cells_of, has_rows, rates_of, rows_of
from fl_fair.analysis.inflation import noisy_slices
from fl_fair.analysis.information import slices
from fl_fair.analysis.measures import gap_bounds, selection_rates
from fl_fair.analysis.noise.assessment import Noise
from fl_fair.analysis.noise.significance import LEVEL
from fl_fair.core.arrays import Floats, Table, ratio, total
from fl_fair.core.names import Name
from fl_fair.core.notions import NotionName
from fl_fair.counts.table import Counts


@dataclass(frozen=True, kw_only=True)
class GroupFigures:
    """One group over all clients. The rates are those of the favourable prediction."""

    name: Name
    rows: int | None
    accuracy: float | None
    selection_rate: float | None
    true_positive_rate: float | None
    false_positive_rate: float | None


@dataclass(frozen=True, kw_only=True)
class ClientFigures:
    """One client. Tuples follow the order of `counts.groups`, and `None` is undefined.

    Attributes:
        disparity, noise_floor: In bits.
        share: Its share of local disparity.
        p_value: Adjusted for the number of clients, so it can be compared with 0.05 as it is.
        significant: Whether its disparity is beyond noise; `None` for weighted counts.
        gap_low, gap_high: The gap's interval; `gap_low` holds for all clients at once.
        gap_bound: The most that the gap can be at this disparity (Corollary 1).
        flags: Any of `empty`, `one_group`, `small` and `hidden`, which is by privacy noise.
    """

    name: Name
    rows: int | None
    accuracy: float | None
    disparity: float | None
    noise_floor: float | None
    share: float | None
    p_value: float | None
    significant: bool | None
    gap: float | None
    gap_low: float | None
    gap_high: float | None
    gap_bound: float | None
    group_rows: tuple[int, ...] | None
    selection_rates: tuple[float | None, ...]
    true_positive_rates: tuple[float | None, ...]
    false_positive_rates: tuple[float | None, ...]
    flags: tuple[str, ...]


def group_figures(counts: Counts) -> tuple[GroupFigures, ...]:
    plain = plain_counts(counts)
    columns = {
        "rows": None if plain is None else rows_of(np.einsum("zsyp->z", plain)),
        "accuracy": _accuracies(total(cells_of(with_labels(counts) or counts), 1)),
        **_rates(counts, lambda cells: total(cells, 1)),
    }
    return tuple(GroupFigures(**record) for record in _records(counts.groups, columns))


def client_figures(
    counts: Counts, notion: NotionName, noise: Noise | None
) -> tuple[ClientFigures, ...]:
    """Worst first: those beyond noise, then the rest, each by disparity net of its floor."""
    compared = rows_for(counts, notion)
    arguments = (cells_of(compared), notion, counts.positive)
    tables, plain = information.by_client(*arguments), plain_counts(counts)
    gaps = information.gaps(tables)
    if noisy := noisy_slices(compared, notion):
        bits = noisy.local.information[1]
        hidden = np.isnan(gaps) & noisy.local.noise.variance.any(axis=(1, 2, 3))
        disparities, masses = np.where(hidden, np.nan, bits), np.nan_to_num(bits) * noisy.local.rows
    else:
        disparities = information.client_disparities(*arguments)
        masses = information.information_mass(tables).sum(axis=1)
    rates = _rates(counts, lambda cells: cells.swapaxes(0, 1))
    columns: dict[str, Any] = {
        "rows": None if plain is None else rows_of(np.einsum("zsyp->s", plain)),
        "accuracy": _accuracies(total(cells_of(with_labels(counts) or counts), 0)),
        "disparity": disparities,
        "share": ratio(masses, masses.sum()),
        "gap": gaps,
        "gap_bound": None if noisy else gap_bounds(tables),
        "group_rows": None if plain is None else rows_of(np.einsum("zsyp->sz", plain)),
        **{f"{key}s": values for key, values in rates.items()},
    }
    columns |= dict.fromkeys(("noise_floor", "p_value", "significant", "gap_low", "gap_high"))
    order = np.argsort(-disparities, kind="stable")
    if noise is not None:
        significant = noise.local.site_p_values <= LEVEL
        columns |= {
            "noise_floor": noise.local.site_floors,
            "p_value": np.where(
                np.isnan(noise.client_gaps.high), np.nan, noise.local.site_p_values
            ),
            "significant": significant,
            "gap_low": noise.client_gaps.low,
            "gap_high": noise.client_gaps.high,
        }
        order = np.lexsort((noise.local.site_floors - disparities, ~significant))
    records, flags = _records(counts.clients, columns), client_flags(compared, notion)
    return tuple(
        ClientFigures(**records[index], flags=tuple(key for key in flags if flags[key][index]))
        for index in order.tolist()
    )


def unusual_clients(counts: Counts, notion: NotionName) -> tuple[Name, ...]:
    """Those whose group mix and whose predictions both differ from the pool's, most unusual first.

    Redundant disparity needs both. Each is a G-test, with Bonferroni's correction. Privacy noise
    would mislead those tests, so with it no client is named.
    """
    if counts.noise is not None:
        return ()
    tables = information.slices(counts.array, notion, counts.positive)
    statistics, p_values = [], []
    for margins in (total(tables, 3).swapaxes(1, 2), total(tables, 1)):
        pool = total(margins, 1)[:, None]
        against_the_rest = np.stack([margins, pool - margins], axis=2)
        statistic = 2 * math.log(2) * information.information_mass(against_the_rest).sum(axis=0)
        freedom = np.maximum(np.count_nonzero(pool, axis=2) - 1, 0).sum()
        statistics.append(statistic)
        p_values.append(chdtrc(max(freedom, 1), statistic) * len(counts.clients))
    unusual = np.maximum(*p_values) <= LEVEL
    order = np.argsort(-np.minimum(*statistics), kind="stable")
    return tuple(counts.clients[index] for index in order[unusual[order]])


def _accuracies(tables: Table) -> Floats | None:
    if tables.shape[1] == 1:
        return None
    return rates_of(np.einsum("nyy->n", tables), np.einsum("nyp->n", tables))


def _rates(counts: Counts, arrange: Callable[[Table], Table]) -> dict[str, Floats]:
    """The rates of the favourable prediction. `arrange` gives `[..., label, prediction]` tables."""
    tables, good = arrange(cells_of(with_labels(counts) or counts)), counts.positive
    labels = np.arange(tables.shape[-2])
    known = len(labels) > 1
    return {
        "selection_rate": selection_rates(arrange(cells_of(counts)), good),
        "true_positive_rate": selection_rates(tables[..., known & (labels == good), :], good),
        "false_positive_rate": selection_rates(tables[..., known & (labels != good), :], good),
    }


def _records(names: tuple[Name, ...], columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Turn columns of arrays, or `None` for an unknown column, into rows of plain values."""
    plain: dict[str, Any] = {"name": names}
    for key, values in columns.items():
        if values is None:
            plain[key] = [None] * len(names)
        else:
            cells = values.astype(object)
            cells[np.isnan(values)] = None
            plain[key] = map(tuple, cells.tolist()) if values.ndim == 2 else cells.tolist()
    return [dict(zip(plain, row, strict=True)) for row in zip(*plain.values(), strict=True)]


# With fewer rows, a rate of one half is not known to within 18 points.
FEW_ROWS = 30


def plain_counts(counts: Counts) -> Table | None:
    """The numbers of rows, if they are known. They are packed if they hold privacy noise."""
    return counts.row_counts if counts.weighted else cells_of(counts)


def client_flags(counts: Counts, notion: NotionName) -> dict[str, NDArray[np.bool_]]:
    """Which clients each flag applies to."""
    sizes = _sizes(cells_of(counts), counts, notion)
    present, hidden = np.count_nonzero(sizes, axis=1), (sizes != 0) & ~has_rows(sizes)
    flags = {"empty": present.max(axis=0) == 0, "one_group": present.max(axis=0) == 1}
    if (plain := plain_counts(counts)) is not None:
        sizes = _sizes(plain, counts, notion)
        flags["small"] = (has_rows(sizes) & (sizes.real < FEW_ROWS)).any(axis=(0, 1))
    return flags | {"hidden": hidden.any(axis=(0, 1))}


def find_cautions(counts: Counts, notion: NotionName) -> dict[str, tuple[Name, ...]]:
    """Each kind of caution that applies, with the groups, clients or class that it is about."""
    compared, cells = rows_for(counts, notion), cells_of(counts)
    cautions: dict[str, tuple[Name, ...]] = {}
    if counts.noise is not None:
        if counts.noise.seeded:
            cautions["seeded_noise"] = ()
        cautions["noise"] = ()
    predicted = _chosen(counts.classes, has_rows(np.einsum("zsyp->p", cells)))
    if len(predicted) == 1:
        cautions["constant_model"] = predicted
    if counts.weighted:
        cautions["weighted"] = ()
    if counts.labelled is not None and not counts.has_labels:
        cautions["some_labels" if with_labels(counts) else "labels_by_decision"] = ()
    elif not counts.has_labels:
        cautions["no_labels"] = ()
    if np.count_nonzero(np.einsum("zsyp->s", cells)) == 1:
        cautions["one_client"] = ()
    for kind, applies in _group_flags(compared, notion).items():
        if applies.any():
            cautions[f"{kind}_groups"] = _chosen(counts.groups, applies)
    for kind, applies in client_flags(compared, notion).items():
        if applies.any():
            cautions[f"{kind}_clients"] = _chosen(counts.clients, applies)
    return cautions


def _group_flags(counts: Counts, notion: NotionName) -> dict[str, NDArray[np.bool_]]:
    """Which groups each flag applies to, over all clients."""
    sizes = _sizes(cells_of(counts), counts, notion).sum(axis=2)
    flags = {"hidden": ((sizes != 0) & ~has_rows(sizes)).any(axis=0), "empty": ~sizes.any(axis=0)}
    if (plain := plain_counts(counts)) is not None:
        sizes = _sizes(plain, counts, notion).sum(axis=2)
        flags["small"] = (has_rows(sizes) & (sizes.real < FEW_ROWS)).any(axis=0)
    return flags


def _sizes(table: Table, counts: Counts, notion: NotionName) -> Table:
    """The mass behind each rate, by `[slice, group, client]`."""
    return np.einsum("lzsp->lzs", slices(table, notion, counts.positive))


def _chosen(names: tuple[Name, ...], wanted: NDArray[np.bool_]) -> tuple[Name, ...]:
    return tuple(names[index] for index in np.flatnonzero(wanted))
