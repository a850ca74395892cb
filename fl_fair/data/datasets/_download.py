"""Fetches a publisher's zip file into the cache."""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from fl_fair.core.errors import MissingFileError

_TIMEOUT_SECONDS = 30


def cache_folder(data_set: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fl-fair" / data_set


def download_members(
    url: str, names: Sequence[str], folder: Path, *, check: Callable[[Path], None] | None = None
) -> None:
    """Put these files of the zip into the folder. Each appears whole and checked, or not at all."""
    from http.client import HTTPException

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            with Path(scratch, "download.zip").open("w+b") as packed:
                _fetch(url, packed)
                with zipfile.ZipFile(packed) as archive:
                    members = {PurePosixPath(member).name: member for member in archive.namelist()}
                    for name in names:
                        if name not in members:
                            raise zipfile.BadZipFile(f"it does not hold {name}")
                        with (
                            archive.open(members[name]) as source,
                            Path(scratch, name).open("wb") as copy,
                        ):
                            shutil.copyfileobj(source, copy)
            for name in names:
                if check is not None:
                    check(Path(scratch, name))
                Path(scratch, name).replace(folder / name)
    except (OSError, EOFError, HTTPException, zipfile.BadZipFile, zlib.error) as error:
        raise MissingFileError(
            f"Could not download {url} ({error}). Fetch it another way, and put "
            f"{', '.join(names)} from it into {folder}, or into the folder in data.path."
        ) from None


def _fetch(url: str, file: IO[bytes]) -> None:
    from urllib.request import urlopen

    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    columns = (*Progress.get_default_columns(), DownloadColumn())
    with (
        urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
        Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress,
    ):
        task = progress.add_task(f"Downloading {PurePosixPath(url).name}", total=response.length)
        while block := response.read(1 << 16):
            file.write(block)
            progress.advance(task, len(block))
