"""The counts file: one site's cells and how they were counted, as JSON that a person can check."""

import json
import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired

import pandas as pd
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from fl_fair.core import migrations
from fl_fair.core.errors import InputError
from fl_fair.core.names import natural_order
from fl_fair.core.storage import to_json, write_atomically
from fl_fair.counts.bins import Bins
from fl_fair.counts.files.lines import (
    COUNTED,
    DROPPED,
    HIGH,
    LOW,
    MAX_ROWS,
    UNKNOWN,
    UNLISTED,
    Header,
    columns_of,
    counted,
    merged,
    names_in,
    noise_columns,
    predictions_of,
)
from fl_fair.counts.laplace import LEAST_EPSILON, MOST_EPSILON
from fl_fair.counts.table import AXES
from fl_fair.tables.formats import JSON_LINES, READABLE, START_BYTES, format_of
from fl_fair.tables.periods import period_label

FORMAT = "fl-fair counts"
_NOISE = "discrete Laplace"
_GUARANTEE = (
    "Differential privacy for one row, with this epsilon and a delta of 0: adding or removing one "
    "row changes the chance of any such file by a factor of at most exp(epsilon). Changing a row "
    "costs twice epsilon, a person with k rows k times, and each further count of the same rows "
    "adds its own. The names and the bins were declared, and are not protected."
)
_FOR_A_PERSON = (
    "Differential privacy for one person, of whose rows one was drawn and counted, with this "
    "epsilon and a delta of 0: adding or removing a person with all their rows changes the chance "
    "of any such file by a factor of at most exp(epsilon). Each further count that has the person "
    "adds its own. The names and the bins were declared, and are not protected."
)

_VARIANCES = ("squares", "clustered")
_STRICT = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)
_Name = Annotated[str, Field(min_length=1)]


@with_config(_STRICT)
class _Cell(TypedDict):
    client: _Name | None
    group: list[_Name | None]
    control: NotRequired[list[_Name | None]]
    period: NotRequired[_Name | None]
    label: NotRequired[_Name | None]
    prediction: _Name | None
    bin: NotRequired[Annotated[int, Field(ge=0)] | None]
    against: NotRequired[_Name | Annotated[int, Field(ge=0)] | None]
    rows: Annotated[int, Field(ge=-MAX_ROWS, le=MAX_ROWS)]
    weight: NotRequired[Annotated[float, Field(ge=0)]]
    squares: NotRequired[Annotated[float, Field(ge=0)]]
    clustered: NotRequired[Annotated[float, Field(ge=0)]]


@with_config(_STRICT)
class _Bins(TypedDict):
    low: float
    high: float
    edges: list[float]


@with_config(_STRICT)
class _Privacy(TypedDict):
    epsilon: Annotated[float, Field(ge=LEAST_EPSILON, le=MOST_EPSILON)]
    noise: Literal["discrete Laplace"]
    unit: NotRequired[Literal["person"]]
    guarantee: str


@with_config(_STRICT)
class _File(TypedDict):
    format: str
    format_version: int
    sensitive: Annotated[list[_Name], Field(min_length=1)]
    controls: NotRequired[Annotated[list[_Name], Field(min_length=1)]]
    threshold: float | None
    score_for: _Name | None
    positive: _Name | None
    unfavourable: NotRequired[_Name]
    rows: NotRequired[Annotated[int, Field(ge=1)]]
    dropped_rows: NotRequired[Annotated[int, Field(ge=0)]]
    privacy: NotRequired[_Privacy]
    bins: NotRequired[_Bins]
    against_bins: NotRequired[_Bins]
    unknown: NotRequired[list[_Cell]]
    cells: Annotated[list[_Cell], Field(min_length=1)]


def cell_records(cells: pd.DataFrame) -> list[dict[str, Any]]:
    """The cells as they are written, sorted so that their order says nothing about the rows'."""
    lists = {
        axis: sorted(columns_of(cells, axis), key=natural_order) for axis in ("group", "control")
    }
    rest = [key for key in (*list(AXES)[2:], "rows", "weight") if key in cells]
    rest += [key for key in _VARIANCES if key in cells and cells[key].sum() < math.inf]
    order = ["client", *lists["group"], *lists["control"], *rest]
    return [
        {"client": cell["client"] or None}
        | {axis: [cell[column] or None for column in own] for axis, own in lists.items() if own}
        | {key: None if cell[key] == UNKNOWN else cell[key] for key in rest}
        for cell in cells.sort_values(order).to_dict("records")
    ]


