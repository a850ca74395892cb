"""A site's private counts: a cell for every combination of declared names, each with noise."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from fl_fair.core.bands import band_names
from fl_fair.core.cell_noise import add_noise
from fl_fair.core.errors import InputError
from fl_fair.core.limits import check_size
from fl_fair.core.names import listed
from fl_fair.files.cells import HIGH, LOW, UNKNOWN, Tally, draws_column, group_columns
from fl_fair.files.header import column_key
from fl_fair.files.periods import in_order, period_label, widened
from fl_fair.files.spelling import unify
from fl_fair.files.tally import Bands, Declared, Meanings, bands_by_role

# Each is a line of the file, also where it has no rows.
MAX_PRIVATE_CELLS = 1_000_000
_CLASSES = ("label", "prediction")


def declared_names(
    lists: Mapping[str, Sequence[str]],
    columns: Meanings,
    bands: Bands,
    *,
    merge: bool,
    per: str | None = None,
) -> Declared:
    """The names for each column of the cells, from the `lists` given for the file's columns."""
    roles = columns.of_names() | ({"period": columns.period} if columns.period else {})
    given = {column_key(column): names for column, names in lists.items()}
    for column in (c for c in lists if column_key(c) not in map(column_key, roles.values())):
        raise InputError(
            f"--declare names {column!r}, but the columns are {listed(roles.values())}."
        )
    texts = {role: given.get(column_key(column), ()) for role, column in roles.items()}
    # Labels and predictions share their classes, so one list does for both.
    classes = [name for role in _CLASSES for name in texts.get(role, ())]
    result: dict[str, tuple[str, ...]] = {}
    banded = bands_by_role(bands, columns.sensitive)
    for role, column in roles.items():
        if role in banded:
            result[role] = band_names(banded[role])
        elif not (names := classes if role in _CLASSES else texts[role]):
            raise InputError(
                f"With --epsilon, the values of {column!r} must be declared, since a list taken "
                f'from the rows would show a rare one. Give --declare "{column}=A,B" with '
                "all that can occur."
            )
        elif role == "period":
            result[role] = _periods(names, per)
        else:
            result[role] = unify(names, label=role in _CLASSES, merge=merge).names
            if role in _CLASSES and len(result[role]) < 2:
                raise InputError(f"Declare at least two classes for {column!r}.")
    return result


def _periods(texts: Sequence[str], per: str | None) -> tuple[str, ...]:
    labels = {text: period_label(text) for text in texts}
    for text in (text for text, label in labels.items() if label is None):
        raise InputError(f"--declare has {text!r}, which is no period such as 2024-01 or 2024-Q1.")
    periods = {widened(label, per) if per else label for label in labels.values() if label}
    return tuple(in_order(periods))


def with_noise(
    site: Tally, declared: Declared, epsilon: float, *, drop: bool, note: Callable[[str], None]
) -> Tally:
    """The site's counts with one draw of secure noise in every cell, and no exact figure left.

    Args:
        drop: Whether to leave out rows of a period that is not declared, or to refuse them.
    """
    # Without a client column, the clients are named after the files or by --name.
    axes: dict[str, Sequence[object]] = {
        "client": site.cells["client"].unique().tolist(),
        **declared,
    }
    if "label" in axes:
        axes["label"] = [*axes["label"], UNKNOWN]
    if site.bins is not None:
        axes["bin"] = range(len(site.bins))
    elif site.threshold is not None:
        axes["prediction"] = [HIGH, LOW]
    groups = math.prod(len(axes[role]) for role in group_columns(len(site.sensitive)))
    check_size(groups=groups)
    if (size := math.prod(map(len, axes.values()))) > MAX_PRIVATE_CELLS:
        raise InputError(
            f"The declared values make {size:,} cells, and the limit is {MAX_PRIVATE_CELLS:,}. "
            "Declare fewer groups, clients or periods, or give fewer --bins."
        )
    every = pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
    rows = site.cells.set_index(list(axes))["rows"].reindex(every, fill_value=0)
    if beyond := int(site.cells["rows"].sum() - rows.sum()):
        if not rows.any():
            raise InputError(
                "Every row is of a period that is not declared. Dates count by month, unless you "
                "give --per quarter or --per year."
            )
        found = f"{beyond:,} of the rows, for a period that is not declared"
        if not drop:
            raise InputError(f"Cannot count {found}. Check --declare, or give --drop-missing.")
        note(f"Dropped {found}.")
    cells = every.to_frame(index=False).astype(object)
    if site.bins is not None:
        sides = [HIGH if start >= (site.threshold or 0) else LOW for start in site.bins.starts]
        cells["prediction"] = [sides[at] for at in cells["bin"]]
    noisy, _ = add_noise(rows.to_numpy(), epsilon)
    cells = cells.assign(rows=noisy.tolist(), **{draws_column(epsilon): 1})
    return replace(site, cells=cells, epsilon=epsilon, dropped_rows=0, unknown=None)
