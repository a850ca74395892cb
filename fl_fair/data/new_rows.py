"""Reads rows to predict for, with nothing but a saved encoding."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fl_fair.core.errors import InputError, warn, without_warnings
from fl_fair.core.names import Name, listed
from fl_fair.data.assembly import stack_inputs
from fl_fair.data.columns import (
    Coded,
    Columns,
    FileColumns,
    find_column,
    of_column,
    read_names,
    read_numbers,
    refuse_unknown_codes,
)
from fl_fair.data.encoding import Encoding
from fl_fair.data.inputs import Features, NumericInput, translation
from fl_fair.data.items import LazyInputs
from fl_fair.data.kinds import check_century, not_dates
from fl_fair.data.roles import Conventions
from fl_fair.data.rows import Layout, Vocabulary
from fl_fair.tables.dates import ORDER_PROBLEMS, Dates
from fl_fair.tables.header import column_key
from fl_fair.tables.numbers import number_evidence
from fl_fair.tables.reader import Evidence, read_pieces
from fl_fair.tables.source import ReadOptions
from fl_fair.tables.spelling import is_missing, tidy
from fl_fair.tables.table import FileTable

# Among fewer rows, all may have a rare category by chance.
_MANY_ROWS = 20
# A category with this share of the rows was hardly too rare to be named in training.
_COMMON = 0.05
# At most 1% of the training rows lie so many standard deviations from their mean.
_FAR = 10
# So many of a column's texts are searched for spellings to warn of. All are merged in any case.
_MOST_NAMES = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class NewRows:
    """A table's rows, or a piece of them, in its order.

    Attributes:
        groups: Each row's group, spelled as in the encoding if it is known there, and `None`
            where a cell is empty. `None` altogether if the file lacks a sensitive column.
        clients: Likewise each row's client, if a column was named.
        mismatches: A sentence for each input column that is plainly not written as in training,
            to judge by this piece and the earlier ones.
        table: The rows as they were read, if they are from a file.
    """

    features: Features | LazyInputs
    groups: list[Name | None] | None
    clients: list[str | None] | None
    mismatches: tuple[str, ...] = ()
    table: FileTable | None = None

    def __len__(self) -> int:
        return len(self.features)


@dataclass
class _Tally:
    """For each input column, how many of the rows so far the model cannot read as in training."""

    unseen: Counter[str] = field(default_factory=Counter)
    gaps: Counter[str] = field(default_factory=Counter)
    # By client, with `None` for all rows, since one site's unit may differ from the others'.
    sizes: Counter[str | None] = field(default_factory=Counter)
    far: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    values: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    @property
    def rows(self) -> int:
        return self.sizes[None]

    def mismatches(self, encoding: Encoding) -> Iterator[str]:
        for name, rows in (self.unseen + self.gaps).items():
            if rows >= max(self.rows, _MANY_ROWS):
                yield f"No row has a value in {name!r} that the model knows."
        odd: dict[str, list[str | None]] = defaultdict(list)
        for (name, client), rows in self.far.items():
            if rows >= max(self.sizes[client] / 2, _MANY_ROWS):
                odd[name].append(client)
        for name, clients in odd.items():
            where = repr(name) if None in clients else f"{name!r} at {listed(map(str, clients))}"
            yield f"Most numbers in {where} are far from the training data's. Check the unit."
        key, many = encoding.conventions.key, max(_COMMON * self.rows, _MANY_ROWS)
        for column in encoding.categorical:
            if not many <= self.unseen[column.name] < self.rows:
                continue
            values, known = self.values[column.name], set(map(key, column.categories))
            new = [text for text, rows in values.items() if rows >= many and key(text) not in known]
            present = set(map(key, values))
            # A new category alone is no sign of another code, but one in the place of another is.
            if new and (gone := [text for text in column.categories if key(text) not in present]):
                yield (
                    f"In {column.name!r}, many rows have {listed(new)}, which the model does not "
                    f"know, and none has {listed(gone)}."
                )


def read_new_rows(
    path: Path,
    encoding: Encoding,
    *,
    client: str | None = None,
    keep: Sequence[str] = (),
    read_as: dict[str, Any] | None = None,
) -> Iterator[NewRows]:
    """Encode a file that needs no labels, in pieces. `read_as` holds fields of `ReadOptions`."""
    if encoding.shapes:
        raise InputError("This model takes a torch Dataset. Use run.predict(dataset) in Python.")
    conventions, clients = encoding.conventions, [client] if client else []
    evidence: list[tuple[str, Evidence]] = [
        (c.name, _date_evidence if c.dates else number_evidence) for c in encoding.numeric
    ]
    for name in (*(c.name for c in encoding.categorical), *conventions.sensitive, *clients):
        banded = of_column(conventions.bands, name, [])
        evidence.append((name, number_evidence if banded else _name_evidence))
    tables = read_pieces(
        path,
        required=[*(column.name for column in encoding.inputs), *clients, *keep],
        options=conventions.read_options(**(read_as or {})),
        evidence=evidence,
    )
    return encode_new_rows(map(FileColumns, tables), encoding, client)


def encode_new_rows(
    pieces: Iterable[Columns], encoding: Encoding, client: str | None
) -> Iterator[NewRows]:
    """Encode the pieces of a table. `client` is the column of clients, if any."""
    tally = _Tally()
    for columns in pieces:
        # The first piece holds the evidence of all, and so has given the warnings of all.
        with without_warnings() if tally.rows else nullcontext():
            new = _encode(columns, encoding, client, tally)
        table = columns.table if isinstance(columns, FileColumns) else None
        yield replace(new, mismatches=tuple(tally.mismatches(encoding)), table=table)
    _warn_of(
        "a category that is empty, or was unseen or rare in training, which sets no input",
        tally.unseen,
    )
    _warn_of("no number, and get the mean of the training rows", tally.gaps)


def _encode(columns: Columns, encoding: Encoding, client: str | None, tally: _Tally) -> NewRows:
    """One piece's rows, which are also added to the `tally`."""
    conventions = encoding.conventions
    own = {c.name: find_column(columns, c.name, setting="The model") for c in encoding.inputs}
    numeric = {
        c.name: _read_dates(columns, replace(c, name=own[c.name]), conventions)
        if c.dates
        else read_numbers(columns, own[c.name], conventions)
        for c in encoding.numeric
    }
    coded = {c.name: read_names(columns, own[c.name], conventions) for c in encoding.categorical}
    layout = Layout(dict.fromkeys(numeric), {n: Vocabulary(c.names) for n, c in coded.items()})
    every_row = np.ones(len(columns), dtype=bool)
    _, numbers, codes = stack_inputs(layout, [*numeric.values()], [*coded.values()], every_row)
    features = translation(layout, encoding.inputs, conventions)(numbers, codes)
    tally.unseen.update(dict(zip(coded, (features.ones < 0).sum(axis=0).tolist(), strict=True)))
    for name, column in coded.items():
        sizes = np.bincount(column.codes[column.codes >= 0])
        tally.values[name].update({column.names[at]: int(sizes[at]) for at in sizes.nonzero()[0]})
    refuse_unknown_codes(columns, conventions)
    sites = read_names(columns, client, conventions) if client else None
    tally.sizes.update(_by_client(every_row, sites))
    for c in encoding.numeric:
        if not c.missing:
            tally.gaps[c.name] += int(np.isnan(numeric[c.name]).sum())
        if not c.dates:  # New rows' dates are bound to lie after the old ones.
            far = _by_client(_are_far(numeric[c.name], c), sites)
            tally.far.update({(c.name, site): rows for site, rows in far.items()})

    groups: list[Name | None] | None = None
    if set(map(column_key, conventions.sensitive)) <= set(map(column_key, columns.names)):
        sensitive = (find_column(columns, n, setting="The rule") for n in conventions.sensitive)
        parts = [_per_row(read_names(columns, name, conventions)) for name in sensitive]
        found: list[Any] = list(zip(*parts, strict=True))
        known = {conventions.key(name): name for name in encoding.groups}
        names = {row: row if len(row) > 1 else row[0] for row in set(found) if None not in row}
        spelled = {row: known.get(conventions.key(name), name) for row, name in names.items()}
        groups = [spelled.get(row) for row in found]
    return NewRows(features, groups, None if sites is None else _per_row(sites))


