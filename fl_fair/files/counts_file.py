"""The counts file: one site's cells and how they were counted, as JSON that a person can check."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NotRequired

import numpy as np
import pandas as pd
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from fl_fair.core.checks import check_format
from fl_fair.core.counts import Counts
from fl_fair.core.errors import InputError
from fl_fair.core.limits import check_size
from fl_fair.core.storage import to_json, write_atomically
from fl_fair.files.formats import JSON_LINES, READABLE, START_BYTES, format_of

FORMAT = "fl-fair counts"
FORMAT_VERSION = 1
# Stand in for predictions made from scores: a site may not have seen both classes' names.
HIGH, LOW = "high score", "low score"


@dataclass(frozen=True, kw_only=True, eq=False)
class Tally:
    """The counts of one file.

    Attributes:
        cells: A row for each combination of names that occurs, with the amounts counted in it.
        sensitive: The names of the sensitive columns.
        threshold: If set, each prediction is `HIGH` (a score at least this) or `LOW`.
        score_for: The class that a high score predicts, if the site named it.
        positive: The favourable class, if the site named it.
    """

    cells: pd.DataFrame
    sensitive: tuple[str, ...]
    threshold: float | None = None
    score_for: str | None = None
    positive: str | None = None
    dropped_rows: int = 0


_STRICT = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)
_Name = Annotated[str, Field(min_length=1)]


@with_config(_STRICT)
class _Cell(TypedDict):
    client: _Name
    group: list[_Name]
    label: NotRequired[_Name]
    prediction: _Name
    rows: Annotated[int, Field(ge=0, le=10**12)]
    weight: NotRequired[Annotated[float, Field(ge=0)]]


@with_config(_STRICT)
class _File(TypedDict):
    format: str
    format_version: int
    sensitive: Annotated[list[_Name], Field(min_length=1)]
    threshold: float | None
    score_for: _Name | None
    positive: _Name | None
    rows: Annotated[int, Field(ge=1)]
    dropped_rows: Annotated[int, Field(ge=0)]
    cells: Annotated[list[_Cell], Field(min_length=1)]


def cell_records(tally: Tally) -> list[dict[str, Any]]:
    """The cells as they are written, sorted so that their order says nothing about the rows'."""
    groups = group_columns(len(tally.sensitive))
    rest = [key for key in ("label", "prediction", "rows", "weight") if key in tally.cells]
    return [
        {"client": cell["client"], "group": [cell[column] for column in groups]}
        | {key: cell[key] for key in rest}
        for cell in tally.cells.sort_values(["client", *groups, *rest]).to_dict("records")
    ]


def write_counts_file(path: Path, tally: Tally) -> None:
    """Store a site's counts as JSON, with one cell on each line."""
    head = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "sensitive": list(tally.sensitive),
        "threshold": tally.threshold,
        "score_for": tally.score_for,
        "positive": tally.positive,
        "rows": int(tally.cells["rows"].sum()),
        "dropped_rows": tally.dropped_rows,
        "cells": [],
    }
    # A cell a line, so that whoever sends the file can read all that is in it.
    lines = ",\n".join(
        f"    {json.dumps(cell, ensure_ascii=False, allow_nan=False)}"
        for cell in cell_records(tally)
    )
    write_atomically(path, to_json(head).removesuffix("[]\n}\n") + f"[\n{lines}\n  ]\n}}\n")


def is_counts_file(path: Path) -> bool:
    """Whether a file is meant as a counts file, by its name or by how it begins."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(START_BYTES)
    except OSError:
        return False
    named = path.suffix.lower() in JSON_LINES.suffixes
    if format_of(start) is JSON_LINES and (named or re.search(rb"\}\s*\n\s*\{", start)):
        return FORMAT.encode() in start
    start = start[:200].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    return path.suffix.lower() == ".json" or (start.startswith(b"{") and b'"format' in start)


def read_counts_file(path: Path) -> Tally:
    """Read a site's counts, and refuse a file that is damaged or does not add up."""
    plain = _checked(path, _parsed(path))
    first, sensitive = plain["cells"][0], plain["sensitive"]
    for number, cell in enumerate(plain["cells"]):
        if cell.keys() != first.keys():
            raise _damaged(path, f"cells.{number} has other keys than the first cell")
        if len(cell["group"]) != len(sensitive):
            raise _damaged(path, f"cells.{number}.group must have {len(sensitive)} names")
        if plain["threshold"] is not None and cell["prediction"] not in (HIGH, LOW):
            raise _damaged(path, f"cells.{number}.prediction must be {HIGH!r} or {LOW!r}")
    cells = pd.DataFrame(plain["cells"])
    if (total := cells["rows"].sum()) != plain["rows"]:
        raise _damaged(path, f"its cells hold {total} rows, but it says {plain['rows']}")
    cells[group_columns(len(sensitive))] = cells.pop("group").tolist()
    return Tally(
        cells=merge_cells([cells[cells["rows"] > 0]]),
        sensitive=tuple(sensitive),
        threshold=plain["threshold"],
        score_for=plain["score_for"],
        positive=plain["positive"],
        dropped_rows=plain["dropped_rows"],
    )


