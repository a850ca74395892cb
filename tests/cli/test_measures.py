"""The audit's options for auditors: --csv, --reference, --each, --period and --fail-on."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, selection_rate

from tests.cli.predictions import COLUMNS, command, predictions
from tests.data.config import real_data

NO_BUDGET = "--global-budget none --local-budget none"
BOTH = "--prediction p --sensitive sex age --client site --drop-missing"


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = predictions()
    frame.loc[:19, "sex"], frame.loc[10:39, "age"] = None, None
    frame["day"] = np.resize(["2024-01-15", "2024-02-03", "2024-04-30"], len(frame))
    frame.to_csv("rows.csv", index=False)
    return frame


def table(path="t.csv"):
    return pd.read_csv(path, keep_default_na=False, na_values={"ratio": "", "rate": ""})


def write_months(rates, rows=1000):
    """For each month, group F's rate. That of M is always a half."""
    frames = [
        pd.DataFrame({"month": f"2024-{at:02}", "sex": sex, "p": np.arange(rows) < rate * rows})
        for at, own in enumerate(rates, 1)
        for sex, rate in (("F", own), ("M", 0.5))
    ]
    pd.concat(frames).astype({"p": int}).to_csv("months.csv", index=False)
    return "audit months.csv --prediction p --sensitive sex --period month"


def test_the_csv_has_each_columns_rates_ratios_and_unknown_rows(capsys, rows):
    assert (
        command(capsys, f"audit rows.csv {BOTH} --each --suppress-below 0 --csv t.csv").status == 0
    )
    found = table()
    unknown = found[found.note == "unknown group"]
    assert dict(zip(unknown.sensitive, unknown.rows, strict=True)) == {
        "sex": 20,
        "age": 30,
        "sex / age": 40,
    }
    for columns in (["sex"], ["age"], ["sex", "age"]):
        for client in ("", "b"):
            part = rows.dropna(subset=columns)
            part = part[part.site == client] if client else part
            rates = MetricFrame(
                metrics=selection_rate,
                y_true=part.p,
                y_pred=part.p,
                sensitive_features=part[columns],
            ).by_group
            ours = found[(found.sensitive == " / ".join(columns)) & (found.client == client)]
            ours = ours.dropna(subset="rate")
            assert [*ours.rate] == pytest.approx([*rates])
            assert [*ours.ratio] == pytest.approx([*rates / rates.max()])
            assert ours.rows.sum() == len(part)


def test_the_csv_runs_no_formula_and_replaces_only_its_own_kind(capsys, rows):
    rows.dropna().replace({"Male": "=1+1", "a": "@é"}).to_csv("odd.csv", index=False)
    for _ in range(2):
        assert command(capsys, f"audit odd.csv {BOTH} --csv t.csv").status == 0
    assert {"'=1+1 / old", "'@é"} <= {*table().group, *table().client}
    before = Path("rows.csv").read_bytes()
    refusal = command(capsys, f"audit odd.csv {BOTH} --csv rows.csv")
    assert (refusal.status, Path("rows.csv").read_bytes()) == (2, before)


def test_each_column_equals_its_own_audit_from_rows_and_from_one_counts_file(capsys, rows):
    assert command(capsys, f"count rows.csv {BOTH} --exact -o c.json").status == 0
    alone = command(capsys, f"audit rows.csv {BOTH.replace('sex ', '')} --json").json
    for source in (f"rows.csv {BOTH}", "c.json"):
        each = command(capsys, f"audit {source} --each --json").json["each"]
        assert list(each) == ["sex", "age"]
        assert each["age"].items() <= alone.items()


@pytest.mark.parametrize(
    ("reference", "expected"),
    [("female/OLD", [["Female", "old"], "Female", "old"]), ("young", [None, None, "young"])],
)
def test_a_reference_reaches_the_tables_that_it_fits(capsys, rows, reference, expected):
    found = command(capsys, f"audit rows.csv {BOTH} --each --reference {reference} --json").json
    assert [audit["reference"] for audit in (found, *found["each"].values())] == expected


