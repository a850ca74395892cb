"""Rows of a file, held as text until a caller says what a column is."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fl_fair.tables.header import locate
from fl_fair.tables.numbers import Numerals
from fl_fair.tables.source import InputFile, option
from fl_fair.tables.spelling import is_missing, unify


class FileTable:
    """A file or a chunk of it. Looking up a column forgives letter case and spaces.

    Attributes:
        columns: The names in the header.
        arrays: The cells of each column, as text.
        row_numbers: Each row's number as a spreadsheet shows it, counting titles and empty rows.
    """

    def __init__(
        self,
        source: InputFile,
        columns: Sequence[str],
        arrays: Sequence[pa.DictionaryArray],
        row_numbers: NDArray[np.int64],
    ) -> None:
        self.source = source
        self.columns = tuple(columns)
        self.row_numbers = row_numbers
        self.arrays = list(arrays)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __repr__(self) -> str:
        return f"Table({str(self.source.path)!r}, rows={len(self)}, columns={list(self.columns)})"

    def find(self, column: str) -> str:
        """The header's own spelling of a column's name."""
        return self.columns[locate(self.source, self.columns, column)]

    def cells(self, column: str) -> tuple[NDArray[np.int32], list[str]]:
        """The column as it is written: each row's place among the distinct texts, and those."""
        array = self.array(column)
        return array.indices.to_numpy(), array.dictionary.to_pylist()

    def is_numeric(self, column: str) -> bool:
        """Whether every cell is a number or missing."""
        return not Numerals(self.array(column).dictionary, self.source.options.missing).other.any()

    def numbers(self, column: str) -> NDArray[np.float64]:
        """The column's numbers, with NaN where a cell is empty, `NA`, `?` or the like."""
        array, name = self.array(column), self.find(column)
        codes = array.indices.to_numpy()
        numerals = Numerals(array.dictionary, self.source.options.missing)
        values, unclear = numerals.convert(self.source, name)
        if self.source.options.private:
            if unclear.any():
                self.source.note(
                    f"some values in the column {name!r} may be a fraction or a thousand, and "
                    f"count as missing. Give the mark with {option('decimal')}."
                )
            return np.where(unclear | np.isinf(values), np.nan, values)[codes]
        way_out = f"Give the mark with {option('decimal')}."
        if given := self.source.options.decimal:
            way_out = f"Other values in the column contradict {option('decimal', repr(given))}."
        for wrong, cause in (
            (numerals.other | np.isinf(values), "is not a finite number. Correct it or empty it."),
            (unclear, f"may be a fraction or a thousand. {way_out}"),
        ):
            if wrong[codes].any():
                row = int(wrong[codes].argmax())
                text = array.dictionary[int(codes[row])].as_py()
                raise self.source.cell_error(name, int(self.row_numbers[row]), text, cause)
        return values[codes]

    def categories(
        self, column: str, *, label: bool = False, missing: Iterable[str] = ()
    ) -> tuple[NDArray[np.int32], tuple[str, ...]]:
        """Each row's code, -1 where it is missing, and the sorted names that the codes stand for.

        Args:
            label: Read classes: 1, 1.0, TRUE and yes are one, and `NA` or `?` is missing.
            missing: Values to take as missing here. Otherwise `NA` is a name like any other.
        """
        codes, texts = self.cells(column)
        options = self.source.options
        markers = (*options.missing, *missing)
        present = [text for text in texts if not is_missing(text, markers, label=label)]
        spellings = unify(present, label=label, merge=options.merge_spellings)
        if spellings.merged:
            self.source.note(f"in the column {self.find(column)!r}, read {spellings.describe()}.")
        places = np.array([spellings.codes.get(text, -1) for text in texts], dtype=np.int32)
        return places[codes], spellings.names

    def take(self, rows: NDArray[np.bool_]) -> "FileTable":
        """The rows where a mask is true."""
        mask = pa.array(rows, pa.bool_())
        # Encoded anew, so that no text of a row that is gone stays among the distinct ones.
        arrays = [a.filter(mask).dictionary_decode().dictionary_encode() for a in self.arrays]
        return FileTable(self.source, self.columns, arrays, self.row_numbers[rows])

    def add_texts(self, column: str, texts: pa.Array) -> None:
        """Add to a column's distinct texts some of other rows, which bear on how it is read."""
        place = self.columns.index(column)
        own = self.arrays[place]
        distinct = pc.unique(pa.concat_arrays([own.dictionary, texts]))
        self.arrays[place] = pa.DictionaryArray.from_arrays(own.indices, distinct)

    def without_copies(self, needed: Iterable[str]) -> "FileTable":
        """The table with identical columns of one name kept once. No needed one may stay twice."""
        # Whether two columns are identical depends on every row.
        private = self.source.options.private
        first = {name: place for place, name in reversed(list(enumerate(self.columns)))}
        kept = [
            place
            for place, name in enumerate(self.columns)
            if private
            or place == first[name]
            or not self.arrays[place].equals(self.arrays[first[name]])
        ]
        names = [self.columns[place] for place in kept]
        for column in needed:
            locate(self.source, names, column)
        return FileTable(
            self.source, names, [self.arrays[place] for place in kept], self.row_numbers
        )

    @classmethod
    def join(cls, chunks: Sequence["FileTable"]) -> "FileTable":
        """Chunks of one file as one table."""
        arrays = [
            pa.chunked_array(parts).unify_dictionaries().combine_chunks()
            for parts in zip(*(chunk.arrays for chunk in chunks), strict=True)
        ]
        row_numbers = np.concatenate([chunk.row_numbers for chunk in chunks])
        return cls(chunks[0].source, chunks[0].columns, arrays, row_numbers)

    def array(self, column: str) -> pa.DictionaryArray:
        """The column as Arrow holds it, for work on many distinct texts."""
        return self.arrays[locate(self.source, self.columns, column)]
