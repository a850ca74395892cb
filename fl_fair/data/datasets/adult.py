"""UCI Adult, both files, as shipped in `_adult_files` with its credit and licence."""

import gzip
from dataclasses import dataclass, replace
from importlib.resources import files

import numpy as np

from fl_fair.data.columns import ArrayColumns, Columns, code_texts
from fl_fair.data.datasets import ColumnNames, DataSource, column_names, sensitive_columns
from fl_fair.data.roles import Conventions, Roles, Scale

_COLUMNS = (
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week"),
    *("native-country", "income"),
)
# The schema of a private run. Its scales are round figures, not statistics of the rows.
_CATEGORIES = {
    "workclass": (
        "Federal-gov Local-gov Never-worked Private Self-emp-inc Self-emp-not-inc State-gov "
        "Without-pay ?"
    ),
    "education": (
        "Preschool 1st-4th 5th-6th 7th-8th 9th 10th 11th 12th HS-grad Some-college Assoc-voc "
        "Assoc-acdm Bachelors Masters Prof-school Doctorate"
    ),
    "marital-status": (
        "Divorced Married-AF-spouse Married-civ-spouse Married-spouse-absent Never-married "
        "Separated Widowed"
    ),
    "occupation": (
        "Adm-clerical Armed-Forces Craft-repair Exec-managerial Farming-fishing Handlers-cleaners "
        "Machine-op-inspct Other-service Priv-house-serv Prof-specialty Protective-serv Sales "
        "Tech-support Transport-moving ?"
    ),
    "relationship": "Husband Not-in-family Other-relative Own-child Unmarried Wife",
    "race": "Amer-Indian-Eskimo Asian-Pac-Islander Black Other White",
    "sex": "Female Male",
    "native-country": (
        "Cambodia Canada China Columbia Cuba Dominican-Republic Ecuador El-Salvador England "
        "France Germany Greece Guatemala Haiti Holand-Netherlands Honduras Hong Hungary India "
        "Iran Ireland Italy Jamaica Japan Laos Mexico Nicaragua Outlying-US(Guam-USVI-etc) Peru "
        "Philippines Poland Portugal Puerto-Rico Scotland South Taiwan Thailand Trinadad&Tobago "
        "United-States Vietnam Yugoslavia ?"
    ),
    "income": "<=50K >50K",
}
_SCALES = {
    "age": Scale(40, 15),
    "fnlwgt": Scale(200_000, 100_000),
    "education-num": Scale(10, 3),
    "capital-gain": Scale(0, 5_000),
    "capital-loss": Scale(0, 1_000),
    "hours-per-week": Scale(40, 10),
}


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

    def declared_roles(self) -> Roles:
        categories = {name: tuple(words.split()) for name, words in _CATEGORIES.items()}
        return replace(self.roles(), schema={**_SCALES, **categories})

    def read(self, roles: Roles, *, seed: int) -> dict[str, Columns]:
        # Parsed by hand, because importing pandas takes longer than this does.
        parts = []
        for name in ("adult.data.gz", "adult.test.gz"):
            packed = files(__package__).joinpath("_adult_files", name).read_bytes()
            parts.append(gzip.decompress(packed).decode().removeprefix("|1x3 Cross validator"))
        cells = "\n".join(part.strip() for part in parts).replace("\n", ", ").split(", ")
        arrays = {
            name: (_whole_numbers if name in _SCALES else code_texts)(cells[at :: len(_COLUMNS)])
            for at, name in enumerate(_COLUMNS)
        }
        return {"adult": ArrayColumns("Adult", arrays)}


def _whole_numbers(texts: list[str]) -> np.ndarray:
    return np.fromiter(map(int, texts), np.int64, len(texts))


build = Adult
