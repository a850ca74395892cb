import subprocess
import sys

import pandas as pd
import pytest
from fairlearn import metrics

import fl_fair as ff
from tests.cli.predictions import COLUMNS, command, predictions
from tests.data.config import real_data

QUICK = "--global-budget none --local-budget none --json"


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = predictions()
    frame.to_csv("rows.csv", index=False)
    return frame


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("notion", "gap"),
    [
        ("statistical_parity", metrics.demographic_parity_difference),
        ("equalized_odds", metrics.equalized_odds_difference),
        ("equal_opportunity", metrics.equal_opportunity_difference),
    ],
)
def test_gaps_equal_fairlearns(capsys, rows, notion, gap, weighted):
    def expected(part):
        weights = part.w if weighted else None
        return gap(part.y, part.p, sensitive_features=part[["sex", "age"]], sample_weight=weights)

    options = f"--client site --notion {notion} {'--weight w' * weighted} {QUICK}"
    result = command(capsys, f"audit rows.csv {COLUMNS} age {options}").json
    assert result["global_gap"] == pytest.approx(expected(rows), abs=1e-12)
    worst = max(expected(part) for _, part in rows.groupby("site"))
    assert result["worst_client_gap"] == pytest.approx(worst, abs=1e-12)
    assert result["rows"] == len(rows)
    assert 0 < result["global_p_value"] <= 1


def test_the_options_reach_the_audit(capsys, rows):
    options = "--unit gap --global-budget 0,05 --local-budget none --group-blind --seed 3"
    result = command(capsys, f"audit rows.csv {COLUMNS} --client site {options} --json").json
    text = rows.astype(str)
    counts = ff.Counts.from_predictions(
        text.y, text.p, sensitive_features=text.sex, clients=text.site
    )
    expected = ff.audit(
        counts, unit="gap", global_budget=0.05, local_budget=None, group_blind=True, seed=3
    )
    assert result.pop("input")["files"][0]["rows"] == len(rows)
    survey = {"each": {}, "periods": {}, "changes": [], "calibration": None}
    survey |= {"unknown_rows": 0, "worst_outcome": expected.outcome}
    survey |= {"pooled_outcome": expected.outcome}
    assert result == expected.to_dict() | {"dropped_rows": 0} | survey


def test_sites_counts_files_give_the_audit_of_the_pooled_rows(capsys, rows):
    for site, part in rows.groupby("site"):
        part.to_csv(f"{site}.csv")
        assert command(capsys, f"count {site}.csv {COLUMNS} -o {site}.json").status == 0
    pooled = command(capsys, f"audit rows.csv {COLUMNS} --client site --json").json
    merged = command(capsys, "audit c.json a.json b.json --json").json
    assert merged | {"input": None} == pooled | {"input": None}
    refused = command(capsys, f"audit a.json b.json --threshold 0 {QUICK}")
    assert refused.status == 2 and "not counted with --threshold 0" in refused.err


def test_without_labels_only_statistical_parity_is_given(capsys, rows):
    line = "audit rows.csv --prediction p --sensitive sex"
    result = command(capsys, f"{line} --json").json
    assert result["accuracy"] is None
    assert result["global_gap"] == pytest.approx(rows.groupby("sex").p.mean().diff().iloc[1])
    assert "Give --label" in command(capsys, f"{line} --notion equalized_odds").err


def test_merges_and_dropped_rows_are_in_the_output(capsys, rows):
    rows.loc[[3, 7], "sex"] = ["", "FEMALE"]
    rows["site"] = rows.site.replace("a", "Łódź")
    rows.to_csv("rows.csv", index=False)
    line = f"audit rows.csv {COLUMNS} --client site --drop-missing"
    outcome = command(capsys, f"{line} {QUICK}")
    assert outcome.out.isascii()
    assert (outcome.json["rows"], outcome.json["dropped_rows"]) == (len(rows) - 1, 1)
    merge = {"of": "sex", "name": "Female", "spellings": ["FEMALE", "Female"]}
    assert outcome.json["input"]["merged_spellings"] == [merge]
    assert "'FEMALE' and 'Female' as 'Female'" in outcome.err
    assert "dropped for missing values: 1" in command(capsys, line).out
    assert len(command(capsys, f"{line} --no-merge-spellings {QUICK}").json["groups"]) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--prediction p", "--sensitive"),
        ("--sensitive sex", "either --prediction"),
        ("--sensitive sex --score score --threshold nan", "finite"),
        (f"{COLUMNS} --threshold 0.5", "go with --score"),
        (f"{COLUMNS} --global-budget -1", "global_budget"),
        (f"{COLUMNS} --unit gap --global-budget 0.05", "give --local-budget too"),
        (f"{COLUMNS} --unit gap --global-budget 5", "5 percentage points are 0.05"),
        ("--label y --prediction Y --sensitive sex", "cannot be both the label"),
        ("nrth.json", "no file nrth.json"),
        (".", "is a folder"),
        (f"{COLUMNS} --client sites", "Did you mean 'site'"),
        (f"{COLUMNS} SEX", "twice"),
        (f"{COLUMNS} --encoding klingon", "no encoding"),
        (f"rows.csv {COLUMNS}", "same site is given twice"),
        (f"other.csv {COLUMNS}", "no file other.csv"),
    ],
)
def test_bad_arguments_exit_with_2(capsys, rows, arguments, message):
    outcome = command(capsys, f"audit rows.csv {arguments}")
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_neither_torch_nor_flower_is_imported_and_help_imports_nothing_heavy(rows):
    script = f"""
import contextlib, sys
from fl_fair.cli.main import main
for name in ("audit", "count"):
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
assert not {{"numpy", "pandas", "pyarrow"}} & set(sys.modules)
assert main("count rows.csv {COLUMNS} --client site -o counts.json".split()) == 0
assert main(["audit", "counts.json"]) == main("audit rows.csv {COLUMNS}".split()) == 0
assert not {{"torch", "flwr", "hydra"}} & set(sys.modules)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_the_bank_file_as_it_is(capsys):
    path = real_data("bank") / "bank-full.csv.gz"
    line = f"audit {path} --prediction y --sensitive marital --client month {QUICK}"
    result = command(capsys, line).json
    bank = pd.read_csv(path, sep=";")
    rates = (bank.y == "yes").groupby(bank.marital).mean()
    assert (result["rows"], result["pos_label"]) == (45_211, "yes")
    assert result["global_gap"] == pytest.approx(rates.max() - rates.min())


@pytest.mark.parametrize(
    ("options", "doubt"),
    [
        ("--label y --score x --threshold 0.5 --positive 0", "--score-for"),
        ("--score x --threshold 0.5 --positive 0", "--score-for"),
        ("--prediction colour", "--positive"),
        ("--label y --score x --threshold 0.5 --positive 0 --score-for 1", None),
    ],
)
def test_a_doubt_that_could_reverse_the_findings_comes_before_them(capsys, rows, options, doubt):
    colours = rows.y.map({0: "red", 1: "blue"}).mask(rows.index < 50, "green")
    rows.assign(x=0.1 + 0.8 * rows.y, colour=colours).to_csv("rows.csv", index=False)
    printed = command(capsys, f"audit rows.csv --sensitive sex {options}").out
    before, after = printed.split("Who is worse off")
    assert ("\n! " in before) == (doubt is not None)
    assert doubt is None or (doubt in before and f"! {doubt}" not in after)
