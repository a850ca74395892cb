"""CSV and TSV, from bytes to batches. Arrow parses regular blocks, and `csv` the others."""

import codecs
import csv
import gzip
import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import IO, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fl_fair.core.errors import InputError
from fl_fair.tables.formats import READABLE
from fl_fair.tables.formats.sheet import Sheet, TextBatch, batches_of
from fl_fair.tables.header import (
    SEARCHED_ROWS,
    check_rows_above,
    header_names,
    rate_header,
    refuse_headerless,
    searched_rows,
)
from fl_fair.tables.numbers import marks_in
from fl_fair.tables.source import InputFile, name_rows, option

# Longer marks first: UTF-32's begins with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
# Python's "surrogateescape" turns each byte that is not UTF-8 into one of these code points.
_WINDOWS_1252 = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", errors="ignore") or chr(byte)
    for byte in range(128, 256)
}


def open_bytes(source: InputFile) -> IO[bytes]:
    """Open a file for reading, and unpack it on the way if it is gzipped."""
    with source.path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(source.path)) if zipped else source.path.open("rb")


class Text:
    """A text file in which every line ends in "\\n"."""

    def __init__(self, source: InputFile, file: IO[bytes]) -> None:
        self._source = source
        private = source.options.private
        encoding = _encoding(file.read(4 if private else 4096), source.options.encoding)
        file.seek(0)
        # Byte by byte, so that a file glued together from both encodings reads right too.
        self._lenient = encoding == "utf-8-sig" and source.options.encoding is None
        errors = "surrogateescape" if self._lenient else "replace" if private else "strict"
        self._file = io.TextIOWrapper(file, encoding, errors)

    def block(self, size: int) -> str:
        """Whole lines of about `size` characters in all, or "" at the end."""
        text = self._file.read(size) + self._file.readline()
        if "\0" in text and not self._source.options.private:
            raise InputError(
                f"{self._source.path} is not a table in text, or is damaged: it holds zero bytes. "
                f"fl-fair reads {READABLE}. Save a table of any other format as CSV."
            )
        if self._lenient and not text.isascii() and re.search("[\udc80-\udcff]", text):
            self._source.note(
                f"read as Windows-1252. If names look wrong, give {option('encoding')}."
            )
            text = text.translate(_WINDOWS_1252)
        # DOS programs end a file with Ctrl-Z.
        text = text.removesuffix("\x1a")
        return text if not text or text.endswith("\n") else text + "\n"

    def lines(self) -> Iterator[str]:
        return iter(lambda: self.block(0), "")


def _encoding(start: bytes, given: str | None) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return encoding
    if given:
        return given
    for encoding, high, low in (("utf-16-le", 1, 0), ("utf-16-be", 0, 1)):
        if start[high::2].count(0) > len(start) / 8 + 4 * start[low::2].count(0):
            return encoding
    return "utf-8-sig"


BLOCK_CHARACTERS = 4_000_000
_DELIMITERS = ",;\t|"


@contextmanager
def open_delimited(source: InputFile, required: Sequence[str]) -> Iterator[Sheet]:
    """Open a text file, with the delimiter that gives the likeliest header."""
    # The default of 128 KB would refuse a file for one long comment.
    csv.field_size_limit(max(csv.field_size_limit(), BLOCK_CHARACTERS))
    with open_bytes(source) as file:
        text = Text(source, file)
        start = text.block(BLOCK_CHARACTERS)
        samples = {delimiter: _first_rows(start, delimiter) for delimiter in _DELIMITERS}
        private = source.options.private
        if source.options.header is None:
            samples = {key: searched_rows(source, rows, required) for key, rows in samples.items()}
            ratings = {key: rate_header(rows, required) for key, rows in samples.items()}
            # Under privacy the first header wins, since a later one could be a row of data.
            depths = {key: len(rows) if private else 0 for key, rows in samples.items()}
            delimiter = max(
                ratings, key=lambda key: (ratings[key][0][0], -depths[key], ratings[key][0][1])
            )
            above = ratings[delimiter][1] + 1
            names = header_names(samples[delimiter][above - 1]) if samples[delimiter] else []
            refuse_headerless(source, samples[delimiter], above - 1, required)
            check_rows_above(source, samples[delimiter], above - 1, required)
        else:
            names, above = list(source.options.header), 0
            widths = {key: [*map(len, rows)] for key, rows in samples.items()}
            # Without a header, only the rows could show another delimiter.
            delimiter = "," if private else max(widths, key=lambda k: widths[k].count(len(names)))
        source.semicolons = delimiter == ";"
        source.marks = marks_in(samples[delimiter][above:])
        rest = io.StringIO(start)
        for _ in islice(_reader(rest, delimiter), above):
            pass
        parser = _Parser(source, text, delimiter, len(names), above)
        yield Sheet(names, lambda places: parser.batches(rest.read(), places))


