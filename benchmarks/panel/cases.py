"""The federations of the panel, and how their tables are prepared from the published files."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fl_fair.tables.reader import read_table

# Defaults are chosen on the validation rows of these data sets, and on nothing of the others.
TUNING = ("adult", "dutch", "compas", "diabetes")
UNTOUCHED = ("acs", "bank", "heart", "fairface")

ACS_ROWS, DUTCH_ROWS, FACES = 60_000, 24_000, 6_000


@dataclass(frozen=True)
class Case:
    """`source` is a key of `SOURCES`. A rare label is judged by `auc`."""

    name: str
    source: str
    overrides: str
    measure: str = "accuracy"

    @property
    def half(self) -> str:
        return "tuning" if self.source.split("/")[0] in TUNING else "untouched"


def iid(clients: int) -> str:
    return f"partition=iid partition.clients={clients}"


def skewed(by: str, clients: int, concentration: float) -> str:
    shares = f"partition.clients={clients} partition.concentration={concentration}"
    return f"partition=dirichlet {shares}" + (" partition.by=label" if by == "label" else "")


CASES = (
    Case("Adult, 2 clients", "adult", iid(2)),
    Case(
        "Adult, 10 clients, 10 skewed groups",
        "adult",
        f"{skewed('group', 10, 0.5)} data.sensitive=[sex,race]",
    ),
    Case("Adult, 20 clients, skewed labels", "adult", skewed("label", 20, 0.3)),
    Case("Dutch, 20 clients, skewed labels", "dutch", skewed("label", 20, 0.3)),
    Case("Dutch, 100 clients", "dutch", iid(100)),
    Case("Dutch, 1,000 clients, a tenth sampled", "dutch", f"{iid(1000)} federation.fraction=0.1"),
    Case("Dutch, 5 clients, 6 classes", "dutch/education", iid(5)),
    Case("COMPAS, 5 clients", "compas", iid(5)),
    Case("COMPAS, 1,000 rows, 5 clients", "compas/small", iid(5)),
    Case("COMPAS, 1,000 rows, logistic", "compas/small", f"{iid(5)} model=logistic"),
    Case("Diabetes 130, 10 clients", "diabetes", iid(10), "auc"),
    Case("ACS, 46 states, 9 groups", "acs", "data.sensitive=RAC1P"),
    Case("Bank, 5 clients", "bank", iid(5), "auc"),
    Case("Bank, 20 clients, skewed labels", "bank", skewed("label", 20, 0.5), "auc"),
    Case(
        "Bank, 500 clients, a fifth sampled", "bank", f"{iid(500)} federation.fraction=0.2", "auc"
    ),
    Case("Bank, 10 clients, 12 classes", "bank/job", iid(10)),
    Case("Heart, 4 hospitals", "heart", ""),
    Case("Heart, 4 hospitals, logistic", "heart", "model=logistic"),
    Case("FairFace, 5 clients", "fairface", iid(5)),
)


@dataclass(frozen=True)
class Folders:
    data: Path
    cache: Path

    def prepared(self, name: str, make: Any) -> str:
        """The override that names a table, which is made on first use."""
        path = self.cache / f"{name}.csv"
        if not path.exists():
            make().to_csv(part := path.with_suffix(".part"), index=False)
            part.replace(path)
        return f"data.path='{path}'"

    def file(self, pattern: str) -> Path:
        found = sorted(self.data.glob(pattern))
        if not found:
            raise FileNotFoundError(f"{self.data} has no {pattern}.")
        return found[0]


# A data set's overrides, and any further arguments of `fl_fair.run`.
Source = tuple[list[str], dict[str, Any]]


def adult(folders: Folders) -> Source:
    return ["data=adult"], {}


def acs(folders: Folders) -> Source:
    def make() -> pd.DataFrame:
        return pd.read_csv(folders.file("acs/*.csv*")).sample(ACS_ROWS, random_state=0)

    return ["data=acs_income", folders.prepared(f"acs-{ACS_ROWS}", make)], {}


def dutch(folders: Folders, label: str = "occupation", positive: str = "'2_1'") -> Source:
    def make() -> pd.DataFrame:
        table = read_table(folders.file("dutch/*.arff*"), required=["sex"])
        cells = {name: table.cells(name) for name in table.columns}
        frame = pd.DataFrame({name: np.array(texts)[at] for name, (at, texts) in cells.items()})
        return frame.sample(DUTCH_ROWS, random_state=0)

    path = folders.prepared(f"dutch-{DUTCH_ROWS}", make)
    codes = (
        "age,household_position,household_size,prev_residence_place,citizenship,country_birth,"
        "edu_level,economic_status,cur_eco_activity,Marital_status,occupation"
    )
    roles = f"data.label={label} data.positive={positive} data.sensitive=sex"
    return ["data=table", path, *roles.split(), f"data.categorical=[{codes}]"], {}


def compas(folders: Folders) -> Source:
    return ["data=compas", f"data.path='{folders.file('compas/*.csv*')}'"], {}


def small_compas(folders: Folders) -> Source:
    def make() -> pd.DataFrame:
        frame = pd.read_csv(folders.file("compas/*.csv*"))
        frame = frame[frame["race"].isin(["African-American", "Caucasian"])]
        kept = frame.filter(
            regex=r"^(sex|age|race|juv_.*|priors_count|c_charge_degree|two_year.*)$"
        )
        return kept.sample(1000, random_state=0)

    roles = "data.label=two_year_recid data.positive=0 data.sensitive=race"
    return ["data=table", folders.prepared("compas-1000", make), *roles.split()], {}


def diabetes(folders: Folders) -> Source:
    def make() -> pd.DataFrame:
        frame = pd.read_csv(folders.file("diabetes/*.csv*"), dtype=str, keep_default_na=False)
        # Each patient's first stay, so that nobody is among both the training and the test rows.
        frame = frame[frame["gender"] != "Unknown/Invalid"].drop_duplicates("patient_nbr")
        frame = frame.assign(readmitted=(frame["readmitted"] == "<30").astype(int))
        return frame.drop(columns=["encounter_id", "patient_nbr"])

    codes = "admission_type_id,discharge_disposition_id,admission_source_id,diag_1,diag_2,diag_3"
    roles = (
        f"data.label=readmitted data.positive=0 data.sensitive=gender data.categorical=[{codes}]"
    )
    return ["data=table", folders.prepared("diabetes", make), *roles.split()], {}


def bank(folders: Folders, label: str = "y", positive: str = "yes") -> Source:
    roles = f"data.label={label} data.positive={positive} data.sensitive=marital"
    path = f"data.path='{folders.file('bank/bank-full.csv*')}'"
    return ["data=table", path, *roles.split(), "data.exclude=[duration]"], {}


def heart(folders: Folders) -> Source:
    return ["data=heart", f"data.path='{folders.file('heart')}'"], {}


@cache
def fairface(folders: Folders) -> Source:
    """Whether a face is 30 or older, by gender. The faces are the tiles of one sheet."""
    import torch
    from PIL import Image

    labels = pd.read_csv(folders.file("fairface/labels.csv*"))[:FACES]
    sheet = np.asarray(Image.open(folders.file("fairface/faces.jpg")).reduce(2))
    side = len(sheet) // 128
    tiles = sheet.reshape(128, side, 128, side, 3).transpose(0, 2, 4, 1, 3)
    faces = torch.tensor(tiles.reshape(-1, 3, side, side)[:FACES]) / 64 - 2
    older = ~labels["age"].isin(["0-2", "3-9", "10-19", "20-29"])
    items = list(zip(faces, older.astype(int), labels["gender"], strict=True))
    return [], {"data": items, "model": small_cnn}


def small_cnn(inputs: tuple[int, ...], outputs: int) -> Any:
    from torch import nn

    return nn.Sequential(
        *(nn.Conv2d(inputs[0], 8, 3, padding=1), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.LazyLinear(32), nn.ReLU(), nn.Linear(32, outputs)),
    )


SOURCES = {
    "adult": adult,
    "acs": acs,
    "dutch": dutch,
    "dutch/education": lambda folders: dutch(folders, "edu_level", "5"),
    "compas": compas,
    "compas/small": small_compas,
    "diabetes": diabetes,
    "bank": bank,
    "bank/job": lambda folders: bank(folders, "job", "management"),
    "heart": heart,
    "fairface": fairface,
}
