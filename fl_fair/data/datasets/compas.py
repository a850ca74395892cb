"""ProPublica's two-year COMPAS file (Angwin, Larson, Mattu and Kirchner 2016)."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from fl_fair.core.errors import InputError, MissingFileError
from fl_fair.data.columns import ArrayColumns, Coded, Columns
from fl_fair.data.datasets import (
    ColumnNames,
    DataSource,
    cache_folder,
    column_names,
    download_members,
    sensitive_columns,
)
from fl_fair.data.roles import Conventions, Roles, Scale
from fl_fair.tables.paths import file_versions
from fl_fair.tables.reader import read_table
from fl_fair.tables.table import FileTable

URL = "https://github.com/propublica/compas-analysis/archive/refs/heads/master.zip"
FILE = "compas-scores-two-years.csv"
# Of the values that are read, so that a copy without the defendants' names passes too.
SHA256 = "5fdc2d06479dfefe97c238f4ab4ef5d97701df68822fbebaead9454f3ffaf0b6"
_LABEL, _SCORE = "two_year_recid", "decile_score"
_TEXT = ("sex", "race", "c_charge_degree")
_NUMERIC = ("age", "juv_fel_count", "juv_misd_count", "juv_other_count", "priors_count", _SCORE)
# These only choose the rows. `is_recid` nearly is the label.
_FILTERS = ("days_b_screening_arrest", "is_recid")
_COMPARED = ("African-American", "Caucasian")
_OTHERS = ("Asian", "Caucasian", "Hispanic", "Native American", "Other")
_MERGED = "Not African-American"


@dataclass(frozen=True, kw_only=True)
class Compas(DataSource):
    path: str | None
    sensitive: ColumnNames
    other_races: Literal["merge", "keep", "drop"]
    use_sensitive: bool
    use_score: bool
    exclude: ColumnNames
    min_count: int

    def roles(self) -> Roles:
        names = {_LABEL: {"0": "no recidivism", "1": "recidivism"}}
        if self.other_races == "merge":
            names["race"] = dict.fromkeys(_OTHERS, _MERGED)
        return Roles(
            conventions=Conventions(
                label=_LABEL,
                sensitive=sensitive_columns(self.sensitive),
                positive="no recidivism",
                value_names=names,
            ),
            use_sensitive=self.use_sensitive,
            exclude=(*column_names(self.exclude), *([] if self.use_score else [_SCORE])),
            min_count=self.min_count,
            public=True,
        )

    def declared_roles(self) -> Roles:
        races = {"merge": (_COMPARED[0], _MERGED), "keep": (_COMPARED[0], *_OTHERS)}
        schema = {
            **dict.fromkeys(_NUMERIC, Scale(0, 1)),
            "age": Scale(35, 10),
            "priors_count": Scale(3, 5),
            _SCORE: Scale(5, 3),
        }
        names = {
            "sex": ("Female", "Male"),
            "race": races.get(self.other_races, _COMPARED),
            "c_charge_degree": ("F", "M"),
            _LABEL: ("no recidivism", "recidivism"),
        }
        return replace(self.roles(), schema={**schema, **names})

    def version(self, *, seed: int) -> Hashable:
        return file_versions([self._file()])

    def read(self, roles: Roles, *, seed: int) -> dict[str, Columns]:
        if not (path := self._file()).is_file():
            if self.path is not None:
                raise MissingFileError(
                    f"There is no file {path}. Put {FILE} there from {URL}, or leave out "
                    "data.path to download it."
                )
            download_members(URL, [FILE], path.parent, check=_read_published)
        table = _read_published(path)
        kept = (
            (np.abs(table.numbers("days_b_screening_arrest")) <= 30)
            & (table.numbers("is_recid") != -1)
            & (_texts(table, "c_charge_degree") != "O")
        )
        if self.other_races == "drop":
            kept &= np.isin(_texts(table, "race"), _COMPARED)
        table = table.take(kept)
        numbers = {name: table.numbers(name) for name in (*_NUMERIC, _LABEL)}
        texts = {name: Coded(*table.categories(name)) for name in _TEXT}
        return {"compas": ArrayColumns("COMPAS", {**numbers, **texts})}

    def _file(self) -> Path:
        path = cache_folder("compas") if self.path is None else Path(self.path).expanduser()
        if self.path is not None and not path.is_dir():
            return path
        plain, packed = path / FILE, path / f"{FILE}.gz"
        return packed if packed.is_file() and not plain.is_file() else plain


def _texts(table: FileTable, column: str) -> np.ndarray:
    codes, texts = table.cells(column)
    return np.array(texts)[codes]


def checksum(table: FileTable) -> str:
    """The SHA-256 of the values in the columns that are used, however the file was saved."""
    numbers = [table.numbers(name) for name in (*_NUMERIC, *_FILTERS, _LABEL)]
    columns = [*numbers, *(_texts(table, name) for name in _TEXT)]
    return hashlib.sha256(repr([column.tolist() for column in columns]).encode()).hexdigest()


def _read_published(path: Path) -> FileTable:
    # The file has `decile_score` and `priors_count` twice. The reader checks that the copies agree.
    table = read_table(path, required=[*_TEXT, *_NUMERIC, *_FILTERS, _LABEL], columns=[])
    if checksum(table) != SHA256:
        raise InputError(
            f"{path} is not the published file: the checksum of its values differs. Replace it "
            f"with {FILE} from {URL}. To train on changed data, use data=table."
        )
    return table


build = Compas
