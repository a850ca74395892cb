"""`count --epsilon`: what the file shows, and the noise that merging keeps."""

import json
from pathlib import Path

import numpy as np
import pytest

import fl_fair as ff
from fl_fair.counts.files.binning import fitting_counts, score_counts
from fl_fair.counts.files.inputs import read_inputs
from fl_fair.counts.files.pooling import by_period, each_alone, pool
from fl_fair.counts.laplace import laplace_variance
from tests.cli.predictions import command, predictions

SCORES = "--label y --score score --threshold 0.25 --bins 4"
DECLARED = "--declare sex=Female,Male --declare y=0,1"


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = predictions(3000).assign(day=["2024-01-05", "2024-02-07", "2024-04-09"] * 1000)
    for site, own in rows.groupby("site"):
        own.to_csv(f"{site}.csv", index=False)
    return rows


def count(capsys, line):
    outcome = command(capsys, f"count {line} --overwrite")
    assert outcome.status == 0, outcome.err
    return outcome


def test_neighbouring_rows_give_files_that_differ_only_in_their_numbers(capsys, frame):
    stranger = frame[:1].assign(sex="Secret", y="hidden", day="1999-12-31")
    rare = frame[:1].assign(sex="OTHER ", site="c")
    options = (
        f"--sensitive sex {SCORES} --client site --period day --per quarter --drop-missing "
        f"--epsilon 1 {DECLARED} --declare sex=Other --declare site=a,b,c,d "
        "--declare day=2024-Q1,q2-2024"
    )
    frame.to_csv("one.csv", index=False)
    extra = [stranger, rare, frame[:1].assign(day="1999-12-31"), frame[:1].assign(site="Secret")]
    Path("two.csv").write_text(
        Path("one.csv").read_text()
        + "".join(row.to_csv(index=False, header=False) for row in extra)
    )
    shapes = []
    for name in ("one", "two"):
        said = count(capsys, f"{name}.csv {options} -o {name}.json")
        text = Path(f"{name}.json").read_text()
        assert not any(word in text + said.out + said.err for word in ("Secret", "hidden", "1999"))
        assert "again" in said.out
        shapes.append(plain := json.loads(text))
        for cell in plain["cells"] + plain["unknown"]:
            del cell["rows"]
    assert shapes[0] == shapes[1]
    assert len(plain["cells"]) == 3 * 4 * 2 * 3 * 4
    assert (plain["format_version"], plain["privacy"]["epsilon"]) == (4, 1)
    assert not {"rows", "dropped_rows"} & set(plain)


def test_every_cell_has_fresh_noise_of_the_stated_size(capsys, frame):
    line = "a.csv --sensitive sex --label y --score score --threshold 0.5 --bins 1000 -o"
    count(capsys, f"{line} exact.json")
    tables = []
    for name in ("exact", "first", "second"):
        if name != "exact":
            count(capsys, f"{line} {name}.json --epsilon 0.5 {DECLARED}")
        inputs = read_inputs([Path(f"{name}.json")])
        tables.append(np.asarray(score_counts(inputs, pool(inputs)).array))
    noise = np.array(tables[1:]) - tables[0]
    # Over 8,000 draws, each limit is at least six standard errors away.
    assert noise.var() == pytest.approx(laplace_variance(0.5), rel=0.16)
    assert abs(noise.mean()) < 0.2 and abs(np.corrcoef(*noise.reshape(2, -1))[0, 1]) < 0.1


@pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")
def test_merging_adds_up_each_sites_own_noise(capsys, frame):
    columns = f"--sensitive sex age {SCORES} --period day"
    private = f"{columns} {DECLARED} --declare age=old,young"
    own = frame[frame["site"] == "a"]
    own[own["day"] < "2024-03"].to_csv("early.csv")
    own[own["day"] > "2024-03"].to_csv("late.csv")
    count(
        capsys, f"early.csv {private} --name a --declare day=2024-01,2024-02 --epsilon 1 -o 1.json"
    )
    count(capsys, f"late.csv {private} --name a --declare day=2024-04 --epsilon 2 -o 2.json")
    count(capsys, f"b.csv {columns} -o 3.json")
    paths = [Path(f"{number}.json") for number in (1, 2, 3)]
    inputs = read_inputs(paths, per="quarter")
    counts, (one, two) = pool(inputs), map(laplace_variance, (1, 2))

    # One bin is below the threshold, and three are above it.
    assert counts == ff.read_counts(*paths)
    assert np.allclose(counts.noise.variance[:, 0], np.array([1, 3]) * (2 * one + two))
    assert not counts.noise.variance[:, 1].any()
    assert counts.array[:, 1].sum() == (frame["site"] == "b").sum()
    assert np.allclose(by_period(inputs, counts)["2024-Q2"].noise.variance[:, 0], [two, 3 * two])
    by_sex = each_alone(inputs, counts)["sex"][1]
    assert np.allclose(by_sex.noise.variance[:, 0], np.array([2, 6]) * (2 * one + two))
    assert np.allclose(fitting_counts(inputs, counts).noise.variance[:, 0], 2 * one + two)

    audit = command(capsys, "audit 1.json 2.json 3.json --each --json").json
    assert audit["dropped_rows"] is None and audit["input"]["files"][1]["epsilon"] == 2
    fixed = command(capsys, "fix 1.json 2.json 3.json -o rule.json")
    assert fixed.status == 0 and "privacy noise" in fixed.out
    count(
        capsys, f"early.csv {private} --name a --declare day=2024-01,2024-02 --epsilon 1 -o 4.json"
    )
    assert "given twice" in command(capsys, "audit 1.json 2.json 4.json").err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--epsilon 1 --declare y=0,1", "values of 'sex' must be declared"),
        ("--epsilon 1 --declare sex=Female,Male", "values of 'y' must be declared"),
        (f"--epsilon 1 {DECLARED} --client site", "values of 'site' must be declared"),
        (
            f"--epsilon 1 {DECLARED} --period day --declare day=2024-01",
            "not declared in the column 'day'",
        ),
        ("--epsilon 1 --declare sex=Male,X --declare p=0,1", "not declared in the column 'sex'"),
        (f"--epsilon 1 {DECLARED} --weight w", "--weight"),
        (f"--epsilon 0 {DECLARED}", "--epsilon"),
        (f"--epsilon 1 {DECLARED} --declare race=a,b", "'race'"),
        (DECLARED, "goes with --epsilon"),
    ],
)
def test_what_noise_would_not_cover_is_refused(capsys, options, cause):
    outcome = command(
        capsys, f"count a.csv --sensitive sex --label y --prediction p {options} -o a.json"
    )
    assert (outcome.status, Path("a.json").exists()) == (2, False)
    assert cause in outcome.err and "Female" not in outcome.err


