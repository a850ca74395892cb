"""Finds the header under title rows, and a column by its name."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from fl_fair.tables.source import CellError, InputFile, name_rows
from fl_fair.tables.spelling import merge_key, tidy

SEARCHED_ROWS = 100


def column_key(name: str) -> str:
    """What two spellings of a column's name share, whatever their case, spaces and underscores."""
    return merge_key(name).replace(" ", "").replace("_", "")


def rate_header(rows: Sequence[list[str]], required: Sequence[str]) -> tuple[tuple[int, int], int]:
    """Find the likeliest header among the rows, and return its rating and its place.

    The rating is how many of the required names it has, and then how many filled cells.
    """
    wanted = set(map(column_key, required))
    best, place = (0, 0), 0
    for number, row in enumerate(rows):
        keys = [key for key in map(column_key, row) if key]
        rating = len(wanted.intersection(keys)), len(keys)
        # Without a name to go by, a row of data can be wider than a header with an unnamed index.
        slack = 1 if not rating[0] and best[1] > 1 else 0
        if rating > (best[0], best[1] + slack):
            best, place = rating, number
    return best, place


def searched_rows(
    source: InputFile, rows: Sequence[list[str]], required: Sequence[str]
) -> Sequence[list[str]]:
    """The rows in which to look for the header. Under privacy, no row of data is among them.

    They then end at the first row that has all the names, or else at the first that is not empty.
    """
    if not source.options.private:
        return rows
    wanted = set(map(column_key, required))
    filled = [number for number, row in enumerate(rows, 1) if "".join(row).strip()]
    named = [number for number in filled if wanted <= set(map(column_key, rows[number - 1]))]
    return rows[: (named or filled or [0])[0]]


def find_header(
    source: InputFile, rows: Sequence[list[str]], required: Sequence[str]
) -> tuple[list[str], int]:
    """The names in the header among these first rows, and its row's number."""
    place = rate_header(rows, required)[1]
    _refuse_headerless(source, rows, place, required)
    _check_rows_above(source, rows, place, required)
    return header_names(rows[place]) if rows else [], place + 1


def _refuse_headerless(
    source: InputFile, rows: Sequence[list[str]], place: int, required: Sequence[str]
) -> None:
    """Refuse a file whose likeliest header has none of the names, and looks like a row of data."""
    if (
        not rows
        or not required
        or set(map(column_key, required)) & set(map(column_key, rows[place]))
    ):
        return
    like_data = _like_data(rows, place, [at for at, cell in enumerate(rows[place]) if cell.strip()])
    if like_data and sum(like_data) >= len(like_data) / 2:
        cause = (
            f"has no column {required[0]!r}, and seems to have no header: row {place + 1} looks "
            "like data. Add a first row that names the columns, or move it back up if it was "
            "sorted with the rows. For a text file in a run, you can list them in data.header "
            "instead."
        )
        raise CellError(f"{source.path} {cause}", f"The file {cause}")


def _check_rows_above(
    source: InputFile, rows: Sequence[list[str]], place: int, required: Sequence[str]
) -> None:
    """Refuse data above the header, as when it was sorted with the rows. Titles may stand there."""
    wanted = set(map(column_key, required))
    keys = list(map(column_key, rows[place])) if rows else []
    if not keys or not wanted <= set(keys):
        return  # An error about the missing column follows.
    needed = [at for at, key in enumerate(keys) if key in wanted]
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows[: place + 1]]
    widths = range(max(2, min(filled[-1], 3), filled[-1] // 2), len(keys) + 1)
    wide = [number for number in range(place) if filled[number] in widths]
    for number in range(place):
        like_data = _like_data(rows, number, needed)
        if sum(like_data) >= (1 if number in wide else 2):
            cause = (
                f"has its header in row {place + 1}, but row {number + 1} looks like data. If the "
                "header was sorted with the rows, move it back up. Otherwise delete what is "
                "above it."
            )
            raise CellError(f"{source.path} {cause}", f"The file {cause}")
    if wide:
        source.note(f"left out {name_rows([n + 1 for n in wide])}, above the header, as a title.")


def _like_data(rows: Sequence[list[str]], number: int, places: Sequence[int]) -> list[bool]:
    """Whether a row's cells at these places are numbers, or values that other rows have there."""
    row, others = rows[number], [other for other in rows if other != rows[number]]
    return [
        bool(re.fullmatch(r"[-+]?[0-9.,]+", row[at].strip()))
        or any(other[at : at + 1] == [row[at]] for other in others)
        for at in places
        if at < len(row) and row[at].strip()
    ]


def header_names(row: Sequence[str]) -> list[str]:
    """The tidied names in a header row, without the empty cells at its end."""
    names = [tidy(cell) for cell in row]
    while names and not names[-1]:
        names.pop()
    return names


def locate(source: InputFile, names: Sequence[str], column: str) -> int:
    """The place of a column that must be there once."""
    place, *others = _places(source, names, column)
    if others:
        cause = (
            f"has {len(others) + 1} columns called {column!r}, and they are not identical. "
            "Rename or delete all but one."
        )
        raise CellError(f"{source.path} {cause}", f"The file {cause}")
    return place


def _places(source: InputFile, names: Sequence[str], column: str) -> list[int]:
    """Where a column is. The exact name wins over one that differs in case or spaces."""
    for key in (tidy, column_key):
        wanted = key(column)
        if places := [place for place, name in enumerate(names) if name and key(name) == wanted]:
            return places
    by_key = {column_key(name): name for name in names if name}
    close = [by_key[key] for key in get_close_matches(column_key(column), by_key, cutoff=0.5)]
    hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
    listed = ", ".join(repr(name[:40]) for name in list(by_key.values())[:30])
    # Where a file has no header, these names are a person's row.
    raise CellError(
        f"{source.path} has no column {column!r}.{hint} "
        f"Its columns are {listed}{', ...' if len(by_key) > 30 else '.'}",
        f"The file has no column {column!r}.",
    )


def select(
    source: InputFile, names: Sequence[str], required: Sequence[str], columns: Sequence[str] | None
) -> list[int]:
    """The places of the columns to read, in the file's order."""
    places = {
        at for column in (*required, *(columns or ())) for at in _places(source, names, column)
    }
    if columns is None:
        return [place for place, name in enumerate(names) if name]
    return sorted(places)
