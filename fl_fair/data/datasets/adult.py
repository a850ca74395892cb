"""UCI Adult, both files, as shipped in `_adult_files` with its credit and licence."""

import gzip
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

from fl_fair.data.columns import ArrayColumns, Columns, code_texts
from fl_fair.data.datasets import ColumnNames, DataSource, column_names, sensitive_columns
from fl_fair.data.roles import Conventions, Roles

_NUMERIC = ("age", "fnlwgt", "education-num", "capital-gain", "capital-loss", "hours-per-week")
_COLUMNS = (
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week"),
    *("native-country", "income"),
)


@dataclass(frozen=True, kw_only=True)
class Adult(DataSource):
    sensitive: ColumnNames
    use_sensitive: bool
    exclude: ColumnNames
    min_count: int

    def roles(self) -> Roles:
        # The labels of the test file end in a dot.
        labels = {"income": {"<=50K.": "<=50K", ">50K.": ">50K"}}
        return Roles(
            conventions=Conventions(
                label="income",
                sensitive=sensitive_columns(self.sensitive),
                positive=">50K",
                value_names=labels,
            ),
            use_sensitive=self.use_sensitive,
            exclude=column_names(self.exclude),
            min_count=self.min_count,
            public=True,
        )

    def read(self, roles: Roles, *, seed: int) -> dict[str, Columns]:
        # Parsed by hand, because importing pandas takes longer than this does.
        parts = []
        for name in ("adult.data.gz", "adult.test.gz"):
            packed = files(__package__).joinpath("_adult_files", name).read_bytes()
            parts.append(gzip.decompress(packed).decode().removeprefix("|1x3 Cross validator"))
        cells = "\n".join(part.strip() for part in parts).replace("\n", ", ").split(", ")
        arrays = {
            name: (_whole_numbers if name in _NUMERIC else code_texts)(cells[at :: len(_COLUMNS)])
            for at, name in enumerate(_COLUMNS)
        }
        return {"adult": ArrayColumns("Adult", arrays)}


def _whole_numbers(texts: list[str]) -> np.ndarray:
    return np.fromiter(map(int, texts), np.int64, len(texts))


build = Adult