def _are_far(numbers: NDArray[np.float64], column: NumericInput) -> NDArray[np.bool_]:
    """A smaller unit gives numbers near 0, which can be few deviations from the mean."""
    far: NDArray[np.bool_] = abs(numbers - column.mean) > _FAR * column.scale
    if column.edges and (lowest := column.edges[0]) > 0:  # Only rare training rows were lower.
        far |= numbers < lowest / 2
    return far


def _by_client(chosen: NDArray[np.bool_], clients: Coded | None) -> dict[str | None, int]:
    """How many rows are chosen, in all and at each client that has any."""
    rows: dict[str | None, int] = {None: int(chosen.sum())}
    if clients is not None:
        sizes = np.bincount(clients.codes[chosen & (clients.codes >= 0)])
        rows |= {clients.names[at]: int(sizes[at]) for at in sizes.nonzero()[0]}
    return rows


def _name_evidence(texts: pa.Array, _: ReadOptions) -> pa.Array:
    return pc.unique(texts)[:_MOST_NAMES]


def _date_evidence(texts: pa.Array, options: ReadOptions) -> pa.Array:
    dates = ["" if is_missing(text, options.missing) else tidy(text) for text in texts.to_pylist()]
    return pa.concat_arrays(
        [_name_evidence(texts, options), texts.take(Dates.parse(dates).evidence())]
    )


