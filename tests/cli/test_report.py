import hashlib
import io
import shlex
import subprocess
import sys
from datetime import UTC, datetime

import pandas as pd
import pytest

import fl_fair as ff
from fl_fair.cli.main import main
from tests.cli.predictions import COLUMNS, command, predictions
from tests.report.pages import ODD_NAMES, Page
from tests.small_runs import small_run

AUDIT = f"audit rows.csv {COLUMNS} --client site"


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = predictions()
    frame["site"] = ODD_NAMES * 200
    frame.to_csv("rows.csv", index=False)
    return frame


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "run"
    settings = ("postprocess=budget", "bound.family=derived", "bound.unit=gap")
    return small_run(path, *settings, report=False)


def test_the_terminal_shows_names_as_they_are(capsys):
    out = command(capsys, AUDIT).out
    assert out.startswith("Over") and out.splitlines()[1].startswith("1,200 rows, 6 sites")
    for name in ODD_NAMES:
        assert any(line.startswith(f"{name} ") for line in out.splitlines())
    assert "\x1b" not in out


def test_the_terminal_spells_out_controls_and_a_pipe_gets_utf_8(rows, monkeypatch):
    rows.replace({"site": {"[red]": "a\x1b[31mb"}}).to_csv("rows.csv", index=False)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    assert main(AUDIT.split()) == 0
    sys.stdout.seek(0)
    out = sys.stdout.read()
    assert "a\\x1b[31mb" in out and "北" in out and "\x1b" not in out


def test_an_audits_report_says_what_was_done_to_the_input(rows, capsys, tmp_path):
    rows.loc[:2, "sex"] = [None, None, "MALE"]
    rows.to_csv("rows.csv", index=False)
    outcome = command(
        capsys, f"{AUDIT} --drop-missing --suppress-below 0 --json --report new/a.html"
    )
    assert outcome.json["rows"] == 1198
    page = Page(tmp_path / "new" / "a.html")
    assert "Audit rows.csv" in page.text("header")
    assert "dropped for missing values: 2." in page.text("header")
    assert "Merged spellings in the column 'sex'" in page.text("header")


def test_an_audits_page_says_what_was_audited_and_when(capsys, tmp_path):
    command(capsys, f"{AUDIT} --report a.html")
    page = Page(tmp_path / "a.html")
    facts = (str(datetime.now(UTC).year), "from rows.csv", "“p”", "“y”", "“sex”", "“site”")
    assert [fact for fact in facts if fact not in page.text("header")] == []
    checksum = hashlib.sha256((tmp_path / "rows.csv").read_bytes()).hexdigest()
    assert page.row("rows.csv") == ["1,200", checksum]


def test_an_audits_page_has_the_options_that_shape_its_figures(rows, capsys, tmp_path):
    rows.assign(homeTown=rows["site"], age=rows.index % 80).to_csv("towns.csv", index=False)
    options = "--score score --positive low --client homeTown --control age --bands age=37"
    command(capsys, f"audit towns.csv --sensitive sex {options} --report a.html")
    text = Page(tmp_path / "a.html").text("body")
    assert "age=37" in text and "positive_class" not in text and "hometown" not in text


@pytest.mark.parametrize(
    ("budget", "passed"),
    [
        ("--volume 0.4", "--volume 0.4"),
        ("--unit bits --global-budget 1 --local-budget=1", "--unit gap"),
    ],
)
def test_the_fix_that_an_audit_recommends_runs(rows, capsys, tmp_path, budget, passed):
    rows.to_csv("my rows.csv", index=False)
    line = "--score score --threshold 0.5 --label y --sensitive sex --seed 1 'my rows.csv'"
    assert main(["audit", *shlex.split(f"{line} --each {budget}")]) == 0
    said = capsys.readouterr().out
    assert ("so the fix has others" in said) == (passed != budget)
    (advised,) = [line for line in said.splitlines() if "fl-fair fix" in line]
    assert passed in advised and main(shlex.split(advised)[1:]) == 0
    assert (tmp_path / "rule.json").is_file()