def _parsed(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise _damaged(path, f"it is not valid JSON ({error})") from None


def _checked(path: Path, plain: Any) -> _File:
    if not isinstance(plain, dict) or plain.get("format") != FORMAT:
        raise InputError(
            f"{path} is not a counts file from `fl-fair count`. Rows of predictions must be in "
            f"{READABLE}."
        )
    check_format(path, plain, newest=FORMAT_VERSION)
    try:
        return TypeAdapter(_File).validate_python(plain)
    except ValidationError as error:
        fault = error.errors()[0]
        raise _damaged(path, f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is a damaged counts file: {cause}. Run `fl-fair count` again.")


# Counts as a list of named cells.
#
# A site may have seen one group or one class, which no `Counts` can hold. So sites' counts are kept
# as *cells* until all are in: a data frame with a row for each combination of names that occurs.


# Every other column of the cells holds names: client, group_0, group_1, ..., label, prediction.
AMOUNTS = ("rows", "weight")


def group_columns(number: int) -> list[str]:
    """The columns of the cells that stand for so many sensitive columns."""
    return [f"group_{place}" for place in range(number)]


def merge_cells(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Add up the cells that have the same names."""
    cells = pd.concat(parts, ignore_index=True)
    names = [column for column in cells.columns if column not in AMOUNTS]
    merged = cells.groupby(names, observed=True, sort=False, as_index=False).sum()
    return merged.astype(dict.fromkeys(names, object))


def places_of(cells: pd.DataFrame, counts: Counts) -> tuple[np.ndarray, ...]:
    """Each cell's group, client and label, as places along the axes of a table that has them."""
    groups = [group if isinstance(group, tuple) else (group,) for group in counts.groups]
    named = cells[group_columns(len(groups[0]))].itertuples(index=False, name=None)
    axes = (groups, named), (counts.clients, cells["client"]), (counts.classes, cells["label"])
    return tuple(_places(axis, names) for axis, names in axes)


def _places(axis: Iterable[object], names: Iterable[object]) -> np.ndarray:
    places = {name: place for place, name in enumerate(axis)}
    return np.array([places[name] for name in names])


def counts_of(
    cells: pd.DataFrame,
    *,
    sensitive: Sequence[Sequence[str]],
    clients: Sequence[str],
    classes: Sequence[str],
    pos_label: str,
) -> Counts:
    """Merged cells as a table, in the order of the given names. `sensitive` has each column's."""

    def codes(column: str, names: Sequence[str]) -> np.ndarray:
        return pd.Index(list(names), dtype=object).get_indexer(pd.Index(cells[column]))

    columns = zip(group_columns(len(sensitive)), sensitive, strict=True)
    combinations = np.column_stack([codes(column, names) for column, names in columns])
    seen, group = np.unique(combinations, axis=0, return_inverse=True)
    groups = [
        tuple(names[code] for names, code in zip(sensitive, row, strict=True)) for row in seen
    ]
    check_size(groups=len(groups), clients=len(clients), classes=len(classes))

    labelled = "label" in cells
    label = codes("label", classes) if labelled else 0
    places = group.ravel(), codes("client", clients), label, codes("prediction", classes)

    def table(amount: str) -> np.ndarray:
        array = np.zeros((len(groups), len(clients), len(classes) if labelled else 1, len(classes)))
        array[places] = cells[amount].to_numpy()
        return array

    weighted = "weight" in cells
    return Counts(
        table("weight" if weighted else "rows"),
        groups=groups if len(sensitive) > 1 else [name for (name,) in groups],
        clients=clients,
        classes=classes,
        pos_label=pos_label,
        row_counts=table("rows") if weighted else None,
    )