def _read_dates(
    columns: Columns, wanted: NumericInput, conventions: Conventions
) -> NDArray[np.float64]:
    """Days since 1970. A file that does not show its order takes that of the training files."""
    name, column = wanted.name, read_names(columns, wanted.name, conventions)
    dates = Dates.parse(column.names)
    if (text := not_dates(dates, column)).any():
        row = int(text.argmax())
        value, place = column.names[column.codes[row]], columns.locate(np.arange(len(text)) == row)
        raise InputError(
            f"{value!r} in the column {name!r}, {place}, is not a date. Write it as YYYY-MM-DD, "
            "or empty it."
        )
    # The names include those of the file's other pieces.
    every = np.arange(len(column.names))
    order = dates.order(every)
    if order == "unclear" and wanted.dates == dates.order(every, "day first") == "plain":
        order = "plain"  # Training files with dates such as 31-Mar-24 are stored so too.
    if order in ORDER_PROBLEMS:
        problem = f"The dates in the column {name!r} of {columns.origin} {ORDER_PROBLEMS[order]}."
        if (order := dates.order(every, wanted.dates)) in ORDER_PROBLEMS:
            raise InputError(f"{problem} Write them as YYYY-MM-DD.")
        warn(
            f"{problem} They are read {wanted.dates}, as in training. If that is wrong, write "
            "them as YYYY-MM-DD."
        )
    if dates.short_years:
        check_century(columns, name, np.append(dates.days(every, order), wanted.mean))
    return dates.days(column.codes, order)


def _per_row(column: Coded) -> list[str | None]:
    names = [*column.names, None]
    return [names[code] for code in column.codes.tolist()]


def _warn_of(problem: str, rows: dict[str, int]) -> None:
    if counts := [f"{count:,} in {name!r}" for name, count in rows.items() if count]:
        warn(f"Some rows have {problem}: {', '.join(counts)}.")
