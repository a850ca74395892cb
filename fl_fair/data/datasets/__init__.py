"""The data sets: what the rest of the package asks of one, and how one is downloaded.

`data=NAME` is the attribute `build` of the module NAME, which is a `DataSource`.
"""

import os
import sys
import tempfile
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from fl_fair.core.errors import InputError, MissingFileError
from fl_fair.data.columns import Columns
from fl_fair.data.items import LazyInputs
from fl_fair.data.roles import Roles

# In YAML a header such as 2019 arrives as a number, and a single column needs no list.
ColumnNames: TypeAlias = str | int | list[str | int] | None


class DataSource(ABC):
    """A data set. Its fields are the options in its file in conf/data."""

    @abstractmethod
    def roles(self) -> Roles:
        """What each column is for."""

    def declared_roles(self) -> Roles:
        """The roles in a private run, which needs every column in the schema."""
        return self.roles()

    @abstractmethod
    def read(self, roles: Roles, *, seed: int) -> dict[str, Columns]:
        """The tables by name. If there are several, each is a client."""

    def read_site(self, path: Path, roles: Roles, *, seed: int) -> tuple[str, Columns]:
        """One site's name and table, from this file alone."""
        raise InputError(
            "This data set is not read from a site's file. Use data=table, or take the file out "
            "of the node's config."
        )

    def items(self) -> Mapping[str, LazyInputs]:
        """The inputs of each table, if they are not its columns."""
        return {}

    def version(self, *, seed: int) -> Hashable:
        """A value that changes whenever `read` would return other rows for the same options."""
        return None

    def fingerprint(self) -> str | None:
        """A digest of the user's own files, which can change under the same name."""
        return None


def column_names(given: ColumnNames) -> tuple[str, ...]:
    """A setting that names no column, one or several, as a tuple of names."""
    if given is None:
        return ()
    return tuple(map(str, given if isinstance(given, list) else [given]))


def sensitive_columns(given: ColumnNames) -> tuple[str, ...]:
    """The names in `data.sensitive`, of which there must be at least one."""
    if not (names := column_names(given)):
        raise InputError("data.sensitive must name the column, or columns, that hold the group.")
    return names


def cache_folder(data_set: str) -> Path:
    """The folder that holds a data set's downloaded files."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fl-fair" / data_set


def download_members(
    url: str, names: Sequence[str], folder: Path, *, check: Callable[[Path], object] | None = None
) -> None:
    """Put these files of the zip into the folder. Each appears whole and checked, or not at all."""
    import pooch

    pooch.get_logger().setLevel("WARNING")  # It would advise on a checksum, which `check` is for.
    print(f"Downloading {url}", file=sys.stderr)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            unpacked = pooch.retrieve(url, None, path=scratch, processor=pooch.Unzip())
            members = {path.name: path for path in map(Path, unpacked)}
            for name in names:
                if name not in members:
                    raise zipfile.BadZipFile(f"it does not hold {name}")
                if check is not None:
                    check(members[name])
                members[name].replace(folder / name)
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise MissingFileError(
            f"Could not download {url} ({error}). Fetch it another way, and put "
            f"{', '.join(names)} from it into {folder}, or into the folder in data.path."
        ) from None
