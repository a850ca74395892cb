import gzip
import io
import warnings
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

from fl_fair import FlFairWarning, InputError
from fl_fair.tables.formats import delimited
from fl_fair.tables.reader import read_chunks, read_table
from fl_fair.tables.source import CellError, ReadOptions

CLEAN = "site,sex,score\nZürich,F,0.25\n007,M,1.5\nNA,F,-3\n"
ROWS = [["site", "sex", "score"], ["Zürich", "F", 0.25], ["007", "M", 1.5], ["NA", "F", -3]]


@pytest.fixture
def read(tmp_path):
    def read(content, required=("site", "sex"), **options):
        path = tmp_path / "rows.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, required=required, options=ReadOptions(**options))

    return read


def values(table, column):
    codes, names = table.categories(column)
    return [names[code] if code >= 0 else None for code in codes]


def assert_clean(table):
    assert values(table, "site") == ["Zürich", "007", "NA"]
    assert values(table, "sex") == ["F", "M", "F"]
    assert table.numbers("score").tolist() == [0.25, 1.5, -3]


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return saved(book)


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "titles": "Audit by site, 2024, draft, internal\nsex\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",M,", ', "M",'),
    "spaces before a first quote": CLEAN.replace("\n007,", '\n "007",'),
    "delimiters after the header only": CLEAN.replace("score\n", "score,,\n"),
    "header case": CLEAN.replace("site,sex,score", "SITE, Sex,Score "),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "unnamed index": pd.DataFrame(ROWS[1:], columns=ROWS[0]).to_csv(),
    "Parquet": pd.DataFrame(ROWS[1:], columns=ROWS[0], index=[5, 9, 2]).to_parquet(),
    "xlsx": workbook(notes=[["About sex and site"]], data=[["Title"], [], *ROWS, [None]]),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, form):
    table = read(SAVED_AS[form])
    assert_clean(table)
    assert [name.lower() for name in table.columns] == ["site", "sex", "score"]


def test_windows_1252_is_asked_about_and_the_answer_spares_a_file_in_utf_8(read):
    with pytest.raises(InputError, match="--encoding cp1252"):
        read(CLEAN.encode("cp1252"))
    for encoding in ("cp1252", "utf-8", "utf-8-sig", "utf-16"):
        assert_clean(read(CLEAN.encode(encoding), encoding="cp1252"))
    assert_clean(read(CLEAN.encode("cp1252"), private=True))


def test_another_encoding_can_be_named(read):
    assert values(read("site,sex\nŁódź,F\n".encode("cp1250"), encoding="cp1250"), "site") == [
        "Łódź"
    ]


def test_a_file_without_a_header_takes_given_names(read):
    table = read(CLEAN.split("\n", 1)[1], header=("site", "sex", "score"))
    assert_clean(table)
    assert table.row_numbers.tolist() == [1, 2, 3]


def test_row_numbers_are_those_of_a_spreadsheet(read):
    table = read('Title\nsite,sex,note\na,F,"two\nlines"\n\n,,only a note\nb,M,\n')
    assert table.row_numbers.tolist() == [3, 5, 6]
    assert values(table, "site") == ["a", None, "b"]


def test_a_row_with_values_only_in_unread_columns_is_kept(tmp_path):
    (path := tmp_path / "rows.csv").write_text("site,sex,note\na,F,\n,,x\n,,\nb,M,\n")
    assert read_table(path, required=["sex"], columns=[]).row_numbers.tolist() == [2, 3, 5]


def test_a_decimal_mark_seen_early_holds_for_later_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 60)
    (path := tmp_path / "rows.csv").write_text(
        "a;x\n" + "a;1\n" * 150 + "a;0,5\n" + "a;1,234\n" * 50
    )
    chunks = [chunk.numbers("x") for chunk in read_chunks(path, required=["x"])]
    assert len(chunks) > 5
    assert chunks[-1][-1] == 1.234


def test_short_rows_and_repeated_headers_are_announced(read):
    with pytest.warns(FlFairWarning, match=r"fewer cells.*row 5"):
        assert np.isnan(read(CLEAN + "a,F\n").numbers("score")[-1])
    with pytest.warns(FlFairWarning, match="repeated, in row 5"):
        assert len(read(CLEAN + "\ufeff" + CLEAN)) == 6


def test_a_row_of_totals_is_refused_until_the_user_decides(read):
    content = CLEAN + "Total,,-1.25\nSource: us,,\n"
    with pytest.raises(InputError, match=r"row 5 .*totals.*--skip-footer 2"):
        read(content)
    with pytest.warns(FlFairWarning, match="footer, rows 5, 6"):
        assert_clean(read(content, skip_footer=2))
    assert len(read(content, skip_footer=0)) == 5
    assert len(read("site,sex\naverage,F\ngood,M\naverage,M\n")) == 3


