"""Who is not in the table, and whether they could overturn what it shows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from fl_fair.analysis.auditing.budget_checks import (
    check_budget,
    excess_over,
    limited_sides,
    notion_of,
)
from fl_fair.analysis.auditing.concerns import group_behind
from fl_fair.analysis.auditing.impact import large_enough
from fl_fair.analysis.auditing.labels import rows_for
from fl_fair.analysis.contingency import sides_of
from fl_fair.analysis.noise.contrasts import contrast
from fl_fair.analysis.rates import LEVEL
from fl_fair.core.arrays import Floats, Table, ratio, total
from fl_fair.core.budget import Budget
from fl_fair.core.names import Name
from fl_fair.core.notions import DEFAULT_NOTION, NOTIONS, NotionName
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import Counts, LeftOutRows


@dataclass(frozen=True, kw_only=True)
class Absent:
    """What an audit should cover, and its table does not hold.

    Attributes:
        clients: Those that sent no counts, or have no row that a notion can use.
        groups: Those that have no such row.
        rows: Those that were left out, as in `Counts.left_out`.
    """

    clients: tuple[Name, ...] = ()
    groups: tuple[Name, ...] = ()
    rows: LeftOutRows = field(default_factory=dict)


def absent_from(counts: Counts, notions: Iterable[NotionName]) -> Absent:
    """What the table says that it lacks. A client whose rows were all left out is missing."""
    clients = [key for key, _ in counts.left_out if key is not None and key not in counts.clients]
    groups: list[Name] = []
    if counts.labelled is not None and any(NOTIONS[notion].needs_labels for notion in notions):

        def unlabelled(axis: str, names: tuple[Name, ...]) -> list[Name]:
            tables = (counts, counts.labelled or counts)
            rows, known = (t.totals.einsum(f"zsyp->{axis}").has_rows for t in tables)
            return [names[at] for at in np.flatnonzero(rows & ~known)]

        clients += unlabelled("s", counts.clients)
        groups = unlabelled("z", counts.groups)
    return Absent(clients=tuple(dict.fromkeys(clients)), groups=tuple(groups), rows=counts.left_out)


@dataclass(frozen=True, kw_only=True)
class LeftOut:
    """The rows that are in no figure, since they lack a group or another needed value.

    Attributes:
        rows, selected: Those whose decision is known, and those of them with the favourable one.
        undecided: The others, whose decision is not known.
        rate, others_rate: The selection rate of `rows`, and that of the rows in the table.
        ratio_low, ratio_high: The range of the lowest selection rate over the highest, whichever
            groups these rows belong to. It is `None` for weighted counts.
        could_overturn: Whether their rate differs beyond chance or is not known, and some way to
            deal them to the groups breaks a budget or puts a group far behind.
    """

    rows: int
    selected: int
    undecided: int
    rate: float | None
    others_rate: float
    ratio_low: float | None
    ratio_high: float | None
    could_overturn: bool


def assess_left_out(
    counts: Counts, absent: Absent, budget: Budget, notion: NotionName
) -> LeftOut | None:
    """It is `None` if no row was left out."""
    places = {client: at for at, client in enumerate(counts.clients)}
    extra = np.zeros((len(places) + 1, 3))  # The last line is for an unknown client.
    by_group: dict[Name | None, Floats] = defaultdict(lambda: np.zeros(3))
    for (client, group), amounts in absent.rows.items():
        by_group[group] += amounts
        extra[-1 if client is None else places.get(client, -1)] += amounts
    cells = np.asarray(counts.array).clip(0)
    if not extra.any() or not cells.any():
        return None
    refused, selected, undecided = extra.sum(axis=0)
    pooled = np.einsum("zsyp->zp", np.asarray(counts.array)).clip(0)
    low = high = None
    if not counts.weighted:
        large = large_enough(counts.totals.einsum("zsyp->z").sizes[None])[0]
        yes, size = pooled[large, counts.positive], pooled[large].sum(axis=1)
        low, high = _ratio_range(yes, size, refused + undecided, selected + undecided)
    known = [amounts for group, amounts in by_group.items() if group is not None]
    # The weights of these rows are not at hand, so each is taken to have the mean weight.
    suspect = counts.weighted or bool(undecided) or _rate_differs(counts, extra, known)
    extra *= counts.array.sum() / counts.rows if counts.rows else 1
    return LeftOut(
        rows=round(refused + selected),
        selected=round(selected),
        undecided=max(round(undecided), 0),  # Privacy noise can make it negative.
        rate=float(selected / (refused + selected)) if refused + selected else None,
        others_rate=float(ratio(pooled[:, counts.positive].sum(), pooled.sum(), undefined=0)),
        ratio_low=low,
        ratio_high=high,
        could_overturn=suspect and _could_overturn(counts, extra, budget, notion),
    )


def _ratio_range(
    yes: Table, size: Table, refused: float, selected: float
) -> tuple[float | None, float | None]:
    """The least and the most that the lowest rate over the highest can be with those further rows.

    It is least if one group gets all the refused and another all the selected. It is most if the
    refused level the highest groups down, and the selected level the lowest up.
    """
    if len(size) < 2 or not size.all() or not yes.sum() + selected:
        return None, None
    lows, highs = yes / (size + refused), (yes + selected) / (size + selected)
    pairs = ratio(lows[:, None], highs, undefined=np.inf)
    np.fill_diagonal(pairs, np.inf)
    top, bottom = _level(yes, size, refused), 1 - _level(size - yes, size, selected)
    return float(pairs.min()), min(float(ratio(bottom, top, undefined=1)), 1.0)


def _level(yes: Table, size: Table, more: float) -> float:
    """The lowest rate to which all higher ones can be brought by `more` rows without a yes."""
    order = np.argsort(-yes / size)
    return float((yes[order].cumsum() / (size[order].cumsum() + more)).max())


def _rate_differs(counts: Counts, extra: Floats, by_group: list[Floats]) -> bool:
    """Whether the rows' selection rate differs beyond chance: overall, at a client or in a group.

    A row may lack only its client, or one of several sensitive columns.
    """
    by_client = counts.totals.einsum("zsyp->sp")
    overall = by_client.sum(0)[None]
    pairs = [(overall, total(extra, 0)), *((overall, amounts) for amounts in by_group)]
    if len(counts.clients) > 1:
        pairs.append((by_client, extra[:-1]))
    cells = Cells.concatenate([counted for counted, _ in pairs])
    left = Cells(np.vstack([rows for _, rows in pairs]).astype(np.int64))
    successes = Cells.stack([left[:, 1], cells[:, counts.positive]])
    trials = Cells.stack([left[:, :2].sum(1), cells.sum(1)])
    if not (tested := trials.has_rows.all(axis=0)).any():
        return False
    gaps = contrast(successes[:, tested], trials[:, tested], (1, -1), LEVEL / 2 / tested.sum())
    return bool(((gaps.low > 0) | (gaps.high < 0)).any())


def _could_overturn(counts: Counts, extra: Floats, budget: Budget, notion: NotionName) -> bool:
    for side in limited_sides(budget, counts):
        table = _without_noise(counts, notion_of(budget, side))
        placed = extra if side == "global" else _at_worst_clients(table, extra, budget)
        for worst in _worst_cases(table, placed, pooled=side == "global"):
            now, then = (check_budget(t, budget, side) for t in (table, worst))
            if then.measured is None:
                continue
            # Noise alone can put the measured figure over a budget that is proven.
            slack = 0 if now.measured is None else excess_over(now.limit, now.measured, now.unit)
            if excess_over(then.limit, then.measured, then.unit) > 2 * max(slack, 0):
                return True
    worst_cases = _worst_cases(_without_noise(counts, notion), extra, pooled=True)
    return any(group_behind(worst, notion) for worst in worst_cases)


def _at_worst_clients(counts: Counts, extra: Floats, budget: Budget) -> Floats:
    """Give the rows of no known client to where they weigh most, since all may be one client's.

    A limit on each client is tried with all of them, and an average with all at the smallest.
    """
    shares = np.ones(len(counts.clients))
    if budget.unit == "bits" and not budget.worst_client and np.isscalar(budget.local_budget):
        sizes = np.einsum("zsyp->zs", counts.array)
        compared = np.where((sizes > 0).sum(axis=0) > 1, sizes.sum(axis=0), np.inf)
        shares *= np.arange(len(shares)) == compared.argmin()
    return np.vstack([extra[:-1] + extra[-1] * shares[:, None], np.zeros(3)])


def _without_noise(counts: Counts, notion: NotionName) -> Counts:
    counts = rows_for(counts, notion)
    cells = np.asarray(counts.array).clip(0)
    if counts.controls:  # The strata of those rows are not known, so adjusted rates stand in.
        raw = np.einsum("zsyp->zp", cells)
        rates = sides_of(counts, DEFAULT_NOTION).pooled.adjusted.rates[0, 0]
        factors = np.nan_to_num(ratio(rates * total(raw, 1)[:, None], raw), nan=1)
        cells = cells * factors[:, None, None]
    return _like(counts, cells)


def _like(counts: Counts, cells: Table) -> Counts:
    names = {key: getattr(counts, key) for key in ("groups", "clients", "classes", "pos_label")}
    return Counts(cells, **names, row_counts=np.ceil(cells))


def _worst_cases(counts: Counts, extra: Floats, *, pooled: bool) -> Iterator[Counts]:
    """Tables in which one group gets all the refused rows, and another all the selected ones.

    The two are those whose rates end furthest apart: over all clients if `pooled`, or else at each.
    """
    cells, good = counts.array, counts.positive
    sizes = np.einsum("zsyp->s", cells)
    extra = extra[:-1] + extra[-1] * (sizes / sizes.sum())[:, None]
    confusion = np.einsum("zsyp->yp", cells) + 1.0
    labels = confusion / confusion.sum(axis=0)  # They get the labels that go with their decision.
    bad = next(at for at in np.argsort(-confusion.sum(axis=0)) if at != good)
    yes, size = np.einsum("zsy->zs", cells[..., good]), np.einsum("zsyp->zs", cells)
    clients = np.arange(len(sizes))
    for share in (0, 0.5, 1) if extra[:, 2].any() else (0,):
        refused, selected = (
            extra[:, 0] + (1 - share) * extra[:, 2],
            extra[:, 1] + share * extra[:, 2],
        )
        figures = [yes, size, refused[None], selected[None]]
        if pooled:
            figures = [total(figure, 1)[:, None] for figure in figures]
        low, high = _furthest_apart(*figures)
        table = cells.astype(float)
        table[low, clients, :, bad] += refused[:, None] * labels[:, bad]
        table[high, clients, :, good] += selected[:, None] * labels[:, good]
        yield _like(counts, table)


def _furthest_apart(
    yes: Table, size: Table, refused: Table, selected: Table
) -> tuple[Table, Table]:
    """At each place of `[group, place]` counts, the group to get the refused, and the other one."""
    lows = np.where(size > 0, ratio(yes, size + refused), np.inf)
    highs = np.where(size > 0, ratio(yes + selected, size + selected), -np.inf)
    (low, next_low), (high, next_high) = (np.argsort(a, axis=0)[:2] for a in (lows, -highs))
    at = np.arange(size.shape[1])
    keep_low = highs[next_high, at] - lows[low, at] >= highs[high, at] - lows[next_low, at]
    same = low == high
    return np.where(same & ~keep_low, next_low, low), np.where(same & keep_low, next_high, high)
