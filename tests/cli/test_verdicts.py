"""Files that once got a calm verdict, at every entry point: rows, counts files and Python."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fl_fair as ff
from tests.cli.predictions import command

pytestmark = pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")
CASES = Path(__file__).parents[1] / "cases"
RATIO = "--unit ratio --global-budget 0.8 --local-budget 0.8"
IN_PYTHON = {"unit": "ratio", "global_budget": 0.8, "local_budget": 0.8}


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("berkeley.csv.gz", "hiring.csv.gz", "lender.csv.gz", "months.csv.gz", "cells.csv"):
        shutil.copy(CASES / name, tmp_path)


def everywhere(capsys, rows, *, ratio=False):
    """The audit of the rows, of their counts file, and of that file in Python."""
    budget, options = (RATIO, IN_PYTHON) if ratio else ("", {})
    assert command(capsys, f"count {rows} -o counts.json --overwrite").status == 0
    found = [
        command(capsys, f"audit {each} {budget} --json").json for each in (rows, "counts.json")
    ]
    return [*found, ff.audit(ff.read_counts("counts.json"), **options).to_dict()]


def first_screen(capsys, line):
    return command(capsys, f"audit {line}").out.partition("What to do")[0]


def test_hiring_at_seven_tenths_is_a_concern(capsys):
    line = "hiring.csv.gz --sensitive race --prediction hired"
    rows = pd.read_csv("hiring.csv.gz")
    counts = ff.Counts.from_predictions(None, rows.hired, sensitive_features=rows.race)
    for result in (*everywhere(capsys, line), ff.audit(counts).to_dict()):
        assert (result["outcome"], result["checks"]["global"]["status"]) == ("concern", "met")
        assert result["selection_rate_ratio"] == pytest.approx(0.7)
    text = first_screen(capsys, line)
    assert re.search(r"impact ratio.*Black.*White.* 0\.70", text)
    assert re.search("“1”.*“hired”.*favourable", text)
    # With 3% of the people, at 4.2% against 10.08%, the disparity is 0.001 bits.
    rates = np.array([[0.0418], [0.1009]])
    at_the_budget = np.array([[[0.03]], [[0.97]]]) * np.stack([1 - rates, rates], axis=2)
    bits = ff.decompose(ff.Counts(at_the_budget[:, :, None])).global_disparity
    assert bits == pytest.approx(0.001, rel=0.03)
    assert "0.001 bits (the default)" in text and "fall about 5.9 points behind" in text


def test_a_group_that_is_measured_far_behind_is_never_within():
    def outcome(selected, rows):
        return ff.audit(
            ff.Counts([[[[rows - selected, selected]]], [[[900_000, 100_000]]]])
        ).outcome

    assert [outcome(2, 29), outcome(2, 30), outcome(3, 30)] == ["within", "unproven", "within"]
    assert [outcome(14, 200), outcome(140, 2000)] == ["unproven", "concern"]


def test_refused_applicants_without_a_race_could_overturn_the_result(capsys):
    line = "lender.csv.gz --sensitive race_if_given --prediction approved --drop-missing"
    for result in everywhere(capsys, line, ratio=True):
        left = result["left_out"]
        assert (result["outcome"], result["checks"]["global"]["proven"]) == ("unproven", True)
        assert (left["rows"], left["rate"], left["ratio_high"]) == (1366, 0, 1)
        assert left["ratio_low"] == pytest.approx((1121 / (2568 + 1366)) / (7400 / 16_066))
    text = first_screen(capsys, f"{line} {RATIO}")
    assert "(0 of 1,366)" in text and "from 0.61 to 1.00" in text

    counts = ff.read_counts("counts.json")
    assert ff.Counts.from_dict(counts.to_dict()).left_out == {("lender", None): (1366, 0, 0)}
    command(capsys, f"count {line} --no-count-unknown -o counts.json --overwrite")
    assert command(capsys, f"audit counts.json {RATIO} --json").json["outcome"] == "unproven"


def fair_rows(rows=24_000):
    columns = {"p": [0, 1], "sex": ["F", "F", "M", "M"], "site": np.repeat(["a", "b", "c"], 4)}
    return pd.DataFrame({key: np.resize(values, rows) for key, values in columns.items()})


@pytest.mark.parametrize(
    ("lacking", "outcome", "missing"),
    [
        (lambda rows: rows.index < 6000, "within", []),  # Many, at the rate of the others.
        (lambda rows: (rows.index < 80) & (rows.p == 0), "within", []),  # Too few to matter.
        (lambda rows: (rows.index < 6000) & (rows.p == 0), "unproven", []),
        (lambda rows: rows.site == "c", "unproven", ["c"]),
    ],
)
def test_within_speaks_for_everybody(capsys, lacking, outcome, missing):
    rows = fair_rows()
    rows.assign(sex=rows.sex.mask(lacking(rows))).to_csv("rows.csv", index=False)
    line = "rows.csv --sensitive sex --prediction p --client site --drop-missing"
    for result in everywhere(capsys, line, ratio=True):
        assert (result["outcome"], result["clients_missing"]) == (outcome, missing)


def test_what_is_known_of_the_groups_of_dropped_rows_counts(capsys):
    # Half of the further rows are selected, as of the others, but those are all men.
    more = pd.DataFrame({"sex": ["F", "M"] * 4000, "p": [0, 1] * 4000})
    rows = fair_rows().assign(race="x")
    pd.concat([rows, more.assign(race="x")]).to_csv("rows.csv", index=False)
    line = "rows.csv --prediction p --client site --drop-missing --sensitive sex"
    for result in everywhere(capsys, line, ratio=True):
        assert (result["outcome"], result["global_ratio"]) == ("over", pytest.approx(0.6))
    pd.concat([rows, more.assign(race="Unknown", site="a")]).to_csv("rows.csv", index=False)
    for result in everywhere(capsys, f"{line} race", ratio=True):
        assert result["outcome"] == "unproven"


@pytest.mark.parametrize(
    ("column", "value", "blank", "named"),
    [("sex", "X", "y", "group X"), ("site", "c", "y", "site c"), ("year", 2024, "sex", "2024")],
)
def test_a_part_that_was_never_judged_is_not_within(capsys, column, value, blank, named):
    rows = fair_rows().query("site == 'a'").assign(y=lambda rows: rows.index // 12 % 2, year=2023)
    options = "--sensitive sex --prediction p --label y --client site --period year --drop-missing"
    line = f"audit rows.csv {options} --notion equal_opportunity {RATIO} --json"
    rows.to_csv("rows.csv", index=False)
    assert command(capsys, line).json["outcome"] == "within"
    pd.concat([rows, rows[:400].assign(**{column: value, blank: None})]).to_csv("rows.csv")
    result = command(capsys, line).json
    assert result["outcome"] == "unproven" and named in result["verdict"]


def test_dropping_small_groups_at_the_sites_never_gives_within(capsys):
    few = pd.DataFrame({"sex": "X", "p": 0, "site": ["a", "b", "c"] * 4})
    pd.concat([fair_rows(), few]).to_csv("rows.csv", index=False)
    line = "count rows.csv --sensitive sex --prediction p --client site --drop-small -o c.json"
    assert command(capsys, line).status == 0
    result = command(capsys, f"audit c.json {RATIO} --json").json
    assert result["outcome"] == "unproven" and "small groups left out" in result["verdict"]


def test_labels_of_the_approved_alone_hide_nothing_and_give_no_error_rates(capsys):
    line = "lender.csv.gz --sensitive race --prediction approved --label repaid_if_approved"
    rows = pd.read_csv("lender.csv.gz")
    counts = ff.Counts.from_predictions(
        rows.repaid_if_approved, rows.approved, sensitive_features=rows.race
    )
    found = everywhere(capsys, f"{line} --drop-missing", ratio=True)
    for result in (*found, ff.audit(counts, **IN_PYTHON).to_dict()):
        assert (result["outcome"], result["rows"]) == ("over", 20_000)
        assert result["global_ratio"] == pytest.approx((1121 / 3934) / (7400 / 16_066))
        assert (result["error_rates"], result["accuracy"]) == ([], None)
    refused = command(capsys, f"audit {line} --notion equalized_odds")
    assert refused.status == 2 and "depends on its decision" in refused.err


def test_the_worst_month_leads_the_headline_and_the_exit_status(capsys):
    line = "months.csv.gz --sensitive sex --prediction approved --period month"
    for result in everywhere(capsys, line, ratio=True)[:2]:
        assert (result["outcome"], result["pooled_outcome"]) == ("over", "within")
        assert result["verdict"].startswith("Over: in 2026-11,") and "2026-12" in result["verdict"]
    assert command(capsys, f"audit counts.json {RATIO} --fail-on over").status == 3


def test_berkeleys_gap_lies_between_the_departments(capsys):
    line = "berkeley.csv.gz --sensitive sex --prediction admitted --client department"
    rows = pd.read_csv("berkeley.csv.gz")
    rates = rows.groupby(["sex", "department"]).admitted.mean().unstack()
    right = rates @ rows.department.value_counts(normalize=True)
    for result in everywhere(capsys, line):
        adjusted = result["site_adjusted"]
        found = {each["group"]: each["adjusted_rate"] for each in adjusted["groups"]}
        assert found == pytest.approx(right.to_dict()) and adjusted["between"] == "all"
    text = first_screen(capsys, line)
    assert "between the departments" in text.splitlines()[0]
    assert all(share in text for share in ("43.0%", "38.7%", "30.4%", "44.5%"))
    assert "client" not in command(capsys, f"audit {line}").out.lower()


def test_nobody_is_told_to_collect_millions_of_rows():
    # The measured gap is a hair under the budget.
    counts = ff.Counts([[[[5000, 5000]]], [[[4510, 5490]]]])
    result = ff.audit(counts, unit="gap", global_budget=0.05, local_budget=None)
    assert result.outcome == "unproven" and result.checks["global"].rows_needed > 10**6
    assert "rows would" not in str(result) and "more people" not in str(result)


def test_a_table_of_counts_is_not_read_as_four_weighted_people(capsys):
    line = "cells.csv --sensitive sex --prediction flagged --positive 0"
    refused = command(capsys, f"audit {line} --weight n")
    assert refused.status == 2 and "--count n" in refused.err
    for result in everywhere(capsys, f"{line} --count n"):
        assert (result["outcome"], result["rows"]) == ("unproven", 300)