def write_counts_file(
    path: Path, header: Header, lines: pd.DataFrame, *, overwrite: bool = True
) -> None:
    """Store a site's lines as JSON, with one cell on each line."""
    lists = {"cells": counted(lines)}
    if header.lists_dropped and len(lists["cells"]) < len(lines):
        lists["unknown"] = lines[lines["fate"] == DROPPED]
    head: dict[str, Any] = {
        "format": FORMAT,
        "format_version": migrations.COUNTS_FORMAT,
        "sensitive": list(header.sensitive),
        **({"controls": list(header.controls)} if header.controls else {}),
        "threshold": header.threshold,
        "score_for": header.score_for,
        "positive": header.positive,
    }
    if header.epsilon is None:
        rows = int(lists["cells"]["rows"].sum())
        head |= {"rows": rows, "dropped_rows": int(lines["rows"].sum()) - rows}
    else:
        head["privacy"] = {"epsilon": header.epsilon, "noise": _NOISE, "guarantee": _GUARANTEE}
        if header.by_person:
            head["privacy"] |= {"unit": "person", "guarantee": _FOR_A_PERSON}
    if header.unfavourable is not None:
        head["unfavourable"] = header.unfavourable
    parts = [to_json(head).removesuffix("\n}\n")]
    for key, bins in (("bins", header.bins), ("against_bins", header.against_bins)):
        if bins is not None and bins.limits is not None:
            plain = {"low": bins.limits[0], "high": bins.limits[1], "edges": bins.edges}
            parts.append(f'  "{key}": {json.dumps(plain)}')
    for key, cells in lists.items():
        # A cell a line, so that whoever sends the file can read all that is in it.
        text = ",".join(
            f"\n    {json.dumps(cell, ensure_ascii=False, allow_nan=False)}"
            for cell in cell_records(cells)
        )
        parts.append(f'  "{key}": [{text}\n  ]')
    write_atomically(path, ",\n".join(parts) + "\n}\n", overwrite=overwrite)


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


def read_counts_file(path: Path) -> tuple[Header, pd.DataFrame]:
    """Read a site's counts, and refuse a file that is damaged or does not add up."""
    plain = _checked(path, _parsed(path))
    _check_kind(path, plain)
    bins = _bins(path, plain)
    cells = _cells(path, plain, "cells", bins)
    epsilon = plain["privacy"]["epsilon"] if "privacy" in plain else None
    if epsilon is None and (total := cells["rows"].sum()) != plain["rows"]:
        raise _damaged(path, f"its cells hold {total} rows, but it says {plain['rows']}")
    parts = [cells.assign(fate=COUNTED)]
    if plain.get("unknown"):
        parts.append(_cells(path, plain, "unknown", bins).assign(fate=DROPPED))
    if epsilon is None:
        unlisted = plain["dropped_rows"] - sum(part["rows"].sum() for part in parts[1:])
        if unlisted < 0:
            raise _damaged(path, "it has more rows of unknown group than dropped rows")
        if unlisted:
            parts.append(pd.DataFrame([{"fate": UNLISTED, "rows": unlisted}]))
    header = Header(
        sensitive=tuple(plain["sensitive"]),
        controls=tuple(plain.get("controls", ())),
        columns=frozenset(cells.columns),
        threshold=plain["threshold"],
        score_for=plain["score_for"],
        positive=plain["positive"],
        unfavourable=plain.get("unfavourable"),
        bins=bins,
        against_bins=_against_bins(path, plain),
        lists_dropped="unknown" in plain or plain.get("dropped_rows") == 0,
        epsilon=epsilon,
        by_person="clustered" in cells or "unit" in plain.get("privacy", {}),
    )
    return header, merged(*parts)


def _check_kind(path: Path, plain: _File) -> None:
    """A private file must not pass for an exact one, or the other way round."""
    private = "privacy" in plain
    if "clustered" in (first := plain["cells"][0]) and "squares" not in first:
        raise _damaged(path, "its cells have clustered, but no squares")
    amounts = first.keys() & {"weight", *_VARIANCES}
    if private and ({"rows", "dropped_rows"} & set(plain) or amounts):
        raise _damaged(path, "a private file has no totals or weights")
    if not private and (lacking := {"rows", "dropped_rows"} - set(plain)):
        raise _damaged(path, f"{min(lacking)}: Field required")


