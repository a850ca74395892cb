"""What the rest of the package asks of a data set."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import TypeAlias

from fl_fair.core.errors import InputError
from fl_fair.data.columns import Columns
from fl_fair.data.roles import Roles
from fl_fair.files.formats import parquet_parts

# In YAML a header such as 2019 arrives as a number, and a single column needs no list.
ColumnNames: TypeAlias = str | int | list[str | int] | None


class DataSource(ABC):
    @abstractmethod
    def roles(self) -> Roles: ...

    @abstractmethod
    def read(self, roles: Roles, *, seed: int) -> dict[str, Columns]:
        """The tables by name. If there are several, each is a client."""

    def read_site(self, path: Path, roles: Roles, *, seed: int) -> tuple[str, Columns]:
        """One site's name and table, from this file alone."""
        raise InputError(
            "This data set is not read from a site's file. Use data=table, or take the file out "
            "of the node's config."
        )

    def version(self, *, seed: int) -> Hashable:
        """Whatever, beside the options, decides what `read` returns."""
        return None


def column_names(given: ColumnNames) -> tuple[str, ...]:
    if given is None:
        return ()
    return tuple(map(str, given if isinstance(given, list) else [given]))


def sensitive_columns(given: ColumnNames) -> tuple[str, ...]:
    if not (names := column_names(given)):
        raise InputError("data.sensitive must name the column, or columns, that hold the group.")
    return names


def file_versions(paths: Iterable[Path]) -> Hashable:
    files = [path for given in paths for path in parquet_parts(given) or [given]]
    found = [(path.resolve(), path.stat()) for path in files if path.is_file()]
    return tuple((path, status.st_mtime_ns, status.st_size) for path, status in found)
