"""Writes that leave either the old file or the new one, never a part of either."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from fl_fair.errors import RunError


def write_atomically(path: Path, content: str | bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def to_json(plain: Any) -> str:
    """Strict, readable JSON. NaN is refused, since undefined must be written as null."""
    return json.dumps(plain, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
