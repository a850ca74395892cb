"""`apply` and `predict` give the same for a file in many pieces as for one in a single piece."""

import numpy as np
import pandas as pd
import pytest

import fl_fair as ff
from fl_fair.tables import reader
from fl_fair.tables.formats import delimited, parquet
from tests.cli.predictions import command

ROWS = 300
APPLY = "apply {}/rule.json new --score score --sensitive sex --client-column bank --keep id"
PREDICT = "predict {}/run new --client-column bank --keep id"


def people(rows=ROWS):
    rng = np.random.default_rng(rows)
    sex = rng.choice(["Female", "Male"], rows)
    score = rng.normal(np.where(sex == "Male", 550, 450), 100).round(1)
    return pd.DataFrame(
        {
            "id": [f"{row:05}" for row in range(rows)],
            "score": score,
            "since": [f"20{10 + row % 9}-0{1 + row % 7}-0{1 + row % 5}" for row in range(rows)],
            "job": rng.choice(["cook", "nurse"], rows),
            "sex": sex,
            "bank": np.resize(["east", "west"], rows),
            "y": (score + rng.normal(0, 50, rows) > 500).astype(int),
        }
    )


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("fitted"), people(1500)
    fair = ff.BudgetClassifier(bins=4, deterministic=False, confidence=None)
    fair.fit(rows.score, rows.y, sensitive_features=rows.sex, clients=rows.bank)
    fair.save(folder / "rule.json")
    options = "model=logistic training.learning_rate=0.05 rounds=2 evaluate_on=all "
    options += "postprocess=budget postprocess.bins=4 postprocess.deterministic=false "
    roles = {"label": "y", "sensitive": "sex", "client": "bank", "output_dir": folder / "run"}
    ff.run(*options.split(), "bound.confidence=null", data=rows.drop(columns="id"), **roles)
    return folder


@pytest.fixture
def both_ways(fitted, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, rows, form="csv"):
        getattr(rows, f"to_{form}")("new", index=False)
        whole = command(capsys, line.format(fitted))
        with monkeypatch.context() as patch:
            patch.setattr(reader, "PIECE_ROWS", 64)
            patch.setattr(delimited, "BLOCK_CHARACTERS", 6000)
            patch.setattr(parquet, "BATCH_ROWS", 50)
            pieces = command(capsys, line.format(fitted))
        assert (pieces.status, pieces.err) == (whole.status, whole.err)
        assert len(pieces.out.splitlines()) == (0 if whole.status else ROWS + 1)
        assert pieces.out == whole.out
        return pieces

    return run


def changed(column, last, others=None):
    """Rows whose last cells in one column are others than those before them."""
    rows = people().astype({column: object})
    if others is not None:
        rows[column] = others
    rows.loc[ROWS - len(last) :, column] = last
    return rows


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize("line", [APPLY, PREDICT])
def test_lots_and_copied_cells(both_ways, line, form):
    cells = [row.split(",") for row in both_ways(line, people(), form).out.splitlines()[1:]]
    assert [row[1] for row in cells] == people().id.tolist()
    assert sum(0 < float(row[-1]) < 1 for row in cells) > 20


def test_the_lots_are_those_of_python(both_ways, fitted):
    rows, rule = people(), ff.BudgetClassifier.load(fitted / "rule.json")
    expected = rule.predict(rows.score, sensitive_features=rows.sex, clients=rows.bank)
    lines = both_ways(APPLY, rows).out.splitlines()[1:]
    assert [int(line.split(",")[2]) for line in lines] == expected.tolist()


@pytest.mark.parametrize("line", [APPLY, PREDICT])
def test_the_last_row_settles_the_decimal_mark(both_ways, line):
    written = both_ways(line, changed("score", ["480,5"], "512,125")).out
    plain = both_ways(line, changed("score", ["480.5"], "512.125")).out
    assert written == plain


def test_the_last_row_settles_the_order_of_dates(both_ways):
    written = both_ways(PREDICT, changed("since", ["03/31/2015"], "01/09/2012"))
    assert written == both_ways(PREDICT, changed("since", ["2015-03-31"], "2012-01-09"))


def test_a_piece_is_not_judged_by_itself(both_ways):
    assert both_ways(APPLY, changed("score", np.linspace(0, 1, 100))).status == 0
    assert both_ways(PREDICT, changed("job", ["cook", "nurse"], "poet")).status == 0


@pytest.mark.parametrize(
    ("line", "rows", "message"),
    [
        (APPLY, changed("score", [""] * 100), "rows 202, 203, 204, 205, 206 and 95 more"),
        (APPLY, changed("score", ["high"]), "row 301"),
        (APPLY, changed("score", np.linspace(0, 1, 151)), "another scale"),
        (
            APPLY,
            changed("bank", ["north"] * 99 + ["south"]),
            "100 of 300 rows: 'north' and 'south'",
        ),
        (f"{APPLY} --unknown average", changed("sex", ["X"] * 100), "100 of 300 rows"),
        (PREDICT, changed("job", ["poet"] * 100), "100 in 'job'"),
        (PREDICT, changed("job", ["poet"], "poet"), "No row has a value in 'job'"),
        (PREDICT, changed("job", ["COOK"]), "read 'COOK' and 'cook' as"),
        (PREDICT, changed("score", [""] * 100), "100 in 'score'"),
        (PREDICT, changed("since", ["03/31/2015", "31/03/2015"]), "in another in others"),
        (PREDICT, changed("since", ["31-Mar-70"], "2024-01-01"), "century is not clear"),
    ],
)
def test_messages_are_about_the_whole_file(both_ways, line, rows, message):
    assert both_ways(line, rows).err.count(message) == 1


@pytest.mark.parametrize("line", [APPLY, PREDICT])
def test_an_error_in_the_last_row_leaves_the_old_output(both_ways, tmp_path, line):
    (tmp_path / "out.csv").write_text("old")
    assert both_ways(f"{line} -o out.csv --overwrite", changed("sex", ["X"])).status == 2
    assert (tmp_path / "out.csv").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "out.csv"]
