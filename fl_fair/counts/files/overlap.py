"""Refuses files that plainly hold the same people, who would count twice."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from fl_fair.core.errors import InputError
from fl_fair.counts.files.lines import counted, merged, name_columns
from fl_fair.counts.files.people import LINE
from fl_fair.tables.header import column_key
from fl_fair.tables.reader import read_chunks
from fl_fair.tables.source import ReadOptions
from fl_fair.tables.table import FileTable

_WAY_OUT = "If they are different people, give --allow-overlap."
# How unlikely it must be that different people agree so well by chance.
_CHANCE = 1e-3
_SAMPLE_ROWS = 100_000
_LEAST_SHARED = 5


def refuse_twins(files: Mapping[Path, pd.DataFrame], note: Callable[[str], None]) -> None:
    """Refuse two files with the same table, or `note` them if chance could make them so."""
    homes: dict[frozenset[tuple[object, ...]], Path] = {}
    for path, lines in files.items():
        others = ["file", "histogram", "weight", "squares", "clustered", "people", LINE]
        cells = merged(
            lines, without=[*others, "client"] if lines["client"].nunique() == 1 else others
        )
        table = frozenset(cells[sorted(cells.columns)].itertuples(index=False, name=None))
        # Two Poisson counts with the mean n are equal with a chance of about 1 / sqrt(4 pi n).
        chance = np.prod((1 + 4 * np.pi * cells["rows"].abs().to_numpy(float)) ** -0.5)
        if (twin := homes.setdefault(table, path)) == path:
            continue
        same_sites = set(lines["client"]) == set(files[twin]["client"])
        if same_sites or chance * len(files) * (len(files) - 1) / 2 < _CHANCE:
            raise InputError(
                f"The same site is given twice: {twin} and {path} have the same counts. Leave one "
                f"out. {_WAY_OUT}"
            )
        note(f"{twin} and {path} have the same counts. Is one site given under two names?")


def refuse_sums(path: Path, lines: pd.DataFrame) -> None:
    """Refuse a table of counts in which one site's or one group's lines add up all the others'."""
    cells = counted(lines).drop(columns=["histogram", LINE], errors="ignore")
    for role in ("client", *cells.filter(like="group_")):
        others = [column for column in name_columns(cells) if column != role]
        by_name = cells.groupby(role)["rows"].sum()
        if len(by_name) < 3 or 2 * by_name.max() != by_name.sum():
            continue
        largest = by_name.idxmax()
        signed = cells["rows"].where(cells[role] == largest, -cells["rows"])
        if not cells.assign(rows=signed).groupby(others)["rows"].sum().any():
            raise InputError(
                f"{path}: the lines of {largest!r} are the sums of the others, whose people would "
                f"count twice. Delete those lines. {_WAY_OUT}"
            )


@dataclass(frozen=True)
class _Sample:
    """Hashes of a file's rows: of the column that best tells them apart, and of the others.

    Attributes:
        limit: The sample is the rows whose key is below this, so files sample the same people.
        runs: The share of rows that repeat the row before them apart from the key, as if sorted.
    """

    keys: NDArray[np.uint64]
    rests: NDArray[np.uint64]
    limit: int
    runs: float


def refuse_shared_rows(
    paths: Sequence[Path], required: Sequence[str], options: ReadOptions
) -> None:
    """Refuse files with the same columns that share many more rows than chance would give them."""
    alike: dict[frozenset[str], dict[Path, _Sample]] = defaultdict(dict)
    keys: dict[frozenset[str], str] = {}
    for path in paths:
        try:
            columns, sample = _sample(path, required, options, keys)
        except InputError:
            continue  # A column that the audit does not need may be unreadable.
        alike[columns][path] = sample
    for samples in alike.values():
        if len(samples) > 1:
            _compare(samples)


def _sample(
    path: Path, required: Sequence[str], options: ReadOptions, chosen: dict[frozenset[str], str]
) -> tuple[frozenset[str], _Sample]:
    """The file's columns and its sample. `chosen` keeps the key for each set of columns."""
    keys = rests = np.empty(0, np.uint64)
    limit, rows, repeats = 2**64 - 1, 0, 0
    for table in read_chunks(path, required=required, options=options):
        arrays = _by_name(table)
        columns = frozenset(arrays)
        key = chosen.setdefault(columns, max(arrays, key=lambda c: len(arrays[c].dictionary)))
        own, rest = _hashes(arrays.pop(key)), np.zeros(len(table), np.uint64)
        for name in sorted(arrays):
            rest = pd.util.hash_array(rest ^ _hashes(arrays[name]))
        rows, repeats = rows + len(rest), repeats + int((rest[1:] == rest[:-1]).sum())
        keys, rests = np.concatenate([keys, own]), np.concatenate([rests, rest])
        if len(keys) > _SAMPLE_ROWS:
            limit = min(limit, int(np.partition(keys, _SAMPLE_ROWS)[_SAMPLE_ROWS]))
        keys, rests = keys[keys < limit], rests[keys < limit]
    return columns, _Sample(keys, rests, limit, repeats / rows)


def _by_name(table: FileTable) -> dict[str, pa.DictionaryArray]:
    return dict(zip(map(column_key, table.columns), table.arrays, strict=True))


def _hashes(array: pa.DictionaryArray) -> NDArray[np.uint64]:
    texts = array.dictionary.to_numpy(zero_copy_only=False)
    return pd.util.hash_array(texts, categorize=False)[array.indices.to_numpy()]


def _compare(samples: Mapping[Path, _Sample]) -> None:
    """Compare each file with all the others together."""
    limit = min(sample.limit for sample in samples.values())
    rows = pd.concat(
        pd.DataFrame({"file": number, "key": sample.keys, "rest": sample.rests})[
            sample.keys < limit
        ]
        for number, sample in enumerate(samples.values())
    )
    rows = rows.reset_index(drop=True)

    def matches(*columns: str) -> tuple[pd.Series, pd.Series]:
        """For each row, how many others agree in these columns: in its file, and elsewhere."""
        here = rows.groupby(["file", *columns])["file"].transform("size")
        return here - 1, rows.groupby(list(columns))["file"].transform("size") - here

    copies, shared = matches("key", "rest")
    sums = (
        pd.DataFrame(
            {
                "rows": 1,
                "copies": copies,
                "shared": shared,
                "key": matches("key")[1],
                "rest": matches("rest")[1],
            }
        )
        .groupby(rows["file"])
        .sum()
    )
    # How often two different people have the same row, judging by the rows of one file.
    same_row = sums["copies"].sum() / max((sums["rows"] * (sums["rows"] - 1)).sum(), 1)
    paths = list(samples)
    for number in sums.index[sums["shared"] >= _LEAST_SHARED]:
        own = sums.loc[number]
        pairs = own["rows"] * (len(rows) - own["rows"])
        # Each site may number its people from 1, so the same key alone proves nothing.
        same_rest = max(own["rest"] / pairs, samples[paths[number]].runs)
        expected = max(pairs * same_row, own["key"] * same_rest)
        if own["shared"] > 2 * expected + 6 * expected**0.5:
            found = rows[(rows["file"] == number) & (shared > 0)]
            others = rows[rows["file"] != number].merge(found[["key", "rest"]].drop_duplicates())
            raise InputError(
                f"{paths[number]} and {paths[others['file'].mode()[0]]} overlap: about "
                f"{len(found) / own['rows']:.2%} of the first one's rows are there again, the same "
                f"in every column. Take them out of one file. {_WAY_OUT}"
            )
