"""The one reader of users' tables: CSV, TSV, xlsx, Parquet, JSON Lines, ARFF and Stata.

It starts at `files.read_table`. That loads pyarrow, so only the light names are gathered here.
"""

from fl_fair.data.reading.header import column_key
from fl_fair.data.reading.source import CellError, ReadOptions, name_rows
from fl_fair.data.reading.spelling import MISSING_MARKERS, is_missing, merge_key, unify

__all__ = [
    "MISSING_MARKERS",
    "CellError",
    "ReadOptions",
    "column_key",
    "is_missing",
    "merge_key",
    "name_rows",
    "unify",
]
