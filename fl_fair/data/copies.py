"""Notices one site's file that is given twice, whatever the copy is called."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from fl_fair.errors import InputError


def refuse_copies(paths: Iterable[Path]) -> None:
    by_size = defaultdict(list)
    for path in filter(Path.is_file, paths):
        by_size[path.stat().st_size].append(path)
    by_size.pop(0, None)
    originals: dict[bytes, Path] = {}
    for path in (path for same in by_size.values() if len(same) > 1 for path in same):
        try:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").digest()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        if digest in originals:
            raise InputError(
                f"The same site is given twice: {originals[digest]} and {path} have the same "
                "content. Leave one out."
            )
        originals[digest] = path