LONG = "site,sex\n" + "".join(f"{row},F\n" for row in range(5000))
BAD = {
    "is empty": b" \n\n",
    "header, but no rows": "site,sex\n,\n",
    "row 3 .*3 cells.*header.* 2": "site,sex\na,F\nb, c,M\n",
    "row 2: a quote": 'site,sex\na,"F\nb,M\nc,F\n',
    "row 3: a quote": 'site,sex\na,F\na,"F\nb,M\nc,"F\nd,M\n',
    "damaged or cut short": gzip.compress(LONG.encode())[:-200],
    "is damaged or": SAVED_AS["Parquet"][:-30],
    "or cut short. Copy": SAVED_AS["xlsx"][:-30],
    "cut short.*--encoding": CLEAN.encode("utf-16")[:-1],
    "zero bytes": b"SQLite format 3\0\x10\0\1\1",
    "not text in utf-8": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)),
    "any other format as CSV": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(16),  # an xls file
    "2 columns called 'sex'": "site,sex,sex\na,F,M\n",
    "no column 'sex'.*mean 'sexe'": "site,sexe\na,F\n",
    "on 2 sheets: 'north', 'south'": workbook(north=ROWS, south=ROWS),
    "holds list": pd.DataFrame({"site": [[1]], "sex": ["F"]}).to_parquet(),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_refused_with_its_cause(read, message):
    with pytest.raises(InputError, match=message):
        read(BAD[message])


def test_a_missing_file_and_a_folder_are_told_apart(tmp_path):
    with pytest.raises(FileNotFoundError, match="no file"):
        read_table(tmp_path / "none.csv", required=["a"])
    with pytest.raises(InputError, match="folder"):
        read_table(tmp_path, required=["a"])


def test_a_duplicated_header_matters_only_where_it_is_needed(read):
    table = read("site,sex,x,x,Sex\na,F,1,2,other\n")
    assert (values(table, "sex"), values(table, "Sex")) == (["F"], ["other"])
    with pytest.raises(InputError, match="2 columns called 'x'"):
        table.numbers("x")


def test_the_first_row_of_a_file_without_a_header_stays_at_the_client(read):
    with pytest.raises(CellError, match="Meier") as caught:
        read("Meier,F,63\nHuber,M,50\n")
    assert "Meier" not in caught.value.without_values


def test_a_sheet_can_be_named(read):
    content = workbook(north=ROWS[:2], South=ROWS)
    assert_clean(read(content, sheet="south"))
    with pytest.raises(InputError, match=r"no sheet 'east'.*'north', 'South'"):
        read(content, sheet="east")


def test_a_sheet_that_nearly_fits_is_not_passed_over_silently(read):
    content = workbook(north=ROWS, south=[["site", "gender", "score"], ["a", "F", 1]])
    with pytest.warns(FlFairWarning, match=r"only .*'north'.*'south' lacks"):
        assert_clean(read(content, required=ROWS[0]))


def test_typed_cells_read_as_their_author_sees_them(read):
    book = openpyxl.Workbook()
    for row in (["site", "sex", "x"], [7, True, 1.234], [7.0, "#N/A", 2.5]):
        book.active.append(row)
    book.active["A2"].number_format = "000"
    table = read(saved(book), decimal=",")
    assert (values(table, "site"), values(table, "sex")) == (["007", "7"], ["TRUE", None])
    assert table.numbers("x").tolist() == [1.234, 2.5]


def test_parquet_nulls_and_nans_are_missing(read):
    frame = pd.DataFrame({"site": pd.Categorical(["a", None]), "sex": np.float32([1, np.nan])})
    with warnings.catch_warnings(action="error"):
        table = read(frame.to_parquet())
    assert (values(table, "site"), values(table, "sex")) == (["a", None], ["1", None])


@pytest.mark.parametrize("as_workbook", [False, True])
def test_data_above_the_header_is_not_lost_silently(read, as_workbook):
    rows = [["Report of May"], *ROWS[1:3], ROWS[0], ROWS[3]]
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    with pytest.raises(InputError, match=r"header in row 4, but row 2 "):
        read(workbook(rows=rows) if as_workbook else text)


def test_a_second_header_in_another_order_is_refused(read):
    with pytest.raises(InputError, match=r"row 5 .*header.*another order"):
        read(CLEAN + "sex,site,score\nF,Bern,1\n")


def test_a_row_that_equals_a_header_of_numbers_is_data(read):
    table = read("0,1\n1,1\n0,1\n1,0\n", required=("0", "1"))
    assert table.numbers("0").tolist() == [1, 0, 1]


def test_a_decimal_option_that_the_column_contradicts_is_refused(read):
    text = "site,sex,score\na,F,1.234\nb,M,{}\n"
    assert read(text.format(7), decimal=",").numbers("score").tolist() == [1234, 7]
    with pytest.raises(CellError, match=r"row 2.*'1\.234'.*contradict --decimal ','"):
        read(text.format(1.25), decimal=",").numbers("score")


@pytest.mark.parametrize("name", ["İl", "ΝΟΜΟΣ"])
def test_a_repeated_header_is_found_in_any_script(read, name):
    with pytest.warns(FlFairWarning, match="repeated, in row 3"):
        assert len(read(f"{name},site,sex\n1,a,F\n" * 2)) == 2


@pytest.mark.parametrize(
    ("stored", "texts"),
    [
        ([12345678901.0, -0.0, 0.25, np.inf], ["12345678901", "0", "0.25", "inf"]),
        (np.float16([1, 0.5]), ["1", "0.5"]),
        ([Decimal(0), Decimal(10), Decimal("1e-18"), None], ["0", "10", "1E-18", None]),
    ],
)
def test_parquet_spells_a_whole_number_as_an_integer(read, stored, texts):
    frame = pd.DataFrame({"site": stored, "sex": "F"})
    assert values(read(frame.to_parquet()), "site") == texts
