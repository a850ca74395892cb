"""An audit of a score or an amount without a threshold, against pandas, SciPy and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import mutual_info_score, roc_auc_score

from tests.cli.predictions import command, predictions
from tests.report.pages import Page

PAY = "pay.csv --score pay --sensitive sex"
BINS = "--bins 100 --score-range 0 500000"


@pytest.fixture(autouse=True)
def pay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = predictions(3000)
    noise = np.random.default_rng(1).normal(0, 0.4, len(frame))
    frame["pay"] = np.exp(10.5 + 0.2 * (frame.sex == "Male") + 0.3 * frame.y + noise).round(2)
    frame.to_csv("pay.csv", index=False)
    return frame


def audited(capsys, line):
    found = command(capsys, f"audit {line} --json").json
    return found, {each["name"]: each for each in found["scores"]["groups"]}


def test_the_figures_are_those_of_the_rows(pay, capsys):
    found, groups = audited(capsys, f"{PAY} --label y --reference Male --client site")
    women, men = (pay[pay.sex == sex] for sex in ("Female", "Male"))
    own = groups["Female"]
    assert own["mean"] == pytest.approx(women.pay.mean(), rel=1e-12)
    assert own["sd"] == pytest.approx(women.pay.std(), rel=1e-4)
    quantiles = women.pay.quantile([0.1, 0.25, 0.5, 0.75, 0.9]).tolist()
    assert own["quantiles"] == pytest.approx(quantiles, rel=0.005)
    assert own["auc"] == pytest.approx(roc_auc_score(women.y, women.pay), abs=2e-4)
    assert np.trapezoid(*np.transpose(own["roc"])[::-1]) == pytest.approx(own["auc"], abs=0.003)
    limits = stats.ttest_1samp(men.pay, 0).confidence_interval()
    assert [groups["Male"][f"mean_{end}"] for end in ("low", "high")] == pytest.approx(
        limits, rel=1e-3
    )

    scale = np.sqrt(1 / len(women) + 1 / len(men))
    cohen = stats.ttest_ind(women.pay, men.pay).statistic * scale
    assert own["difference"] == pytest.approx(cohen, rel=1e-4) and own["beyond_noise"]
    assert own["difference_high"] - own["difference_low"] == pytest.approx(3.92 * scale, rel=0.1)
    for cutoff, ratio in zip(found["scores"]["cutoffs"], own["ratios"], strict=True):
        assert ratio == pytest.approx((women.pay >= cutoff).mean() / (men.pay >= cutoff).mean())
    edges = [float(band.split()[0].lstrip("≥")) for band in found["scores"]["bands"][1:]]
    bits = mutual_info_score(pay.sex, np.digitize(pay.pay, edges)) / np.log(2)
    assert (len(edges), found["outcome"]) == (11, "over")
    assert found["global_disparity"] == pytest.approx(bits)


@pytest.mark.parametrize(
    ("options", "worse"),
    [
        ("", None),
        ("--label y", None),
        ("--positive 0", None),
        ("--positive high", "Female"),
        ("--positive Low", "Male"),
        ("--label y --positive 1", "Female"),
        ("--positive 0 --score-for 1", "Male"),
    ],
)
def test_nobody_is_worse_off_until_the_direction_is_known(capsys, options, worse):
    out = command(capsys, f"audit {PAY} {options}").out
    named = [sex for sex in ("Female", "Male") if f"{sex} is worse off" in out]
    assert named == ([worse] if worse else []) and ("--positive low" in out) == (worse is None)


def test_weights_and_lines_of_counts_give_the_weighted_mean(pay, capsys):
    pay.assign(n=(4 * pay.w).astype(int)).to_csv("pay.csv", index=False)
    women = pay[pay.sex == "Female"]
    widths = []
    for option in ("--weight w", "--count n"):
        own = audited(capsys, f"{PAY} {option}")[1]["Female"]
        assert own["mean"] == pytest.approx(np.average(women.pay, weights=women.w))
        widths.append(own["mean_high"] - own["mean_low"])
    assert widths[0] > 3 * widths[1]  # A line stands for ten people, and a weight for one.


@pytest.mark.filterwarnings("ignore:Small cells")
def test_mailed_counts_give_the_audit_of_their_rows_and_noise_widens_it(pay, capsys):
    columns = f"--score pay --sensitive sex --label y {BINS}"
    private = "--epsilon 3 --declare sex=Female,Male --declare y=0,1"
    for site, rows in pay.groupby("site"):
        rows.to_csv(f"{site}.csv", index=False)
        assert command(capsys, f"count {site}.csv {columns} -o {site}.json").status == 0
        assert command(capsys, f"count {site}.csv {columns} {private} -o {site}2.json").status == 0
    mailed, exact = audited(capsys, "a.json b.json c.json")
    assert mailed["scores"] == audited(capsys, f"pay.csv {columns} --client site")[0]["scores"]
    mean = pay.pay[pay.sex == "Male"].mean()
    assert exact["Male"]["mean"] == pytest.approx(mean, abs=200)
    noisy = audited(capsys, "a2.json b2.json c2.json")[1]["Male"]
    widths = [each["mean_high"] - each["mean_low"] for each in (exact["Male"], noisy)]
    assert widths[1] > 2 * widths[0] and abs(noisy["mean"] - mean) < 1.5 * widths[1]
    assert "--threshold" in command(capsys, "fix a.json b.json -o rule.json").err


def test_equal_means_do_not_hide_another_spread_or_a_difference_within_sites(pay, capsys):
    noise, sign = np.random.default_rng(2).normal(size=len(pay)), np.where(pay.sex == "Male", 1, -1)
    masked = noise + sign * pay.site.map({"a": 0.5, "b": -0.5, "c": 0})
    pay.assign(wide=noise * (2 + sign / 2), masked=masked).to_csv("pay.csv", index=False)
    found, groups = audited(capsys, "pay.csv --score wide --sensitive sex")
    assert found["outcome"] == "over" and not any(g["beyond_noise"] for g in groups.values())
    found, _ = audited(capsys, "pay.csv --score masked --sensitive sex --client site")
    assert found["outcome"] == "over" and found["masked"] > 10 * found["global_disparity"]
    there = pay.assign(masked=masked)[pay.site == found["scores"]["site"]].groupby("sex").masked
    assert [g["mean"] for g in found["scores"]["site_groups"]] == pytest.approx(
        there.mean().tolist()
    )


def test_with_controls_the_difference_is_that_of_a_regression_on_the_strata(pay, capsys):
    random = np.random.default_rng(3)
    grade = random.integers(60, size=len(pay)) + 20 * (pay.sex == "Male")
    even = 30_000 + 1000 * grade + random.normal(0, 300, len(pay))
    pay = pay.assign(grade=grade, even=even, pay=even + 100 * (pay.sex == "Male"))
    pay.to_csv("pay.csv", index=False)
    options = "--sensitive sex --control grade --reference Male --positive high"
    found, groups = audited(capsys, f"pay.csv --score pay {options}")
    inputs = np.column_stack([pay.sex == "Female", pd.get_dummies(grade)]).astype(float)
    fit, (squares,), *_ = np.linalg.lstsq(inputs, pay.pay)
    error = np.sqrt(squares / np.subtract(*inputs.shape) * np.linalg.inv(inputs.T @ inputs)[0, 0])
    own = groups["Female"]
    assert own["adjusted"] == pytest.approx(fit[0]) and own["beyond_noise"]
    assert own["adjusted_high"] - own["adjusted_low"] == pytest.approx(3.92 * error, rel=0.05)
    assert own["sd"] == pytest.approx(pay.pay[pay.sex == "Female"].std())
    # Next to the spread of all grades' pay, the gap is under 0.01 standard deviations.
    like = np.sqrt(squares / np.subtract(*inputs.shape))
    assert own["difference"] == pytest.approx(fit[0] / like, rel=0.03)
    assert found["outcome"] in ("over", "concern")
    found, groups = audited(capsys, f"pay.csv --score even {options}")
    assert not groups["Female"]["beyond_noise"] and "worse off" not in found["verdict"]


def test_a_gap_that_turns_round_is_told_and_drawn_as_adjusted(pay, capsys, tmp_path):
    woman = pay.sex == "Female"
    senior = np.random.default_rng(4).random(len(pay)) < np.where(woman, 0.7, 0.3)
    pay.assign(senior=senior, pay=40_000 * (1 + senior) - 2000 * woman).to_csv("pay.csv")
    options = f"{PAY} --control senior --positive high"
    found, groups = audited(capsys, options)
    assert groups["Female"]["mean"] > groups["Male"]["mean"] and found["outcome"] == "over"
    out = " ".join(command(capsys, f"audit {options} --report page.html").out.split())
    assert all(words in out for words in ("Female is worse off", "2,000 less", "turns round"))
    assert {"Raw", "Adjusted"} <= set(Page(tmp_path / "page.html").pieces("header", "svg"))


@pytest.mark.parametrize(("end", "worse"), [("high", "low"), ("low", "high")])
def test_the_group_that_is_behind_is_named_and_not_the_reference(pay, capsys, end, worse):
    random = np.random.default_rng(5)
    sex = random.choice(["most", "low", "high"], len(pay), p=[0.6, 0.2, 0.2])
    lead = np.select([sex == "most", sex == worse], [0, 0.3], 1) * np.where(sex == "low", -1, 1)
    pay.assign(sex=sex, pay=random.normal(lead)).to_csv("pay.csv", index=False)
    assert f"group {worse} is worse off" in audited(capsys, f"{PAY} --positive {end}")[0]["verdict"]


@pytest.mark.parametrize(("huge", "named"), [(1, True), (60, False)])
def test_a_few_huge_values_do_not_decide_who_is_worse_off(pay, capsys, huge, named):
    pay.loc[pay.index[pay.sex == "Female"][:huge], "pay"] = 2e7 / huge**0.5
    pay.to_csv("pay.csv", index=False)
    verdict = audited(capsys, f"{PAY} --positive high")[0]["verdict"]
    assert "Male is worse" not in verdict and ("Female is worse off" in verdict) == named


@pytest.mark.parametrize("column", ["bonus", "top"])
def test_a_gap_among_the_highest_values_is_not_within(capsys, column):
    random = np.random.default_rng(6)
    man, rank = random.random(20_000) < 0.5, random.random(20_000)
    bonus = np.where(rank > 0.94, random.lognormal(8 + man, 0.5), 0)
    top = np.where(rank > 0.92, 0.92 + (rank - 0.92) / 2 + 0.04 * man, rank)
    frame = pd.DataFrame({"sex": np.where(man, "M", "F"), "bonus": bonus, "top": top})
    frame.round(4).to_csv("pay.csv", index=False)
    found, groups = audited(capsys, f"pay.csv --sensitive sex --score {column}")
    assert all(abs(each["difference"] or 0) < 0.2 for each in groups.values())
    assert found["outcome"] == "over"


def test_a_wide_last_bin_does_not_inflate_the_means(pay, capsys):
    bins = "--bins 0,20000,30000,45000,70000,120000,5000000"
    _, groups = audited(capsys, f"{PAY} {bins}")
    assert groups == audited(capsys, f"{PAY} {bins}000")[1]
    # The middles of the other bins still lie about 3% too high.
    for sex, own in pay.groupby("sex").pay:
        assert groups[sex]["mean"] == pytest.approx(own.mean(), rel=0.05)


def test_a_means_interval_allows_for_the_people_of_a_long_tail(pay, capsys):
    random = np.random.default_rng(7)
    stays = random.geometric(0.7, 3000) + (random.random(3000) < 0.003) * 25
    rows = pay.loc[pay.index.repeat(stays)].rename_axis("patient").reset_index()
    rows.assign(pay=rows.groupby("patient").cumcount()).to_csv("pay.csv", index=False)
    _, groups = audited(capsys, f"{PAY} --person patient")
    for sex, own in pd.read_csv("pay.csv").groupby("sex"):
        sums = (own.pay - own.pay.mean()).groupby(own.patient).sum()
        width = groups[sex]["mean_high"] - groups[sex]["mean_low"]
        assert width > 3.92 * np.linalg.norm(sums) / len(own)


def test_a_few_peoples_many_rows_do_not_show_their_pay(pay, capsys, tmp_path):
    pay.loc[:5, ["sex", "pay"]] = [["Few", 111_111 * n] for n in range(1, 7)]
    pay.loc[pay.index[:200].repeat(12)].to_csv("pay.csv", index_label="who")
    assert command(capsys, f"audit {PAY} --person who --report page.html").status == 0
    text = Page(tmp_path / "page.html").text()
    assert "Few" in text and not any(f"{111_111 * n:,}" in text for n in range(1, 7))


def test_a_page_draws_the_curves_and_shows_nobodys_own_pay(pay, capsys, tmp_path):
    pay.loc[:1, ["sex", "pay"]] = "Alone", 987_654
    pay.loc[2:8, ["sex", "pay"]] = [["<b>Few", 111_111 * n] for n in range(1, 8)]
    pay.loc[8, "pay"] += 7000
    pay.to_csv("pay.csv", index=False)
    assert command(capsys, f"audit {PAY} --label y --report page.html").status == 0
    page = Page(tmp_path / "page.html")
    assert all("Female" in page.pieces(part, "svg") for part in ("header", "cutoffs", "ranking"))
    assert "<b>Few" in page.pieces("groups", "th") and "Alone" not in page.text()
    assert not any(value in page.text() for value in ("987,654", "444,444"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"audit {PAY} --notion equalized_odds --label y", "--threshold"),
        (f"audit {PAY} --unit gap --global-budget 0.1 --local-budget 0.1", "--threshold"),
        (f"audit {PAY} --csv out.csv", "--threshold"),
        (f"audit {PAY} --positive lower", "high or low"),
        (f"audit {PAY} --label site", "two classes"),
        (f"audit {PAY} --label age", "--score-for"),
        (f"audit {PAY} --label y --score-for 0", "other class"),
        (f"audit {PAY} --bins 2 --score-range 0 9e9", "one bin"),
        (f"count {PAY} -o out.json", "--bins"),
        (f"fix {PAY} -o rule.json", "--threshold"),
    ],
)
def test_what_needs_more_than_the_scores_says_so(capsys, line, cause):
    said = command(capsys, line)
    assert said.status == 2 and cause in said.err
