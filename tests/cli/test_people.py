"""People with several rows, and weights, from rows and from mailed counts."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fl_fair as ff
from tests.cli.predictions import command

COLUMNS = "--sensitive sex --label y --prediction p"
SCORES = "--sensitive sex --label y --score score --threshold 0.5"
NO_BUDGETS = "--global-budget none --local-budget none --json"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def people(size=600, lead=0.0, seed=0):
    """One row for each person, at two sites."""
    rng = np.random.default_rng(seed)
    sex = rng.choice(["f", "m"], size)
    score = (rng.random(size) + lead * (sex == "m")).clip(0, 1).round(3)
    frame = pd.DataFrame({"id": range(size), "sex": sex, "site": rng.choice(["a", "b"], size)})
    return frame.assign(y=rng.binomial(1, score), score=score, p=(score >= 0.5).astype(int))


def saved(frame, name="rows.csv", times=1):
    frame.loc[frame.index.repeat(times)].sample(frac=1, random_state=0).to_csv(name, index=False)
    return name


def limits(result):
    rates = [[row["rate_low"], row["rate_high"]] for row in result["impact"]]
    errors = [[row["precision"]["low"], row["precision"]["high"]] for row in result["error_rates"]]
    gap = result["intervals"]["global_gap"]
    return np.array([*rates, *errors, [gap["low"], gap["high"]]])


def test_copies_of_a_persons_row_add_no_evidence(capsys):
    frame, options = people(), f"{COLUMNS} --client site {NO_BUDGETS}"
    once = command(capsys, f"audit {saved(frame)} {options}").json
    naive = command(capsys, f"audit {saved(frame, times=20)} {options}").json
    aware = command(capsys, f"audit rows.csv {options} --person id").json
    assert naive["global_p_value"] < 0.01 and once["global_p_value"] > 0.1
    assert aware["global_p_value"] == pytest.approx(once["global_p_value"], abs=0.1)
    assert limits(aware) == pytest.approx(limits(once), abs=1e-9)
    assert aware["rows"] == 12_000
    assert (
        "about 600 independent"
        in next(f for f in aware["flags"] if f["kind"] == "people")["message"]
    )


@pytest.mark.parametrize("alike", [0, 0.5])
def test_a_rates_variance_is_that_of_the_peoples_sums(alike):
    rng = np.random.default_rng(0)
    persons = np.repeat(np.arange(4000), rng.geometric(0.3, 4000))
    own = rng.random(len(persons)) < alike
    decided = np.where(own, (rng.random(4000) < 0.2)[persons], rng.random(len(persons)) < 0.2)
    counts = ff.Counts.from_predictions(
        None, decided, sensitive_features=persons % 2, persons=persons
    )
    for row in ff.audit(counts).impact:
        residuals = (decided - row.rate) * (persons % 2 == row.group)
        error = np.linalg.norm(np.bincount(persons, residuals)) / row.rows
        assert 0.99 < (row.rate_high - row.rate_low) / (2 * 1.96 * error) < 1.06


def test_mailed_counts_give_the_audit_of_the_rows_and_hold_no_ids(capsys):
    frame = people(lead=0.1).assign(id=lambda frame: "patient" + frame["id"].astype(str))
    frame = frame.loc[frame.index.repeat(1 + frame.index % 4)]
    frame.loc[frame.duplicated() & (frame.index % 3 == 0), "p"] = 0
    options = f"{COLUMNS} --client site --person id"
    command(capsys, f"count {saved(frame.reset_index())} {options} -o all.json")
    rows = command(capsys, f"audit rows.csv {options} {NO_BUDGETS}").json
    mailed = command(capsys, f"audit all.json --person id {NO_BUDGETS}").json
    assert limits(mailed) == pytest.approx(limits(rows))
    assert "patient" not in Path("all.json").read_text()
    counts = ff.read_counts("all.json")
    assert ff.Counts.from_dict(json.loads(json.dumps(counts.to_dict()))).cells.clustered is not None


def test_a_person_is_followed_over_files_and_spellings(capsys):
    frame = people()
    saved(frame, "one.csv")
    saved(frame.assign(id=frame["id"].astype(float), score=0), "two.csv")
    options = f"{COLUMNS} --client site {NO_BUDGETS}"
    both = command(capsys, f"audit one.csv two.csv {options} --person id --allow-overlap").json
    assert limits(both) == pytest.approx(limits(command(capsys, f"audit one.csv {options}").json))


def test_sites_add_up_only_if_all_are_counted_by_person(capsys):
    command(capsys, f"count {saved(people(), times=5)} {COLUMNS} --person id --name a -o a.json")
    command(capsys, f"count {saved(people(seed=1))} {COLUMNS} --name b -o rows.json")
    refused = command(capsys, "audit a.json rows.json")
    assert refused.status == 2 and "rows.json without --person" in refused.err
    command(capsys, f"count {saved(people(seed=1))} {COLUMNS} --person id --name b -o b.json")
    noisy = f"{COLUMNS} --epsilon 1 --declare sex=f,m --declare y=0,1 --person id --name c"
    command(capsys, f"count {saved(people(seed=2))} {noisy} -o c.json")
    result = command(capsys, f"audit a.json b.json c.json {NO_BUDGETS}").json
    widths = {row["client"]: row["rate_high"] - row["rate_low"] for row in result["impact"]}
    assert [widths["b"], widths["c"]] == pytest.approx([widths["a"]] * 2, rel=0.15)
    assert any("several files" in note for note in result["input"]["notes"])
    assert "--person" in command(capsys, "audit rows.json --person id").err
    command(capsys, "audit a.json b.json --report r.html")
    assert "several files" in Path("r.html").read_text()


def test_a_page_that_hides_small_groups_still_says_that_people_are_counted_apart(capsys):
    frame = people()
    frame.loc[:1, "sex"] = "x"
    command(capsys, f"count {saved(people(seed=1))} {COLUMNS} --person id --name a -o a.json")
    command(capsys, f"audit a.json {saved(frame)} {COLUMNS} --person id --report r.html")
    page = Path("r.html").read_text()
    assert "no formal guarantee" in page and "several files" in page


def test_a_row_without_a_person_is_an_error_or_left_out(capsys):
    frame = people()
    line = f"count {saved(frame.assign(id=frame['id'].mask(frame.index < 20)))} {COLUMNS} -o a.json"
    assert "'id'" in command(capsys, f"{line} --person id").err
    assert "another role" in command(capsys, f"{line} --person sex").err
    command(capsys, f"{line} --person id --drop-missing")
    result = command(capsys, f"audit a.json {NO_BUDGETS}").json
    assert (result["rows"], result["left_out"]["rows"]) == (580, 20)


def test_a_group_of_two_people_is_small_however_many_rows_they_have(capsys):
    frame = people()
    frame.loc[:1, "sex"] = "x"
    line = f"count {saved(frame, times=12)} {COLUMNS} -o a.json"
    assert "'x' has 2 " in command(capsys, f"{line} --person id").err
    assert not Path("a.json").exists()


@pytest.mark.parametrize("more", ["", "--count n"])
def test_privacy_noise_hides_a_person_with_all_their_rows(capsys, more):
    frame = people().assign(n=3)
    options = f"{COLUMNS} --person id --epsilon 50 --declare sex=f,m --declare y=0,1 {more}"
    command(capsys, f"count {saved(frame, times=1 + 200 * (frame.index == 0))} {options} -o a.json")
    truth = ff.Counts.from_predictions(frame["y"], frame["p"], sensitive_features=frame["sex"])
    assert (np.asarray(ff.read_counts("a.json").array) == truth.array).all()
    assert json.loads(Path("a.json").read_text())["privacy"]["unit"] == "person"


def test_a_fix_leaves_the_margin_of_the_people_and_not_of_their_rows(capsys):
    frame = people(3000, lead=0.2)
    budget = "--unit gap --global-budget 0.1 --local-budget none --no-deterministic"

    def gap(source):
        said = command(capsys, f"fix {source} {budget} -o r.json --overwrite --json").json
        assert "95%" in said["rule"]["guarantee"]
        return said["after"]["global_gap"]

    once = gap(f"{saved(frame)} {SCORES}")
    assert gap(f"{saved(frame, times=9)} {SCORES}") > once + 0.02
    command(capsys, f"count rows.csv {SCORES} --person id --bins 32 -o a.json")
    for source in (f"rows.csv {SCORES} --person id", "a.json"):
        assert gap(source) == pytest.approx(once, abs=0.001)

    rows = pd.read_csv("rows.csv")
    options = {"unit": "gap", "global_budget": 0.1, "local_budget": None, "deterministic": False}
    fair = ff.BudgetClassifier(**options).fit(
        rows["score"], rows["y"], sensitive_features=rows["sex"], persons=rows["id"]
    )
    chances = fair.predict_proba(rows["score"], sensitive_features=rows["sex"])[:, 1]
    assert np.ptp(pd.Series(chances).groupby(rows["sex"]).mean()) == pytest.approx(once, abs=0.002)


def test_weighted_rates_have_the_limits_of_their_effective_rows_at_any_scale(capsys):
    frame = people(4000, lead=0.2)
    frame["w"] = np.random.default_rng(0).lognormal(0, 1, len(frame))
    results = [
        command(
            capsys, f"audit {saved(frame.assign(w=frame['w'] * k))} {COLUMNS} --weight w --json"
        )
        for k in (1e-6, 1e6)
    ]
    small, large = (result.json for result in results)
    assert limits(small) == pytest.approx(limits(large))
    assert small["outcome"] == "over" and small["global_p_value"] <= 0.05
    for row in small["impact"]:
        own = frame[frame["sex"] == row["group"]]
        error = np.linalg.norm(own["w"] * (own["p"] - row["rate"])) / own["w"].sum()
        width = 2 * stats.norm.ppf(0.975) * error
        assert row["rate_high"] - row["rate_low"] == pytest.approx(width, rel=0.05)


@pytest.mark.parametrize("weight", [1e-6, 1e6])
def test_equal_weights_give_the_limits_of_plain_rows_also_where_nobody_is_selected(weight):
    rows = {"y_true": [0, 1] * 100, "y_pred": [0] * 200, "sensitive_features": [0] * 80 + [1] * 120}
    plain, weighted = (
        ff.audit(ff.Counts.from_predictions(**rows, sample_weight=weights), global_budget=None)
        for weights in (None, [weight] * 200)
    )
    highs = [[row.rate_high for row in result.impact] for result in (plain, weighted)]
    assert highs[1] == pytest.approx(highs[0])


@pytest.mark.parametrize(("rows", "outcome"), [(60, "unproven"), (60_000, "within")])
def test_a_fair_model_with_weights_is_not_called_over(rows, outcome):
    rng = np.random.default_rng(0)
    groups, decided = rng.integers(2, size=(2, rows))
    counts = ff.Counts.from_predictions(
        None, decided, sensitive_features=groups, sample_weight=rng.lognormal(0, 1, rows)
    )
    assert ff.audit(counts).outcome == outcome


def test_weights_from_a_file_without_their_squares_get_no_test(capsys):
    command(capsys, f"count {saved(people().assign(w=1.5))} {COLUMNS} --weight w -o a.json")
    plain = json.loads(Path("a.json").read_text())
    for cell in plain["cells"]:
        del cell["squares"]
    Path("a.json").write_text(json.dumps(plain))
    result = command(capsys, f"audit a.json {NO_BUDGETS}").json
    assert (result["global_p_value"], result["intervals"]) == (None, {})
