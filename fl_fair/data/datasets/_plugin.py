"""The user's own data set: a function that returns a pandas DataFrame."""

from collections.abc import Hashable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from fl_fair.core.component import Component
from fl_fair.core.conversion import convert
from fl_fair.core.errors import InputError, InputTypeError
from fl_fair.data.columns import ArrayColumns, Coded, Columns
from fl_fair.data.datasets._site_files import site_name
from fl_fair.data.datasets._source import DataSource
from fl_fair.data.datasets.table import OwnTable
from fl_fair.data.roles import Roles


@dataclass(frozen=True)
class PluginTable(DataSource):
    """The options of `data=table` give the columns' roles, and the others go to the function."""

    table: OwnTable
    function: Component

    @classmethod
    def of(cls, data: Component) -> "PluginTable":
        known = {field.name for field in fields(OwnTable)}
        if not known <= set(data.options):
            raise InputError(
                "data._target_ goes with data=table, whose options say what the columns are. "
                "In a YAML file of your own, start with `defaults: [table, _self_]`."
            )
        table = convert(OwnTable, {key: data.options[key] for key in known}, key="data")
        others = {key: value for key, value in data.options.items() if key not in known}
        return cls(table, replace(data, options=others))

    def roles(self) -> Roles:
        return self.table.roles()

    def version(self, *, seed: int) -> Hashable:
        # Nothing is known of what the function reads, so it is called every time.
        return object()

    def read(self, roles: Roles, *, seed: int) -> dict[str, Columns]:
        return {"table": self._call(self.table.path, seed)}

    def read_site(self, path: Path, roles: Roles, *, seed: int) -> tuple[str, Columns]:
        return site_name(path), self._call(str(path), seed)

    def _call(self, path: str | list[str] | None, seed: int) -> Columns:
        options = {**self.function.options, **({} if path is None else {"path": path})}
        frame = replace(self.function, options=options).build("fl_fair.data.datasets", seed=seed)
        return frame_columns(frame, f"the table from {self.function.target}")


def frame_columns(frame: Any, origin: str) -> Columns:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputTypeError(
            f"Expected a pandas DataFrame as {origin}; got {type(frame).__name__}."
        )
    names = list(map(str, frame.columns))
    if frame.empty or len(set(names)) < len(names):
        raise InputError(f"Expected some rows, and columns with distinct names, in {origin}.")
    arrays: dict[str, Any] = {}
    for name, (_, column) in zip(names, frame.items(), strict=True):
        if column.dtype.kind in "iu" and not column.hasnans:
            arrays[name] = column.to_numpy()
        elif column.dtype.kind in "iuf":
            arrays[name] = column.to_numpy(dtype=np.float64, na_value=np.nan)
        else:
            codes, values = pd.factorize(column.astype(object))  # only the values that occur
            arrays[name] = Coded(codes, ()).renamed(map(str, values))
    return ArrayColumns(origin, arrays)
