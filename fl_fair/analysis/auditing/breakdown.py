"""An audit's figures for each group and each client, and the cautions that go with them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from fl_fair.analysis import information
from fl_fair.analysis.auditing.labels import rows_for, with_labels
from fl_fair.analysis.auditing.noise_cost import noise_cost
from fl_fair.analysis.auditing.wording import named_sites, plural
from fl_fair.analysis.cells import cells_of, has_rows, rates_of, rows_of
from fl_fair.analysis.inflation import noisy_slices
from fl_fair.analysis.information import slices
from fl_fair.analysis.measures import gap_bounds, selection_rates
from fl_fair.analysis.noise.assessment import Noise
from fl_fair.analysis.noise.significance import LEVEL
from fl_fair.core.arrays import Floats, Table, ratio, total
from fl_fair.core.names import Name, brief, named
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

_CLIENT_MESSAGES = {
    "empty": "There are no rows to compare at {}.",
    "one_group": "No two groups can be compared at {}, so no local disparity can show there.",
    "small": f"A group has fewer than {FEW_ROWS} rows to compare at {{}}, so its rate is rough.",
    "hidden": (
        "Privacy noise hides whether some group has rows to compare at {}, so that group's rates "
        "there are withheld, and left out of the measured gaps and ratios."
    ),
}


@dataclass(frozen=True)
class Flag:
    """A caution, with a sentence for people and the clients or groups that it is about."""

    kind: str
    message: str
    names: tuple[Name, ...] = ()


def has_flag(flags: Iterable[Flag], kind: str) -> bool:
    return any(flag.kind == kind for flag in flags)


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


def find_flags(counts: Counts, notion: NotionName, site: str) -> list[Flag]:
    """The cautions that go with these counts, such as small groups or a constant model."""
    compared, cells = rows_for(counts, notion), cells_of(counts)
    flags = _noise_flags(compared, notion, site)
    predicted = _chosen(counts.classes, has_rows(np.einsum("zsyp->p", cells)))
    if len(predicted) == 1:
        message = (
            f"The model predicts the class {brief(predicted[0])} for every row, so it treats the "
            "groups alike only by ignoring its inputs."
        )
        if counts.noise:
            message += " At least, no other class shows through the privacy noise."
        flags.append(Flag("constant_model", message))
    if counts.weighted:
        message = (
            "The counts are weighted, so p-values, noise floors and intervals are withheld: "
            "weights do not say how much evidence there is. Audit without them to judge noise."
        )
        flags.append(Flag("weighted", message))
    flags += _label_flags(counts)
    if np.count_nonzero(np.einsum("zsyp->s", cells)) == 1:
        message = f"All rows are at one {site}, so differences between {plural(site)} cannot show."
        flags.append(Flag("one_client", message))
    flags += _group_flags(compared, notion, site)
    for kind, applies in client_flags(compared, notion).items():
        if clients := _chosen(counts.clients, applies):
            message = _CLIENT_MESSAGES[kind].format(named_sites(site, clients))
            flags.append(Flag(f"{kind}_clients", message, clients))
    return flags


def _label_flags(counts: Counts) -> list[Flag]:
    if counts.has_labels:
        return []
    if counts.labelled is None:
        return [Flag("no_labels", "Without true labels, accuracy and error rates are unknown.")]
    if with_labels(counts) is None:
        message = (
            "Whether a row has a true label depends on its decision, so accuracy and error rates "
            "would mislead, and are withheld. The selection rates use all rows."
        )
        return [Flag("labels_by_decision", message)]
    rows = "rows" if counts.labelled.rows is None else f"{counts.labelled.rows:,} rows"
    message = (
        f"Accuracy and error rates use the {rows} that have a true label. The selection rates use "
        "all rows."
    )
    return [Flag("some_labels", message)]


def _noise_flags(counts: Counts, notion: NotionName, site: str) -> list[Flag]:
    if (cost := noise_cost(counts, notion)) is None:
        return []
    message = "The noise was drawn from a seed, for simulation, so these counts are not private."
    flags = [Flag("seeded_noise", message)] if cost.seeded else []
    return [*flags, Flag("noise", cost.words(plural(site)))]


def _group_flags(counts: Counts, notion: NotionName, site: str) -> list[Flag]:
    flags, sizes = [], _sizes(cells_of(counts), counts, notion).sum(axis=2)
    if groups := _chosen(counts.groups, ((sizes != 0) & ~has_rows(sizes)).any(axis=0)):
        message = (
            f"Even over all {plural(site)}, privacy noise hides the rows to compare in "
            f"{named('group', groups)}, whose rates are therefore withheld."
        )
        flags.append(Flag("hidden_groups", message, groups))
    if groups := _chosen(counts.groups, ~sizes.any(axis=0)):
        message = f"There are no rows to compare in {named('group', groups)}."
        flags.append(Flag("empty_groups", message, groups))
    if (plain := plain_counts(counts)) is not None:
        sizes = _sizes(plain, counts, notion).sum(axis=2)
        if groups := _chosen(counts.groups, (has_rows(sizes) & (sizes.real < FEW_ROWS)).any(0)):
            message = (
                f"Even over all {plural(site)}, there are fewer than {FEW_ROWS} rows to compare in "
                f"{named('group', groups)}."
            )
            flags.append(Flag("small_groups", message, groups))
    return flags


def _sizes(table: Table, counts: Counts, notion: NotionName) -> Table:
    """The mass behind each rate, by `[slice, group, client]`."""
    return np.einsum("lzsp->lzs", slices(table, notion, counts.positive))


def _chosen(names: tuple[Name, ...], wanted: NDArray[np.bool_]) -> tuple[Name, ...]:
    return tuple(names[index] for index in np.flatnonzero(wanted))
