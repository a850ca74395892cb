"""CSV and TSV, from bytes to batches. Arrow parses the rows, once their quotes are checked."""

import codecs
import csv
import gzip
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from statistics import mode
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from fl_fair.core.arrays import Table
from fl_fair.core.errors import InputError
from fl_fair.tables.formats import READABLE
from fl_fair.tables.formats.sheet import Sheet, TextBatch
from fl_fair.tables.header import SEARCHED_ROWS, find_header, rate_header, searched_rows
from fl_fair.tables.numbers import marks_in
from fl_fair.tables.source import InputFile, name_rows, option

BLOCK_CHARACTERS = 4_000_000
_LONGEST_ROW = 4_000_000
_DELIMITERS = ",;\t|"


def _as_cp1252(error: Any) -> tuple[str, int]:
    """Under privacy no byte may cause an error, and a wrong letter leaves a value undeclared."""
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("as-cp1252", _as_cp1252)


def open_bytes(source: InputFile) -> IO[bytes]:
    """Open a file for reading, and unpack it on the way if it is gzipped."""
    with source.path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(source.path)) if zipped else source.path.open("rb")


class Text:
    """A text file in which every line ends in "\\n"."""

    def __init__(self, source: InputFile, file: IO[bytes]) -> None:
        self._source = source
        given, private = source.options.encoding, source.options.private
        encoding: str = json.detect_encoding(file.read(4))  # UTF-8, UTF-16 or UTF-32
        # The option holds for all sites' files, and would garble one that is in UTF-8.
        if given and encoding == "utf-8" and (private or not _has_utf8_letters(file)):
            encoding = given
        file.seek(0)
        self._file = io.TextIOWrapper(file, encoding, "as-cp1252" if private else "strict")

    def block(self, size: int) -> str:
        """Whole lines of about `size` characters in all, or "" at the end."""
        path, others = self._source.path, f"fl-fair reads {READABLE}."
        try:
            text = self._file.read(size) + self._file.readline()
        except UnicodeError:
            raise InputError(
                f"{path} is not text in {self._file.encoding}, or is cut short. Name its encoding: "
                f"{option('encoding', 'cp1252')} reads what Excel saves in Western Europe and the "
                f"Americas. {others} Save a table of any other format as CSV."
            ) from None
        if "\0" in text and not self._source.options.private:
            raise InputError(
                f"{path} is not a table in text, or is damaged: it holds zero bytes. {others} "
                "Save a table of any other format as CSV."
            )
        # DOS programs end a file with Ctrl-Z.
        text = text.removesuffix("\x1a")
        return text if not text or text.endswith("\n") else text + "\n"

    def lines(self) -> Iterator[str]:
        return iter(lambda: self.block(0), "")


def _has_utf8_letters(file: IO[bytes]) -> bool:
    file.seek(0)
    parts = codecs.iterdecode(iter(lambda: file.read(BLOCK_CHARACTERS), b""), "utf-8")
    try:
        return sum(not part.isascii() for part in parts) > 0
    except UnicodeError:
        return False


@contextmanager
def open_delimited(source: InputFile, required: Sequence[str]) -> Iterator[Sheet]:
    """Open a text file, with the delimiter that gives the likeliest header."""
    # The default of 128 KB would end the search for the header at one long comment.
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_ROW))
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
            names, above = find_header(source, samples[delimiter], required)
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
        # Rows of the usual width are the quickest, and some programs end each with a delimiter.
        usual = mode([len(row) for row in samples[delimiter][above:] if row] or [len(names)])
        parser = _Parser(source, delimiter, len(names), above)
        yield Sheet(names, lambda places: parser.batches(rest.read(), text, usual, places))


