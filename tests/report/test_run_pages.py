import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest

import fl_fair as ff
from fl_fair.core.budget import Budget
from fl_fair.core.goal import Goal
from fl_fair.experiments.config import load_settings
from fl_fair.experiments.run import run as train
from fl_fair.report.pages import write_run_report
from fl_fair.report.terminal import print_closing_summary
from fl_fair.runs.directory import RunDirectory
from fl_fair.runs.reading import RunFiles
from fl_fair.runs.recorder import Attendance, Round, RoundAnalysis, summary_entry
from fl_fair.runs.summary import stored_audits
from tests.cli.predictions import predictions
from tests.report.pages import Page, unfair
from tests.small_runs import small_run

ANALYSIS = RoundAnalysis(
    notion="statistical_parity",
    budget=Budget(global_budget=0.001, local_budget=0.001),
    family="any",
    seed=0,
)
# All that FairnessMonitor knows of somebody else's app.
CONFIG = {
    "strategy": {"name": "FedAvg"},
    "seed": 0,
    "notion": ANALYSIS.notion,
    "bound": asdict(ANALYSIS.budget) | {"family": "any"},
}


def stored(path, attendances, *, error=None, config=None, conclusions=None):
    counts = unfair()
    figures = ANALYSIS.figures(counts)
    try:
        with RunDirectory(path, CONFIG | (config or {})) as directory:
            for number, attendance in enumerate(attendances, 1):
                directory.add_round(
                    Round(number=number, counts=counts, figures=figures, attendance=attendance)
                )
            if error:
                raise error
            directory.complete(
                summary_entry(ANALYSIS.audit(counts, goal=Goal())) | (conclusions or {})
            )
    except (ff.RunError, KeyboardInterrupt):
        pass
    return ff.load_run(path)


def test_a_monitors_directory_gets_a_report_from_any_thread(tmp_path):
    run = stored(tmp_path / "run", [Attendance()])
    with ThreadPoolExecutor() as pool:
        page = Page(pool.submit(write_run_report, run).result())
    assert page.path == tmp_path / "run" / "report.html"
    assert page.text("h1").startswith("Over") and "both" in page.text("h1")
    assert "2,000 rows" in page.text("header")  # Nobody knows whether they are test rows.
    bounds = {"Ceiling within budget", "Best rule within budget", "Best rule at own disparity"}
    assert bounds | {"The three bounds are in-sample"} <= set(page.pieces("rounds", "svg"))
    assert "partial" not in page.text("rounds").lower() + page.text("header")
    first = page.path.read_bytes()
    assert write_run_report(run).read_bytes() == first


def test_partial_rounds_are_marked_with_their_coverage(tmp_path, capsys):
    attendances = [
        Attendance(),
        Attendance(missing_in_training=("[red]",)),
        Attendance(missing=("=1+1",), coverage=None),
        Attendance(missing=("<script>",), coverage=0.99996),
    ]
    run = stored(tmp_path / "run", attendances)
    page = Page(write_run_report(run))
    facts = [
        ("Round 2", "100.0%", "[red] missed its training"),
        ("Round 3", "unknown share", "without client =1+1"),
        ("Round 4", "99.9%", "without client <script>"),
    ]
    for sentence, expected in zip(page.pieces("rounds", "li"), facts, strict=True):
        assert all(fact in sentence for fact in expected)
    assert "Partial round" in page.pieces("rounds", "svg")
    print_closing_summary(run)
    for text in (page.text("header"), capsys.readouterr().out):
        assert all(fact in text for fact in ("last round is partial", "99.9%", "client <script>"))


def test_a_failed_run_is_audited_at_its_last_round(tmp_path):
    error = ff.RunError("The weights are NaN.")
    run = stored(tmp_path / "run", [Attendance()] * 32, error=error, config={"rounds": 50})
    page = Page(write_run_report(run))
    assert "failed after round 32 of 50" in page.text("header")
    assert "The weights are NaN." in page.text("header")
    assert page.row("Global disparity (bits)")[0] == "0.1245"


def test_a_run_with_no_round_says_so(tmp_path):
    page = Page(write_run_report(stored(tmp_path / "run", [], error=KeyboardInterrupt())))
    assert "interrupted before its first round ended" in page.text("header")
    assert "svg" not in page.tags and "FedAvg" in page.text("settings")


def test_what_changes_the_meaning_of_the_figures_is_stated(tmp_path, capsys):
    config = {"evaluate_on": "all", "training": {"finetune_epochs": 2}}
    run = stored(
        tmp_path / "run", [Attendance()], config=config, conclusions={"dropped_rows": 1234}
    )
    print_closing_summary(run)
    for text in (Page(write_run_report(run)).text("header"), capsys.readouterr().out):
        for fact in ("Every figure is in-sample", "personalised models", "missing values: 1,234"):
            assert fact in text
        assert "test rows" not in text


@pytest.mark.parametrize("seeded", [False, True])
def test_a_private_run_says_what_it_spent(tmp_path, capsys, seeded):
    spent = {"epsilon": 2.5, "delta": 1e-5, "seeded": seeded}
    run = stored(tmp_path / "run", [Attendance()], conclusions={"privacy": spent})
    print_closing_summary(run)
    for text in (Page(write_run_report(run)).text("privacy"), capsys.readouterr().out):
        assert "ε = 2.5 at δ = 1e-05" in text and ("not private" in text) == seeded


