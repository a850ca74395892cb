"""Users' tables as `Columns`: one file, or several one after another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fl_fair.data.columns import Coded, Columns, find_column
from fl_fair.data.reading import name_rows
from fl_fair.data.reading.header import column_key
from fl_fair.errors import InputError

if TYPE_CHECKING:
    from fl_fair.data.reading.table import Table


@dataclass(frozen=True)
class FileColumns:
    table: "Table"

    @property
    def origin(self) -> str:
        return str(self.table.source.path)

    @property
    def names(self) -> Sequence[str]:
        return self.table.columns

    def __len__(self) -> int:
        return len(self.table)

    def locate(self, chosen: NDArray[np.bool_]) -> str:
        return f"{name_rows(self.table.row_numbers[chosen].tolist())} of {self.origin}"

    def is_numeric(self, name: str) -> bool:
        return self.table.is_numeric(name)

    def text(self, name: str) -> NDArray[np.bool_]:
        import pyarrow as pa

        from fl_fair.data.reading.numbers import Numerals

        codes, texts = self.table.cells(name)
        return Numerals(pa.array(texts, pa.string()), self.table.source.options.missing).other[
            codes
        ]

    def numbers(self, name: str, *, skip_text: bool = False) -> NDArray[np.float64]:
        if not skip_text:
            return self.table.numbers(name)
        numbers, kept = np.full(len(self), np.nan), ~self.text(name)
        numbers[kept] = self.table.take(kept).numbers(name)
        return numbers

    def coded(self, name: str, *, label: bool = False) -> Coded:
        return Coded(*self.table.categories(name, label=label))


@dataclass(frozen=True)
class PooledColumns:
    parts: Sequence[Columns]

    @property
    def origin(self) -> str:
        return f"the {len(self.parts)} pooled files"

    @property
    def names(self) -> Sequence[str]:
        spellings = {column_key(name): name for part in self.parts[1:] for name in part.names}
        first = set(map(column_key, self.parts[0].names))
        return (*self.parts[0].names, *(n for key, n in spellings.items() if key not in first))

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def locate(self, chosen: NDArray[np.bool_]) -> str:
        masks = np.split(chosen, np.cumsum([len(part) for part in self.parts])[:-1])
        places = [p.locate(mask) for p, mask in zip(self.parts, masks, strict=True) if mask.any()]
        return "; ".join(places[:3]) + (", and in more files" if len(places) > 3 else "")

    def is_numeric(self, name: str) -> bool:
        return all(part.is_numeric(own) for part, own in self._each(name))

    def refuse_mixed(self, name: str) -> None:
        """Refuse a column that is numeric in one file and text in another."""
        text = [part for part, own in self._each(name) if not part.is_numeric(own)]
        for part, own in self._each(name) if text else ():
            if part.is_numeric(own) and not np.isnan(part.numbers(own)).all():
                raise InputError(
                    f"The column {name!r} is numeric in {part.origin} and text in "
                    f"{text[0].origin}. Add it to data.categorical or to data.numeric."
                )

    def text(self, name: str) -> NDArray[np.bool_]:
        return np.concatenate([part.text(own) for part, own in self._each(name)])

    def numbers(self, name: str, *, skip_text: bool = False) -> NDArray[np.float64]:
        return np.concatenate(
            [part.numbers(own, skip_text=skip_text) for part, own in self._each(name)]
        )

    def coded(self, name: str, *, label: bool = False) -> Coded:
        codes, names = [], list[str]()
        for part, own in self._each(name):
            column = part.coded(own, label=label)
            codes.append(np.where(column.codes < 0, -1, column.codes + len(names)))
            names += column.names
        return Coded(np.concatenate(codes), ()).renamed(names)

    def _each(self, name: str) -> list[tuple[Columns, str]]:
        return [(part, find_column(part, name, setting="Another file")) for part in self.parts]