def _reader(lines: Iterator[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _first_rows(block: str, delimiter: str) -> Sequence[list[str]]:
    rows: list[list[str]] = []
    # With the wrong delimiter, a quote may never close.
    with suppress(csv.Error):
        rows.extend(islice(_reader(io.StringIO(block), delimiter), SEARCHED_ROWS))
    return rows


class _Parser:
    """Reads the rows below a header of `width` names, which is row number `row`."""

    def __init__(self, source: InputFile, delimiter: str, width: int, row: int) -> None:
        self._source, self._delimiter, self._width, self._row = source, delimiter, width, row
        self._short: list[int] = []
        self._short_total = 0

    def batches(
        self, start: str, text: Text, usual: int, places: Sequence[int]
    ) -> Iterator[TextBatch]:
        for block in self._closed_blocks(start, text):
            table, others = self._parse(block, usual, places)
            numbers = np.arange(self._row + 1, self._row + 1 + len(table) + len(others))
            self._row += len(numbers)
            parts = [self._checked(block, usual, table, np.delete(numbers, list(others)), places)]
            # Arrow takes one number of cells at a time.
            by_cells = defaultdict(list)
            for at, row in others.items():
                by_cells[row.actual_columns].append(at)
            for cells, rows in by_cells.items():
                lines = "".join(f"{others[at].text}\n" for at in rows)
                table, _ = self._parse(lines, cells, places)
                parts.append(self._checked(lines, cells, table, numbers[rows], places))
            table = pa.concat_tables(parts).sort_by("row") if others else parts[0]
            for batch in table.combine_chunks().to_batches():
                yield TextBatch(batch.columns[:-1], batch["row"].to_numpy())
        if self._short and not self._source.options.private:
            self._source.note(
                f"there are fewer cells than in the header in "
                f"{name_rows(self._short, self._short_total)}. The last ones were read as empty: "
                "check that no value has moved into the wrong column."
            )

    def _closed_blocks(self, block: str, text: Text) -> Iterator[str]:
        """Blocks of whole rows. Arrow would let a stray quote swallow the rows up to the next."""
        mark = self._delimiter
        short = rf'(?> *"(?:[^"\n]|"")*+"[^\n{mark}]*|(?! *")[^\n{mark}]*)'
        long = rf'(?> *"(?:[^"]|"")*+"(?=[\n{mark}])|{short})'
        # A row may span lines only if its quotes close properly. Under privacy, where no warning
        # could tell of the rows that it takes along, it must also have the header's width.
        more = f"{{{self._width - 1}}}" if self._source.options.private else "*+"
        row = re.compile(
            rf"{short}(?:[{mark}]{short})*+\n"
            rf'|{long}(?:[{mark}]{long}){more}(?:[{mark}](?:"")? *)*+\n'
        )
        while block := block or text.block(BLOCK_CHARACTERS):
            if '"' not in block or _has_simple_quotes(block, mark):
                yield block
                block = ""
                continue
            rows, at, end = [], 0, len(block)
            block += text.block(_LONGEST_ROW)
            while at < end:
                if match := row.match(block, at, at + _LONGEST_ROW):
                    rows.append(match[0])
                    at = match.end()
                elif self._source.options.private:  # Too many cells make a row of missing values.
                    rows.append(f"{mark * self._width}broken\n")
                    at = block.index("\n", at) + 1
                else:
                    raise InputError(
                        f'{self._source.path}, row {self._row + len(rows) + 1}: a quote (") opens '
                        "a cell and does not close it. Close it or delete it."
                    )
            # Arrow sees no quotes in `a, "b"`.
            yield re.sub(rf'(?<![^\n{mark}]) *("(?:[^"]|"")*+")', r"\1", "".join(rows))
            block = block[at:]

    def _parse(
        self, lines: str, cells: int, places: Sequence[int]
    ) -> tuple[pa.Table, dict[int, Any]]:
        """The rows with so many cells, at `places` and beyond the header. The others by place."""
        others = {}

        def set_aside(row: Any) -> str:
            others[row.number - 2] = row
            return "skip"

        wanted = [str(place) for place in sorted({*places, *range(self._width, cells)})]
        # The empty line keeps Arrow from taking the start of a row for a byte order mark.
        content = b"\n" + lines.encode()
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(cells))),
                use_threads=False,
                block_size=len(content) + 1,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                ignore_empty_lines=False,
                newlines_in_values=True,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(wanted, pa.string()),
                include_columns=wanted,
                include_missing_columns=True,
                check_utf8=False,
            ),
        )
        return table[1:], others

    def _checked(
        self, lines: str, cells: int, table: pa.Table, numbers: Table, places: Sequence[int]
    ) -> pa.Table:
        """The rows that are not empty, with the columns at `places` and then their numbers."""
        columns = [each.fill_null("") if each.null_count else each for each in table.columns]
        filled = _filled(columns, len(table))
        if not filled.all():  # They may have values in a column that is not read.
            filled = _filled(self._parse(lines, cells, range(cells))[0].columns, len(table))
        columns, beyond = columns[: len(places)], columns[len(places) :]
        if (too_long := _filled(beyond, len(table))).any():
            if not self._source.options.private:
                raise InputError(
                    f"{self._source.path}, row {numbers[too_long][0]} has {cells} cells, but the "
                    f"header has {self._width}. Put quotes around values that hold a "
                    f"{self._delimiter!r}, and give every column a name."
                )
            columns = [pc.if_else(too_long, "", column) for column in columns]
        if cells < self._width:
            self._short_total += int(filled.sum())
            self._short = sorted([*self._short, *numbers[filled][:5].tolist()])[:5]
        table = pa.table([*columns, numbers], names=[*map(str, places), "row"])
        return table if filled.all() else table.filter(filled)


def _has_simple_quotes(block: str, delimiter: str) -> bool:
    """Whether each pair of quotes is on one line, and opens a cell or follows another pair."""
    start = 0
    while start < len(block):  # In pieces, which stay in the cache.
        end = block.find("\n", start + 200_000) + 1 or len(block)
        content = np.frombuffer(block[start:end].encode(), np.uint8)
        quotes, ends = (np.flatnonzero(content == ord(mark)) for mark in '"\n')
        # Before the first byte comes the last, which ends a line.
        before_opening = content[quotes[::2] - 1].tobytes()
        misplaced = before_opening.translate(None, f'{delimiter}\n"'.encode())
        if misplaced or (np.searchsorted(quotes, ends) & 1).any():
            return False
        start = end
    return True


def _filled(columns: Sequence[pa.ChunkedArray], rows: int) -> NDArray[np.bool_]:
    """The rows in which some cell holds more than spaces."""
    filled = np.zeros(rows, dtype=bool)
    for column in columns:
        if not filled.all():
            filled |= ~pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)).to_numpy()
    return filled
