"""The one reader of users' tables: CSV and TSV (gzipped too), Parquet and xlsx."""

from fl_fair.data.reading.files import read_chunks, read_table
from fl_fair.data.reading.header import column_key
from fl_fair.data.reading.source import CellError, ReadOptions, name_rows
from fl_fair.data.reading.spelling import MISSING_MARKERS, Spellings, is_missing, merge_key, unify
from fl_fair.data.reading.table import Table

__all__ = [
    "MISSING_MARKERS",
    "CellError",
    "ReadOptions",
    "Spellings",
    "Table",
    "column_key",
    "is_missing",
    "merge_key",
    "name_rows",
    "read_chunks",
    "read_table",
    "unify",
]
