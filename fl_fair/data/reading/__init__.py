"""The one reader of users' tables: CSV and TSV (gzipped too), Parquet and xlsx."""

from fl_fair.data.reading.files import read_chunks, read_table
from fl_fair.data.reading.source import CellError, ReadOptions, name_rows
from fl_fair.data.reading.spelling import MISSING_MARKERS, Spellings, merge_key, unify
from fl_fair.data.reading.table import Table

__all__ = [
    "MISSING_MARKERS",
    "CellError",
    "ReadOptions",
    "Spellings",
    "Table",
    "merge_key",
    "name_rows",
    "read_chunks",
    "read_table",
    "unify",
]
