"""The file formats, and how a file's content tells which one it has.

To add a format, write its reader in a module here and add an entry to `FORMATS`. Recognition, the
search of folders and the list in messages all follow from that table. A reader is imported only
when a file needs it, so this module stays light enough for `--help`.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from fl_fair.core.errors import InputError

START_BYTES = 65_536


@dataclass(frozen=True)
class Format:
    """A kind of file that can be read.

    Attributes:
        name: What messages call it.
        reader: The `module:function` in this package that opens it. The function takes the
            `InputFile` and the needed columns, and is a context manager that yields a `Sheet`.
        signature: A regular expression for the first bytes of such a file, after any gzip.
        suffixes: The endings by which such files are found in a folder of sites.
        rare_suffixes: Other endings, which are only left out of a client's name.
        usual: Whether a folder of sites is searched for it first. Beside a file of a usual format,
            any other is more often a log, or the original of an export.
    """

    name: str
    reader: str
    signature: bytes
    suffixes: tuple[str, ...]
    rare_suffixes: tuple[str, ...] = ()
    usual: bool = False


FORMATS = (
    TEXT := Format(
        "CSV, TSV",
        "delimited:open_delimited",
        rb"",
        (".csv", ".tsv"),
        (".tab", ".txt", ".dat", ".data"),
        usual=True,
    ),
    Format("xlsx", "workbook:open_workbook", rb"PK\x03\x04", (".xlsx",), (".xlsm",), usual=True),
    PARQUET := Format(
        "Parquet", "parquet:open_parquet", rb"PAR1[\x15\0]", (".parquet",), (".pq",), usual=True
    ),
    JSON_LINES := Format(
        "JSON Lines",
        "records:open_json_lines",
        rb'(\xef\xbb\xbf)?(\s*+(//|#|```)[^\r\n]*+)*+\s*\{\s*"[^\r\n]*(\}[ \t]*[\r\n]|\Z)',
        (".jsonl", ".ndjson"),
        (".json",),
    ),
    Format(
        "ARFF",
        "records:open_arff",
        rb"(?i)(\xef\xbb\xbf)?(\s|%[^\r\n]*+)*+@relation\s",
        (".arff",),
    ),
    Format("Stata", "records:open_stata", rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01", (".dta",)),
)
READABLE = f"{', '.join(kind.name for kind in FORMATS[:-1])} or {FORMATS[-1].name}"

# How Spark, Dask, Arrow, Hive and Hugging Face name the parts of one table.
_PART = re.compile(
    r"(part[-.][0-9]+([-.].*)?|[0-9a-f]{32}(-[0-9]+|\.snappy)|0000[0-9]{2}_[0-9]"
    r"|.*-[0-9]{5}-of-[0-9]{5}.*)\.(parquet|parq|pq)"
)
_TABLE_MARKS = ("_metadata", "_common_metadata")
_PARQUET = (".parquet", ".parq", ".pq")


def format_of(start: bytes) -> Format:
    """The format of a file that begins with these bytes. It is text if no other is recognised."""
    return next((f for f in FORMATS if f.signature and re.match(f.signature, start)), TEXT)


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
