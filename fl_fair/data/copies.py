"""Notices one site's file that is given twice, whatever the copy is called."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from fl_fair.data.reading.formats import parquet_parts
from fl_fair.errors import InputError


def refuse_copies(paths: Iterable[Path]) -> None:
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