def _bins(path: Path, plain: _File) -> Bins | None:
    if ("bins" in plain) != ("bin" in plain["cells"][0]):
        raise _damaged(path, "it must have both bins and a bin in each cell, or neither")
    if (given := plain.get("bins")) is None:
        return None
    if plain["threshold"] not in (None, *given["edges"]):
        raise _damaged(path, "its threshold is not one of the edges of its bins")
    return _declared(path, given, plain["threshold"])


def _against_bins(path: Path, plain: _File) -> Bins | None:
    bins = _declared(path, plain["against_bins"]) if "against_bins" in plain else None
    for cell in plain["cells"]:
        own = cell.get("against", "")
        if not (own in range(len(bins)) if bins else isinstance(own, str)):
            raise _damaged(
                path, f"a cell's against is {own!r}, which does not fit its against_bins"
            )
    return bins


def _declared(path: Path, given: _Bins, threshold: float | None = None) -> Bins:
    try:
        return Bins(tuple(given["edges"]), (given["low"], given["high"]), threshold=threshold)
    except InputError:
        raise _damaged(path, "its bins do not rise") from None


def _cells(
    path: Path, plain: _File, key: Literal["cells", "unknown"], bins: Bins | None
) -> pd.DataFrame:
    first, threshold = plain["cells"][0], plain["threshold"]
    sizes = {"group": len(plain["sensitive"]), "control": len(plain.get("controls", ()))}
    sides: dict[int | None, str] = dict(enumerate(predictions_of(bins) if bins else ()))
    for number, cell in enumerate(plain[key]):
        if cell.keys() != first.keys():
            raise _damaged(path, f"{key}.{number} has other keys than the first cell")
        if cell["rows"] < 0 and "privacy" not in plain:
            raise _damaged(path, f"{key}.{number}.rows must not be negative")
        lists = {"group": cell["group"], "control": cell.get("control", [])}
        for axis, names in lists.items():
            if len(names) != sizes[axis]:
                raise _damaged(path, f"{key}.{number}.{axis} must have {sizes[axis]} names")
        needed = [*lists["group"], *lists["control"], cell["client"], cell["prediction"]]
        if key == "cells" and None in needed:
            raise _damaged(path, f"{key}.{number} may have a null only as its label or period")
        if key == "unknown" and None not in needed and cell.get("weight") != 0:
            raise _damaged(path, f"{key}.{number} must have a null for the value that it lacks")
        if threshold is not None and cell["prediction"] not in (HIGH, LOW, None):
            raise _damaged(path, f"{key}.{number}.prediction must be {HIGH!r} or {LOW!r}")
        lacks_bin = key == "unknown" and cell.get("bin") is None
        if "bin" in cell and not lacks_bin and sides.get(cell["bin"]) != cell["prediction"]:
            raise _damaged(path, f"{key}.{number}.bin is not a bin of a {cell['prediction']}")
    cells = pd.DataFrame(
        {name: UNKNOWN if value is None else value for name, value in cell.items()}
        for cell in plain[key]
    )
    for axis in cells.columns.intersection(list(sizes)):
        columns = [f"{axis}_{at}" for at in range(sizes[axis])]
        cells[columns] = [[name or UNKNOWN for name in row] for row in cells.pop(axis)]
    if "period" in cells:
        labels = {text: period_label(text) for text in names_in(cells, "period")}
        for text, label in labels.items():
            if label is None:
                raise _damaged(path, f"{text!r} is not a period")
        cells["period"] = cells["period"].map(labels | {UNKNOWN: UNKNOWN})
    if "privacy" in plain:
        return cells.assign(**noise_columns(plain["privacy"]["epsilon"]))
    cells = cells[cells["rows"] > 0]
    if "weight" in cells and "squares" not in cells:  # which says nothing of the evidence
        cells = cells.assign(squares=math.inf)
    return cells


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
    plain = migrations.counts_file(path, plain)
    try:
        return TypeAdapter(_File).validate_python(plain)
    except ValidationError as error:
        fault = error.errors()[0]
        raise _damaged(path, f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is a damaged counts file: {cause}. Run `fl-fair count` again.")
