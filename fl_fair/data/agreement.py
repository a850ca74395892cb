"""The server's side of the encoding: the sites' descriptions in, one set of inputs out."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fl_fair.data.description import ColumnDescription, Description, checked_description
from fl_fair.data.inputs import CategoricalInput, NumericInput
from fl_fair.data.ordering import is_positive, name_order, ordered_classes
from fl_fair.data.reading import CellError
from fl_fair.data.reading.header import column_key
from fl_fair.data.roles import Conventions
from fl_fair.errors import FlFairWarning, InputError
from fl_fair.settings.conversion import convert
from fl_fair.settings.names import Name, display
from fl_fair.settings.size_limits import check_size

MAX_WIDTH = 20_000


def agree(descriptions: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of the `Encoding` that serves every site."""
    if not descriptions:
        raise InputError("No site has described its rows.")
    sites = {site: checked_description(site, descriptions[site]) for site in sorted(descriptions)}
    conventions = _conventions(sites)
    groups = _merged((n for d in sites.values() for n in d["groups"]), conventions, "the groups")
    classes = _merged(
        (n for d in sites.values() for n in d["classes"]), conventions, "the labels", label=True
    )
    classes = ordered_classes(classes, conventions)
    check_names(groups, classes, conventions, clients=len(sites))

    inputs = [_input(name, by_site, conventions) for name, by_site in _columns(sites)]
    usable = [column for column in inputs if column is not None]
    if not usable:
        raise InputError(
            "No column is left for the model to learn from. Check data.exclude and "
            "data.features, lower data.min_count, or give data.schema."
        )
    if sum(column.width for column in usable) > MAX_WIDTH:
        widest = max(usable, key=lambda column: column.width)
        raise InputError(
            f"The model would have more than {MAX_WIDTH:,} inputs, {widest.width:,} of them for "
            f"the column {widest.name!r}. Put it in data.exclude, or raise data.min_count."
        )
    return {
        "conventions": conventions,
        "groups": tuple(groups),
        "classes": tuple(classes),
        "pos_label": _pos_label(classes, conventions),
        "numeric": tuple(column for column in usable if isinstance(column, NumericInput)),
        "categorical": tuple(column for column in usable if isinstance(column, CategoricalInput)),
        "dropped_rows": sum(description["dropped_rows"] for description in sites.values()),
    }


def check_names(
    groups: Sequence[Name], classes: Sequence[Name], conventions: Conventions, *, clients: int
) -> None:
    """Refuse groups and classes of a whole federation that leave nothing to measure."""
    check_size(groups=len(groups), clients=clients, classes=len(classes))
    if len(groups) < 2:
        raise InputError(
            f"All rows are of one group in {_listed(conventions.sensitive)}, so there is no "
            "disparity to measure. Check data.sensitive."
        )
    if len(classes) < 2:
        raise InputError(
            f"All rows have the same label in {conventions.label!r}, so there is nothing to "
            "learn. Check data.label."
        )
    if conventions.positive is not None and not any(is_positive(n, conventions) for n in classes):
        cause = f"data.positive={conventions.positive} is not among the labels"
        raise CellError(f"{cause}: {_listed(classes)}.", f"{cause}.")


def _conventions(sites: Mapping[str, Description]) -> Conventions:
    first = next(iter(sites))
    ours = sites[first]["conventions"]
    for site, description in sites.items():
        if (theirs := description["conventions"]) != ours:
            keys = sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key))
            raise InputError(f"Sites {first!r} and {site!r} differ in the setting {keys[0]!r}.")
    try:
        return convert(Conventions, ours, key="conventions")
    except InputError as error:
        raise InputError(f"The description from site {first!r} is malformed: {error}") from None


def _merged(
    names: Iterable[Name], conventions: Conventions, where: str, *, label: bool = False
) -> list[Name]:
    spellings: dict[object, list[Name]] = {}
    for name in sorted(set(names), key=lambda name: (isinstance(name, tuple), name_order(name))):
        spellings.setdefault(conventions.key(name, label=label), []).append(name)
    merges = [" = ".join(repr(display(n)) for n in s) for s in spellings.values() if len(s) > 1]
    if merges:
        _warn(
            f"Sites spell values of {where} differently, and they were merged: "
            f"{'; '.join(merges[:5])}. Set data.merge_spellings=false to keep them apart."
        )
    return [same[0] for same in spellings.values()]


