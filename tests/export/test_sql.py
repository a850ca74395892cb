"""A rule's SQL, run in SQLite and compared with `fl-fair apply`."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.cli.predictions import command, predictions

FIT = "--label y --client site --deterministic --confidence none --unit gap --global-budget 0.03"
FIT += " --local-budget 0.1 -o rule.json"
PLAIN = "--sensitive sex --score score --threshold 0.5"
EXPORT = "export rule.json --score score -o rule.sql"
CASES = {
    "found bins": (lambda p: p, PLAIN),
    "scores on the edges": (lambda p: p.round(2), f"{PLAIN} --bins 50"),
    "a risk": (
        lambda p: 850 - (550 * p).round(-1),
        "--sensitive sex --score score --threshold 570 --score-for 0 --positive 1 --bins 55 "
        "--score-range 300 850",
    ),
    "log-odds": (lambda p: 8 * p - 4, "--sensitive sex --score score --threshold 0"),
    "bands and two columns": (lambda p: p, f"{PLAIN} --sensitive years --bands years=30,50"),
    "blind": (lambda p: p, f"{PLAIN} --group-blind --global-budget 0.25 --local-budget 0.3"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def people(seed=0, change=lambda p: p):
    frame = predictions(2500, seed)
    return frame.assign(score=change(frame.score), years=np.resize(np.arange(18, 70), len(frame)))


def succeed(capsys, line):
    outcome = command(capsys, line)
    assert outcome.status == 0, outcome.err


def fit(capsys, frame, options=PLAIN):
    frame.to_csv("rows.csv", index=False)
    succeed(capsys, f"fix rows.csv {FIT} {options}")


def selected(frame):
    with closing(sqlite3.connect(":memory:")) as database:
        frame.to_sql("people", database, index=False)
        rows = database.execute(f"SELECT {Path('rule.sql').read_text('utf-8')} FROM people")
        return [decision for (decision,) in rows]


def applied(capsys, frame, options):
    frame.to_csv("new.csv", index=False)
    succeed(capsys, f"apply rule.json new.csv --score score {options} -o decided.csv")
    return pd.read_csv("decided.csv", dtype=str).prediction.tolist()


@pytest.mark.parametrize("case", CASES)
def test_sqlite_decides_as_apply_does(capsys, case):
    change, options = CASES[case]
    fit(capsys, people(0, change), options)
    new = people(1, change)
    succeed(capsys, f"{EXPORT} --client-column site")
    expected = applied(capsys, new, "--client-column site")
    assert set(expected) == {"0", "1"}
    assert selected(new) == expected
    # As SQLite imports a CSV file, and as people type names.
    assert selected(new.assign(sex=" " + new.sex.str.upper()).astype(str)) == expected


def test_one_clients_part_names_no_other(capsys):
    fit(capsys, people().replace({"site": {"a": "alder", "b": "birch"}}))
    assert "--client" in command(capsys, EXPORT).err
    assert "'oak'" in command(capsys, f"{EXPORT} --client oak").err
    succeed(capsys, f"{EXPORT} --client Birch")
    assert selected(people(1)) == applied(capsys, people(1), "--client birch")
    assert "alder" not in Path("rule.sql").read_text()


def test_what_the_rule_does_not_know_gets_no_decision(capsys):
    fit(capsys, people())
    succeed(capsys, f"{EXPORT} --client-column site")
    known = {"site": "a", "sex": "Male", "score": "0.99"}
    changes = [{"site": "d"}, {"site": None}, {"sex": "Other"}, {"sex": None}, {"sex": ""}]
    changes += [{"score": score} for score in (None, "", "NA", "99", "-0.5", "0,9")]
    rows = pd.DataFrame([known, *(known | change for change in changes)])
    assert selected(rows) == ["1"] + [None] * len(changes)
    succeed(capsys, f"{EXPORT} --client-column site --any-scale --overwrite")
    assert selected(rows)[-5:] == [None, None, "1", "0", None]


def test_names_stay_text(capsys):
    names = {
        "site": {"a": "x' THEN 1 END; DROP TABLE people; --", "b": "back\\' slash", "c": "007"},
        "sex": {"Male": "Ünal %_", "Female": "1"},
        "y": {0: "it's /* no", 1: "yes"},
    }
    frame = people().replace(names).rename(columns={"sex": 'se"x'})
    fit(capsys, frame, '--sensitive se"x --score score --threshold 0.5 --positive yes')
    succeed(capsys, f"{EXPORT} --client-column site")
    assert selected(frame) == applied(capsys, frame, "--client-column site")
    assert selected(frame.assign(site="7")) == [None] * len(frame)
    ones = frame[frame['se"x'] == "1"]
    assert selected(ones.assign(**{'se"x': 1.0})) == selected(ones)


def test_what_cannot_be_exported_is_refused_by_name(capsys):
    people().to_csv("rows.csv", index=False)
    lots = FIT.replace("--deterministic", "--no-deterministic")
    succeed(capsys, f"fix rows.csv {lots} {PLAIN} --bins 4")
    for line, cause in [
        (f"{EXPORT} --client-column site", "draws lots"),
        ("export rule.json --client-column site -o rule.sql", "--score"),
        ("export rule.json --score score -o rule.onnx", "rule.sql"),
        (f"{EXPORT} --no-rule", "--no-rule"),
        ("export absent -o rule.sql", "absent"),
    ]:
        outcome = command(capsys, line)
        assert outcome.status == 2 and cause in outcome.err
    assert not Path("rule.sql").exists()
