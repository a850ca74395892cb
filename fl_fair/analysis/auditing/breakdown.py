"""An audit's figures for each group and each client, and the cautions that go with them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from fl_fair.analysis.auditing.controls import given_away, thinly_compared
from fl_fair.analysis.auditing.labels import rows_for, with_labels
from fl_fair.analysis.contingency import sides_of
from fl_fair.analysis.information import information_mass
from fl_fair.analysis.measures import backwards_clients, selection_rates
from fl_fair.analysis.noise.assessment import Noise
from fl_fair.analysis.rates import LEVEL, rates_of
from fl_fair.core.arrays import Floats, ratio, records, total
from fl_fair.core.names import Name
from fl_fair.core.notions import NotionName
from fl_fair.counts.cells import Cells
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
        significant: Whether its disparity is beyond noise; `None` for bare weights.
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
    columns = {
        "rows": counts.totals.einsum("zsyp->z").shown_rows,
        "accuracy": _accuracies((with_labels(counts) or counts).totals.sum(1)),
        **_rates(counts, lambda cells: cells.sum(1)),
    }
    return tuple(GroupFigures(**record) for record in records(counts.groups, columns))


def client_figures(
    counts: Counts, notion: NotionName, noise: Noise | None
) -> tuple[ClientFigures, ...]:
    """Worst first: those beyond noise, then the rest, each by disparity net of its floor."""
    compared = rows_for(counts, notion)
    tables = sides_of(compared, notion).local
    bits = tables.information[1]
    hidden = np.isnan(tables.gaps) & tables.cells.noise_variance.any(axis=(1, 2, 3))
    disparities, masses = np.where(hidden, np.nan, bits), np.nan_to_num(bits) * tables.site_counts
    rates = _rates(counts, lambda cells: cells.swapaxes(0, 1))
    group_rows = counts.totals.einsum("zsyp->sz").shown_rows
    columns: dict[str, Any] = {
        "rows": counts.totals.einsum("zsyp->s").shown_rows,
        "accuracy": _accuracies((with_labels(counts) or counts).totals.sum(0)),
        "disparity": disparities,
        "share": ratio(masses, masses.sum()),
        "gap": tables.gaps,
        "gap_bound": tables.gap_bounds,
        "group_rows": None if counts.rows is None else group_rows,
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
    figures, flags = records(counts.clients, columns), client_flags(compared, notion)
    return tuple(
        ClientFigures(**figures[index], flags=tuple(key for key in flags if flags[key][index]))
        for index in order.tolist()
    )


def unusual_clients(counts: Counts, notion: NotionName) -> tuple[Name, ...]:
    """Those whose group mix and whose predictions both differ from the pool's, most unusual first.

    Redundant disparity needs both. Each is a G-test, with Bonferroni's correction. Privacy noise
    would mislead those tests, so with it no client is named.
    """
    if counts.noise is not None:
        return ()
    local = sides_of(counts, notion).local
    tables = local.cells.count.swapaxes(0, 1)
    effects = local.cells.as_people.sum((1, 2, 3)).design_effect
    statistics, p_values = [], []
    for margins in (total(tables, 3), total(tables, 2)):
        pool = total(margins, 1)[:, None]
        against_the_rest = np.stack([margins, pool - margins], axis=2)
        statistic = 2 * math.log(2) * information_mass(against_the_rest).sum(axis=0) / effects
        freedom = np.maximum(np.count_nonzero(pool, axis=2) - 1, 0).sum()
        statistics.append(statistic)
        p_values.append(chdtrc(max(freedom, 1), statistic) * len(counts.clients))
    unusual = np.maximum(*p_values) <= LEVEL
    order = np.argsort(-np.minimum(*statistics), kind="stable")
    return tuple(counts.clients[index] for index in order[unusual[order]])


def _accuracies(tables: Cells) -> Floats | None:
    if tables.shape[1] == 1:
        return None
    return rates_of(tables.einsum("nyy->n"), tables.einsum("nyp->n"))


def _rates(counts: Counts, arrange: Callable[[Cells], Cells]) -> dict[str, Floats]:
    """The rates of the favourable prediction. `arrange` gives `[..., label, prediction]` tables."""
    tables, good = arrange((with_labels(counts) or counts).totals), counts.positive
    labels = np.arange(tables.shape[-2])
    known = len(labels) > 1
    return {
        "selection_rate": selection_rates(arrange(counts.totals), good),
        "true_positive_rate": selection_rates(tables[..., known & (labels == good), :], good),
        "false_positive_rate": selection_rates(tables[..., known & (labels != good), :], good),
    }


# With fewer rows, a rate of one half is not known to within 18 points.
FEW_ROWS = 30


def client_flags(counts: Counts, notion: NotionName) -> dict[str, NDArray[np.bool_]]:
    """Which clients each flag applies to."""
    sizes = sides_of(counts, notion).local.adjusted.sizes
    groups = np.count_nonzero(sizes.may_have_rows, axis=2).max(axis=1)
    return {
        "empty": groups == 0,
        "one_group": groups == 1,
        "small": _are_few(sizes).any(axis=(1, 2)),
        "hidden": sizes.hidden.any(axis=(1, 2)),
    }


def find_cautions(counts: Counts, notion: NotionName) -> dict[str, tuple[Name, ...]]:
    """Each kind of caution that applies, with the groups, clients or class that it is about."""
    compared, cells = rows_for(counts, notion), counts.totals
    cautions: dict[str, tuple[Name, ...]] = {}
    if counts.noise is not None:
        if counts.noise.seeded:
            cautions["seeded_noise"] = ()
        cautions["noise"] = ()
    predicted = tuple(compress(counts.classes, cells.einsum("zsyp->p").has_rows))
    if len(predicted) == 1:
        cautions["constant_model"] = predicted
    if counts.bins is None and (turned := backwards_clients(counts)):
        cautions["backwards"] = turned
    if not cells.is_sample:
        cautions["weighted"] = ()
    elif cells.clustered is not None:
        cautions["people"] = ()
    elif cells.rows is not None:
        cautions["sampling_weights"] = ()
    if counts.labelled is not None and not counts.has_labels:
        cautions["some_labels" if with_labels(counts) else "labels_by_decision"] = ()
    elif not counts.has_labels:
        cautions["no_labels"] = ()
    if np.count_nonzero(cells.einsum("zsyp->s").may_have_rows) == 1:
        cautions["one_client"] = ()
    if thin := thinly_compared(compared, notion):
        cautions["thin_strata"] = thin
    if shown := given_away(counts):
        cautions["proxy"] = shown
    for kind, applies in _group_flags(compared, notion).items():
        if applies.any():
            cautions[f"{kind}_groups"] = tuple(compress(counts.groups, applies))
    for kind, applies in client_flags(compared, notion).items():
        if applies.any():
            cautions[f"{kind}_clients"] = tuple(compress(counts.clients, applies))
    return cautions


def _group_flags(counts: Counts, notion: NotionName) -> dict[str, Any]:
    """Which groups each flag applies to, over all clients."""
    sizes = sides_of(counts, notion).pooled.adjusted.sizes[0]
    return {
        "hidden": sizes.hidden.any(axis=0),
        "empty": ~sizes.may_have_rows.any(axis=0),
        "small": _are_few(sizes).any(axis=0),
    }


def _are_few(sizes: Cells) -> NDArray[np.bool_]:
    return sizes.has_rows & (sizes.shown_rows < FEW_ROWS)
