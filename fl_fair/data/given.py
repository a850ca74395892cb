"""Data that is handed over in Python: data frames or torch Datasets, one or one for each client."""

import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fl_fair.core.errors import InputError
from fl_fair.core.names import as_name, display
from fl_fair.data.columns import ArrayColumns, Columns, code_texts, frame_columns
from fl_fair.data.datasets import DataSource
from fl_fair.data.items import Items, check_alike, scan
from fl_fair.data.roles import Roles

# The columns that a Dataset's items are read into.
LABEL, GROUP = "label", "group"


class Given:
    """The caller's data, checked and read into columns.

    Attributes:
        tables: By name. If there are several, each is a client.
        items: For Datasets, the inputs of each table.
        fingerprint: Tells this data from other data, in the run's config.
    """

    def __init__(self, data: Any) -> None:
        parts = dict(data) if isinstance(data, Mapping) else {"data": data}
        named = {display(as_name(name)): part for name, part in parts.items()}
        frames = [is_frame(part) for part in named.values()]
        if not frames or len(named) < len(parts) or len(set(frames)) > 1:
            raise InputError(
                "data must give each client a name of its own, and all of them a data frame or "
                "all a Dataset."
            )
        self.tables: dict[str, Columns] = {}
        self.items: dict[str, Items] = {}
        digest = hashlib.sha256()
        for name, part in named.items():
            origin = f"data[{name!r}]" if isinstance(data, Mapping) else "data"
            if frames[0]:
                import pandas as pd

                self.tables[name] = frame_columns(frame := as_pandas(part), origin)
                rows = pd.util.hash_pandas_object(frame, index=False)
                digest.update(repr((name, list(frame))).encode() + rows.to_numpy().tobytes())
                continue
            shapes, labels, groups, inputs = scan(part, origin)
            self.items[name] = Items([part], shapes)
            first = next(iter(self.items))
            check_alike(shapes, self.items[first].shapes, origin, f"data[{first!r}]")
            columns = {LABEL: code_texts(labels), GROUP: code_texts(groups)}
            self.tables[name] = ArrayColumns(origin, columns)
            digest.update(repr((name, shapes, labels, groups, inputs)).encode())
        size = sum(map(len, self.tables.values()))
        self.fingerprint = f"{size} rows, {digest.hexdigest()[:12]}"


@dataclass(frozen=True)
class GivenData(DataSource):
    """`Given` data, with the roles that the options of `data=table` give its columns."""

    table: DataSource
    given: Given = field(repr=False)

    def roles(self) -> Roles:
        return self.table.roles()

    def version(self, *, seed: int) -> Hashable:
        return self.given

    def read(self, roles: Roles, *, seed: int) -> dict[str, Columns]:
        return self.given.tables

    def items(self, table: str | None) -> Items | None:
        if not (each := self.given.items) or table is not None:
            return each.get(table or "")
        parts = [part for items in each.values() for part in items.parts]
        return Items(parts, next(iter(each.values())).shapes)


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns")


def as_pandas(frame: Any) -> Any:
    """A polars frame or an Arrow table as a pandas one."""
    return frame.to_pandas() if hasattr(frame, "to_pandas") else frame
