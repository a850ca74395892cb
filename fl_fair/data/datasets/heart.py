"""UCI Heart Disease (Janosi, Steinbrunn, Pfisterer and Detrano 1988): four real hospitals."""

import gzip
import hashlib
import zlib
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path

from fl_fair.core.errors import InputError, MissingFileError
from fl_fair.data.columns import Columns, FileColumns
from fl_fair.data.datasets import (
    ColumnNames,
    DataSource,
    cache_folder,
    column_names,
    download_members,
)
from fl_fair.data.roles import Conventions, Roles, Scale
from fl_fair.tables.paths import file_versions, site_name
from fl_fair.tables.reader import read_table

URL = "https://archive.ics.uci.edu/static/public/45/heart+disease.zip"
SHA256 = {
    "cleveland": "a74b7efa387bc9d108d7d0115d831fe9b414b29ae7124f331b622b4efa0427c8",
    "hungarian": "d1ad108f785768cd3d7e82dc522e6f5a61eea93cccfb3a46ee8076f73fc3d796",
    "switzerland": "834a405ccf5b66ab4056bb77794adc8df0b7125186454c0a1d002d33c6c3b314",
    "va": "e7c93d8d0d2acdadfa4c5e8de768e2191e7f618b952e29623f1f0d5949ff6b8f",
}
_HEADER = (
    *("age", "sex", "cp", "trestbps", "chol", "fbs", "restecg", "thalach", "exang", "oldpeak"),
    *("slope", "ca", "thal", "num"),
)
_SCHEMA = {
    "sex": ("Female", "Male"),
    "cp": ("1", "2", "3", "4"),
    "fbs": ("0", "1"),
    "restecg": ("0", "1", "2"),
    "exang": ("0", "1"),
    "slope": ("1", "2", "3"),
    "thal": ("3", "6", "7"),
}
# For a private run: round figures, not statistics of the rows.
_SCALES = {
    "age": Scale(55, 10),
    "trestbps": Scale(130, 20),
    "chol": Scale(250, 50),
    "thalach": Scale(140, 25),
    "oldpeak": Scale(1, 1),
    "ca": Scale(1, 1),
}


@dataclass(frozen=True, kw_only=True)
class Heart(DataSource):
    path: str | None
    use_sensitive: bool
    exclude: ColumnNames
    min_count: int

    def roles(self) -> Roles:
        return Roles(
            conventions=Conventions(
                label="num",
                sensitive=("sex",),
                positive="disease",
                value_names={
                    "sex": {"0": "Female", "1": "Male"},
                    "num": {"0": "no disease", **dict.fromkeys("1234", "disease")},
                },
                missing_codes={"chol": [0.0], "trestbps": [0.0]},
                missing=("?",),
            ),
            use_sensitive=self.use_sensitive,
            exclude=column_names(self.exclude),
            numeric=tuple(name for name in _HEADER[:-1] if name not in _SCHEMA),
            schema=_SCHEMA,
            min_count=self.min_count,
        )

    def declared_roles(self) -> Roles:
        labels = {"num": ("no disease", "disease")}
        return replace(self.roles(), schema={**_SCHEMA, **_SCALES, **labels})

    def version(self, *, seed: int) -> Hashable:
        return file_versions(self._files())

    def read(self, roles: Roles, *, seed: int) -> dict[str, Columns]:
        if absent := [path.name for path in self._files() if not path.is_file()]:
            if self.path is not None:
                raise MissingFileError(
                    f"{self.path} is not a folder with {', '.join(absent)}. Put them there from "
                    f"{URL}, or leave out data.path to download them."
                )
            download_members(URL, absent, cache_folder("heart"), check=_verify)
        return dict(self.read_site(path, roles, seed=seed) for path in self._files())

    def read_site(self, path: Path, roles: Roles, *, seed: int) -> tuple[str, Columns]:
        if _hospital(path) in SHA256 and path.is_file():
            _verify(path)
        options = roles.conventions.read_options(header=_HEADER, decimal=".", private=roles.private)
        return _hospital(path), FileColumns(read_table(path, required=_HEADER, options=options))

    def _files(self) -> list[Path]:
        folder = cache_folder("heart") if self.path is None else Path(self.path).expanduser()
        plain = [folder / f"processed.{hospital}.data" for hospital in SHA256]
        packed = [path.with_suffix(".data.gz") for path in plain]
        return [
            z if z.is_file() and not p.is_file() else p for p, z in zip(plain, packed, strict=True)
        ]


def _hospital(path: Path) -> str:
    return site_name(path).removeprefix("processed.")


def _verify(path: Path) -> None:
    try:
        content = path.read_bytes()
        content = gzip.decompress(content) if path.suffix == ".gz" else content
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    if hashlib.sha256(content).hexdigest() != SHA256[_hospital(path)]:
        raise InputError(
            f"{path} is not the published file: its SHA-256 checksum differs. Replace it with the "
            f"one in {URL}. To train on changed data, use data=table."
        )


build = Heart
