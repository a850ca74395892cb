import gzip
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fl_fair import FlFairWarning, InputError
from fl_fair.counts.files.counts_file import is_counts_file
from fl_fair.data.datasets.acs_income import AcsIncome
from fl_fair.tables.formats import records
from fl_fair.tables.paths import refuse_copies, site_files
from fl_fair.tables.reader import read_table

CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def texts(path, required=("sex",), columns=None):
    table = read_table(path, required=required, columns=columns)
    cells = [table.cells(name) for name in table.columns]
    return {
        name: [distinct[code] for code in codes]
        for name, (codes, distinct) in zip(table.columns, cells, strict=True)
    }


def written(content, name="rows"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


@pytest.mark.parametrize(
    "name", ["loans.arff", "loans.jsonl", "loans.dta", "loans.parquet", "same-column-twice.csv"]
)
def test_each_format_gives_the_rows_of_the_csv(name):
    expected = pd.read_csv(CASES / "loans.csv", dtype=str).to_dict("list")
    assert texts(CASES / name) == expected
    if (CASES / name).is_file():
        assert texts(written(gzip.compress((CASES / name).read_bytes()))) == expected


@pytest.mark.parametrize("version", [114, 118])
def test_stata_gives_labels_where_values_have_them(version, monkeypatch):
    monkeypatch.setattr(records, "BATCH_ROWS", 2)
    frame = pd.DataFrame({"sex": [1, 2, 9, np.nan, 2], "p": np.float32([0.3, 1, np.nan, 0, 2])})
    labels = {"sex": {1: "Male", 2: "Female"}}
    frame.to_stata("rows.dta", write_index=False, value_labels=labels, version=version)
    assert texts("rows.dta") == {
        "sex": ["Male", "Female", "9", "", "Female"],
        "p": ["0.3", "1", "", "0", "2"],
    }


def test_json_lines_keep_their_digits_and_rows_that_lack_keys():
    lines = '{"format":"x","extra":[1]}\n\n{"sex":"007","p":1.10}\n{"sex":true,"p":NaN}\n'
    for name in ("rows.json", "rows.jsonl"):
        path = written(lines, name)
        assert not is_counts_file(path)
    assert texts(path, columns=["p"]) == {"sex": ["", "007", "True"], "p": ["", "1.10", ""]}
    with pytest.raises(InputError, match="row 1, column 'extra'"):
        texts(path)
    with pytest.raises(InputError, match=r"row 5 .*JSON"):
        texts(written(lines + '{"sex":'))


def test_a_question_mark_is_missing_in_arff():
    head = "@RELATION r\n@attribute 'sex' {'a b',c}\n@attribute x numeric\n@data\n"
    assert texts(written(head + "'a b',1.5\n?,?\n")) == {"sex": ["a b", ""], "x": ["1.5", ""]}
    with pytest.raises(InputError, match="ARFF"):
        texts(written(head + "c\n"))
    assert texts(written(head.replace("a b", "a,b") + "'a,b',1\n"))["sex"] == ["a,b"]
    with pytest.raises(InputError, match="row 2 has more values"):
        texts(written(head + "c,1\n% a note, no row\nc,0,5\n"))


@pytest.mark.parametrize("kept", [30, -200])
def test_a_stata_file_that_is_cut_short_is_refused(kept):
    with pytest.raises(InputError, match="damaged"):
        texts(written((CASES / "loans.dta").read_bytes()[:kept]))


def test_the_census_keeps_2020_at_another_address(tmp_path):
    pytest.importorskip("folktables")
    unused = {"sensitive": "SEX", "use_sensitive": False, "exclude": [], "min_count": 1}
    for year, folder in ((2020, "experimental/2020/data/pums"), (2021, "data/pums/2021")):
        source = AcsIncome(path=str(tmp_path), year=year, states="CA", **unused)
        with pytest.raises(InputError, match=f"/acs/{folder}/1-Year/csv_pca.zip"):
            source.read(source.roles(), seed=0)


def test_partitions_become_a_column_and_the_folder_is_one_site():
    table = pa.table({"site": ["007", "a/b", None], "sex": ["F", "M", "X"]})
    pq.write_to_dataset(table, "rows", partition_cols=["site"])
    read = texts("rows")
    assert dict(zip(read["sex"], read["site"], strict=True)) == {"F": "007", "M": "a/b", "X": ""}
    assert site_files("rows") == {"rows": Path("rows")}
    with pytest.raises(InputError, match="given twice"):
        refuse_copies([Path("rows"), Path(shutil.copytree("rows", "copy"))])
    Path("rows/_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta Lake"):
        texts("rows")


def test_parts_are_one_site_and_named_files_are_several():
    shutil.copytree(CASES / "loans.parquet", "sites/east.parquet")
    assert list(site_files("sites/east.parquet")) == ["east"]
    with pytest.warns(FlFairWarning, match="parts of one table"):
        assert len(site_files("sites/east.parquet/*.parquet")) == 2
    for name in ("north", "south"):
        pq.write_table(pa.table({"sex": [name]}), f"sites/{name}.parquet")
    assert list(site_files("sites/*")) == ["east", "north", "south"]
    Path("sites/_SUCCESS").touch()
    assert list(site_files("sites")) == ["east", "north", "south"]
    shutil.copy("sites/north.parquet", "sites/east.parquet/part-00002.parquet")
    with pytest.raises(InputError, match="not parts of one table"):
        texts("sites/east.parquet")


def test_copies_of_a_column_must_agree_in_every_row():
    for last, content in (("F", None), ("M", "not identical")):
        table = pa.table([["F", "F"], ["F", last]], names=["sex", "sex"])
        pq.write_table(table, "rows.parquet")
        for path in ("rows.parquet", written(f"sex,sex\nF,F\nF,{last}\n")):
            if content is None:
                assert texts(path) == {"sex": ["F", "F"]}
            else:
                with pytest.raises(InputError, match=content):
                    texts(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(b"RDX3\nX\n\0\0\0\3", mtime=0), "Save a table .* as CSV"),
        (b"$FL2@(#) IBM SPSS STATISTICS\0", "Save a table .* as CSV"),
        (pickle.dumps({"sex": ["F"]}), "Save a table .* as CSV"),
        ('[{"sex": "F"}]', "has no column 'sex'"),
        ('// exported\n{"sex": "F"}\n', "row 1 .*JSON.*comment"),
        ("39, Private, Male\n50, Private, Female\n", "no header.*data.header"),
    ],
)
def test_other_files_are_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        texts(written(content))


def test_a_header_with_other_names_is_still_a_header():
    with pytest.raises(InputError, match="Its columns are 'gender'"):
        texts(written("gender,age,2024\nF,3,1\nM,4,1\n"))


def test_a_formula_without_a_value_and_a_strict_workbook_are_named():
    book = openpyxl.Workbook()
    for row in (["sex", "p"], ["F", None], ["M", "=1+1"]):
        book.active.append(row)
    book.active["B2"].number_format = "0.00"
    book.save("rows.xlsx")
    with pytest.raises(InputError, match=r"row 3 .*'p'.*formula"):
        texts("rows.xlsx", required=["sex", "p"])
    with pytest.warns(FlFairWarning, match="formula without a saved value"):
        assert texts("rows.xlsx") == {"sex": ["F", "M"], "p": ["", ""]}
    usual = b"schemas.openxmlformats.org/spreadsheetml/2006"
    with zipfile.ZipFile("rows.xlsx") as old, zipfile.ZipFile("strict.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(usual, b"purl.oclc.org/ooxml/spreadsheetml"))
    with pytest.raises(InputError, match="Strict Open XML"):
        texts("strict.xlsx")
