"""What a client says about its table, so that the server can choose one encoding for all."""

from functools import cache
from typing import Annotated, Any, Literal, NotRequired

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from fl_fair.core.errors import InputError
from fl_fair.data.bins import histogram
from fl_fair.data.items import Shapes
from fl_fair.data.rows import NO_GROUP, ClientRows, Rows
from fl_fair.tables.dates import DateOrder

_Count = Annotated[int, Field(ge=0, lt=2**53)]
_Number = Annotated[float, Field(ge=-1e100, le=1e100)]
_Names = list[str | tuple[str, ...]]


class Moments(TypedDict):
    count: Annotated[int, Field(ge=1, lt=2**53)]
    mean: _Number
    variance: Annotated[float, Field(ge=0, le=1e201)]


class ColumnDescription(TypedDict):
    """What a client says about one input column."""

    kind: Literal["numeric", "date", "categorical", "empty"]
    missing: bool
    constant: NotRequired[bool]
    id: NotRequired[bool]
    text: NotRequired[bool]
    dates: NotRequired[DateOrder]
    moments: NotRequired[Moments]
    histogram: NotRequired[list[tuple[_Number, Annotated[int, Field(ge=1, lt=2**53)]]]]
    declared: NotRequired[tuple[_Number, Annotated[float, Field(gt=0, le=1e100)]]]
    categories: NotRequired[tuple[str, ...]]


class Description(TypedDict):
    """What `describe` returns, and the server checks before it uses it."""

    format_version: Literal[1]
    conventions: dict[str, Any]
    dropped_rows: _Count
    ungrouped_rows: NotRequired[tuple[_Count, _Count]]  # that train, and that would have tested
    dealt: NotRequired[tuple[Literal["validation", "test"], ...]]  # only in a simulation
    groups: _Names
    classes: _Names
    strata: NotRequired[_Names]  # of the test rows
    columns: dict[str, ColumnDescription]
    shapes: NotRequired[Shapes]


def describe(client: ClientRows, *, histograms: bool = False) -> dict[str, Any]:
    """The plain data that a client sends before training.

    A mean, a variance, a cell of a histogram, a category's name or the word that values are
    missing is sent only if `min_count` training rows are behind it. Groups and classes are named
    for all rows, since they are the axes of the client's count tables. The columns are in the
    order of the inputs.
    """
    dataset = client.train.dataset
    held = np.concatenate([client.train.index, client.validation.index, client.test.index])
    groups = [dataset.group_names[c] for c in np.unique(dataset.groups[held]) if c != NO_GROUP]
    description = {
        "format_version": 1,
        "conventions": dataset.conventions.to_dict(),
        "dropped_rows": client.dropped_rows,
        "groups": [list(name) if isinstance(name, tuple) else name for name in groups],
        "classes": [dataset.class_names[code] for code in np.unique(dataset.labels[held])],
        "columns": _columns(client.train, histograms),
    }
    training = int(np.count_nonzero(dataset.groups[client.train.index] == NO_GROUP))
    if training or client.ungrouped_test_rows:
        description["ungrouped_rows"] = [training, client.ungrouped_test_rows]
    if client.dealt:
        description["dealt"] = client.dealt
    if dataset.strata is not None:
        strata = np.unique(dataset.strata[client.test.index])
        description["strata"] = [dataset.stratum_names[code] for code in strata]
    if dataset.items is not None:
        description["shapes"] = dataset.items.shapes
    return description


def checked_description(site: str, plain: object) -> Description:
    """A site's description, refused with the site's name if it is malformed."""
    try:
        return _adapter().validate_python(plain)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"The description from site {site!r} is malformed at "
            f"{'.'.join(map(str, first['loc'])) or 'its top level'}: {first['msg']}. "
            "Check that it runs the same version of fl-fair."
        ) from None


@cache
def _adapter() -> TypeAdapter[Description]:
    return TypeAdapter(Description)


def _columns(rows: Rows, histograms: bool) -> dict[str, dict[str, Any]]:
    layout = rows.dataset.layout
    columns = _numeric_columns(rows)
    for name, column in _categorical_columns(rows).items():
        columns[name] = (
            {"kind": "empty", "missing": column["missing"]} if name in columns else column
        )
    for name, converted in layout.converted.items():
        if converted.dates:
            columns[name] |= {"kind": "date", "dates": converted.dates}
        if converted.text:
            columns[name]["text"] = True
    for name in layout.ids:
        columns[name]["id"] = True
    for name, values in zip(layout.numeric, rows.dataset.numbers.T, strict=True):
        # Not of an ID, nor of a column whose scale is declared so that nothing need be sent.
        if histograms and "moments" in columns[name] and name not in layout.ids:
            cells = histogram(values[rows.index], rows.dataset.min_count)
            columns[name]["histogram"] = list(map(list, cells))
    return {name: columns[name] for name in layout.order}


def _numeric_columns(rows: Rows) -> dict[str, dict[str, Any]]:
    dataset = rows.dataset
    numbers = dataset.numbers.take(rows.index, axis=0)
    present = ~np.isnan(numbers)
    counts = present.sum(axis=0)
    divisors = np.maximum(counts, 1)
    means = np.where(present, numbers, 0).sum(axis=0) / divisors
    variances = np.square(np.where(present, numbers - means, 0)).sum(axis=0) / divisors
    columns = {}
    for (name, declared), count, mean, variance in zip(
        dataset.layout.numeric.items(),
        counts.tolist(),
        means.tolist(),
        variances.tolist(),
        strict=True,
    ):
        column = {"kind": "numeric", "missing": len(numbers) - count >= dataset.min_count}
        if declared is not None:
            column["declared"] = [declared.mean, declared.scale]
        elif count >= dataset.min_count:
            column["moments"] = {"count": count, "mean": mean, "variance": variance}
            if count > 1 and variance == 0:
                column["constant"] = True
        columns[name] = column
    return columns


def _categorical_columns(rows: Rows) -> dict[str, dict[str, Any]]:
    dataset, starts = rows.dataset, rows.dataset.layout.starts
    codes, counts = np.unique(dataset.codes.take(rows.index, axis=0), return_counts=True)
    common = codes[counts >= dataset.min_count]
    everywhere = codes[counts == max(len(rows), 2)].tolist()
    edges = np.searchsorted(common, starts).tolist()
    common_codes = common.tolist()
    columns = {}
    for position, (name, vocabulary) in enumerate(dataset.layout.categorical.items()):
        start = starts[position]
        own = common_codes[edges[position] : edges[position + 1]]
        if vocabulary.public is not None:
            categories = list(vocabulary.public)
        else:
            # Sorted, since the order of first appearance would tell of single rows.
            categories = sorted(vocabulary.names[code - start - 1] for code in own if code > start)
        missing = bool(own) and own[0] == start
        columns[name] = {"kind": "categorical", "missing": missing, "categories": categories}
        if vocabulary.public is None and categories and own[-1] in everywhere:
            columns[name]["constant"] = True
    return columns