def test_an_audit_with_a_report_needs_no_torch_or_flower(tmp_path):
    arguments = f"{AUDIT} --report a.html --figures figures --format svg".split()
    code = (
        f"import sys; from fl_fair.cli.main import main; assert main({arguments}) == 0; "
        "assert not {'torch', 'flwr', 'hydra', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    assert "$x^$" in (tmp_path / "figures" / "worst_clients.svg").read_text(encoding="utf-8")


def test_report_rebuilds_the_page_and_saves_each_figure(run, capsys, tmp_path):
    outcome = command(capsys, f"report {run.path} --figures figures --format pdf")
    page, *figures = outcome.out.splitlines()
    assert (outcome.status, page) == (0, str(run.path / "report.html"))
    assert len(figures) == Page(run.path / "report.html").tags.count("svg") >= 9
    assert all((tmp_path / figure).read_bytes().startswith(b"%PDF") for figure in figures)


def test_frontier_takes_a_runs_own_settings(run, capsys):
    assert command(capsys, f"frontier {run.path} --size 3 --objective accuracy").status == 0
    table = pd.read_csv(run.path / "frontier.csv")
    assert len(table) == 9 and (run.path / "frontier.png").read_bytes().startswith(b"\x89PNG")
    row = table.iloc[4]
    limits = row[["global_budget", "local_budget"]].to_dict()
    best = ff.bound(run.counts[-1], family="derived", unit="gap", **limits)
    assert row["accuracy"] == pytest.approx(best.accuracy, abs=1e-5)

    assert command(capsys, f"frontier {run.path} --size 3 --family scores -o s.svg").status == 0
    # With no budget to speak of, the best rule takes each bin's commoner label.
    bins = run.postprocessing.score_counts.array
    assert pd.read_csv("s.csv")["accuracy"].max() <= bins.max(axis=2).sum() / bins.sum() + 1e-6
    assert pd.read_csv("s.csv")["accuracy"].max() != table["accuracy"].max()


def test_frontier_of_counts_holds_no_users_text(rows, capsys):
    command(capsys, f"count rows.csv {COLUMNS} --client site -o counts.json")
    budgets = "--global-budgets 0 0.01 --local-budgets 0 0.01 1 --local-notion equalized_odds"
    line = f"frontier counts.json {budgets} --unit bits --family derived --objective accuracy"
    assert command(capsys, line).status == 0
    counts = ff.Counts.from_predictions(
        rows.y, rows.p, sensitive_features=rows.sex, clients=rows.site
    )
    options = {"family": "derived", "local_notion": "equalized_odds", "unit": "bits"}
    table = pd.read_csv("frontier.csv")
    best = ff.bound(counts, global_budget=0.01, local_budget=1, **options)
    assert table["accuracy"].iloc[-1] == pytest.approx(best.accuracy, abs=1e-5)
    assert not table.isin(ODD_NAMES).any(axis=None)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("report nowhere", "no run directory nowhere"),
        ("report .", "not a run directory"),
        ("report RUN -o rows.csv", "ends in .html"),
        ("report RUN --format pdf", "give --figures DIR too"),
        ("report RUN --figures rows.csv/figures", "is a file, not a folder"),
        (f"{AUDIT} --report rows.csv", "ends in .html"),
        ("frontier nowhere", "no run directory or counts file"),
        ("frontier rows.csv", "fl-fair count"),
        ("frontier RUN rows.csv", "comes alone"),
        ("frontier RUN -o a.jpg", ".png, .svg or .pdf"),
        ("frontier RUN -o rows.png", "rows.csv exists, and is not a frontier"),
        ("frontier RUN --size 1", "--size"),
        ("frontier RUN --local-budgets 0.1", "at least two"),
        ("frontier RUN --local-budgets 0.1 -1", "local_budgets[1]"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(run, capsys, tmp_path, line, cause):
    before = (tmp_path / "rows.csv").read_bytes()
    outcome = command(capsys, line.replace("RUN", str(run.path)))
    assert (outcome.status, outcome.out) == (2, "") and cause in outcome.err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_an_auditor_prices_a_fix_for_sites_with_their_own_thresholds(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, (site, threshold) in enumerate({"north": 0.5, "south": 0.6}.items()):
        predictions(seed=seed).to_csv(f"{site}.csv", index=False)
        columns = f"--label y --sensitive sex --score score --threshold {threshold}"
        assert command(capsys, f"count {site}.csv {columns} -o {site}.json").status == 0
    frontier = "frontier north.json south.json --family derived --size 2"
    assert "give --mixed-thresholds" in command(capsys, frontier).err
    assert command(capsys, f"{frontier} --mixed-thresholds").status == 0

    audit = "audit north.json south.json --mixed-thresholds --report a.html --json"
    best = command(capsys, audit).json["accuracy"]
    assert pd.read_csv("frontier.csv").accuracy.max() == pytest.approx(best, abs=1e-5)
    assert "--group-blind" in Page(tmp_path / "a.html").text("frontier")
