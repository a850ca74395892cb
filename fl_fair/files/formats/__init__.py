"""Tells the format of a file by its content. Each module here reads one format."""

import re
from pathlib import Path

from fl_fair.core.errors import InputError

READABLE = "CSV, TSV, xlsx, Parquet, JSON Lines, ARFF or Stata"
START_BYTES = 65_536

_SIGNATURES = {
    "parquet": rb"PAR1[\x15\0]",
    "zip": rb"PK\x03\x04",
    "stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",
    "arff": rb"(?i)(\xef\xbb\xbf)?(\s|%[^\r\n]*+)*+@relation\s",
    "json lines": rb'(\xef\xbb\xbf)?\s*\{\s*"[^\r\n]*(\}[ \t]*[\r\n]|\Z)',
}
_TO_CSV = "Save the table as CSV"
# For each format that is not read: how it begins, what it is, and the way out.
_OTHERS = (
    (rb"RD[ABX][23]\n", "an R data file (.RData)", "In R, load() it and call write.csv()"),
    (rb"[XB]\n\0\0\0[\2\3]|A\n[23]\n\d+\n", "an R file (.rds)", "In R, call write.csv(readRDS())"),
    (rb"\$FL[23]@\(#\)|(?s:.{0,500})SPSS PORT FILE", "an SPSS file", f"{_TO_CSV} or as Stata"),
    (rb"\0{12}\xc2\xea\x81\x60", "a SAS file", f"{_TO_CSV}, with PROC EXPORT"),
    (rb"HEADER RECORD\*{7}LIB", "a SAS transport file", f"{_TO_CSV}, with PROC EXPORT"),
    (rb"\xd0\xcf\x11\xe0", "an old or password-protected Excel file", "Save it as xlsx"),
    (rb"\x80[\2-\5]", "a pickle, which is never opened since it can run code", _TO_CSV),
    (rb"ARROW1\0|FEA1\0", "a Feather or Arrow file", f"{_TO_CSV} or Parquet"),
    (rb"\x89HDF\r\n", "an HDF5 file", _TO_CSV),
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file", f"{_TO_CSV}, with writetable()"),
    (rb"\x93NUMPY", "a NumPy array", f"{_TO_CSV}, with a header"),
    (rb"SQLite format 3\0", "an SQLite database", _TO_CSV),
    (rb"%PDF-\d", "a PDF", "Ask for the table as CSV"),
    (
        rb"BZh[1-9]1AY&SY|\xfd7zXZ\0|\x28\xb5\x2f\xfd|7z\xbc\xaf",
        "packed with bzip2, xz, zstd or 7-Zip",
        "Unpack it or, if it is from R, load it there and call write.csv()",
    ),
    (
        rb'(\xef\xbb\xbf)?\s*(\[\s*\{\s*"|\{[ \t]*[\r\n]\s*")',
        "JSON, but not JSON Lines",
        "Write one object on each line, as to_json(orient='records', lines=True) does in pandas",
    ),
)

# How Spark, Dask, Arrow, Hive and Hugging Face name the parts of one table.
_PART = re.compile(
    r"(part[-.][0-9]+([-.].*)?|[0-9a-f]{32}(-[0-9]+|\.snappy)|0000[0-9]{2}_[0-9]"
    r"|.*-[0-9]{5}-of-[0-9]{5}.*)\.(parquet|parq|pq)"
)
_TABLE_MARKS = ("_metadata", "_common_metadata")
_PARQUET = (".parquet", ".parq", ".pq")


def format_of(start: bytes) -> str:
    """The format of a file that begins so. It is "text" if no other is recognised."""
    return next((name for name, mark in _SIGNATURES.items() if re.match(mark, start)), "text")


def refuse_other_formats(path: Path, start: bytes) -> None:
    for mark, what, way_out in _OTHERS:
        if re.match(mark, start):
            raise InputError(f"{path} is {what}. {way_out}. fl-fair reads {READABLE}.")


def parquet_parts(folder: Path) -> list[Path]:
    """The files of a folder that is one Parquet table, and none for any other path.

    Files with names that a person gave them, such as `north.parquet`, are tables of their own.
    """
    if not folder.is_dir():
        return []
    try:
        parts = _files_in(folder)
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from None
    marked = any((folder / mark).exists() for mark in _TABLE_MARKS)
    if marked or all(part.parent != folder or _PART.fullmatch(part.name) for part in parts):
        if parts and any((folder / log).is_dir() for log in ("_delta_log", ".hoodie")):
            raise InputError(
                f"{folder} is a Delta Lake or Hudi table, whose files also hold deleted rows. "
                "Export it as plain Parquet."
            )
        return parts
    return []


def _files_in(folder: Path) -> list[Path]:
    """Its Parquet files, with those in folders of a partition such as `year=2024`."""
    found = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "_")) and "=" not in path.name:
            continue
        if path.is_dir():
            found += _files_in(path) if "=" in path.name else []
        elif path.suffix.lower() in _PARQUET:
            found.append(path)
    return found
