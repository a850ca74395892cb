"""Finds the files that `data.path` names, and the name of each one's site."""

import glob
from pathlib import Path

from fl_fair.errors import InputError, MissingFileError

_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")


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
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [
            p for p in path.iterdir() if p.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
        ]
        problem = f"The folder {path} holds no file ending in {', '.join(_SUFFIXES)}."
    else:
        found = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        problem = f"There is no file {path}."
    # Hidden files, and the locks that Excel leaves beside an open workbook, are not sites.
    files = sorted(p for p in found if p.is_file() and not p.name.startswith((".", "~$")))
    if not files:
        raise MissingFileError(f"{problem} Check data.path.")
    return files
