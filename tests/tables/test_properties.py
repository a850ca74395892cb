"""A table reads back the same however it is written."""

import csv
import gzip
import io
import json
from unittest.mock import patch

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fl_fair.tables.formats import FORMATS, delimited, format_of
from fl_fair.tables.reader import read_table
from fl_fair.tables.source import CellError, ReadOptions
from fl_fair.tables.spelling import unify

seeded = settings(derandomize=True, database=None, deadline=None)

HEADER = ["site", "sex", "note"]
# A cell begins with no space, since spaces after a delimiter are passed over.
CELLS = st.text(alphabet="ab07 ,;|\t\n\"'\\é€語", max_size=6).map(lambda text: text.lstrip(" "))
# The first cell is filled, so that no row is an empty line.
ROWS = st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=20).map(
    lambda pairs: [[f"s{number}", *pair] for number, pair in enumerate(pairs)]
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("properties") / "rows"

    def read(content, required=HEADER, **options):
        path.write_bytes(content)
        return read_table(path, required=required, options=ReadOptions(**options))

    return read


def rows_of(table):
    columns = [[texts[code] for code in codes] for codes, texts in map(table.cells, table.columns)]
    return [list(row) for row in zip(*columns, strict=True)]


def as_csv(rows, **dialect):
    csv.writer(file := io.StringIO(), **dialect).writerows(rows)
    return file.getvalue()


@settings(seeded, max_examples=200)
@given(
    rows=ROWS,
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
    zipped=st.booleans(),
    block=st.integers(25, 400),
)
def test_text_in_any_dialect(read, rows, delimiter, quoting, ending, encoding, zipped, block):
    text = as_csv([HEADER, *rows], delimiter=delimiter, quoting=quoting, lineterminator="\n")
    content = text.replace("\n", ending).encode(encoding)
    with patch.object(delimited, "BLOCK_CHARACTERS", block):
        table = read(gzip.compress(content) if zipped else content)
    assert rows_of(table) == rows
    assert table.row_numbers.tolist() == list(range(2, len(rows) + 2))


def as_workbook(frame):
    book = openpyxl.Workbook()
    for row in [HEADER, *frame.to_numpy().tolist()]:
        book.active.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def as_stata(frame):
    frame.to_stata(file := io.BytesIO(), write_index=False, version=118)
    return file.getvalue()


def as_json_lines(frame):
    return "\n".join(map(json.dumps, frame.to_dict("records"))).encode()


# ARFF is left out, since it is read only with a fixed set of ASCII values.
WRITERS = {
    "CSV, TSV": lambda frame: frame.to_csv(index=False).encode(),
    "xlsx": as_workbook,
    "Parquet": pd.DataFrame.to_parquet,
    "JSON Lines": as_json_lines,
    "Stata": as_stata,
}


@pytest.mark.parametrize("name", [kind.name for kind in FORMATS if kind.name != "ARFF"])
@settings(seeded, max_examples=25)
@given(rows=ROWS)
def test_a_table_in_any_format(read, name, rows):
    content = WRITERS[name](pd.DataFrame(rows, columns=HEADER))
    assert format_of(content).name == name
    assert rows_of(read(content)) == rows


@seeded
@given(
    numbers=st.lists(st.tuples(st.integers(-(10**9), 10**9), st.integers(0, 4)), min_size=1),
    marks=st.sampled_from([".", ".,", ". ", ".'", ",", ",.", ", ", ",'"]),
    delimiter=st.sampled_from(",;\t"),
)
def test_numbers_with_either_decimal_mark(read, numbers, marks, delimiter):
    """`marks` is the decimal mark, and then any that sets thousands apart."""
    values = [digits / 10**places for digits, places in numbers]
    local = str.maketrans({".": marks[0], ",": marks[1:]})
    cells = [f"{v:,.{n}f}".translate(local) for v, (_, n) in zip(values, numbers, strict=True)]
    content = as_csv([["y", "x"], *(["a", cell] for cell in cells)], delimiter=delimiter).encode()
    assert read(content, ["x"], decimal=marks[0]).numbers("x").tolist() == values
    try:
        unaided = read(content, ["x"]).numbers("x").tolist()
    except CellError as error:
        assert "--decimal" in str(error)
    else:
        # A lone 1.234 is a fraction, unless the file has semicolons.
        assert unaided == values or (
            marks == ",." and delimiter != ";" and "," not in "".join(cells)
        )


SPELLINGS = ["yes", "Yes", "YES.", "1", "1.0", "True", "no", "0", "a b", "A  B", "A b", "2,0", "2"]


@settings(seeded, max_examples=300)
@given(sites=st.lists(st.lists(st.sampled_from(SPELLINGS))), label=st.booleans())
def test_sites_that_unify_apart_agree_with_their_pooled_rows(sites, label):
    apart = [name for site in sites for name in unify(site, label=label).names]
    pooled = [text for site in sites for text in site]
    assert unify(apart, label=label).names == unify(pooled, label=label).names