def _reader(lines: Iterator[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _first_rows(block: str, delimiter: str) -> Sequence[list[str]]:
    rows: list[list[str]] = []
    # With the wrong delimiter, a quote may never close.
    with suppress(csv.Error):
        rows.extend(islice(_reader(io.StringIO(block), delimiter), SEARCHED_ROWS))
    return rows


class _Parser:
    def __init__(self, source: InputFile, text: Text, delimiter: str, width: int, row: int) -> None:
        self._source, self._text, self._delimiter, self._width = source, text, delimiter, width
        self._row = row
        self._short: list[int] = []
        self._short_total = 0

    def batches(self, first: str, places: Sequence[int]) -> Iterator[TextBatch]:
        blocks = chain([first], iter(lambda: self._text.block(BLOCK_CHARACTERS), ""))
        if self._source.options.private:
            lines = chain.from_iterable(map(io.StringIO, blocks))
            yield from batches_of(enumerate(self._each_alone(lines), self._row + 1), places)
            return
        for block in blocks:
            # Only Python's parser sees the quotes in `a, "b"`.
            spaced = f"{self._delimiter} " in block and bool(
                re.search(rf'[{self._delimiter}] +"', block)
            )
            batch = None if spaced else self._regular(block, places)
            yield from [batch] if batch else batches_of(self._records(block, spaced), places)
        if self._short:
            self._source.note(
                f"there are fewer cells than in the header in "
                f"{name_rows(self._short, self._short_total)}. The last ones were read as empty: "
                "check that no value has moved into the wrong column."
            )

    def _each_alone(self, lines: Iterator[str]) -> Iterator[list[str]]:
        """The rows, where a broken line is a row of empty cells and takes no other line along."""
        again: deque[str] = deque()
        record: list[str] = []

        def next_line() -> str:
            record.append(again.popleft() if again else next(lines, ""))
            return record[-1]

        while True:
            record.clear()
            source = iter(next_line, "")
            try:
                row = next(
                    csv.reader(
                        source, delimiter=self._delimiter, skipinitialspace=True, strict=True
                    )
                )
                too_short = len(record) > 1 and len(row) < self._width
                broken = too_short or bool("".join(row[self._width :]).strip())
            except StopIteration:
                return
            except csv.Error:
                broken = True
            if broken:
                again.extendleft(line for line in reversed(record[1:]) if line)
                # The last cell keeps it from being taken as an empty line.
                row = [*[""] * self._width, "broken"]
            yield row

    def _regular(self, block: str, places: Sequence[int]) -> TextBatch | None:
        """The block, if each of its lines is one row of the header's width."""
        names = [str(place) for place in range(self._width)]
        wanted = [names[place] for place in places]
        lines = block.count("\n")
        # An open quote swallows the empty line added here, and the number of rows gives it away.
        content = f"{block}\n".encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(content) + 1
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._delimiter, ignore_empty_lines=False, newlines_in_values=True
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
                ),
            )
        except pa.ArrowInvalid:
            return None
        if table.num_rows != lines + 1:
            return None
        arrays = [column.combine_chunks()[:lines] for column in table.columns]
        numbers = np.arange(self._row + 1, self._row + 1 + lines)
        self._row += lines
        keep = pc.not_equal(pc.utf8_trim_whitespace(arrays[0]), "").to_numpy(zero_copy_only=False)
        if keep.all():
            return TextBatch(arrays, numbers)
        texts, empty = block.split("\n"), re.compile(rf'[\s"{self._delimiter}]*')
        keep[~keep] = [not empty.fullmatch(texts[line]) for line in np.flatnonzero(~keep)]
        return TextBatch([array.filter(pa.array(keep)) for array in arrays], numbers[keep])

    def _records(self, block: str, spaced: bool) -> Iterator[tuple[int, list[str]]]:
        """The block's rows. The last may run on into the file, if a cell holds a line break."""
        record: list[str] = []

        def lines() -> Iterator[str]:
            for line in chain(io.StringIO(block), self._text.lines(), ["\n"]):
                record.append(line)
                yield line

        reader = csv.reader(lines(), delimiter=self._delimiter, skipinitialspace=spaced)
        last_line = block.count("\n")
        while reader.line_num < last_line:
            self._row += 1
            record.clear()
            try:
                row = next(reader)
                if len(record) > 1:
                    # A stray quote would otherwise swallow the rows up to the next one.
                    next(csv.reader(record, reader.dialect, strict=True))
            except csv.Error:
                raise InputError(
                    f'{self._source.path}, row {self._row}: a quote (") opens a cell and does not '
                    "close it. Close it or delete it."
                ) from None
            if len(row) != self._width:
                self._check_ragged(row)
            yield self._row, row

    def _check_ragged(self, row: list[str]) -> None:
        if "".join(row[self._width :]).strip():
            raise InputError(
                f"{self._source.path}, row {self._row} has {len(row)} cells, but the header has "
                f"{self._width}. Put quotes around values that hold a {self._delimiter!r}, and "
                "give every column a name."
            )
        if len(row) < self._width and "".join(row).strip():
            self._short_total += 1
            self._short = [*self._short, self._row][:5]
