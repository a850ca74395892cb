"""Where a wrong guess about a file would turn the verdict, it is read right or asked about."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fl_fair as ff
from fl_fair.cli import fairness
from fl_fair.cli.arguments import add_reading_arguments, new_parser
from fl_fair.core.words import may_mean_unknown, means_unknown, sounds_unfavourable
from fl_fair.counts.files import overlap
from fl_fair.counts.files.binning import score_counts
from fl_fair.counts.files.pooling import by_period
from tests.cli.predictions import COLUMNS, command, predictions

pytestmark = pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")
CASES = Path(__file__).parents[1] / "cases"
HIRED = "declined-to-say.csv --sensitive race --prediction hired"
SCORES = "--sensitive sex --label y --score score --threshold 0.5"


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in CASES.glob("*.csv"):
        shutil.copy(path, tmp_path)
    predictions().to_csv("rows.csv", index=False)
    return predictions()


def read(line):
    """The files and their counts, as `audit` and `fix` get them."""
    parser = new_parser("audit", "")
    fairness.add_input_arguments(parser)
    fairness.add_budget_arguments(parser)
    add_reading_arguments(parser)
    given = parser.parse_intermixed_args(shlex.split(line))
    return fairness.read_pooled(given, fairness.budget_in(given))


def question(line):
    with pytest.raises(ff.InputError) as caught:
        read(line)
    return str(caught.value)


def rates(counts):
    rows = counts.array.sum(axis=(1, 2))
    return dict(zip(counts.groups, rows[:, counts.positive] / rows.sum(axis=1), strict=True))


def test_words():
    bad = "denied LOAN_DENIED isRejected not_hired two_year_recid high-risk Refusé is_fraud flagged"
    fine = "approved hired y p denver case_no badge approved_flag repaid notified defaulxt brisk"
    bad += " personSearch frisked citationIssued use_of_force foreclosed past_due written_off"
    fine += " research_grant labor_force solicited"
    assert all(map(sounds_unfavourable, bad.split()))
    assert not any(map(sounds_unfavourable, fine.split()))
    unknown = ["Unknown", "DECLINED", "Prefer not to say", "N/A", "#N/A", "?", "NaN", "NULL"]
    unknown += ["Unknown/Invalid", "Declined to self-identify", "I don't wish to answer"]
    assert all(map(means_unknown, [*unknown, "Race Not Available"]))
    assert all(
        may_mean_unknown(name) and not means_unknown(name)
        for name in ("NA", "None", "Other/Unknown", "-")
    )
    groups = ["Other", "Not Hispanic or Latino", "Non-binary", "No", "", "Asian/Pacific", "0", "+"]
    assert not any(map(may_mean_unknown, groups))


def test_a_column_named_denied_is_asked_about_everywhere(capsys, frame):
    frame.assign(denied=1 - frame["p"]).to_csv("rows.csv", index=False)
    line, right = "rows.csv --sensitive sex --prediction denied", frame.groupby("sex")["p"].mean()
    assert command(capsys, f"count {line} -o counts.json").status == 0
    for files in (line, "counts.json"):
        assert "--positive 0" in question(files)
        assert rates(read(f"{files} --positive 0")[1]) == pytest.approx(right.to_dict())
    with pytest.raises(ff.InputError, match="pos_label"):
        ff.read_counts("counts.json")
    words = frame["p"].map({1: "approved", 0: "denied"})
    for column in (words, frame["p"].rename("denied")):
        with pytest.raises(ff.InputError, match="pos_label"):
            ff.Counts.from_predictions(None, column, sensitive_features=frame["sex"])
    frame.assign(p=words).to_csv("rows.csv", index=False)
    assert "--positive" in question("rows.csv --sensitive sex --prediction p")


@pytest.mark.parametrize(
    ("options", "asked"),
    [
        ("--score risk", "--score-for"),
        ("--score risk --positive 0", "--score-for"),
        ("--score risk --score-for 1", "--positive 0"),
        ("--score s --label defaulted", "--score-for 1"),
        ("--score s --label defaulted --positive 0", "--score-for 1"),
        ("--score risk --label defaulted --positive 0 --score-for 1", None),
        ("--score risk --label y --score-for 0", None),
    ],
)
def test_a_risk_is_never_taken_for_a_chance_of_success(frame, options, asked):
    risk = 1 - frame["score"] - 1e-9
    frame.assign(risk=risk, s=risk, defaulted=1 - frame["y"]).to_csv("rows.csv", index=False)
    line = f"rows.csv --sensitive sex --threshold 0.5 {options}"
    if asked:
        assert asked in question(line)
    else:
        assert rates(read(line)[1]) == pytest.approx(frame.groupby("sex")["p"].mean().to_dict())


def test_a_budget_that_is_large_for_bits_needs_its_unit():
    line = f"rows.csv {COLUMNS}"
    for budget in ("--global-budget 0.8", "--local-budget 0.05"):
        assert "--unit" in question(f"{line} {budget}")
        read(f"{line} {budget} --unit bits")
    read(f"{line} --global-budget 0.049")


def test_unknown_is_no_group_unless_it_is_said_to_be(capsys):
    assert command(capsys, f"count {HIRED} -o counts.json").status == 0
    for files in (HIRED, "counts.json"):
        inputs, counts = read(files)
        found = rates(counts)
        assert found.keys() == {"Black", "White"}
        assert found["Black"] / found["White"] == pytest.approx(0.9)
        assert inputs.lacking(*inputs.sensitive) == sum(map(sum, counts.left_out.values())) == 50
        assert read(f"{files} --as-group unknown")[1].groups == ("Black", "Unknown", "White")
    assert ff.read_counts("counts.json", as_group=["Unknown"]).rows == 250
    rows = pd.read_csv("declined-to-say.csv")
    with pytest.raises(ff.InputError, match="'Unknown' in 50 of 250"):
        ff.Counts.from_predictions(None, rows["hired"], sensitive_features=rows["race"])


def test_rows_of_an_unknown_group_are_in_no_score_bin(frame):
    frame.assign(sex=frame["sex"].mask(frame.index < 200, "Declined")).to_csv("rows.csv")
    inputs, counts = read(f"rows.csv {SCORES}")
    by_label = score_counts(inputs, counts).array.sum(axis=(1, 3))
    assert by_label.tolist() == pd.crosstab(frame["sex"][200:], frame["y"]).to_numpy().tolist()


def test_na_is_asked_about_and_both_answers_work(capsys):
    Path("na.csv").write_text(Path("declined-to-say.csv").read_text().replace("Unknown", "NA"))
    line = "na.csv --sensitive race --prediction hired"
    assert command(capsys, f"count {line} -o counts.json").status == 0
    for files in (line, "counts.json"):
        group, unknown = re.findall(r"give (--[^.]*)\.", question(files))
        assert [read(f"{files} {answer}")[1].rows for answer in (group, unknown)] == [250, 200]


def test_two_codes_for_one_group_are_asked_about_and_both_answers_work(capsys):
    columns = "--sensitive sex --prediction approved"
    for site in ("north", "south"):
        assert command(capsys, f"count {site}.csv {columns} -o {site}.json").status == 0
    both = pd.concat(pd.read_csv(f"{site}.csv").assign(site=site) for site in ("north", "south"))
    both.to_csv("both.csv", index=False)
    for files in (
        f"north.csv south.csv {columns}",
        "north.json south.json",
        f"both.csv {columns} --client site",
    ):
        assert all(part in question(files) for part in ("--merge sex=F,W", "--as-group=W"))
        right = both.replace("W", "F").groupby("sex")["approved"].mean().to_dict()
        assert rates(read(f"{files} --merge sex=F,W")[1]) == pytest.approx(right)
        assert read(f"{files} --as-group=W")[1].groups == ("F", "M", "W")
    assert ff.read_counts("north.json", "south.json", merge={"sex": {"W": "f"}}).rows == 1000


def test_rare_groups_and_sites_of_one_group_raise_no_question(frame):
    rare = frame.copy()
    for site, name in (("a", "X"), ("b", "Y")):
        rare.loc[rare.index[rare["site"] == site][:6], "sex"] = name
    for rows in (rare, frame.assign(site=frame["sex"])):
        rows.to_csv("rows.csv")
        assert read(f"rows.csv {COLUMNS} --client site")[1].rows == len(frame)


@pytest.mark.parametrize("more", ["", "--bins 8", "--weight w", "--period month"])
def test_a_table_of_counts_reads_as_its_rows_written_out(frame, more):
    random = np.random.default_rng(1)
    table = frame[:300].assign(n=random.integers(0, 6, 300), month=["2024-01", "2024-02"] * 150)
    table.loc[:9, "sex"], table.loc[10:19, "y"] = None, None
    table.loc[20, ["n", "sex", "site", "score"]] = 0, "Nobody", "nowhere", 7
    table.to_csv("table.csv", index=False)
    table.loc[table.index.repeat(table["n"])].to_csv("rows.csv", index=False)
    options = f"{SCORES} --client site --drop-missing {more}"
    found, right = read(f"table.csv {options} --count n"), read(f"rows.csv {options}")
    assert found[1] == right[1] and found[0].dropped_rows == right[0].dropped_rows > 0
    assert by_period(*found) == by_period(*right)
    if "weight" not in more:
        assert np.array_equal(score_counts(*found).array, score_counts(*right).array)


@pytest.mark.parametrize("seed", range(3))
def test_a_table_of_counts_gives_the_outputs_of_its_rows(capsys, frame, seed):
    table = frame.sample(30, random_state=seed)
    table["n"] = np.random.default_rng(seed).choice([0, 1, 2, 40], len(table))
    found = []
    for rows, option in ((table, "--count n"), (table.loc[table.index.repeat(table["n"])], "")):
        rows.to_csv("rows.csv", index=False)
        line = f"rows.csv {SCORES} --client site {option}"
        audit = command(capsys, f"audit {line} --local-budget none --suppress-below 5 --json").json
        assert command(capsys, f"count {line} --drop-small -o c.json --overwrite").status == 0
        found.append((audit, Path("c.json").read_text()))
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        *((f"F,1,{n}", "row 4, column 'n'") for n in ("-1", "2.5", "", "many", "1e30", "50%")),
        ("All,1,7", "count twice"),
    ],
)
def test_a_count_is_a_whole_number_of_people(last, cause):
    Path("table.csv").write_text(f"sex,p,n\nF,0,3\nM,1,4\n{last}\n")
    assert cause in question("table.csv --sensitive sex --prediction p --count n --drop-missing")


def test_a_score_that_is_over_one_by_rounding_is_in_the_top_bin(capsys):
    assert command(capsys, f"count just-over-one.csv {SCORES} --bins 10 -o c.json").status == 0
    scores = pd.read_csv("just-over-one.csv")["score"]
    cells = json.loads(Path("c.json").read_text())["cells"]
    assert sum(cell["rows"] for cell in cells if cell["bin"] == 9) == (scores >= 0.9).sum()


@pytest.mark.parametrize("sample", [100_000, 300])
@pytest.mark.parametrize("columns", [["id", "sex", "y", "p"], ["site", "sex", "y", "p", "score"]])
def test_exports_that_overlap_are_refused(frame, monkeypatch, columns, sample):
    monkeypatch.setattr(overlap, "_SAMPLE_ROWS", sample)
    rows = frame.assign(id=frame.index)[columns]
    rows[:700].to_csv("spring.csv", index=False)
    rows[500:].sample(frac=1, random_state=0).to_csv("summer.csv", index=False)
    line = f"spring.csv summer.csv {COLUMNS}"
    assert "overlap" in question(line)
    assert read(f"{line} --allow-overlap")[1].rows == 1400


@pytest.mark.parametrize("sort", [False, True])
@pytest.mark.parametrize("columns", [[], ["id"], ["score"], ["id", "age", "w"]])
def test_different_people_are_no_overlap(columns, sort):
    for seed in range(3):
        rows = predictions(seed=seed).sort_values(["sex", "y", "p"] if sort else [])
        rows.assign(id=range(1200))[["sex", "y", "p", *columns]].to_csv(f"{seed}.csv", index=False)
    assert read(f"0.csv 1.csv 2.csv {COLUMNS}")[1].rows == 3600


def test_one_site_under_two_names_is_refused(capsys, frame):
    frame[::-1].to_parquet("again.parquet")
    for name in ("east", "west"):
        command(capsys, f"count rows.csv {COLUMNS} --name {name} -o {name}.json")
    for files in ("east.json west.json", f"east.json again.parquet {COLUMNS}"):
        assert "given twice" in question(files)
        assert read(f"{files} --allow-overlap")[1].rows == 2400


def test_column_options_must_agree_with_a_counts_file(capsys):
    command(capsys, f"count rows.csv {SCORES} --bins 4 -o c.json")
    assert read(f"c.json {SCORES} --bins 4 --score-for yes --missing NA")[1].rows == 1200
    for option in (
        *("--sensitive age", "--sensitive sex age", "--threshold 0.7", "--weight w", "--bins 5"),
        *("--prediction p", "--score-for 0", "--period day", "--missing 0"),
    ):
        assert option in question(f"c.json {option}")


def test_a_row_without_a_date_counts_in_no_period(frame):
    frame.assign(day=np.where(frame["p"], "2024-01-05", "")).to_csv("rows.csv")
    assert "--drop-missing" in question(f"rows.csv {COLUMNS} --period day")
    inputs, counts = read(f"rows.csv {COLUMNS} --period day --drop-missing")
    periods = {period: part.rows for period, part in by_period(inputs, counts).items()}
    assert (counts.rows, periods) == (1200, {"2024-01": frame["p"].sum()})


def asked(line):
    with pytest.raises(ff.InputError) as caught:
        read(line)
    return str(caught.value)


def test_a_count_with_a_point_and_three_zeros_is_asked_about():
    Path("n.csv").write_text("sex,ok,n\nF,1,900\nF,0,2.000\nM,1,900\nM,0,1.000\n")
    line = "n.csv --sensitive sex --prediction ok --count n"
    assert "--decimal" in asked(line)
    assert [read(f"{line} --decimal {mark}")[1].rows for mark in ",."] == [4800, 1803]


@pytest.mark.parametrize("column", ["site", "sex"])
def test_lines_that_add_up_the_others_are_refused_whatever_their_name(frame, column):
    def table(rows):
        return rows.groupby(["site", "sex", "p"]).size().rename("n").reset_index()

    pd.concat([table(frame), table(frame.assign(**{column: "Zusammen"}))]).to_csv("n.csv")
    line = "n.csv --sensitive sex --client site --prediction p --count n"
    assert "'Zusammen' are the sums" in asked(line)
    assert read(f"{line} --allow-overlap")[1].rows == 2400


@pytest.mark.parametrize(("threshold", "odd"), [(0.5, "b"), (50, "a")])
def test_a_site_whose_scores_are_on_another_scale_is_named(frame, threshold, odd):
    frame["score"] *= np.where(frame["site"] == "a", 1, 100)
    frame[frame["site"] != "c"].to_csv("rows.csv")
    line = f"rows.csv --sensitive sex --client site --score score --threshold {threshold}"
    assert f"the scores of {odd!r}" in asked(line)
    assert len(read(f"{line} --bins 10 --score-range 0 100")[1].clients) == 2


@pytest.mark.parametrize(("code", "edges"), [(8888, "62,8888"), (-1, "0,62")])
def test_a_code_for_an_unknown_age_is_put_in_no_band(frame, code, edges):
    frame["age"] = np.where(frame.index < 100, code, 18 + frame.index % 70)
    frame.to_csv("rows.csv")
    line = "rows.csv --sensitive age --prediction p --bands age="
    assert f"--missing={code} --drop-missing" in asked(f"{line}62")
    assert read(f"{line}62 --missing={code} --drop-missing")[1].rows == 1100
    assert len(read(line + edges)[1].groups) == 3


def test_sites_that_counted_opposite_columns_are_not_added_up(frame, capsys):
    frame[:600].assign(approved=frame["p"]).to_csv("a.csv")
    frame[600:].assign(denied=1 - frame["p"]).to_csv("b.csv")
    command(capsys, "count a.csv --sensitive sex --prediction approved -o a.json")
    command(capsys, "count b.csv --sensitive sex --prediction denied --positive 0 -o b.json")
    assert "mean opposite things" in asked("a.json b.json")
    assert "denied" not in command(capsys, "audit a.json --prediction denied").out


def test_two_codes_are_asked_about_between_periods_and_in_python(frame):
    later = frame["site"] == "b"
    frame["sex"] = frame["sex"].mask(later & (frame["sex"] == "Female"), "W")
    frame.assign(month=np.where(later, "2024-02", "2024-01")).to_csv("rows.csv")
    assert "No period has both" in asked("rows.csv --sensitive sex --prediction p --period month")
    for features in (frame["sex"], frame[["age", "sex"]]):
        given = {"sensitive_features": features, "clients": frame["site"]}
        with pytest.raises(ff.InputError, match="'Female' and 'W'"):
            ff.Counts.from_predictions(None, frame["p"], **given)
        assert ff.Counts.from_predictions(None, frame["p"], **given, as_group=["W"]).rows == 1200


def test_a_hospitals_words_for_an_unknown_race():
    words = "Unavailable|Unable to obtain|Asked but unknown|Unknown race|Not Indicated"
    assert all(map(means_unknown, words.split("|"))) and sounds_unfavourable("turned_down")