def test_no_rule_is_fitted_to_mere_noise(capsys):
    count(capsys, f"a.csv --sensitive sex {SCORES} --bins 200 --epsilon 1e-5 {DECLARED} -o a.json")
    outcome = command(capsys, "fix a.json -o rule.json")
    assert (outcome.status, "fitted to noise" in outcome.err) == (2, True)


def test_a_private_file_cannot_be_edited_into_an_exact_one(capsys):
    count(
        capsys, f"a.csv --sensitive sex --label y --prediction p --epsilon 1 {DECLARED} -o a.json"
    )
    plain = json.loads(Path("a.json").read_text())
    for changed in (
        plain | {"format_version": 1},
        {k: v for k, v in plain.items() if k != "privacy"},
    ):
        Path("a.json").write_text(json.dumps(changed))
        with pytest.raises(ff.InputError, match="damaged"):
            ff.read_counts("a.json")


def test_declared_periods_are_widened_as_the_rows_are(capsys):
    options = f"a.csv --sensitive sex {SCORES} {DECLARED} --epsilon 1 --period day -o a.json"
    count(capsys, f"{options} --per quarter --declare day=2024-01,2024-02,2024-Q2")
    cells = json.loads(Path("a.json").read_text())["cells"]
    assert {cell["period"] for cell in cells} == {"2024-Q1", "2024-Q2"}
    years = command(capsys, f"count {options} --declare day=2024 --drop-missing --overwrite")
    assert years.status == 2 and "--per year" in years.err and "--drop-missing" not in years.err


@pytest.mark.parametrize(
    "row",
    [
        'Female,1,"1.250,50",0.5,2024-01-05',
        "Female,1,45.000,text,13/01/2024",
        "Total,2,1e999,7,0000-01-01",
        "y,sex,pay,score,day",
        'Male,,"45,0.5',
        "Female,1,\0,0.5,2024-01-05,more",
    ],
)
def test_one_more_row_moves_one_cell_by_one_and_changes_no_message(capsys, row):
    line = (
        f"count rows.csv --sensitive sex pay --bands pay=100 {SCORES} {DECLARED} --period day "
        "--declare day=2024-01 --epsilon 1e6 -o c.json --overwrite"
    )
    half, outcomes, numbers = "Male,0,45.000,0.1,2024-01-05\n" * 100, [], []
    for body in (
        half + half,
        f"{row}\n{half}{half}",
        f"{half}{half}{row}\n",
        "",
        f"{half}{row}\n{half}",
    ):
        Path("rows.csv").write_text(f"sex,y,pay,score,day\n{body}")
        outcomes.append(command(capsys, line))
        plain = json.loads(Path("c.json").read_text())
        numbers.append(np.array([cell["rows"] for cell in plain["cells"] + plain["unknown"]]))
    assert len(set(outcomes)) == 1 and outcomes[0].status == 0
    assert [np.abs(each - numbers[0]).sum() for each in numbers] == [0, 1, 1, 200, 1]


@pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")
def test_rows_that_a_private_site_leaves_out_reach_the_audit(capsys, frame):
    lacking = frame["sex"].where((frame["p"] == 1) | (frame.index % 2 == 0))
    frame.assign(sex=lacking.replace("Female", "W")).to_csv("rows.csv")
    options = "--sensitive sex --prediction p --declare p=0,1 --declare sex=F,Male --merge sex=F,W"
    count(capsys, f"rows.csv {options} --epsilon 1e6 --drop-missing -o c.json")
    inputs = read_inputs([Path("c.json")])
    counts = pool(inputs)
    assert (counts.groups, counts.rows) == (("F", "Male"), lacking.count())
    totals = np.sum(list(counts.left_out.values()), axis=0)
    assert totals.tolist() == [lacking.isna().sum(), 0, 0]
