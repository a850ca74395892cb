"""A second model on the same rows, against Fairlearn, scikit-learn and a paired t interval."""

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference
from scipy import stats
from sklearn.metrics import accuracy_score

from tests.cli.predictions import command
from tests.report.pages import Page

PRESENT = "rows.csv --sensitive sex --score old --threshold 0.6"


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    """The old score favours men and the new one does not. That of `noise` is fair, and poor."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    male, merit, shared, luck = random.integers(2, size=4000), *random.normal(size=(3, 4000))
    scores = {"old": merit + 0.7 * male + 0.5 * shared, "new": merit + 0.5 * shared}
    frame = pd.DataFrame(scores | {"noise": 0.3 * merit + luck}).apply(stats.norm.cdf).round(3)
    frame["sex"], frame["site"] = np.where(male, "M", "F"), random.choice(["a", "b"], 4000)
    frame["y"] = (merit + 0.3 * random.normal(size=4000) > 0).astype(int)
    frame["p"] = (frame.old >= 0.6).astype(int)
    frame["q"] = (frame.new.rank(method="first", ascending=False) <= frame.p.sum()).astype(int)
    frame.to_csv("rows.csv", index=False)
    return frame


def against(capsys, line):
    return command(capsys, f"audit {line} --json").json["against"]


@pytest.mark.parametrize(
    ("notion", "gap"),
    [
        ("statistical_parity", demographic_parity_difference),
        ("equalized_odds", equalized_odds_difference),
    ],
)
def test_both_models_figures_are_those_of_the_rows(rows, capsys, notion, gap):
    found = against(capsys, f"{PRESENT} --label y --against q --notion {notion}")
    for key, column in (("present", rows.p), ("candidate", rows.q)):
        assert found["gap"][key] == pytest.approx(gap(rows.y, column, sensitive_features=rows.sex))
        assert found["accuracy"][key] == pytest.approx(accuracy_score(rows.y, column))
    paired = stats.ttest_rel(1.0 * (rows.q == rows.y), 1.0 * (rows.p == rows.y))
    limits = [found["accuracy"][end] for end in ("low", "high")]
    assert limits == pytest.approx(paired.confidence_interval(), abs=1e-4)
    assert (found["fairer"], found["quality"], found["same_volume"]) == (True, "better", True)


def test_scores_are_cut_at_the_present_volume_whichever_way_they_run(rows, capsys):
    rows.assign(risk=850 - 500 * rows.new).to_csv("rows.csv", index=False)
    for column, high in (("new", True), ("risk", False)):
        found = against(capsys, f"{PRESENT} --label y --against {column}")
        assert found["volume"]["candidate"] == pytest.approx(rows.p.mean())
        assert found["high_is_favourable"] == high
        expected = accuracy_score(rows.y, rows.q)
        assert found["accuracy"]["candidate"] == pytest.approx(expected, abs=0.002)
    selected = 850 - 500 * rows.new < found["cutoff"]
    assert found["audit"]["accuracy"] == pytest.approx(accuracy_score(rows.y, selected))


@pytest.mark.parametrize(
    ("options", "fairer", "quality", "recommended"),
    [
        (f"{PRESENT} --label y --against new", True, "better", True),
        (f"{PRESENT} --label y --against p", None, "as_good", False),
        (f"{PRESENT} --label y --against noise", True, "worse", False),
        (f"{PRESENT} --against new", True, None, False),
        (f"{PRESENT} --label if_selected --against new", True, None, False),
        (f"{PRESENT} --label y --against lenient", True, "worse", False),
        (f"{PRESENT} --label y --against masked --client site", True, "better", False),
        ("rows.csv --sensitive sex --prediction q --label y --against old", False, "worse", False),
    ],
)
@pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")
def test_only_a_fairer_model_that_is_as_good_is_recommended(
    rows, capsys, options, fairer, quality, recommended
):
    favoured = (rows.sex == "M") == (rows.site == "a")
    rows["masked"] = stats.norm.ppf(rows.new.clip(1e-3, 0.999)) + 1.1 * favoured
    rows["lenient"], rows["if_selected"] = 1 * (rows.new > 0.02), rows.y.where(rows.p == 1)
    if "masked" in options:  # The true outcomes follow it, so that only its fairness can fail.
        rows["y"] = 1 * (rows.masked > rows.masked.median())
    rows.to_csv("rows.csv", index=False)
    found = against(capsys, options)
    assert (found["fairer"], found["quality"]) == (fairer, quality)
    out = command(capsys, f"audit {options}").out
    assert ("less discriminatory alternative" in out) == recommended


def test_coarse_bins_do_not_make_the_present_model_its_own_alternative(rows, capsys):
    rows.assign(same=rows.old, n=50).to_csv("rows.csv", index=False)
    found = against(capsys, f"{PRESENT} --label y --against same --count n --bins 0,0.5,0.7,1")
    assert found["gap"]["high"] < 0 and found["owed_to_lots"] and found["fairer"] is None
    assert found["quality"] != "worse"
    found = against(capsys, f"{PRESENT} --label y --against new --bins 10")
    assert found["fairer"] and not found["owed_to_lots"]


def test_the_gap_takes_in_a_small_group_that_the_audit_is_concerned_about(capsys):
    lines = [("a", 1, 1, 5000), ("a", 1, 0, 200), ("a", 0, 0, 4800), ("few", 1, 1, 30)]
    lines += [("b", 1, 1, 4800), ("b", 0, 1, 200), ("b", 0, 0, 5000), ("few", 0, 0, 270)]
    pd.DataFrame(lines, columns=["race", "p", "q", "n"]).to_csv("rows.csv", index=False)
    found = against(capsys, "rows.csv --sensitive race --prediction p --against q --count n")
    assert found["gap"]["present"] == pytest.approx(0.42)
    assert (found["behind"], found["fairer"]) == ("few", None)


def test_a_gap_that_shrinks_among_the_better_off_is_not_fairer(capsys):
    decisions = {"low": [600, 0, 0, 400], "most": [300, 0, 100, 600], "top": [100, 100, 0, 800]}
    lines = [
        (name, *pair, rows)
        for name, counts in decisions.items()
        for pair, rows in zip(((0, 0), (1, 0), (0, 1), (1, 1)), counts, strict=True)
    ]
    pd.DataFrame(lines, columns=["race", "p", "q", "n"]).to_csv("rows.csv", index=False)
    found = against(capsys, "rows.csv --sensitive race --prediction p --against q --count n")
    # The rates go from 40%, 60% and 90% to 40%, 70% and 80%.
    assert found["gap"]["change"] == pytest.approx(-0.1) and found["gap"]["high"] < 0
    assert (found["behind"], found["fairer"]) == ("low", None)


@pytest.mark.parametrize(("lost", "falls"), [(210, False), (400, True)])
def test_a_group_falls_behind_only_if_it_ends_clearly_below_everybody(capsys, lost, falls):
    lines = [("a", 1, 1, 700 - lost), ("a", 1, 0, lost), ("a", 0, 0, 300)]
    lines += [("b", 1, 1, 300), ("b", 0, 1, lost), ("b", 0, 0, 700 - lost)]
    pd.DataFrame(lines, columns=["race", "p", "q", "n"]).to_csv("rows.csv", index=False)
    found = against(capsys, "rows.csv --sensitive race --prediction p --against q --count n")
    assert [each["falls_behind"] for each in found["groups"]] == [falls, False]


@pytest.mark.filterwarnings("ignore:Small cells")
@pytest.mark.parametrize("candidate", ["q", "new --bins 20"])
def test_mailed_counts_compare_as_their_rows_do_and_noise_widens_it(rows, capsys, candidate):
    columns = f"--sensitive sex --prediction p --label y --against {candidate}"
    private = "--epsilon 0.5 --declare sex=F,M --declare y=0,1"
    for site, own in rows.groupby("site"):
        own.to_csv(f"{site}.csv", index=False)
        assert command(capsys, f"count {site}.csv {columns} -o {site}.json").status == 0
        assert command(capsys, f"count {site}.csv {columns} {private} -o {site}2.json").status == 0
    exact, noisy = against(capsys, "a.json b.json"), against(capsys, "a2.json b2.json")
    assert exact == against(capsys, f"rows.csv {columns} --client site")
    widths = [each["gap"]["high"] - each["gap"]["low"] for each in (exact, noisy)]
    assert widths[0] < widths[1] > abs(noisy["gap"]["change"] - exact["gap"]["change"])
    command(capsys, "count a.csv --sensitive sex --prediction p --label y -o plain.json")
    assert "--against" in command(capsys, "audit plain.json b.json").err


def test_the_page_leads_with_both_models_and_its_fix_can_be_run(rows, capsys, tmp_path):
    line = f"audit {PRESENT} --label y --against noise --bins 50 --report page.html"
    out, page = command(capsys, line).out, Page(tmp_path / "page.html")
    assert {"Present model", "Candidate"} <= set(page.pieces("header", "svg"))
    assert f"{accuracy_score(rows.y, rows.p):.1%}" in page.pieces("candidate", "td")
    fix = page.text("present", "pre")
    assert fix in out and command(capsys, fix.removeprefix("fl-fair ")).status == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("audit rows.csv --sensitive sex --score old --against new", "--threshold"),
        (f"audit {PRESENT} --against old", "second model"),
        (f"audit {PRESENT} --against site", "one of the classes"),
        (f"audit {PRESENT} --against chance", "which way"),
        (f"audit {PRESENT} --against gaps", "--drop-missing"),
        (f"audit {PRESENT} --against q --label y --notion predictive_parity", "predictive_parity"),
        (f"audit {PRESENT} --against refused", "opposite"),
        (f"count {PRESENT} --against q --control site -o out.json", "--control"),
        (f"count {PRESENT} --against new -o out.json", "--bins"),
    ],
)
def test_a_column_that_is_no_second_model_is_refused(rows, capsys, line, cause):
    chance = np.random.default_rng(1).random(len(rows))
    rows["refused"] = 1 - rows.q
    rows.assign(chance=chance, gaps=rows.new.mask(chance < 0.1)).to_csv("rows.csv", index=False)
    said = command(capsys, line)
    assert said.status == 2 and cause in said.err