def test_a_rules_guarantee_and_cost_stand_on_the_first_screen(tmp_path, capsys):
    budgets = ("bound.global_budget=0.1", "bound.local_budget=0.2", "bound.unit=bits")
    budgets += ("split.validation=0.3",)
    with pytest.warns(ff.FlFairWarning, match="margin"):
        run = small_run(tmp_path / "run", "postprocess=budget", "bound.confidence=0.95", *budgets)
    print_closing_summary(run)
    opening = capsys.readouterr().out.partition("Before and after")[0]
    cost = f"from {run.counts[-1].accuracy:.1%} to {run.postprocessing.counts.accuracy:.1%}"
    for text in (Page(write_run_report(run)).text("action"), opening):
        assert run.postprocessing.rule.guarantee in text and cost in text


def test_a_stored_audit_without_an_outcome_is_made_again(tmp_path, capsys):
    run = stored(tmp_path / "run", [Attendance()], conclusions={"verdict": "Too calm."})
    del run.summary["outcome"], run.summary["concerns"]
    print_closing_summary(run)
    assert capsys.readouterr().out.strip().startswith("Over")


def test_the_closing_summary_reads_the_stored_facts_and_no_stored_sentence(tmp_path, capsys):
    conclusions = {"verdict": "As stored.", "site": "ward"}
    run = stored(tmp_path / "run", [Attendance()], conclusions=conclusions)
    print_closing_summary(run)
    lines = capsys.readouterr().out.strip().splitlines()
    assert lines[0].startswith("Over") and "2 wards" in lines[1]
    assert lines[-1] == f"Saved in {tmp_path / 'run'}"
    bits = next(at for at, line in enumerate(lines) if "(bits)" in line)
    assert lines.index("Who is worse off") < lines.index("What to do") < bits
    assert any("0.1245" in line for line in lines)


@pytest.fixture(scope="module")
def postprocessed(tmp_path_factory):
    return small_run(tmp_path_factory.mktemp("runs") / "run", "postprocess=budget")


def test_the_delivered_model_leads_and_the_trained_one_stands_beside_it(postprocessed, capsys):
    page = Page(write_run_report(postprocessed))
    tables = (postprocessed.counts[-1], postprocessed.postprocessing.counts)
    before, after = (f"{ff.decompose(table).global_disparity:.4f}" for table in tables)
    assert before != after
    assert ["Global disparity (bits)", before, after] in page.rows
    assert page.row("Global disparity (bits)")[0] == after
    summary = postprocessed.summary["postprocessed"]
    assert page.text("h1").replace(" after post-processing,", "") == summary["verdict"]
    assert page.text("h1").lower().startswith(f"{summary['outcome']}: after post-processing")
    assert {note in page.text() for note in summary["rule"]["notes"]} == {True}
    assert "score bins" in page.text("frontier")
    assert {"Before", "After"} <= set(page.pieces("frontier", "svg"))

    print_closing_summary(postprocessed)
    out = " ".join(capsys.readouterr().out.split())
    assert out.startswith(page.text("h1")) and f"(bits) {before} {after}" in out
    assert all(note in out for note in summary["rule"]["notes"])
    assert summary["advice"]["sentence"] in out and summary["advice"]["command"] in out


@pytest.mark.parametrize(
    ("damage", "key"),
    [
        (lambda summary: summary.pop("intervals"), "intervals"),
        (lambda summary: summary["clients"][0].update(gap="wide"), "clients.0.gap"),
        (lambda summary: summary["postprocessed"].pop("rule"), "postprocessed.rule"),
        (lambda summary: summary.update(unique=float("nan")), "unique"),
    ],
)
def test_a_damaged_summary_is_bad_input(postprocessed, tmp_path, damage, key):
    path = shutil.copytree(postprocessed.path, tmp_path / "run") / "summary.json"
    summary = json.loads(path.read_text())
    damage(summary)
    path.write_text(json.dumps(summary))
    with pytest.raises(ff.InputError, match=rf"summary\.json is damaged.*{key}"):
        write_run_report(ff.load_run(path.parent))


def test_a_stored_audit_comes_back_whole_with_the_types_of_its_names(tmp_path):
    counts = unfair(clients=(1, "2", 2.5, ("a", 3)), groups=(True, False))
    audit = ff.audit(counts)
    run = RunFiles(tmp_path, {}, json.loads(json.dumps(audit.to_dict())), (counts,), "")
    (found,) = stored_audits(run)
    assert all(repr(getattr(found, key)) == repr(value) for key, value in vars(audit).items())


def test_a_run_states_its_rows_and_what_was_done_to_its_data(tmp_path, capsys):
    for site, women in (("north", "F"), ("south", "f")):
        rows = predictions(300, seed=ord(women))[["sex", "score", "y"]]
        rows.replace({"Female": women}).assign(ward=site).to_csv(
            tmp_path / f"{site}.csv", index=False
        )
    table = ["data=table", f"data.path={tmp_path}", "data.label=y", "data.sensitive=sex"]
    settings = [*table, "rounds=1", "evaluate_on=validation", f"output_dir={tmp_path / 'run'}"]
    with pytest.warns(ff.FlFairWarning):
        result = train(load_settings(settings), report=False)
    print_closing_summary(result)
    for text in (Page(write_run_report(result)).text("header"), capsys.readouterr().out):
        for fact in ("60 validation rows", "merged: 'F' = 'f'", "'ward' is not used"):
            assert fact in text
        assert "test rows" not in text
