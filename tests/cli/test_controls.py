"""Audits that compare like with like, against Fairlearn, Mantel and Haenszel, and Berkeley."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, selection_rate, true_positive_rate
from scipy import stats

import fl_fair as ff
from tests.cli.predictions import command

BERKELEY = Path(__file__).parents[1] / "cases" / "berkeley.csv.gz"
ADMITTED = "--sensitive sex --prediction admitted"
LOANS = "--sensitive sex --prediction p --label y"
PARTS = ("global_disparity", "local_disparity", "unique", "redundant", "masked")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loans(rows=6000, strata=5, gap=0.0, seed=0, groups=("F", "M")):
    """Women have the lower grades, and `gap` less at the same grade."""
    rng = np.random.default_rng(seed)
    sex = rng.choice(groups, rows)
    level = rng.beta(np.where(sex == "F", 1, 1.6), np.where(sex == "F", 1.6, 1))
    grade = (level * strata).astype(int)
    chance = 0.25 + 0.6 * grade / strata - gap * (sex == "F")
    p, y = (rng.random((2, rows)) < chance).astype(int)
    site, job = rng.choice(["a", "b"], rows), rng.choice(["x", "z"], rows)
    return pd.DataFrame({"sex": sex, "grade": grade, "job": job, "site": site, "p": p, "y": y})


def counted(frame, control="grade", **more):
    return ff.Counts.from_predictions(
        frame["y"],
        frame["p"],
        sensitive_features=frame["sex"],
        control_features=frame[control] if control else None,
        **more,
    )


def test_berkeley(capsys):
    line = f"audit {BERKELEY} {ADMITTED} --control department"
    audit = command(capsys, f"{line} --json").json
    found = audit["adjusted"]
    assert found["rates"] == pytest.approx({"Female": 0.430, "Male": 0.387}, abs=5e-4)
    assert found["raw_rates"] == pytest.approx({"Female": 557 / 1835, "Male": 1198 / 2691})
    assert found["explained"] == pytest.approx(1 + 0.0426 / 0.1416, abs=0.002)
    # The deviance of the model without a sex effect is 21.74, nearly all of it in department A.
    assert audit["global_disparity"] == pytest.approx(21.736 / (2 * 4526 * np.log(2)), rel=1e-3)
    assert [(c["client"], c["group"]) for c in audit["stratum_concerns"]] == [("A", "Male")]
    assert audit["fixes"] == [] and "Female is worse off" not in audit["verdict"]
    shown = command(capsys, f"{line} --report r.html --csv r.csv").out
    assert all(
        rate in shown.split("What to do")[0] for rate in ("43.0%", "38.7%", "30.4%", "44.5%")
    )
    assert "fl-fair fix" not in shown + Path("r.html").read_text()
    assert "adjusted for “department”" in pd.read_csv("r.csv")["note"][0]
    assert pd.read_csv("r.csv")["rate"].dropna().tolist() == pytest.approx(
        [*found["rates"].values()]
    )


@pytest.mark.parametrize(
    ("notion", "metric"),
    [("statistical_parity", selection_rate), ("equal_opportunity", true_positive_rate)],
)
def test_gaps_are_those_of_fairlearns_rates_by_stratum(notion, metric):
    frame, controls = loans(gap=0.1, groups=("F", "M", "X")), ["grade", "job"]
    frames = {"sensitive_features": frame["sex"], "control_features": frame[controls]}
    theirs = MetricFrame(metrics=metric, y_true=frame["y"], y_pred=frame["p"], **frames)
    among = frame[frame["y"] == 1] if notion == "equal_opportunity" else frame
    rates = among[controls].value_counts(normalize=True) @ theirs.by_group.unstack("sex")
    audit = ff.audit(counted(frame, controls), notion=notion)
    assert audit.global_gap == pytest.approx(rates.max() - rates.min())
    assert audit.global_ratio == pytest.approx(rates.min() / rates.max())
    if notion == "statistical_parity":
        assert audit.adjusted.rates == pytest.approx(rates.to_dict())
        assert [row.rate for row in audit.impact] == pytest.approx(rates.tolist())


@pytest.mark.parametrize("notion", ["statistical_parity", "equalized_odds"])
def test_the_parts_are_the_mean_of_each_stratums(notion):
    frame = loans(gap=0.1)
    whole = ff.decompose(counted(frame, clients=frame["site"]), notion=notion)
    expected = np.zeros(5)
    for _, own in frame.groupby("grade"):
        parts = ff.decompose(counted(own, None, clients=own["site"]), notion=notion)
        expected += [getattr(parts, key) * len(own) / len(frame) for key in PARTS]
    assert [getattr(whole, key) for key in PARTS] == pytest.approx(expected, abs=1e-9)


def mantel_haenszel(frame):
    tables = [pd.crosstab(own["sex"], own["p"]).to_numpy() for _, own in frame.groupby("grade")]
    laws = [
        (table[0, 0], stats.hypergeom.stats(table.sum(), table[0].sum(), table[:, 0].sum()))
        for table in tables
        if table.shape == (2, 2)
    ]
    surplus = sum(seen - mean for seen, (mean, _) in laws)
    return abs(surplus) / np.sqrt(sum(variance for _, (_, variance) in laws))


@pytest.mark.parametrize("strata", [5, 100])
def test_a_gap_is_found_where_mantel_and_haenszel_find_one(strata):
    found = {False: [], True: []}
    for seed, gap in enumerate(np.linspace(0, 0.1, 8)):
        frame = loans(4000, strata, gap, seed)
        audit = ff.audit(counted(frame))
        found[audit.is_real("global_gap")].append(mantel_haenszel(frame))
        assert np.ptp([*audit.adjusted.raw_rates.values()]) > gap + 0.08
    # Its weights differ from the strata's shares, so the two may part near the level.
    assert max(found[False]) < 2.8 and min(found[True]) > 1.5


def test_a_group_that_some_strata_lack_is_not_blamed_for_them():
    cells = {("a", 0): 10, ("b", 0): 10, ("c", 0): 10, ("a", 1): 80, ("b", 1): 80, ("a", 2): 100}
    frame = pd.DataFrame(
        {"sex": sex, "grade": grade, "p": int(at < yes), "y": at % 2}
        for (sex, grade), yes in cells.items()
        for at in range(100)
    )
    audit = ff.audit(counted(frame))
    assert audit.adjusted.rates == pytest.approx(dict.fromkeys("abc", 0.38))
    assert audit.adjusted.compared == pytest.approx({"a": 2 / 3, "b": 1, "c": 1})


def test_one_person_does_not_speak_for_a_large_stratum():
    frame, rates = loans(), []
    frame.loc[:2999, ["sex", "grade"]] = "M", 9
    for decision in (0, 1):
        frame.loc[0, ["sex", "p"]] = "F", decision
        rates.append(ff.audit(counted(frame)).adjusted.rates)
    assert rates[0] == rates[1]


def test_a_control_that_gives_the_group_away_proves_nothing():
    frame = loans(40_000, gap=0.2)
    frame["title"] = frame["sex"].mask(frame.index < 2000, "Dr")
    frame.loc[:2000, "p"] = frame.index[:2001] % 2
    audit = ff.audit(counted(frame, "title"), global_budget=0.01, local_budget=0.01)
    assert all(check.proven for check in audit.checks.values()) and audit.outcome == "unproven"
    assert {"thin_strata", "proxy"} <= {flag.kind for flag in audit.flags}
    kinds = {flag.kind for flag in ff.audit(counted(loans(1000, 600))).flags}
    assert "thin_strata" in kinds and "proxy" not in kinds


def test_a_control_that_stands_for_the_group_gets_no_all_clear(capsys):
    lines = [
        (race, home, p, (9000 if race == home else 1000) * (6 if p == (home == "w") else 4))
        for race in "bw"
        for home in "bw"
        for p in (0, 1)
    ]
    pd.DataFrame(lines, columns=["race", "home", "p", "n"]).to_csv("a.csv", index=False)
    out = command(
        capsys, "audit a.csv --sensitive race --prediction p --count n --control home"
    ).out
    assert out.startswith("Unproven") and "without that control" in " ".join(out.split())
    line = "audit a.csv --sensitive race --score p --count n --control home --json"
    scores = command(capsys, line).json
    assert scores["outcome"] == "unproven" and "stand in for the group" in scores["verdict"]


def test_no_rule_is_fitted_on_counts_with_controls(capsys):
    loans().to_csv("a.csv", index=False)
    assert command(capsys, f"count a.csv {LOANS} --control grade -o a.json").status == 0
    outcome = command(capsys, "fix a.json -o rule.json")
    assert outcome.status == 2 and "without --control" in outcome.err
    assert not Path("rule.json").exists()


def test_gaps_that_cancel_over_the_strata_are_a_concern():
    frame = loans()
    frame["p"] = ((frame["sex"] == "F") == (frame["job"] == "x")).astype(int)
    limits = {"unit": "gap", "global_budget": 0.2, "local_budget": 0.2}
    audit = ff.audit(counted(frame, "job"), **limits)
    assert audit.checks["global"].status == "met" and audit.outcome == "concern"
    assert audit.verdict and len(audit.stratum_concerns) == 2 and str(audit)


def test_mailed_counts_give_the_audit_of_their_rows(capsys):
    frame = loans(gap=0.1)
    frame.loc[:49, "job"] = ""
    frame.to_csv("all.csv", index=False)
    frame[frame["site"] == "a"].replace({"x": "X"}).to_csv("a.csv", index=False)
    frame[frame["site"] == "b"].to_csv("b.csv", index=False)
    options = f"{LOANS} --client site --drop-missing"
    for site, order in (("a", "grade job"), ("b", "job grade")):
        line = f"count {site}.csv {options} --control {order} -o {site}.json"
        assert command(capsys, line).status == 0
    rows = command(
        capsys, f"audit all.csv {options} --control grade job --bands grade=2 --json"
    ).json
    mailed = command(capsys, "audit a.json b.json --bands grade=2 --json").json
    assert rows["adjusted"]["strata"] == 4 and rows["left_out"]["rows"] == 50
    for key in ("adjusted", "impact", "outcome", *PARTS):
        assert mailed[key] == (pytest.approx(rows[key]) if key in PARTS else rows[key])
    assert ff.read_counts("b.json").controls == ("job", "grade")
    assert "not counted with --control" in command(capsys, "audit a.json --control age").err
    command(capsys, f"count b.csv {options} -o b.json --overwrite")
    assert "without --control" in command(capsys, "audit a.json b.json").err


def test_private_counts_allow_for_their_noise(capsys):
    frame = loans(20_000)
    frame.to_csv("a.csv", index=False)
    line = "count a.csv --sensitive sex --prediction p --control grade --epsilon 1 -o a.json"
    line += " --declare sex=F,M --declare p=0,1"
    assert "'grade' must be declared" in command(capsys, line).err
    assert command(capsys, f"{line} --declare grade=0,1,2,3,4,5").status == 0
    found = command(capsys, "audit a.json --json").json["adjusted"]
    assert found["rates"] == pytest.approx(ff.audit(counted(frame)).adjusted.rates, abs=0.01)
    hidden = ff.audit(counted(loans(600, 100)).with_noise(0.2, seed=0))
    assert hidden.outcome == "unproven" and set(hidden.adjusted.rates.values()) == {None}
    assert str(hidden)


def test_one_person_of_a_stratum_is_neither_mailed_nor_published(capsys):
    pages = []
    for decision in (0, 1):
        frame = loans(2000)
        frame.loc[:20, ["grade", "sex"]] = 9, "M"
        frame.loc[0, ["sex", "p"]] = "F", decision
        frame.to_csv("a.csv", index=False)
        command(capsys, f"audit a.csv {LOANS} --control grade --csv {decision}.csv")
        pages.append(pd.read_csv(f"{decision}.csv")["rate"])
    assert pages[0].equals(pages[1])
    assert "stratum '9'" in command(capsys, f"count a.csv {LOANS} --control grade -o a.json").err


def test_every_breakdown_is_within_the_strata(capsys):
    frame = loans(30_000).assign(month=["2024-01", "2024-02"] * 15_000)
    frame.to_csv("a.csv", index=False)
    line = "audit a.csv --sensitive sex job --each --prediction p --period month --client site"
    audit = command(capsys, f"{line} --control grade --json").json
    parts = [audit, audit["each"]["sex"], *audit["each"]["sex"]["periods"].values()]
    assert all(part["global_gap"] < 0.04 for part in parts)
    assert audit["outcome"] in ("within", "unproven")


@pytest.mark.parametrize("control", ["sex", "p", "grade grade"])
def test_a_control_is_another_column(capsys, control):
    loans(100).to_csv("a.csv", index=False)
    assert "A control must" in command(capsys, f"audit a.csv {LOANS} --control {control}").err


def test_no_bound_answers_another_question():
    counts = counted(loans(500))
    with pytest.raises(ff.InputError, match="raw rates"):
        ff.bound(counts, global_budget=0.01)
    assert counts.without("control") == counted(loans(500), None)
    assert ff.Counts.from_dict(counts.to_dict()).controls == ("grade",)
