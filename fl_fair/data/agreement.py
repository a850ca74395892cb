"""The server's side of the encoding: one set of inputs, groups and classes for all sites.

It sees only the sites' descriptions, and merges the names that they spell differently.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, TypeAlias

from fl_fair.core.bands import suggest_bands
from fl_fair.core.errors import InputError, warn
from fl_fair.core.limits import check_cells, check_size
from fl_fair.core.names import Name, display, listed, name_order, parts_of
from fl_fair.core.validation import convert
from fl_fair.data.bins import agree_bins
from fl_fair.data.description import ColumnDescription, Description, checked_description
from fl_fair.data.inputs import CategoricalInput, NumericInput
from fl_fair.data.roles import Conventions, is_positive, ordered_classes
from fl_fair.tables.dates import ORDER_PROBLEMS, ORDERS, DateOrder, shared_order
from fl_fair.tables.header import column_key
from fl_fair.tables.source import CellError

# Notes go to every client with the encoding, so they do not say which site holds what.
Note: TypeAlias = Callable[[str], None]

MAX_WIDTH = 20_000


def agree(descriptions: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of the `Encoding` that serves every site."""
    if not descriptions:
        raise InputError("No site has described its rows.")
    sites = {site: checked_description(site, descriptions[site]) for site in sorted(descriptions)}
    conventions = shared_conventions(sites)
    notes: list[str] = []

    def note(message: str) -> None:
        notes.append(message)
        warn(message)

    groups = agree_groups([d["groups"] for d in sites.values()], conventions, note)
    classes = agree_classes([d["classes"] for d in sites.values()], conventions, note)
    check_names(groups, classes, conventions, clients=len(sites))
    strata = merged(
        [d.get("strata", ()) for d in sites.values()], conventions, "the controls", note
    )
    cells = len(groups) * len(sites) * len(classes) ** 2 * len(strata)
    check_cells(cells, "controls", "Give fewer in data.control, or wider data.bands.")

    ungrouped = [description.get("ungrouped_rows", (0, 0)) for description in sites.values()]
    training, test = map(sum, zip(*ungrouped, strict=True))
    if training or test:
        note(
            f"{training:,} training rows and {test:,} rows to evaluate on have no group. The "
            "first train the model, and none of them is in any figure."
        )

    columns = dict(_columns(sites))
    inputs = [_input(name, by_site, conventions, note) for name, by_site in columns.items()]
    usable = [column for column in inputs if column is not None]
    shapes = next(iter(sites.values())).get("shapes")
    if not usable and not shapes:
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
        "strata": tuple(strata),
        "pos_label": positive_class(classes, conventions, note),
        "inputs": _with_bins(usable, columns),
        "shapes": shapes,
        "dropped_rows": sum(description["dropped_rows"] for description in sites.values()),
        "ungrouped_rows": (training, test),
        "dealt": tuple(sorted({part for d in sites.values() for part in d.get("dealt", ())})),
        "notes": tuple(notes),
    }


def shared_conventions(sites: Mapping[str, Description]) -> Conventions:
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


def _columns(sites: Mapping[str, Description]) -> list[tuple[str, dict[str, ColumnDescription]]]:
    """Each column's name and its description at every site, in the first site's order."""
    by_spelling: dict[str, dict[str, ColumnDescription]] = {}
    for site, description in sites.items():
        for name, column in description["columns"].items():
            by_spelling.setdefault(name, {})[site] = column
    columns: dict[str, tuple[str, dict[str, ColumnDescription]]] = {}
    for name in sorted(by_spelling, key=lambda name: (column_key(name), name)):
        columns.setdefault(column_key(name), (name, {}))[1].update(by_spelling[name])
    differences = [
        f"{name!r} is at {listed(list(by_site))} but not at "
        f"{listed([site for site in sites if site not in by_site])}"
        for name, by_site in columns.values()
        if len(by_site) < len(sites)
    ]
    if differences:
        raise InputError(
            f"The sites' columns differ: {'; '.join(differences[:5])}. Give every file the same "
            "columns, or name the shared ones in data.features."
        )
    return [columns[key] for key in dict.fromkeys(map(column_key, by_spelling))]


def _input(
    name: str, by_site: Mapping[str, ColumnDescription], conventions: Conventions, note: Note
) -> NumericInput | CategoricalInput | None:
    kind = _kind(name, by_site)
    columns = list(by_site.values())
    sensitive = column_key(name) in map(column_key, conventions.sensitive)
    if not sensitive and _tells_the_site(columns):
        note(
            f"The column {name!r} is not used: each site has one value of its own in it, so it "
            "seems to name the site. Put it in data.exclude, or in data.schema to use it."
        )
        return None
    missing = any(column["missing"] for column in columns)
    is_id = any(column.get("id") for column in columns)
    way_out = "Put it in data.exclude, or leave it out of data.features"
    found: NumericInput | CategoricalInput
    if kind != "categorical" and (scale := _scale(name, columns)):
        dates = _date_order(name, by_site) if kind == "date" else None
        found = NumericInput(name, *scale, missing, dates)
    else:
        lists = {column.get("categories", ()) for column in columns}
        categories = merged(lists, conventions, repr(name), note)
        found = CategoricalInput(name, tuple(map(str, categories)), missing)
        if not categories:
            note(
                f"The column {name!r} is not used: it looks like an ID or free text. {way_out}."
                if is_id
                else f"The column {name!r} is not used: no site has data.min_count training rows "
                f"{'of any one category' if kind == 'categorical' else 'with a value'} in it. "
                "Put it in data.exclude, describe it in data.schema, or lower data.min_count."
            )
            return None
    if is_id:
        note(
            f"The column {name!r} is not used: it looks like an ID. {way_out}. If it is a real "
            f"input, add it to data.{kind}."
        )
        return None
    if any(column.get("text") for column in columns):
        note(
            f"A few cells of the column {name!r} hold text, and count as missing. The warning at "
            "the site that holds them names their rows and values."
        )
    return found


