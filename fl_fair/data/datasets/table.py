"""The user's own data: one file, one file for each client, or a function that returns a table."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass, fields, replace
from pathlib import Path

from fl_fair.core.errors import InputError
from fl_fair.core.validation import convert
from fl_fair.data.columns import Columns, FileColumns, frame_columns
from fl_fair.data.datasets import ColumnNames, DataSource, column_names, sensitive_columns
from fl_fair.data.roles import Conventions, Roles, Scale
from fl_fair.settings.component import Component
from fl_fair.tables.formats import parquet_parts
from fl_fair.tables.paths import file_versions, refuse_copies, site_files, site_name
from fl_fair.tables.source import CellError

Value = str | bool | int | float


@dataclass(frozen=True, kw_only=True)
class OwnTable(DataSource):
    """A table in the user's files. conf/data/table.yaml explains the options."""

    path: str | list[str] | None
    label: str | int | None
    sensitive: ColumnNames
    as_group: ColumnNames
    client: str | int | None
    person: str | int | None
    split_column: str | int | None
    positive: Value | None
    use_sensitive: bool | None
    features: ColumnNames
    exclude: ColumnNames
    categorical: ColumnNames
    numeric: ColumnNames
    schema: dict[str | int, list[Value] | dict[str, float]] | None
    min_count: int
    drop_missing: bool
    merge_spellings: bool
    missing: list[Value] | Value | None
    missing_codes: dict[str | int, list[float]] | None
    decimal: str | None
    date_order: str | None
    encoding: str | None
    sheet: str | int | None
    skip_footer: int | None
    header: list[str | int] | None

    def __post_init__(self) -> None:
        self.roles()

    def roles(self) -> Roles:
        if self.label is None:
            raise InputError("data=table needs data.label, the column to predict.")
        missing = self.missing if isinstance(self.missing, list) else [self.missing]
        return Roles(
            conventions=Conventions(
                label=str(self.label),
                sensitive=sensitive_columns(self.sensitive),
                positive=None if self.positive is None else str(self.positive),
                merge_spellings=self.merge_spellings,
                missing_codes={str(n): codes for n, codes in (self.missing_codes or {}).items()},
                missing=tuple(str(marker) for marker in missing if marker is not None),
                decimal=self.decimal,
            ),
            use_sensitive=self.use_sensitive,
            min_count=self.min_count,
            client=None if self.client is None else str(self.client),
            person=None if self.person is None else str(self.person),
            split_column=None if self.split_column is None else str(self.split_column),
            features=None if self.features is None else column_names(self.features),
            keep_order=True,
            exclude=column_names(self.exclude),
            categorical=column_names(self.categorical),
            numeric=column_names(self.numeric),
            schema={str(n): _declared(n, entry) for n, entry in (self.schema or {}).items()},
            drop_missing=self.drop_missing,
            date_order=self.date_order,
        )

    def version(self, *, seed: int) -> Hashable:
        return file_versions(self._files().values())

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for path in self._files().values():
            for part in parquet_parts(path) or [path]:
                with part.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:12]

    def read(self, roles: Roles, *, seed: int) -> dict[str, Columns]:
        files = self._files()
        tables = {name: self._read(path, roles) for name, path in files.items()}
        refuse_copies(files.values())
        return tables

    def read_site(self, path: Path, roles: Roles, *, seed: int) -> tuple[str, Columns]:
        return site_name(path), self._read(path, roles)

    def _files(self) -> dict[str, Path]:
        if not self.path:
            raise InputError(
                "data=table needs data.path: a file, or a list, folder or pattern of files."
            )
        return site_files(self.path)

    def _read(self, path: Path, roles: Roles) -> Columns:
        from fl_fair.tables.reader import read_table

        conventions = roles.conventions
        options = conventions.read_options(
            encoding=self.encoding,
            sheet=None if self.sheet is None else str(self.sheet),
            skip_footer=self.skip_footer,
            header=None if self.header is None else column_names(self.header),
            private=roles.private,
        )
        required = [conventions.label, *conventions.sensitive, *column_names(roles.client)]
        return FileColumns(read_table(path, required=required, options=options))


def _declared(name: str | int, entry: list[Value] | dict[str, float]) -> tuple[str, ...] | Scale:
    if isinstance(entry, list) and entry:
        return tuple(map(str, entry))
    if isinstance(entry, dict) and set(entry) == {"mean", "scale"}:
        return Scale(**entry)
    raise InputError(
        f"data.schema.{name} must be a list of categories, or {{mean: ..., scale: ...}}; "
        f"got {entry!r}."
    )


build = OwnTable


@dataclass(frozen=True)
class PluginTable(DataSource):
    """The pandas DataFrame that the user's function `data._target_` returns.

    The options of `data=table` give the columns' roles, and the others go to the function.
    """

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
        function = replace(self.function, options=options)
        try:
            frame = function.build("fl_fair.data.datasets", seed=seed)
        except InputError as error:  # The function's own text may quote a site's rows.
            brief = f"{function.target} failed, and the node's own log has the cause."
            raise CellError(str(error), brief) from error
        return frame_columns(frame, f"the table from {self.function.target}")
