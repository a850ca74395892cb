"""Keeps whose each row is while files are read, since a person's rows can be anywhere in them."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fl_fair.counts.cells import Cells
from fl_fair.counts.files.lines import COUNTED, UNKNOWN, columns_of, merged, name_columns
from fl_fair.counts.people import one_row_each, person_hashes, with_people
from fl_fair.tables.table import FileTable

# The column of the lines that holds their numbers, until the people are allowed for.
LINE = "line"


def read_persons(
    table: FileTable, column: str, missing: Sequence[str]
) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
    """A hash of each row's person, and which rows name none."""
    codes, texts = table.cells(column)
    persons = person_hashes(texts)[codes]
    return persons, np.isin(persons, person_hashes(["", *missing]))


class People:
    """The person, the line and the amounts of every row that was read."""

    def __init__(self) -> None:
        self._rows: list[pd.DataFrame] = []
        self._lines = 0

    def add(
        self, persons: NDArray[np.uint64], rows: pd.DataFrame, lines: NDArray[np.intp]
    ) -> NDArray[np.intp]:
        """Keep a chunk's rows, given the place of each one's line. Returns those lines' numbers."""
        weighted = "weight" in rows
        amounts = rows[["weight", "squares"] if weighted else ["rows", "rows"]].fillna(0).to_numpy()
        kept = {"person": persons, "line": self._lines + lines}
        self._rows.append(pd.DataFrame(kept | {"count": amounts[:, 0], "squares": amounts[:, 1]}))
        numbers = self._lines + np.arange(lines.max(initial=-1) + 1)
        self._lines += len(numbers)
        return numbers

    def allow_for(self, lines: pd.DataFrame) -> pd.DataFrame:
        """The lines with their layers for people, and the number of `people` that each adds."""
        rows, persons, at = self._placed(lines)

        def codes(*columns: Hashable) -> NDArray[np.intp]:
            return lines.groupby(list(columns)).ngroup().to_numpy().astype(np.intp)[at]

        groups, counted = list(lines.filter(like="group_")), (lines["fate"] == COUNTED).to_numpy()
        names = {"groups": codes(*groups), "clients": codes("client")}
        names["predictions"] = codes("prediction")
        if "label" in lines:
            names["labels"] = codes("label")
        if controls := columns_of(lines, "control"):
            names["controls"] = codes(*controls)
        if "bin" in lines:
            names["bins"] = pd.to_numeric(lines["bin"]).fillna(0).to_numpy(np.intp)[at]
        cells = Cells(rows["count"].to_numpy(), squares=rows["squares"].to_numpy())
        # A second model's decisions, and its differences from the first, may move in any way.
        fitted = counted[at] & ("against" not in lines)
        found = with_people(cells, persons, **names, fitted=fitted).layers()

        # A person counts once in a group at a site, period and stratum, with any label they have.
        places = codes("client", *groups, *controls, *lines.filter(["period"]), "fate")
        unlabelled = (lines["label"] == UNKNOWN).to_numpy()[at] if "label" in lines else 0
        seen = pd.DataFrame({"person": persons, "place": places, "late": unlabelled})
        first = ~seen.sort_values("late", kind="stable").duplicated(["person", "place"])
        amounts = {"squares": found["squares"], "clustered": found["clustered"]}
        amounts["people"] = first.sort_index().to_numpy()
        numbered = lines[LINE] != UNKNOWN
        for name, amount in amounts.items():
            sums = np.bincount(at, amount, len(lines))
            lines = lines.assign(**{name: np.where(numbered, sums, lines.get(name, 0))})
        return merged(lines, without=[LINE])

    def one_row_each(self, lines: pd.DataFrame) -> pd.DataFrame:
        """The lines of one row of each person."""
        rows, _, at = self._placed(lines)
        chosen = at[one_row_each(rows["person"].to_numpy())]
        names = [column for column in name_columns(lines) if column != LINE]
        return lines[names].assign(rows=np.bincount(chosen, minlength=len(lines)))

    def _placed(
        self, lines: pd.DataFrame
    ) -> tuple[pd.DataFrame, NDArray[np.intp], NDArray[np.intp]]:
        """All rows, with a code for each one's person, and the place of its line among `lines`."""
        rows = pd.concat(self._rows, ignore_index=True)
        numbered = np.flatnonzero(lines[LINE] != UNKNOWN)
        places = np.zeros(self._lines, dtype=np.intp)
        places[lines[LINE].to_numpy()[numbered].astype(np.intp)] = numbered
        return rows, pd.factorize(rows["person"])[0], places[rows["line"]]


def with_people_layers(lines: pd.DataFrame) -> pd.DataFrame:
    """A file's lines with each row as a person, to be added to those of files that have people."""
    squares = lines.get("squares", lines["rows"])
    return lines.assign(
        squares=squares, clustered=lines.get("clustered", squares), people=lines["rows"]
    )
