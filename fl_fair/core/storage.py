"""Makes folders and writes files. A reader finds the old file or the new one, never a part."""

import contextlib
import errno
import json
import os
import stat
import time
import uuid
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from fl_fair.core.errors import InputError, RunError

_PAUSES = (0.01, 0.04, 0.15, 0.3, *[0.5] * 9)  # five seconds in all


def write_atomically(
    path: Path,
    content: str | bytes | Iterator[str],
    *,
    overwrite: bool = True,
    private: bool = False,
    follow_link: bool = True,
) -> None:
    """Write the file in one step, so that a crash leaves its old content whole.

    A file that is replaced keeps its permissions, and with `follow_link` a link keeps pointing to
    it. Without `overwrite`, only one of several writers succeeds. A `private` file is its owner's
    alone.
    """
    target = Path(os.path.realpath(path)) if follow_link else path
    draft = target.with_name(f".{uuid.uuid4().hex[:12]}.part")
    try:
        old = path.stat() if path.exists() else None
        if old and not stat.S_ISREG(old.st_mode):
            raise RunError(f"Cannot write {path}: it is not a plain file.")
        draft.touch(mode=0o600 if private or old else 0o666, exist_ok=False)
        with draft.open("wb") as file:
            for part in [content] if isinstance(content, str | bytes) else content:
                file.write(part.encode() if isinstance(part, str) else part)
            file.flush()
            os.fsync(file.fileno())
        if old and not private:
            _copy_permissions(old, draft)
        if not overwrite:
            # This takes the name. A hard link would too, but not every file system has them.
            path.touch(exist_ok=False)
        despite_readers(draft.replace, target)
        sync_folder(target.parent)
    except FileExistsError:
        raise InputError(f"{path} exists. Name another output, or give --overwrite.") from None
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    mode = stat.S_IMODE(old.st_mode)
    if path.stat().st_gid != old.st_gid:
        try:
            os.chown(path, -1, old.st_gid)
        except PermissionError:
            mode &= ~stat.S_IRWXG  # What one group was allowed must not pass to another.
    path.chmod(mode)


def sync_folder(folder: Path) -> None:
    """Put the folder's entries on disk. Until then, a power cut can undo a rename."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Windows opens no folder, and some network file systems sync none.
        if error.errno not in (errno.EACCES, errno.EINVAL):
            raise


def check_replaceable(path: Path, mark: bytes, kind: str) -> None:
    """Refuse a file that lacks the `mark` which fl-fair puts in each file of this `kind`."""
    try:
        content = path.read_bytes() if path.is_file() else b""
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from error
    if content and mark not in content:
        raise InputError(
            f"{path} exists, and is not {kind} that fl-fair wrote. Name another, or delete it."
        )


def check_page(path: Path) -> None:
    check_replaceable(path, b'<meta name="generator" content="fl-fair ', "a page")


def write_page(path: Path, page: str) -> None:
    """Write an HTML page, which may replace an earlier one but nobody else's."""
    check_page(path)
    write_atomically(path, page)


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


def make_folder(folder: Path, *, private: bool = False) -> None:
    """A `private` folder is its owner's alone. One that holds files keeps its permissions."""
    try:
        if not folder.is_dir():
            folder.mkdir(mode=0o700 if private else 0o777, parents=True, exist_ok=True)
            sync_folder(folder.parent)
        if private and not any(folder.iterdir()):
            folder.chmod(0o700)
    except OSError as error:
        kind = "private folder" if private else "folder"
        raise InputError(f"Cannot make the {kind} {folder}: {error.strerror}.") from None


def fresh_path(parent: Path) -> Path:
    """Make a new, empty and private directory, named after the present time."""
    stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    for attempt in count(1):
        path = parent / (stamp if attempt == 1 else f"{stamp}_{attempt}")
        try:
            path.mkdir(mode=0o700, parents=True)
        except FileExistsError:
            if path.exists():
                continue
            raise InputError(f"{parent} is not a folder. Name an output_dir.") from None
        except OSError as error:
            raise InputError(f"Cannot make {path}: {error.strerror}. Name an output_dir.") from None
        break
    return path
