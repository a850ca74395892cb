"""Two inputs that differ only in a hidden cell's outcomes must publish the same."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fl_fair as ff
from fl_fair.core.goal import Goal
from fl_fair.counts.files import histograms as scores
from fl_fair.runs.directory import RunDirectory
from fl_fair.runs.recorder import Attendance, Round, summary_entry
from tests.cli.predictions import COLUMNS, command, predictions
from tests.report.pages import Page, unfair
from tests.report.test_run_pages import ANALYSIS, CONFIG
from tests.small_runs import small_run

HIDE = "--suppress-below 10"


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def published(capsys, *lines):
    """All that the commands print and write under `out`, but for the time of day."""
    shutil.rmtree("out", ignore_errors=True)
    Path("out").mkdir()
    outcomes = [command(capsys, line) for line in lines]
    assert [outcome.status for outcome in outcomes] == [0] * len(lines), outcomes[0].err
    texts = {line: each.out + each.err for line, each in zip(lines, outcomes, strict=True)}
    texts |= {str(path): path.read_text("utf-8") for path in Path("out").rglob("*.*")}
    return {key: re.sub(r"Audited on [^,]*", "", text) for key, text in texts.items()}


def with_secret(outcome, size=4, **cell):
    """Rows in which one cell holds only a few people, who all have that outcome."""
    rows = predictions(2400).assign(month=np.tile(["2024-01", "2024-02"], 1200))
    (inside,) = np.nonzero((rows[list(cell)] == list(cell.values())).all(axis=1).to_numpy())
    rows.loc[inside, ["y", "p", "score"]] = [outcome, outcome, 0.01 + 0.98 * outcome]
    return rows.drop(inside[size:])


def test_no_output_of_an_audit_depends_on_a_hidden_cell(capsys):
    columns = "--label y --score score --threshold 0.5 --sensitive sex age --client site"
    audit = f"audit rows.csv {columns} --each --period month"
    files = "--report out/a.html --figures out --format svg --csv out/a.csv"
    found = []
    for outcome in (0, 1):
        # Its site, its month, its sex and its age all have many other rows.
        rows = with_secret(outcome, site="a", sex="Male", age="old", month="2024-02")
        rows.to_csv("rows.csv", index=False)
        found.append(published(capsys, f"{audit} {HIDE} {files}"))
    assert found[0] == found[1] and len(found[0]) > 8
    assert f"{len(rows) - 4:,} rows" in Page(Path("out/a.html")).text("header")
    assert "It changes" in Page(Path("out/a.html")).text("action")
    assert "no formal guarantee" in Page(Path("out/a.html")).text("header")


def test_the_secret_shows_without_the_option_and_its_size_does_not_with_it(capsys):
    line = f"audit rows.csv {COLUMNS} --client site --json --global-budget none --local-budget none"
    plain, hidden = [], []
    for outcome, size in ((0, 9), (1, 9), (1, 2), (1, 10)):
        with_secret(outcome, size, site="a", sex="Male").to_csv("rows.csv", index=False)
        plain.append(command(capsys, line).json)
        hidden.append(command(capsys, f"{line} {HIDE}").json)
    assert plain[0]["groups"] != plain[1]["groups"]
    assert hidden[0] == hidden[1] == hidden[2]
    assert hidden[3]["groups"] == plain[3]["groups"] != hidden[0]["groups"]


def test_rows_that_lack_one_column_do_not_show_in_the_other_alone(capsys):
    found = []
    for outcome in (0, 1):
        rows = predictions()
        rows.loc[:2, ["age", "y", "p"]] = [None, outcome, outcome]
        rows.to_csv("rows.csv", index=False)
        line = f"audit rows.csv {COLUMNS} age --each --drop-missing --json"
        found.append([command(capsys, f"{line} {option}").json for option in (HIDE, "")])
    assert found[0][0] == found[1][0] and found[0][1] != found[1][1]


def test_sites_counts_files_are_judged_by_their_sum(capsys):
    rows = with_secret(1, 12, site="a", sex="Male")
    rows.to_csv("all.csv", index=False)
    secret = rows.index[(rows.site == "a") & (rows.sex == "Male")]
    rows.drop(secret[:6]).to_csv("one.csv", index=False)
    rows.loc[secret[:6]].to_csv("two.csv", index=False)
    parts = command(capsys, f"audit one.csv two.csv {COLUMNS} --client site {HIDE} --json").json
    assert parts["rows"] == len(rows)
    command(capsys, f"count all.csv {COLUMNS} --client site -o all.json")
    assert (
        command(capsys, "audit all.json --suppress-below 13 --json").json["rows"] == len(rows) - 12
    )


def test_leaving_out_a_wronged_group_does_not_improve_the_outcome(capsys):
    fair = pd.DataFrame({"sex": ["f", "f", "m", "m"] * 5000, "p": [0, 1] * 10_000})
    pd.concat([fair, pd.DataFrame({"sex": ["x"] * 25, "p": 0})]).to_csv("rows.csv", index=False)
    line = "audit rows.csv --prediction p --sensitive sex --json"
    assert command(capsys, line).json["outcome"] == "concern"
    assert command(capsys, f"{line} --suppress-below 30 --fail-on concern").status == 3
    hidden = command(capsys, f"{line} --suppress-below 30").json
    assert hidden["outcome"] == "concern" and "all rows" in hidden["verdict"]
    assert [group["name"] for group in hidden["groups"]] == ["f", "m"]
    fair.to_csv("rows.csv", index=False)
    assert command(capsys, f"{line} --suppress-below 30").json["outcome"] == "within"


def test_a_headline_says_that_its_budgets_are_judged_without_the_small_groups(capsys):
    """The gaps at a and b cancel, so only the few of group x break the global budget."""
    cells = {("a", "f"): (300, 700), ("a", "m"): (700, 300), ("a", "x"): (29, 0)}
    cells |= {("b", "f"): (700, 300), ("b", "m"): (300, 700)}
    rows = [(*cell, p, n) for cell, sizes in cells.items() for p, n in enumerate(sizes)]
    pd.DataFrame(rows, columns=["site", "sex", "p", "n"]).to_csv("table.csv", index=False)
    line = "audit table.csv --count n --prediction p --sensitive sex --client site --json"
    whole, shown = (command(capsys, f"{line} --suppress-below {n}").json for n in (0, 30))
    assert whole["verdict"].startswith("Over: the model exceeds both")
    assert shown["verdict"].startswith(
        "Over: with small groups hidden, the model exceeds the local"
    )


def test_no_output_of_a_runs_report_depends_on_a_hidden_cell(capsys):
    found = []
    for cell in ([[5, 0], [0, 0]], [[0, 2], [0, 3]]):
        table = unfair().array.copy()
        table[0, 1] = cell
        counts = ff.Counts(table)
        shutil.rmtree("run", ignore_errors=True)
        with RunDirectory(Path("run"), CONFIG) as directory:
            figures = ANALYSIS.figures(counts) | {"validation_accuracy": counts.accuracy}
            directory.add_round(
                Round(number=1, counts=counts, figures=figures, attendance=Attendance())
            )
            directory.complete(summary_entry(ANALYSIS.audit(counts, goal=Goal())))
        found.append(
            published(capsys, f"report run {HIDE} -o out/a.html --figures out --format svg")
        )
    assert found[0] == found[1]
    assert Page(Path("out/a.html")).text("header").startswith("Run run · 1,500 rows")


def test_a_run_with_a_rule_is_reported_without_its_small_cells(capsys, tmp_path):
    run = small_run(tmp_path / "run", "postprocess=budget")
    sizes = np.sort(run.postprocessing.counts.array.sum(axis=(2, 3)), axis=None)
    assert command(capsys, f"report run --suppress-below {sizes[0] + 1}").status == 0
    left = sizes[sizes > sizes[0]].sum()
    page = Page(tmp_path / "run" / "report.html")
    assert f" {left} test rows" in page.text("header")
    changes = [note for note in run.postprocessing.rule.notes if "gain" in note]
    assert changes and not any(note in page.text() for note in changes)
    hide = f"--suppress-below {sizes[0] + 1}"
    assert "could be subtracted" in command(capsys, f"compare run --report c.html {hide}").err
    assert "fewer than" in command(capsys, f"frontier run --size 2 -o f.svg {hide}").err


def test_a_limit_that_leaves_nothing_still_gives_the_outcome(capsys):
    predictions().to_csv("rows.csv", index=False)
    line = f"audit rows.csv {COLUMNS} --json --suppress-below"
    result = command(capsys, f"{line} 10000").json
    assert result["outcome"] == command(capsys, f"{line} 0").json["outcome"] == "over"
    assert "groups" not in result and command(capsys, f"{line} -1").status == 2


@pytest.mark.parametrize(
    "privacy", ["--exact", "--epsilon 5 --declare sex=Female,Male --declare y=0,1"]
)
def test_a_site_whose_groups_are_all_small_is_left_out_whole(capsys, privacy):
    columns = "--label y --score score --threshold 0.5 --bins 4 --sensitive sex"
    for site, size in (("large", 600), ("tiny", 8)):
        predictions(size).to_csv(f"{site}.csv", index=False)
        counted = command(capsys, f"count {site}.csv {columns} {privacy} -o {site}.json")
        assert counted.status == 0, counted.err
    result = command(capsys, "audit large.json tiny.json --suppress-below 50 --json").json
    assert [client["name"] for client in result["clients"]] == ["large"]
    assert result["rows"] == command(capsys, "audit large.json --json").json["rows"]


def scattered(seed, size=500):
    """Rows with many small groups, some rows without a group or a label, and wronged minorities."""
    random = np.random.default_rng(seed)
    rows = predictions(size, seed).assign(
        race=random.choice(["x", "y", "z", "Unknown"], size, p=[0.85, 0.12, 0.02, 0.01]),
        month=random.choice(["2024-01-09", "2024-02-20"], size),
        score=lambda rows: rows.score + random.random(size) / 1e4,
    )
    rows.loc[rows.race == "z", "score"] *= seed % 2
    rows.loc[:3, "y"] = None
    return rows


def unpublished(rows, period):
    """The people who are too few even when all small cells of their group are pooled."""
    few = pd.Series(True, rows.index)
    for keys in (["site", *period], period, []):
        few &= rows[few].groupby(["race", "sex", *keys]).p.transform("size") < 5
    return few


@pytest.mark.parametrize(
    ("seed", "options"),
    [
        (0, "--each"),
        (1, "--period month --per month --report out/a.html --figures out --format svg"),
        (2, "--bins 8 --period month"),
        (3, "--weight w"),
    ],
)
def test_nothing_published_depends_on_the_outcomes_of_a_few(capsys, monkeypatch, seed, options):
    monkeypatch.setattr(scores, "_NARROW_BINS", 200)
    rows, random = scattered(seed), np.random.default_rng(seed)
    few = unpublished(rows, ["month"] if "--period" in options else [])
    assert 0 < few.sum() < 20
    line = "audit rows.csv --label y --score score --threshold 0.5 --sensitive race sex"
    line += f" --client site --local-budget none {options} --csv out/a.csv --suppress-below 5"
    found = []
    for _ in range(2):
        rows.loc[few, "score"] = random.random(few.sum())
        rows.loc[few, "y"] = random.integers(2, size=few.sum())
        rows.to_csv("rows.csv", index=False)
        found.append(published(capsys, f"{line} --json"))
    assert found[0] == found[1]
    result = json.loads(found[0][f"{line} --json"].partition("\n}\n")[0] + "}")
    assert result["rows"] == (~few & (rows.race != "Unknown")).sum()
    assert min(row["rows"] for row in result["impact"]) >= 5
    (fix,) = result["fixes"]
    assert fix["from_scores"] == ("--weight" not in options)
    if fix["from_scores"]:
        # What the fix starts from can be subtracted from the groups' figures, and leaves nobody.
        selected = sum(row["selected"] for row in result["impact"] if row["client"] is None)
        assert (fix["changes"]["rows"], fix["changes"]["before"]) == (result["rows"], selected)


@pytest.mark.parametrize("seed", range(8))
def test_hiding_changes_no_outcome_and_no_exit_status(capsys, seed):
    random = np.random.default_rng(seed)
    sizes = random.choice([3, 20, 4000, 4000], (3, 2, 2))  # by group, site and month
    wronged = (sizes == 20) & (random.random(sizes.shape) < 0.3)
    selected = np.where(wronged, 0, sizes // 2)
    cells = pd.MultiIndex.from_product([["x", "y", "z"], ["a", "b"], [2023, 2024], [0, 1]])
    table = pd.Series(np.stack([sizes - selected, selected], axis=3).ravel(), cells, name="n")
    table.rename_axis(["race", "site", "year", "p"]).to_csv("table.csv")
    line = "audit table.csv --count n --sensitive race --prediction p --client site --as-group z"
    line += " --as-group y --json --fail-on concern" + (" --period year" if seed % 2 else "")
    results = []
    for options in ("--suppress-below 0", "--csv a.csv", "--suppress-below 30 --csv b.csv"):
        status, out, _ = command(capsys, f"{line} {options}")
        results.append((status, json.loads(out)["outcome"], json.loads(out)["verdict"][:4]))
    assert results[0] == results[1] == results[2]
    for name in ("a.csv", "b.csv"):
        assert results[0][1] in set(pd.read_csv(name)["outcome"])


def test_one_womans_diagnosis_is_in_no_file_unless_that_is_asked_for(capsys):
    rows = pd.read_csv(Path(__file__).parents[1] / "cases/one-woman.csv")
    line = "audit rows.csv --sensitive sex --label sick --prediction flagged --positive 0"
    line += " --report out/a.html --csv out/a.csv"
    found = []
    for sick in (0, 1):
        rows.loc[rows.sex == "F", ["sick", "flagged"]] = sick
        rows.to_csv("rows.csv", index=False)
        found.append({k: v for k, v in published(capsys, line).items() if k != line})
    assert found[0] == found[1] and len(found[0]) == 2
    published(capsys, f"{line} --suppress-below 0")
    assert pd.read_csv("out/a.csv").set_index("group").loc["F", "rows"] == 1


def test_few_labels_in_a_group_do_not_change_its_published_rate(capsys):
    approved = [1] * 3 + [0] * 17 + [1] * 10 + [0] * 10
    rows = pd.DataFrame({"sex": ["F"] * 20 + ["M"] * 20, "p": approved})
    rows.assign(y=rows.p.where(rows.p == 1)).to_csv("rows.csv", index=False)
    published(capsys, f"audit rows.csv {COLUMNS} --csv out/a.csv")
    assert list(pd.read_csv("out/a.csv")["rate"][:2]) == [0.15, 0.5]


def test_the_one_label_of_a_group_is_neither_published_nor_sent(capsys):
    columns, found = "rows.csv --label y --score score --threshold 0.5 --sensitive sex", []
    for label, spelling in ((0, "no"), (1, "yes")):
        few = pd.DataFrame({"sex": "X", "score": [0.2, 0.7] * 3, "y": [spelling, *[None] * 5]})
        pd.concat([predictions(300), few]).to_csv("rows.csv", index=False)
        audit = f"audit {columns} --local-budget none --suppress-below 5 --json"
        found.append([command(capsys, audit).json])
        assert "has 1 with a label" in command(capsys, f"count {columns} -o c.json").err
        assert command(capsys, f"count {columns} --drop-small -o {label}.json").status == 0
        found[-1].append(Path(f"{label}.json").read_text())
    assert found[0] == found[1] and found[0][0]["groups"][-1]["rows"] == 6


def test_a_frontier_of_counts_does_not_depend_on_a_hidden_cell(capsys):
    found = []
    for outcome in (0, 1):
        with_secret(outcome, site="a", sex="Male").to_csv("rows.csv", index=False)
        command(capsys, f"count rows.csv {COLUMNS} --client site --exact -o {outcome}.json")
        line = f"frontier {outcome}.json --size 2 --family derived -o f.svg"
        assert command(capsys, line).status == 0
        found.append(Path("f.csv").read_text())
    assert found[0] == found[1]
