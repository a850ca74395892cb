"""Under privacy, no row decides how another is read, or whether the reading fails."""

import numpy as np
import pandas as pd
import pytest

from fl_fair import InputError
from fl_fair.tables.formats import delimited
from fl_fair.tables.periods import Periods
from fl_fair.tables.reader import read_table
from fl_fair.tables.source import ReadOptions

pytestmark = pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")
NAMES = ["sex", "pay", "day"]
CELLS = [
    *(b"F", b"M", b"45.000", b"0.5", b'"1.250,50"', b'"1,250"', b"1 000", b"5%", b"1e99999999999"),
    *(b"abc", b"", b"NA", b"Total", b"03/04/2024", b"13/04/2024", b"04/13/2024", b"2024-05-06"),
    *(b"0000-01-01", b"24-03-04", b"\xff\xfe", b"\0" * 600, b' "a, b"'),
    *(b'"a"b', b"sex", b"pay", b"day", b"a;sex;pay;day;b;c", b"SPSS PORT FILE", b"1,2", b"\x1a"),
]


def rows_of(path, content, **options):
    path.write_bytes(content)
    table = read_table(path, required=NAMES, options=ReadOptions(private=True, **options))
    codes, texts = table.cells("sex")
    periods = Periods("day", None)
    places = periods.read(table)
    months = periods.settled(path)
    pay = table.numbers("pay").astype(str)
    return list(zip([texts[c] for c in codes], pay, map(months.get, places.codes), strict=True))


@pytest.mark.parametrize("options", [{}, {"decimal": ","}, {"encoding": "utf-8"}])
def test_a_file_reads_as_its_rows_do_alone(tmp_path, monkeypatch, options):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 100)
    random, path, header = np.random.default_rng(0), tmp_path / "rows.csv", b"sex,pay,day\n"
    lines = [b",".join(CELLS[at] for at in random.integers(len(CELLS), size=3)) for _ in range(40)]
    lines += [b"F,%s,%s" % (cell, cell) for cell in CELLS]
    lines += [b"pay,sex,day", b"sex,pay,day,more", b'M,"1', b"M", b"Total,1,"]
    lines.append(b'"a\nF,1,2024-01\nb",1,2024-02')
    alone = [rows_of(path, header + line + b"\n", **options) for line in lines]
    assert {len(rows) for rows in alone} <= {0, 1}
    assert rows_of(path, header, **options) == []
    for _ in range(12):
        chosen = random.permutation(len(lines))[: random.integers(2, len(lines))]
        content = header + b"".join(lines[at] + b"\n" for at in chosen)
        assert rows_of(path, content, **options) == [row for at in chosen for row in alone[at]]


def test_what_is_clear_by_itself_is_still_read(tmp_path):
    content = b"Report\n\nsex;pay;day\nF;0,5;2024-03-31\nM;1.250,50;Mar 2024\nF;45.000;13/04/2024\n"
    assert rows_of(tmp_path / "rows.csv", content) == [
        ("F", "0.5", "2024-03"),
        ("M", "1250.5", "2024-03"),
        ("F", "nan", None),
    ]
    assert rows_of(tmp_path / "rows.csv", content, decimal=",")[2][1] == "45000.0"


def test_a_refusal_depends_only_on_the_header_and_the_format(tmp_path):
    with pytest.raises(InputError, match="2 columns called 'pay'"):
        rows_of(tmp_path / "rows.csv", b"sex,pay,day,pay\nF,1,2024,1\n")
    lines = pd.DataFrame([["F", 1, "2024"]], columns=NAMES).to_json(orient="records", lines=True)
    with pytest.raises(InputError, match="JSON Lines"):
        rows_of(tmp_path / "rows.jsonl", lines.encode())