def test_a_period_equals_the_audit_of_its_rows(capsys, rows):
    options = f"{COLUMNS} --client site --drop-missing"
    assert command(capsys, f"count rows.csv {options} --period day -o c.json").status == 0
    rows[rows.day < "2024-04"].to_csv("first.csv", index=False)
    first = command(capsys, f"audit first.csv {options} --json").json
    for source in (f"rows.csv {options} --period day", "c.json"):
        found = command(capsys, f"audit {source} --per quarter --json --csv t.csv").json
        assert list(found["periods"]) == ["2024-Q1", "2024-Q2"]
        assert found["periods"]["2024-Q1"].items() <= first.items()
        assert set(table().period) == {"", "2024-Q1", "2024-Q2"}


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ([0.45] * 6, []),
        ([0.5, 0.5, 0.5, 0.35, 0.35, 0.35], [("2024-04", True, 0.15)]),
        ([0.5, 0.5, 0.3, 0.5, 0.5, 0.5], [("2024-03", False, 0.2)]),
    ],
)
def test_a_change_beyond_noise_gets_a_notice(capsys, rows, rates, expected):
    line = f"{write_months(rates)} --reference M"
    changes = command(capsys, f"{line} --json").json["changes"]
    found = [(c["period"], c["lasting"], round(c["other_gap"] - c["gap"], 9)) for c in changes]
    assert found == expected
    assert ("A gap has changed" in command(capsys, line).out) == bool(expected)


@pytest.mark.parametrize(
    ("rates", "rows_a_month", "statuses"),
    [
        ([0.5, 0.5], 2000, [0, 0, 0]),
        ([0.5, 0.5], 20, [0, 0, 3]),
        ([0.5] * 11 + [0.3], 2000, [3, 3, 3]),  # Only December is over.
    ],
)
def test_fail_on_takes_the_worst_outcome(capsys, rows, rates, rows_a_month, statuses):
    line = f"{write_months(rates, rows_a_month)} --unit ratio --global-budget 0.8 --local-budget 0"
    assert command(capsys, f"{line} --json").json["pooled_outcome"] in ("within", "unproven")
    for outcome, status in zip(("over", "concern", "unproven"), statuses, strict=True):
        found = command(capsys, f"{line} --fail-on {outcome}")
        assert (found.status, "--fail-on" in found.err) == (status, status == 3)
        assert found.out


def test_a_concern_fails_only_where_that_was_asked_for(capsys, rows):
    line = f"{write_months([0.2])} {NO_BUDGET} --fail-on"
    assert [command(capsys, f"{line} {word}").status for word in ("over", "concern")] == [0, 3]


@pytest.mark.parametrize("direction", ["", "--positive 0 --score-for 1"])
def test_calibration_is_that_of_the_score_as_given(capsys, rows, direction):
    rng = np.random.default_rng(0)
    score, sex = rng.integers(1, 6, 6000), rng.choice(["F", "M"], 6000)
    y = (rng.random(6000) < score / 7 + 0.1 * (sex == "F")).astype(int)
    frame = pd.DataFrame({"s": score, "sex": sex, "y": y})
    frame.to_csv("s.csv", index=False)
    columns = f"s.csv --label y --score s --threshold 3 --sensitive sex {direction}"
    assert command(capsys, f"count {columns} --bins 1,2,3,4,5,5 -o c.json").status == 0
    expected = frame.groupby(["sex", "s"]).y.mean()
    for source in (columns, "c.json"):
        found = command(capsys, f"audit {source} {NO_BUDGET} --json").json["calibration"]
        assert found["outcome"] == "1"
        assert np.searchsorted(found["edges"], range(1, 6), "right").tolist() == [0, 1, 2, 3, 4]
        rates = [band["rate"] for group in found["groups"] for band in group["bands"]]
        assert rates == pytest.approx([*expected])
        women = found["groups"][0]
        assert women["beyond_noise"]
        assert women["low"] < 0.1 < women["high"]


def test_the_page_has_every_breakdown_and_keeps_names_as_text(capsys, rows):
    rows.replace({"Male": "<b>$x$"}).rename(columns={"age": "<i>"}).to_csv("o.csv", index=False)
    columns = "--label y --score score --threshold 0.5 --sensitive sex <i> --drop-missing"
    alone = command(capsys, f"audit o.csv {columns} --each {NO_BUDGET} --json").json["each"]["sex"]
    bands = [band for group in alone["calibration"]["groups"] for band in group["bands"]]
    assert sum(band["rows"] for band in bands) == alone["rows"]
    options = "--client site --each --period day --notion predictive_parity --bins 10"
    assert command(capsys, f"audit o.csv {columns} {options} --report r.html").status == 0
    page = Path("r.html").read_text()
    assert all(f'id="{name}"' in page for name in ("impact", "precision", "periods", "each"))
    assert page.count("in each band of scores") == 3
    assert "<b>$x$" not in page
    assert "<i>" not in page