def _pos_label(classes: Sequence[Name], conventions: Conventions) -> Name:
    positive = [name for name in classes if is_positive(name, conventions)]
    if positive and (conventions.positive is not None or len(classes) == 2):
        return positive[-1]
    if len(classes) == 2:
        _warn(
            f"Of the labels {_listed(classes)}, {classes[-1]!r} is taken to be the favourable "
            "one. Say which is with data.positive."
        )
    return classes[-1]


def _columns(sites: Mapping[str, Description]) -> list[tuple[str, dict[str, ColumnDescription]]]:
    """Each column's name and its description at every site, in the order of the names."""
    by_spelling: dict[str, dict[str, ColumnDescription]] = {}
    for site, description in sites.items():
        for name, column in description["columns"].items():
            by_spelling.setdefault(name, {})[site] = column
    columns: dict[str, tuple[str, dict[str, ColumnDescription]]] = {}
    for name in sorted(by_spelling, key=lambda name: (column_key(name), name)):
        columns.setdefault(column_key(name), (name, {}))[1].update(by_spelling[name])
    differences = [
        f"{name!r} is at {_listed(list(by_site))} but not at "
        f"{_listed([site for site in sites if site not in by_site])}"
        for name, by_site in columns.values()
        if len(by_site) < len(sites)
    ]
    if differences:
        raise InputError(
            f"The sites' columns differ: {'; '.join(differences[:5])}. Give every file the same "
            "columns, or name the shared ones in data.features."
        )
    return list(columns.values())


def _input(
    name: str, by_site: Mapping[str, ColumnDescription], conventions: Conventions
) -> NumericInput | CategoricalInput | None:
    numeric = [site for site, column in by_site.items() if column["kind"] == "numeric"]
    text = [site for site, column in by_site.items() if column["kind"] == "categorical"]
    if numeric and text:
        raise InputError(
            f"The column {name!r} is numeric at {_listed(numeric)} and text at {_listed(text)}. "
            "If it holds codes, add it to data.categorical. If it holds numbers, add it to "
            "data.numeric, and the sites will name the rows that do not."
        )
    columns = list(by_site.values())
    sensitive = column_key(name) in map(column_key, conventions.sensitive)
    if not sensitive and _tells_the_site(columns):
        _warn(
            f"The column {name!r} is not used: each site has one value of its own in it, so it "
            "seems to name the site. Put it in data.exclude, or in data.schema to use it."
        )
        return None
    missing = any(column["missing"] for column in columns)
    if numeric and (scale := _scale(name, columns)):
        return NumericInput(name, *scale, missing)
    lists = {column.get("categories", ()) for column in columns}
    categories = _merged((n for names in lists for n in names), conventions, repr(name))
    if categories:
        return CategoricalInput(name, tuple(map(str, categories)), missing)
    _warn(
        f"The column {name!r} is not used: no site has data.min_count training rows "
        f"{'of any one category' if text else 'with a value'} in it. Put it in data.exclude, "
        "describe it in data.schema, or lower data.min_count."
    )
    return None


def _tells_the_site(columns: Sequence[ColumnDescription]) -> bool:
    values: set[object] = set()
    for column in columns:
        if not column.get("constant"):
            return False
        values.add(column["moments"]["mean"] if "moments" in column else column.get("categories"))
    return len(values) == len(columns) > 1


def _scale(name: str, columns: Sequence[ColumnDescription]) -> tuple[float, float] | None:
    declared = {column.get("declared") for column in columns}
    if len(declared) > 1 and any(declared):
        raise InputError(f"The sites differ in what data.schema says of the column {name!r}.")
    if given := declared.pop():
        return given
    parts = [column["moments"] for column in columns if "moments" in column]
    if not parts:
        return None
    count = sum(part["count"] for part in parts)
    mean = math.fsum(part["count"] * part["mean"] for part in parts) / count
    squares = (part["count"] * (part["variance"] + (part["mean"] - mean) ** 2) for part in parts)
    deviation = math.sqrt(math.fsum(squares) / count)
    # The deviation of a constant column is rounding error, which must not be magnified.
    return mean, deviation if deviation > 1e-11 * abs(mean) else max(abs(mean), 1.0)


def _listed(names: Sequence[Name]) -> str:
    rest = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(repr(display(name)) for name in names[:5]) + rest


def _warn(message: str) -> None:
    warnings.warn(message, FlFairWarning, stacklevel=2)
