"""Makes folders and writes files. A reader finds the old file or the new one, never a part."""

import contextlib
import json
import os
import time
from collections.abc import Callable
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from fl_fair.core.errors import InputError, RunError

_PAUSES = (0.01, 0.04, 0.15, 0.3, *[0.5] * 9)  # five seconds in all


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace the file in one step, so that a crash leaves its old content whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        despite_readers(draft.replace, path)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def despite_readers(change: Callable[..., object], *arguments: object, **options: object) -> None:
    """Windows refuses to replace or delete a file while a reader has it open, so wait a little."""
    for pause in _PAUSES:
        with contextlib.suppress(PermissionError):
            change(*arguments, **options)
            return
        time.sleep(pause)
    change(*arguments, **options)


def to_json(plain: Any) -> str:
    """Strict, readable JSON. NaN is refused, since undefined must be written as null."""
    return json.dumps(plain, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from None


def fresh_path(parent: Path) -> Path:
    """Make a new, empty directory, named after the present time."""
    stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    for attempt in count(1):
        path = parent / (stamp if attempt == 1 else f"{stamp}_{attempt}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            if path.exists():
                continue
            raise InputError(f"{parent} is not a folder. Name an output_dir.") from None
        except OSError as error:
            raise InputError(f"Cannot make {path}: {error.strerror}. Name an output_dir.") from None
        break
    return path