def test_compas_shows_both_sides_of_its_dispute(capsys):
    path = next(real_data("compas").glob("*.csv*"))
    columns = "--label two_year_recid --score decile_score --threshold 5 --sensitive race"
    out = command(capsys, f"audit {path} {columns} --positive 0 --score-for 1").out
    opening = out.partition("What to do")[0]
    assert all(figure in opening for figure in ("44.8%", "23.5%", "63.0%", "59.1%"))


def test_a_bad_period_is_in_the_headline_though_the_whole_is_within(capsys, rows):
    line = write_months([0.5, 0.5, 0.5, 0.5, 0.25])
    budget = "--unit gap --global-budget 0.1 --local-budget 0.1"
    out = command(capsys, f"{line} {budget} --report page.html").out
    headline = out.splitlines()[0]
    assert headline.startswith("Over: in 2024-05") and "“within”" in headline
    assert "In 2024-05: 25.0% of group F" in out
    assert "Do not call the model fair" in out and "Nothing needs fixing" not in out
    assert '<header class="over">' in Path("page.html").read_text()


@pytest.mark.parametrize("reference", ["F", "M"])
def test_a_change_is_told_of_the_group_that_falls_behind(capsys, rows, reference):
    out = command(capsys, f"{write_months([0.5, 0.5, 0.25])} --reference {reference}").out
    assert re.search(r"group F .* 25\.0 points less .* group M", out)


def test_the_favourable_one_of_two_classes_is_never_guessed(capsys, rows):
    words = rows.p.map({1: "approved", 0: "pending"})
    rows.assign(p=words, many=words.mask(rows.index < 60, "void")).to_csv("rows.csv", index=False)
    line = "audit rows.csv --sensitive sex --drop-missing --json --prediction"
    refused = command(capsys, f"{line} p")
    assert refused.status == 2 and "--positive" in refused.err
    assert "Female is worse off" in command(capsys, f"{line} p --positive approved").json["verdict"]
    guessed = command(capsys, f"{line} many").json
    assert "worse off" not in guessed["verdict"] and guessed["flags"][0]["kind"] == "doubt"


def test_the_csv_lists_what_local_law_144_asks_for(capsys, rows):
    race = ["a"] * 600 + ["b"] * 540 + ["rare"] * 10 + ["Declined"] * 50
    rows.assign(race=race, p=rows.p.mask(np.array(race) == "rare", 1)).to_csv("rows.csv")
    assert command(capsys, "audit rows.csv --prediction p --sensitive race --csv t.csv").status == 0
    found = table().set_index("group")
    assert dict(found.rows) == {"a": 600, "b": 540, "rare": 10, "": 50}
    assert found.note[""] == "unknown group" and found.ratio[["a", "b"]].max() == 1
    assert "not taken as the reference, since it has under 2%" in found.note["rare"]


def test_equalized_odds_leads_with_the_error_that_harms(capsys, rows):
    # Wrongly selected: 5% against 50%. Wrongly turned down: 40% against 10%.
    rates = {("F", 0): 0.05, ("M", 0): 0.5, ("F", 1): 0.6, ("M", 1): 0.9}
    pd.concat(
        pd.DataFrame({"sex": sex, "y": y, "p": (np.arange(1000) < 1000 * rate) * 1})
        for (sex, y), rate in rates.items()
    ).to_csv("rows.csv", index=False)
    found = command(capsys, f"audit rows.csv {COLUMNS} --notion equalized_odds --json").json
    assert "40.0% of group F are wrongly turned down" in found["diagnosis"][0]


def test_the_least_cell_size_covers_the_rows_of_unknown_group(capsys, rows):
    line = "count rows.csv --prediction p --sensitive sex --drop-missing --min-cell-size 21"
    line += " -o c.json"
    refused = command(capsys, line)
    assert refused.status == 2 and "'unknown'" in refused.err and not Path("c.json").exists()
    assert command(capsys, f"{line} --no-count-unknown").status == 0


@pytest.mark.parametrize("style", ["%Y-%b", "%Y %B", "%Y.%m.%d.", "%d.%m.%Y."])
def test_more_spellings_of_a_period(capsys, rows, style):
    rows.assign(day=pd.to_datetime(rows.day).dt.strftime(style)).to_csv("rows.csv", index=False)
    found = command(capsys, f"audit rows.csv {BOTH} --period day --json").json
    assert list(found["periods"]) == ["2024-01", "2024-02", "2024-04"]
