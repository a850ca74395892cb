"""Finds the sites' files, names each site after its file, and notices copies and changes."""

import glob
import hashlib
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

from fl_fair.core.errors import InputError, MissingFileError, warn
from fl_fair.tables.formats import FORMATS, parquet_parts
from fl_fair.tables.spelling import merge_key

_USUAL = tuple(suffix for kind in FORMATS if kind.usual for suffix in kind.suffixes)
_OTHERS = tuple(suffix for kind in FORMATS if not kind.usual for suffix in kind.suffixes)
_ANY_SUFFIX = "|".join(re.escape(s) for kind in FORMATS for s in kind.suffixes + kind.rare_suffixes)
_EXTENSIONS = re.compile(rf"(?i)(?<=.)({_ANY_SUFFIX})?(\.gz)?$")


def site_files(given: str | list[str]) -> dict[str, Path]:
    """Each site's file, by the site's name. `given` holds files, folders or patterns."""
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
        usual, others = (_ending_in(path, suffixes) for suffixes in (_USUAL, _OTHERS))
        # One that has the name of a site is that site's table in another format.
        names = set(map(site_name, usual))
        if usual and (strays := [other for other in others if site_name(other) not in names]):
            raise InputError(
                f"Is {strays[0]} a site, like {usual[0].name} beside it? Give data.path a list or "
                "a pattern of the sites' files."
            )
        found = usual or others
        suffixes = ", ".join((*_USUAL, *_OTHERS))
        problem = f"The folder {path} holds no file ending in {suffixes}."
    else:
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        above = {folder for match in matches for folder in match.parents}
        found = _tables([match for match in matches if match not in above])
        problem = f"There is no file {path}."
        if len(found) > 1 and found[1] in parquet_parts(found[0].parent):
            warn(
                f"The files in {found[0].parent} are parts of one table, and each is read as a "
                "site. To read them as one, give that folder as data.path."
            )
    if not found:
        raise MissingFileError(f"{problem} Check data.path.")
    return found


def _is_one_table(folder: Path) -> bool:
    """Whether a folder holds the parts of a Parquet table, and no site's file beside them."""
    parts = parquet_parts(folder)
    return bool(parts) and set(_ending_in(folder, _USUAL)) <= set(parts)


def _ending_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return _tables(
        [p for p in folder.iterdir() if p.name.lower().removesuffix(".gz").endswith(suffixes)]
    )


def _tables(paths: list[Path]) -> list[Path]:
    # Hidden files, and the locks that Excel leaves beside an open workbook, are not sites.
    shown = (path for path in paths if not path.name.startswith((".", "~$")))
    return sorted(path for path in shown if path.is_file() or parquet_parts(path))


def site_name(path: Path) -> str:
    """What a run calls the site of this file: its name without the extension."""
    return (path.with_suffix("") if path.suffix.lower() == ".gz" else path).stem


def client_names(paths: Sequence[Path]) -> dict[Path, str]:
    """What an audit calls each file's client, with as many folders as tell namesakes apart."""
    namesakes = defaultdict(list)
    for path in paths:
        stem = _EXTENSIONS.sub("", path.name or path.resolve().name, count=1)
        namesakes[merge_key(stem)].append((path, (*path.resolve().parent.parts, stem)))
    names: dict[Path, str] = {}
    for same in namesakes.values():
        depths = range(1, max(len(parts) for _, parts in same) + 1)
        tails = ([("/".join(parts[-depth:])) for _, parts in same] for depth in depths)
        distinct = (tail for tail in tails if len(set(map(merge_key, tail))) == len(same))
        chosen = next(distinct, [parts[-1] for _, parts in same])
        names |= {path: name for (path, _), name in zip(same, chosen, strict=True)}
    return names


def refuse_copies(paths: Iterable[Path]) -> None:
    """Refuse two files with the same content, since their rows would count twice."""
    by_size = defaultdict(list)
    for path in paths:
        by_size[sum(file.stat().st_size for file in _files(path))].append(path)
    by_size.pop(0, None)
    originals: dict[object, Path] = {}
    for path in (path for same in by_size.values() if len(same) > 1 for path in same):
        try:
            digest = frozenset(_digest(path, file) for file in _files(path))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        if digest in originals:
            raise InputError(
                f"The same site is given twice: {originals[digest]} and {path} have the same "
                "content. Leave one out."
            )
        originals[digest] = path


def _files(path: Path) -> list[Path]:
    return [path] if path.is_file() else parquet_parts(path)


def _digest(table: Path, part: Path) -> tuple[Path, bytes]:
    """The content, and the folders of a partition, since their names are values too."""
    with part.open("rb") as file:
        return part.relative_to(table).parent, hashlib.file_digest(file, "sha256").digest()


def file_versions(paths: Iterable[Path]) -> Hashable:
    """A value that changes when one of these files is changed, added or removed."""
    files = [path for given in paths for path in parquet_parts(given) or [given]]
    found = [(path.resolve(), path.stat()) for path in files if path.is_file()]
    return tuple((path, status.st_mtime_ns, status.st_size) for path, status in found)
