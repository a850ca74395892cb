"""ACSIncome (Ding, Hardt, Miller and Schmidt 2021), from the US Census: a client a state."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from fl_fair.core.errors import InputError, MissingFileError
from fl_fair.core.validation import Count
from fl_fair.data.columns import ArrayColumns, Coded, Columns, frame_columns
from fl_fair.data.datasets import (
    ColumnNames,
    DataSource,
    cache_folder,
    column_names,
    download_members,
    sensitive_columns,
)
from fl_fair.data.roles import Conventions, Roles, Scale
from fl_fair.tables.paths import file_versions, site_name
from fl_fair.tables.reader import read_table

URL = "https://www2.census.gov/programs-surveys/acs/data/pums/{year}/1-Year/csv_p{state}.zip"
URL_2020 = URL.replace("/data/pums/{year}/", "/experimental/{year}/data/pums/")
_CODED = ("COW", "MAR", "OCCP", "POBP", "RELP", "SEX", "RAC1P")
_COLUMNS = ("AGEP", "SCHL", "WKHP", *_CODED, "PINCP")
_RACES = (
    *("White", "Black", "American Indian", "Alaska Native", "American Indian or Alaska Native"),
    *("Asian", "Pacific Islander", "Other race", "Two or more races"),
)
# A private run takes occupations and birthplaces in ranges of their hundreds of codes, in which
# like stands beside like. The noise would drown a weight for each code.
_RANGES: dict[str, list[float]] = {
    "OCCP": [*range(250, 10_000, 250)],
    "POBP": [60, 100, 200, 300, 400, 500],
}


@dataclass(frozen=True, kw_only=True)
class AcsIncome(DataSource):
    path: str | None
    year: Annotated[Count, Field(ge=2017)]  # Earlier files have other names and formats.
    states: list[str] | str | None
    sensitive: ColumnNames
    use_sensitive: bool
    exclude: ColumnNames
    min_count: int

    def roles(self) -> Roles:
        return Roles(
            conventions=Conventions(
                label="PINCP",
                sensitive=sensitive_columns(self.sensitive),
                positive=">50K",
                value_names={
                    "PINCP": {"0": "<=50K", "1": ">50K"},
                    "SEX": {"1": "Male", "2": "Female"},
                    "RAC1P": {str(code): race for code, race in enumerate(_RACES, start=1)},
                },
            ),
            use_sensitive=self.use_sensitive,
            client="STATE",
            exclude=column_names(self.exclude),
            categorical=_CODED,
            min_count=self.min_count,
            public=True,
        )

    def declared_roles(self) -> Roles:
        roles = self.roles()
        schema: dict[str, tuple[str, ...] | Scale] = {
            "AGEP": Scale(45, 15),
            "SCHL": Scale(18, 3),
            "WKHP": Scale(40, 10),
            "COW": tuple(map(str, range(1, 10))),
            "MAR": tuple(map(str, range(1, 6))),
            "RELP": tuple(map(str, range(39))),  # 0 to 17, and from 2019 on, 20 to 38
        }
        for name, called in roles.conventions.value_names.items():
            schema[name] = tuple(called.values())
        return replace(roles, schema=schema, conventions=replace(roles.conventions, bands=_RANGES))

    def version(self, *, seed: int) -> Hashable:
        return file_versions(
            [self._root] if self._root.is_file() else self._census_files().values()
        )

    def read(self, roles: Roles, *, seed: int) -> dict[str, Columns]:
        if self._root.is_file():
            return {"acs_income": _read_prepared(self._root, self._states)}
        import pandas as pd

        files = self._census_files()
        for state, path in files.items():
            if not path.is_file():
                # The Census published 2020, which the pandemic disturbed, as experimental data.
                address = URL_2020 if self.year == 2020 else URL
                url = address.format(year=self.year, state=state.lower())
                if self.path is not None:
                    raise MissingFileError(
                        f"There is no file {path}. Put it there from {url}, choose data.states, "
                        "or give a prepared file as data.path."
                    )
                download_members(url, [path.name], path.parent)
        frames = [_read_census(path).assign(STATE=state) for state, path in files.items()]
        return {"acs_income": frame_columns(pd.concat(frames), "ACSIncome")}

    def read_site(self, path: Path, roles: Roles, *, seed: int) -> tuple[str, Columns]:
        return site_name(path), _read_prepared(path, [])

    @property
    def _root(self) -> Path:
        return cache_folder("acs") if self.path is None else Path(self.path).expanduser()

    @property
    def _states(self) -> list[str]:
        given = [self.states] if isinstance(self.states, str) else self.states or []
        return sorted({state.upper() for state in given})

    def _census_files(self) -> dict[str, Path]:
        if self.path is not None and not self._root.is_dir():
            raise MissingFileError(f"There is no file or folder {self._root}. Check data.path.")
        try:
            from folktables.load_acs import _STATE_CODES as codes
        except ImportError:
            raise InputError(
                "Reading the Census's files needs folktables: pip install folktables."
            ) from None
        _check_states(self._states, sorted(codes))
        flat = any(self._root.glob("psam_p*.csv"))
        folder = self._root if flat else self._root / str(self.year) / "1-Year"
        return {state: folder / f"psam_p{codes[state]}.csv" for state in self._states or codes}


def _check_states(chosen: list[str], known: list[str]) -> None:
    if unknown := [state for state in chosen if state not in known]:
        raise InputError(f"data.states holds {unknown[0]!r}; it may hold {', '.join(known)}.")


def _read_census(path: Path) -> Any:
    """One state's rows of the task. Only its columns are parsed, of nearly 300."""
    import pandas as pd
    from folktables import adult_filter

    wanted = {*_COLUMNS, "PWGTP", "RELSHIPP"}
    try:
        frame = pd.read_csv(path, usecols=lambda name: name in wanted, dtype=np.float64)
        # RELP was replaced in 2019, which folktables' own task does not follow.
        frame = adult_filter(frame.rename(columns={"RELSHIPP": "RELP"}))[list(_COLUMNS)]
    except (KeyError, ValueError, OSError) as error:
        raise InputError(
            f"{path} is not a Census file of persons ({error}). Delete or replace it."
        ) from None
    return frame.assign(PINCP=(frame["PINCP"] > 50_000).astype(np.int64))


def _read_prepared(path: Path, states: list[str]) -> Columns:
    """A table with the task's columns and STATE, where PINCP is dollars, or already 0 or 1."""
    table = read_table(path, required=[*_COLUMNS, "STATE"], columns=[])
    if states:
        codes, names = table.categories("STATE")
        _check_states(states, list(names))
        table = table.take(np.isin(codes, [names.index(state) for state in states]))
    arrays: dict[str, Any] = {name: table.numbers(name) for name in _COLUMNS}
    income = arrays["PINCP"]
    if (income > 1).any():
        arrays["PINCP"] = np.where(np.isnan(income), np.nan, income > 50_000)
    return ArrayColumns(str(path), arrays | {"STATE": Coded(*table.categories("STATE"))})


build = AcsIncome
