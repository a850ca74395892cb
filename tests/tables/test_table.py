from contextlib import nullcontext

import numpy as np
import pytest

from fl_fair import FlFairWarning
from fl_fair.tables.reader import read_table
from fl_fair.tables.source import CellError, ReadOptions
from fl_fair.tables.spelling import merge_key, unify


@pytest.fixture
def column(tmp_path):
    """A table whose column x holds the given cells."""

    def column(*cells, delimiter="\t", beside="a", **options):
        path = tmp_path / "rows.csv"
        lines = [f"y{delimiter}x", *(f"{beside}{delimiter}{cell}" for cell in cells)]
        path.write_text("\n".join(lines), encoding="utf-8")
        return read_table(path, required=["x"], options=ReadOptions(**options))

    return column


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1", "-2.5", ".5", "1e-3", "+4", "5."], [1, -2.5, 0.5, 0.001, 4, 5]),
        (["1,234", "0,5", "1,5E+02"], [1.234, 0.5, 150]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1.234", "2.000,5"], [1234, 2000.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1.234", "2"], [1.234, 2]),
        (["0,123"], [0.123]),
        (["1 234,567", "12'345,678", "1.234,567", "1,234"], [1234.567, 12345.678, 1234.567, 1.234]),
        (["1 234,567"], [1234.567]),
        (["1’234.567", "1,234"], [1234.567, 1234]),
        (["1\u202f234,5", "1'000", "−3", " 7 ", "$5", "０．５"], [1234.5, 1000, -3, 7, 5, 0.5]),
        (["57.3%", "5 %"], [0.573, 0.05]),
        (["", "NA", "?", "nan", "#DIV/0!", "1"], [np.nan] * 5 + [1]),
    ],
)
def test_numbers(column, cells, numbers):
    table = column(*cells)
    assert table.is_numeric("x")
    np.testing.assert_array_equal(table.numbers(" X"), numbers)


@pytest.mark.parametrize(
    ("cells", "delimiter"), [(["7", "1,234"], "\t"), (["7", "1.234"], ";"), (["7", "1,234"], ";")]
)
def test_a_number_that_reads_in_two_ways_is_never_guessed(column, cells, delimiter):
    with pytest.raises(CellError, match=r"row 3.*fraction or a thousand.*--decimal"):
        column(*cells, delimiter=delimiter).numbers("x")
    written = cells[1][1]
    for mark in ".,":
        expected = 1.234 if mark == written else 1234
        assert column(*cells, delimiter=delimiter, decimal=mark).numbers("x")[1] == expected
        settled = column(*cells, delimiter=delimiter, beside=f"0{mark}5")
        with nullcontext() if mark == written else pytest.warns(FlFairWarning, match="thousands"):
            assert settled.numbers("x")[1] == expected


@pytest.mark.parametrize("cell", ["about 12", "1e999", "1,2,3", "12-3", "0x12", "1,234 567"])
def test_what_is_no_number_is_quoted_only_to_the_files_owner(column, cell):
    with pytest.raises(CellError, match=f"row 3, column 'x': '{cell}'") as caught:
        column("5", cell).numbers("x")
    assert cell not in caught.value.without_values
    assert "'x'" in caught.value.without_values


def test_a_marker_of_the_users_is_missing_everywhere(column):
    table = column("-999.0", "3", missing=("-999",))
    np.testing.assert_array_equal(table.numbers("x"), [np.nan, 3])
    assert table.categories("x")[0].tolist() == [-1, 0]


def test_names_that_only_look_missing_or_alike_stay(column):
    table = column("NA", "None", "007", "7", "1.1", "1.10", "1", "yes", " ")
    codes, names = table.categories("x")
    assert names == ("1", "1.1", "1.10", "007", "7", "NA", "None", "yes")
    assert codes.tolist() == [5, 6, 3, 4, 1, 2, 0, 7, -1]
    assert not table.is_numeric("x")


def test_merged_spellings_are_announced_and_can_be_kept_apart(column):
    cells = "female", "Female ", "FEMALE", "Male"
    with pytest.warns(FlFairWarning, match="'FEMALE' and 'Female ' and 'female' as 'Female'"):
        codes, names = column(*cells).categories("x")
    assert (codes.tolist(), names) == ([0, 0, 0, 1], ("Female", "Male"))
    assert set(column(*cells, merge_spellings=False).categories("x")[1]) == set(cells)


def test_labels(column):
    cells = "yes", "TRUE", "1.0", "1", "1.000e+00", "No", "0,0", "false", "NA", "?"
    with pytest.warns(FlFairWarning, match="as '1'"):
        codes, names = column(*cells).categories("x", label=True)
    assert (codes.tolist(), names) == ([1] * 5 + [0] * 3 + [-1] * 2, ("0", "1"))


@pytest.mark.parametrize(
    "same",
    [
        ("St Mary's", "st  mary’s", "St\u00a0Mary's\u200b"),
        ("Zürich", "Zu\u0308rich"),
        (">50K", ">50K."),
        ("2", "2.0", "２"),
    ],
)
def test_spellings_of_one_value(same):
    assert len(set(map(merge_key, same))) == 1
    assert unify(same).names == (same[0],)


def test_taken_rows_keep_their_numbers_and_forget_the_others_values(column):
    table = column("1", "word", "3").take(np.array([True, False, True]))
    assert (table.numbers("x").tolist(), table.row_numbers.tolist()) == ([1, 3], [2, 4])
    assert table.categories("x")[1] == ("1", "3")


@pytest.mark.parametrize("marker", ["BİLİNMİYOR", "ΑΓΝΩΣΤΟΣ", "…"])
def test_a_missing_marker_is_found_in_any_script(column, marker):
    np.testing.assert_array_equal(column("1", marker, missing=(marker,)).numbers("x"), [1, np.nan])