def _with_bins(
    inputs: Sequence[NumericInput | CategoricalInput],
    described: Mapping[str, Mapping[str, ColumnDescription]],
) -> tuple[NumericInput | CategoricalInput, ...]:
    """The inputs, with bins for each number of which sites have sent histograms."""
    numeric = sum(isinstance(column, NumericInput) for column in inputs)
    binned = []
    for column in inputs:
        if isinstance(column, NumericInput):
            histograms = [own.get("histogram", ()) for own in described[column.name].values()]
            edges, centres = agree_bins(histograms, columns=numeric, deviation=column.scale)
            column = replace(column, edges=edges, centres=centres)
        binned.append(column)
    return tuple(binned)


def _kind(name: str, by_site: Mapping[str, ColumnDescription]) -> str:
    """What the column holds at every site where it is not empty."""
    words = {"numeric": "numeric", "date": "dates", "categorical": "text"}
    sites = {
        kind: found
        for kind in words
        if (found := [site for site, column in by_site.items() if column["kind"] == kind])
    }
    if len(sites) > 1:
        places = " and ".join(f"{words[kind]} at {listed(found)}" for kind, found in sites.items())
        raise InputError(
            f"The column {name!r} is {places}. If it holds codes, add it to data.categorical. "
            + (
                "If it holds dates, write them as YYYY-MM-DD at every site."
                if "date" in sites
                else "If it holds numbers, add it to data.numeric, and the sites will name the "
                "rows that do not."
            )
        )
    return next(iter(sites), "empty")


def _date_order(name: str, by_site: Mapping[str, ColumnDescription]) -> DateOrder:
    orders = {site: column.get("dates", "plain") for site, column in by_site.items()}
    order = shared_order(list(orders.values()))
    if order in ORDER_PROBLEMS:
        sites = [site for site in orders if orders[site] == order]
        where = f" at {listed(sites)}" if len(sites) < len(orders) else ""
        way = f"Set data.date_order to one of {', '.join(ORDERS)}, write"
        raise InputError(
            f"The dates in the column {name!r}{where} {ORDER_PROBLEMS[order]}. "
            f"{way if order == 'unclear' else 'Write'} them as YYYY-MM-DD, or put the column in "
            "data.exclude or data.categorical."
        )
    return order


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


def agree_groups(
    by_site: Sequence[Sequence[Name]], conventions: Conventions, note: Note
) -> list[Name]:
    """The groups of all sites in order, with a note on a column that needs bands."""
    groups = merged(by_site, conventions, "the groups", note)
    for advice in band_advice(groups, conventions):
        note(advice)
    return groups


def band_advice(groups: Sequence[Name], conventions: Conventions) -> list[str]:
    """A suggestion of `data.bands` for each sensitive column that holds many numbers."""
    by_column = zip(*map(parts_of, groups), strict=False)
    pairs = zip(conventions.sensitive, by_column, strict=False)
    return [text for name, values in pairs if (text := suggest_bands(name, values, run=True))]


def agree_classes(
    by_site: Sequence[Sequence[Name]], conventions: Conventions, note: Note
) -> list[Name]:
    """The classes of all sites in order. Of two, the positive one is last."""
    classes = merged(by_site, conventions, "the labels", note, label=True)
    return ordered_classes(classes, conventions)


def positive_class(classes: Sequence[Name], conventions: Conventions, note: Note) -> Name:
    """The class that the user named, or else the last. `questions` asks where that matters."""
    if conventions.positive is not None:
        return [name for name in classes if is_positive(name, conventions)][-1]
    if len(classes) > 2:
        note(
            f"Of the labels {listed(classes)}, {classes[-1]!r} is taken to be the favourable "
            "one. Say which is with data.positive."
        )
    return classes[-1]


def check_names(
    groups: Sequence[Name], classes: Sequence[Name], conventions: Conventions, *, clients: int
) -> None:
    """Refuse groups and classes of a whole federation that leave nothing to measure."""
    check_size(groups=len(groups), clients=clients, classes=len(classes))
    if len(groups) < 2:
        raise InputError(
            f"All rows are of one group in {listed(conventions.sensitive)}, so there is no "
            "disparity to measure. Check data.sensitive."
        )
    if len(classes) < 2:
        raise InputError(
            f"All rows have the same label in {conventions.label!r}, so there is nothing to "
            "learn. Check data.label."
        )
    if conventions.positive is not None and not any(is_positive(n, conventions) for n in classes):
        cause = f"data.positive={conventions.positive} is not among the labels"
        raise CellError(f"{cause}: {listed(classes)}.", f"{cause}.")


def merged(
    by_site: Iterable[Iterable[Name]],
    conventions: Conventions,
    where: str,
    note: Note,
    *,
    label: bool = False,
) -> list[Name]:
    """All sites' names in order, with one spelling for each."""
    spellings: dict[object, list[Name]] = {}
    for name in sorted(set(chain.from_iterable(by_site)), key=name_order):
        spellings.setdefault(conventions.key(name, label=label), []).append(name)
    merges = [" = ".join(repr(display(n)) for n in s) for s in spellings.values() if len(s) > 1]
    if merges:
        note(
            f"Sites spell values of {where} differently, and they were merged: "
            f"{'; '.join(merges[:5])}. Set data.merge_spellings=false to keep them apart."
        )
    return [same[0] for same in spellings.values()]
