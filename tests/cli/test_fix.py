"""`count --bins`, `fix` and `apply`, judged by the decisions that come out."""

import json
import subprocess
import sys
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import demographic_parity_difference, demographic_parity_ratio
from sklearn.metrics import mutual_info_score

import fl_fair as ff
from tests.cli.predictions import command, predictions

RATIOS = "--unit ratio --global-budget 0.95 --local-budget 0.9"
# Without a margin and with lots, a rule lies exactly at its budget.
EXACT = "--confidence none --no-deterministic"
# The same chances on other scales, with the options that say so.
SCALES = {
    "chances": (lambda p: p, "--threshold 0.5 --bins 32"),
    "credit": (lambda p: 300 + 550 * p, "--threshold 575 --bins 22 --score-range 300 850"),
    "limits": (lambda p: 8 * p - 4, "--threshold 0 --bins=-4,-2,-1,0.5,1,2,4"),
    "risk deciles": (
        lambda p: np.clip(10 - np.floor(10 * p), 1, 10),
        "--threshold 6 --bins 10 --score-range 1 10 --positive 1 --score-for 0",
    ),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def counted(capsys, scale="chances", more="", rows=3000):
    change, options = SCALES[scale]
    frame = predictions(rows).assign(score=lambda rows: change(rows["score"]))
    frame.to_csv("all.csv", index=False)
    columns = f"--sensitive sex --label y --score score {options} {more}"
    for site, own in frame.groupby("site"):
        own.to_csv(f"{site}.csv", index=False)
        outcome = command(capsys, f"count {site}.csv {columns} -o {site}.json --overwrite")
        assert outcome.status == 0, outcome.err
    return frame, columns


def applied(capsys, line):
    outcome = command(capsys, f"apply {line}")
    assert outcome.status == 0, outcome.err
    return pd.read_csv(StringIO(outcome.out))


@pytest.mark.parametrize("scale", SCALES)
def test_the_sites_rule_is_that_of_the_pooled_rows_and_does_what_it_says(capsys, scale):
    frame, columns = counted(capsys, scale)
    for options in (f"{RATIOS} --overwrite", f"{RATIOS} {EXACT} --overwrite"):
        said = command(capsys, f"fix c.json a.json b.json {options} -o rule.json --json").json
        command(capsys, f"fix all.csv --client site {columns} {options} -o pool.json")
        assert Path("rule.json").read_text() == Path("pool.json").read_text()

    out = applied(capsys, "rule.json all.csv --score score --client-column site")
    chance = frame.assign(
        chance=out["positive_chance"], right=abs(out["positive_chance"] - 1 + frame["y"])
    )
    overall = chance.groupby("sex")["chance"].mean()
    local = chance.groupby(["site", "sex"])["chance"].mean().unstack()
    assert overall.min() / overall.max() > 0.95 - 1e-5
    assert chance["chance"].mean() == pytest.approx(said["before"]["selection_rate"], abs=1e-5)
    assert (local.min(axis=1) / local.max(axis=1)).min() > 0.9 - 1e-5
    assert said["after"]["accuracy"] == pytest.approx(chance["right"].mean(), abs=1e-5)
    assert said["after"]["accuracy"] > 0.7
    rates = [group["selection_rate"] for group in said["after"]["groups"]]
    assert rates == pytest.approx(overall.tolist(), abs=1e-5)
    before = demographic_parity_ratio(frame["y"], frame["p"], sensitive_features=frame["sex"])
    assert said["before"]["global_ratio"] == pytest.approx(before, abs=1e-3)

    same = ff.BudgetClassifier.load("rule.json").predict(
        frame["score"], sensitive_features=frame["sex"], clients=frame["site"]
    )
    assert (same.astype(int) == out["prediction"]).all()


def test_a_worst_client_budget_in_bits_is_shown_beside_the_figure_that_it_limits(capsys):
    frame, _ = counted(capsys)
    budget = f"--worst-client --local-budget 0.002 --global-budget none {EXACT}"
    line = f"fix a.json b.json c.json {budget} -o rule.json --overwrite"
    said = command(capsys, f"{line} --json").json
    nats = [mutual_info_score(own["sex"], own["p"]) for _, own in frame.groupby("site")]
    figures = [said[stage]["worst_client_disparity"] for stage in ("before", "after")]
    assert figures == pytest.approx([max(nats) / np.log(2), 0.002], abs=1e-5)
    (row,) = (text for text in command(capsys, line).out.splitlines() if "client's disp" in text)
    assert row.split()[-2:] == ["0.0020", "0.0020"]


def test_each_site_gets_only_its_own_part_and_plain_thresholds_draw_no_lots(capsys):
    frame, _ = counted(capsys)
    budgets = "--unit gap --global-budget 0.05 --local-budget 0.1 --deterministic"
    outcome = command(capsys, f"fix a.json b.json c.json {budgets} -o rule.json --site-rules parts")
    assert all(word in outcome.out for word in ("Accuracy", "Before", "After", "Female"))
    whole = applied(capsys, "rule.json all.csv --score score --client-column site")
    assert set(whole["positive_chance"]) == {0, 1}
    gap = demographic_parity_difference(
        frame["y"], whole["prediction"], sensitive_features=frame["sex"]
    )
    assert gap <= 0.05
    assert json.loads(Path("parts/b.rule.json").read_text())["clients"] == ["b"]
    own = applied(capsys, "parts/b.rule.json b.csv --score score")
    assert own["prediction"].tolist() == whole["prediction"][frame["site"] == "b"].tolist()
    assert "'a'" in command(capsys, "apply parts/b.rule.json a.csv --score score --client a").err
    again = command(capsys, "fix a.json b.json -o other.json --site-rules parts")
    assert (again.status, "--overwrite" in again.err, Path("other.json").exists()) == (
        2,
        True,
        False,
    )


def test_a_sites_part_names_no_other_site_in_its_notes(capsys):
    frame = predictions(6000)
    frame["site"] = frame["site"].replace({"b": "Secret", "c": "Secret too"})
    frame = frame[(frame["site"] != "Secret too") | (frame["sex"] == "Male")]
    frame = frame[(frame["site"] != "Secret") | (frame.index < 3000)]
    frame.loc[frame["site"] == "Secret", "score"] = frame["p"] * 0.5 + 0.25
    frame.to_csv("all.csv", index=False)
    columns = "--client site --sensitive sex --label y --score score --threshold 0.5 --bins 32"
    budgets = "--unit gap --global-budget 0.3 --local-budget 0.1"
    line = f"fix all.csv {columns} {budgets} -o rule.json --site-rules parts"
    assert "At client Secret, plain thresholds" in command(capsys, f"{line} --deterministic").err
    command(capsys, f"{line} --confidence 0.9")
    assert "Secret" in str(json.loads(Path("rule.json").read_text())["notes"])
    assert "Secret" not in Path("parts/a.rule.json").read_text()


def test_confidence_leaves_room_with_weights_too(capsys):
    counted(capsys)
    line = "fix a.json b.json c.json --global-budget 0.01 --local-budget 0.02 --json --overwrite"
    plain, sure = (command(capsys, f"{line} -o r.json {o}").json for o in (EXACT, ""))
    assert sure["after"]["global_disparity"] < 0.8 * plain["after"]["global_disparity"]
    assert "95%" in sure["rule"]["guarantee"]
    frame, _ = counted(capsys, more="--weight w")
    assert "95%" in command(capsys, f"{line} -o r.json --confidence 0.95").json["rule"]["guarantee"]
    said = command(capsys, f"{line} -o r.json").json["after"]["groups"][0]["selection_rate"]
    chance = applied(capsys, "r.json all.csv --score score --client-column site")["positive_chance"]
    women = frame["sex"] == "Female"
    assert said == pytest.approx(np.average(chance[women], weights=frame["w"][women]), abs=1e-5)


def test_bands_spellings_and_the_order_of_columns_come_from_the_rule(capsys):
    frame = predictions(2000).assign(years=np.random.default_rng(0).integers(18, 80, 2000))
    frame.to_csv("all.csv", index=False)
    columns = "--sensitive sex years --bands years=26,60 --label y --score score --threshold 0.5"
    assert command(capsys, f"fix all.csv {columns} --local-budget none -o rule.json").status == 0
    frame.assign(sex=frame["sex"].str.upper() + " ").to_csv("new.csv", index=False, sep=";")
    out = applied(capsys, "rule.json new.csv --score SCORE --sensitive years Sex")
    band = pd.cut(frame["years"], [0, 26, 60, 99], right=False, labels=["<26", "26 to <60", "≥60"])
    expected = ff.BudgetClassifier.load("rule.json").predict_proba(
        frame["score"], sensitive_features=frame[["sex"]].assign(years=band)
    )
    assert out["positive_chance"].tolist() == pytest.approx(expected[:, 1], abs=1e-5)


def test_a_model_without_scores_is_fixed_on_its_predictions(capsys):
    (frame := predictions(2000)).to_csv("all.csv", index=False)
    line = f"fix all.csv --sensitive sex --label y --prediction p {RATIOS} -o r.json"
    refused = command(capsys, line)
    assert refused.status == 2 and "mostly a lottery" in refused.err and "scores" in refused.err
    assert not Path("r.json").exists()
    outcome = command(capsys, f"{line} {EXACT}")
    assert outcome.status == 0 and "lottery" in outcome.err
    rates = (
        applied(capsys, "r.json all.csv --prediction p")["positive_chance"]
        .groupby(frame["sex"])
        .mean()
    )
    assert rates.min() / rates.max() == pytest.approx(0.95, abs=1e-5)
    assert "--prediction" in command(capsys, "apply r.json all.csv --score score").err


def test_what_would_give_a_wrong_rule_or_decision_is_refused(capsys):
    frame, columns = counted(capsys, "credit")
    rows = "--sensitive sex --label y --score score --threshold 575"
    command(capsys, f"count c.csv {rows} -o plain.json")
    command(capsys, f"count c.csv {rows} --bins 20 --score-range 300 850 -o other.json")
    command(capsys, f"count c.csv {columns} --score-for 0 -o turned.json")
    command(capsys, "fix a.json -o rule.json")
    frame.assign(chance=0.4, sex=frame["sex"].mask(frame.index == 3, "X")).assign(
        gappy=frame["score"].mask(frame.index == 5)
    ).to_csv("new.csv", index=False)
    for line, cause in {
        "fix a.json plain.json -o r.json": "none for 'plain.json'",
        "fix a.json other.json -o r.json": "differ in their score bins",
        "fix a.json turned.json -o r.json": "one class at some sites",
        "fix turned.json -o r.json": "--score-for",
        "fix a.json -o a.json --overwrite": "one of the files",
        "fix a.json --notion predictive_parity -o r.json": "predictive parity",
        "apply rule.json a.csv --score p -o r.json.csv": "300 to 850",
        "apply rule.json new.csv --score gappy": "missing in row 7",
        "apply rule.json new.csv --score score": "'X'",
        "apply rule.json a.csv --score score --sensitive sex age": "1 column",
        "apply a.json a.csv --score score": "not an fl-fair rule",
    }.items():
        outcome = command(capsys, line)
        assert (outcome.status, outcome.out, cause in outcome.err) == (2, "", True), outcome.err
    assert not list(Path().glob("r.json*"))
    assert len(applied(capsys, "rule.json new.csv --score score --unknown average")) == len(frame)


def test_the_three_commands_and_read_counts_load_no_heavy_library(capsys):
    frame, columns = counted(capsys)
    lines = [
        f"count a.csv {columns} -o a.json --overwrite",
        "fix a.json b.json -o rule.json",
        "apply rule.json a.csv --score score --client a -o out.csv",
    ]
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'flwr', 'hydra', 'omegaconf']))\n"
        "import fl_fair as ff; from fl_fair.cli.main import main\n"
        f"ff.read_counts('a.json'); sys.exit(max(main(line.split()) for line in {lines}))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    text = frame.astype(str)
    assert ff.read_counts("b.json", Path("a.json"), "c.json") == ff.Counts.from_predictions(
        text["y"], text["p"], sensitive_features=text["sex"], clients=text["site"]
    )
    with pytest.raises(ff.InputError, match="from_predictions"):
        ff.read_counts("a.csv")
