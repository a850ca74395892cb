"""Finds the files that `data.path` names, and the name of each one's site."""

import glob
import warnings
from pathlib import Path

from fl_fair.core.errors import FlFairWarning, InputError, MissingFileError
from fl_fair.files.formats import parquet_parts

_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
# Beside files of the kinds above, these are more often a log, or the original of an export.
_OTHER_SUFFIXES = (".jsonl", ".ndjson", ".arff", ".dta")


def site_name(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() == ".gz" else path).stem


def site_files(given: str | list[str]) -> dict[str, Path]:
    sites: dict[str, Path] = {}
    for entry in [given] if isinstance(given, str) else given:
        for path in _expand(Path(entry).expanduser()):
            if (name := site_name(path)) in sites:
                raise InputError(
                    f"data.path gives the site {name!r} twice: {sites[name]} and {path}. "
                    "A site is named after its file, so remove or rename one."
                )
            sites[name] = path
    return sites


def _expand(path: Path) -> list[Path]:
    if path.is_file() or _is_one_table(path):
        return [path]
    if path.is_dir():
        usual, others = (_ending_in(path, suffixes) for suffixes in (_SUFFIXES, _OTHER_SUFFIXES))
        if usual and others:
            _warn(f"Left out {others[0]} and any like it. To read it too, list it in data.path.")
        found = usual or others
        suffixes = ", ".join((*_SUFFIXES, *_OTHER_SUFFIXES))
        problem = f"The folder {path} holds no file ending in {suffixes}."
    else:
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        above = {folder for match in matches for folder in match.parents}
        found = _tables([match for match in matches if match not in above])
        problem = f"There is no file {path}."
        if len(found) > 1 and found[1] in parquet_parts(found[0].parent):
            _warn(
                f"The files in {found[0].parent} are parts of one table, and each is read as a "
                "site. To read them as one, give that folder as data.path."
            )
    if not found:
        raise MissingFileError(f"{problem} Check data.path.")
    return found


def _is_one_table(folder: Path) -> bool:
    """Whether a folder holds the parts of a Parquet table, and no site's file beside them."""
    parts = parquet_parts(folder)
    return bool(parts) and set(_ending_in(folder, _SUFFIXES)) <= set(parts)


def _ending_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return _tables(
        [p for p in folder.iterdir() if p.name.lower().removesuffix(".gz").endswith(suffixes)]
    )


def _tables(paths: list[Path]) -> list[Path]:
    # Hidden files, and the locks that Excel leaves beside an open workbook, are not sites.
    shown = (path for path in paths if not path.name.startswith((".", "~$")))
    return sorted(path for path in shown if path.is_file() or parquet_parts(path))


def _warn(message: str) -> None:
    warnings.warn(message, FlFairWarning, stacklevel=2)
