import pickle
import re
import subprocess
import sys
from base64 import b64decode
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.report.figures.frontier import draw_surface
from fl_fair.report.pages import write_run_report
from fl_fair.report.style import new_figure
from fl_fair.report.terminal import print_closing_summary
from fl_fair.runs.recorder import Attendance
from tests.report.pages import ODD_NAMES, Page, unfair
from tests.report.test_browser import CHROMIUM, load
from tests.report.test_run_pages import stored
from tests.small_runs import small_run

TESTS = Path(__file__).parents[1]


def shown(result, folder):
    """The cell's output as a page, with the text of each of its figures."""
    html = result._repr_html_()
    (folder / "cell.html").write_text(re.sub("<img[^>]*>", "", html), encoding="utf-8")
    images = re.findall(r'base64,([^"]*)"', html)
    return Page(folder / "cell.html"), [b64decode(image).decode() for image in images]


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    """So small a step changes no prediction, and a tie keeps round 1."""
    path = tmp_path_factory.mktemp("kept") / "run"
    options = ["training.keep=best", "training.patience=2", "training.learning_rate=1e-12"]
    small_run(path, "rounds=9", "strategy=fairgrad", *options)
    return ff.load_run(path)


def test_the_plot_holds_the_figures_of_each_round(kept, tmp_path):
    figure, rounds = kept.plot(), kept.rounds
    accuracy, overall, local = figure.axes
    model, validation, mark = accuracy.lines
    assert list(model.get_ydata()) == [counts.accuracy for counts in kept.counts]
    assert list(validation.get_ydata()) == rounds["validation_accuracy"].tolist()
    assert list(mark.get_xdata()) == [1, 1]
    for axes, side, part in ((overall, "global", "redundant"), (local, "local", "masked")):
        heights = [bar.get_height() for bars in axes.containers for bar in bars]
        assert heights == pytest.approx([*rounds["unique"], *rounds[part]])
        assert list(axes.lines[0].get_ydata()) == rounds[f"validation_{side}_disparity"].tolist()
    with matplotlib.rc_context({"text.usetex": True, "pdf.fonttype": 3}):
        figure.savefig(tmp_path / "rounds.pdf")
    assert b"/Type3" not in (tmp_path / "rounds.pdf").read_bytes()


def test_an_early_stop_and_a_kept_round_stand_beside_the_verdict(kept, tmp_path, capsys):
    page, (cell, (_, figure)) = Page(write_run_report(kept)), shown(kept, tmp_path)
    print_closing_summary(kept)
    terminal = capsys.readouterr().out
    for text in (page.text("header"), cell.text("header"), terminal):
        assert "stopped early, after round 3 of 9" in text and "those of round 1 of 3" in text
    for text in (page.text("rounds"), cell.text(), terminal):
        assert "FairGrad, clients also sent: counts of training rows" in text
    assert "Kept round" in figure and "Kept round" in page.pieces("rounds", "svg")
    assert [row[0] for row in page.rows if row[-1] == "kept"] == ["1"]


def test_personal_models_and_balanced_accuracy_are_stated(tmp_path, capsys):
    method = {"name": "<b>Own", "personal": True, "sent": ["report: <i>"]}
    run = stored(tmp_path / "run", [Attendance()], conclusions={"method": method})
    page, _ = shown(run, tmp_path)
    print_closing_summary(run)
    for text in (page.text(), capsys.readouterr().out):
        assert "personal models" in text and "<b>Own" in text and "report: <i>" in text
        assert re.search(r"Balanced accuracy +89\.4%", text)  # (540 / 580 + 360 / 420) / 2


def test_unfinished_runs_and_a_monitors_run_show_themselves(tmp_path):
    failed = stored(tmp_path / "a", [Attendance()], error=ff.RunError("No <more>."))
    page, figures = shown(failed, tmp_path)
    assert "failed after round 1" in page.text() and "No <more>." in page.text()
    assert len(figures) == 2
    empty = stored(tmp_path / "b", [], error=KeyboardInterrupt())
    page, figures = shown(empty, tmp_path)
    assert "before its first round ended" in page.text() and figures == []
    with pytest.raises(ff.InputError, match=r"no complete round.*interrupted"):
        empty.plot()
    assert len(ff.load_run(TESTS / "promises/format_1/run").plot().axes) == 3


@pytest.mark.parametrize("labels", [True, False])
def test_an_audit_shows_users_text_as_text(tmp_path, labels):
    counts = unfair(ODD_NAMES)
    if not labels:
        rows = {"sensitive_features": ["f", "m"] * 6, "clients": ODD_NAMES * 2}
        counts = ff.Counts.from_predictions(None, [0, 1] * 6, **rows)
    page, (_, figure) = shown(ff.audit(counts), tmp_path)
    assert "script" not in page.tags and set(ODD_NAMES) <= set(page.pieces("th"))
    assert ("Balanced accuracy" in page.text()) == labels and "Unique" in figure


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")
def test_the_style_stays_in_the_cell_and_withstands_a_dark_theme(tmp_path):
    (tmp_path / "host.html").write_text(
        "<!DOCTYPE html><meta charset=utf-8><style>body, .out table { color: white }</style>"
        f"<h1>Host</h1><div class=out>{ff.audit(unfair())._repr_html_()}</div><script>"
        "const style = (name) => getComputedStyle(document.querySelector(name));"
        "document.title = [style('h1').fontSize, style('h1').color, style('body').margin,"
        "style('td').color, style('.fl-fair').backgroundColor].join('|')</script>",
        encoding="utf-8",
    )
    dom, _, _ = load(tmp_path / "host.html")
    assert "32px|rgb(255, 255, 255)|8px|rgb(28, 36, 48)|rgb(255, 255, 255)" in dom


def test_a_frontier_is_a_plain_frame_that_shows_a_figure_until_it_changes(tmp_path):
    frame = ff.frontier(unfair(), size=3)
    page, (figure,) = shown(frame, tmp_path)
    assert len(page.rows) == 10 and page.rows[-1][2] == "100.0%" and "Masked" in figure
    assert type(frame) is pd.DataFrame and frame.attrs == {}
    assert b"fl_fair" not in pickle.dumps(frame)
    for derived in (frame[:3], frame.round(2), frame[["accuracy"]], frame.copy()):
        assert derived._repr_html_() == pd.DataFrame._repr_html_(derived)
    frame["accuracy"] *= 100
    assert frame._repr_html_() == pd.DataFrame._repr_html_(frame)


@pytest.mark.parametrize(
    ("options", "figures"),
    [
        ({"global_budgets": [0], "local_budgets": [None]}, 0),
        ({"global_budgets": [None, 0], "unit": "gap"}, 1),
        ({"global_budgets": [0.1, None, 0, 0], "local_notion": "equalized_odds"}, 1),
    ],
)
def test_a_frontier_of_any_shape_shows(tmp_path, options, figures):
    page, images = shown(frame := ff.frontier(unfair(), size=2, **options), tmp_path)
    assert (len(page.rows), len(images)) == (len(frame) + 1, figures)
    assert "none" in page.pieces("tbody")


def test_matplotlib_is_loaded_only_to_show_something():
    code = (
        "import sys, fl_fair as ff\n"
        "counts = ff.Counts([[[[5, 1], [2, 4]]], [[[3, 3], [1, 6]]]])\n"
        "audit, _, _ = ff.audit(counts), ff.frontier(counts, size=2), ff.load_run\n"
        "assert 'matplotlib' not in sys.modules\n"
        "audit._repr_html_()\n"
        "assert not {'matplotlib.pyplot', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_one_client_with_a_perfect_model_gets_one_curve_and_plain_ticks(tmp_path):
    path = tmp_path / "report.html"
    assert main(["audit", str(TESTS / "cases/rare-refusal.json"), "--report", str(path)]) == 0
    page = Page(path)
    labels = page.pieces("frontier", "svg")
    assert max(float(label[:-1]) for label in labels if label.endswith("%")) == 100
    assert "0.00005" in labels and "over all clients" not in page.text()
    assert not re.search("global|local", page.text("frontier"), re.IGNORECASE)


@pytest.mark.parametrize("slope", [0, 0.02])
def test_a_label_keeps_clear_of_the_models_dot(slope):
    points = [(x, y, 0.9 + slope * x) for x in (0, 1) for y in (0, 1)]
    surface = pd.DataFrame(points, columns=["global_budget", "local_budget", "accuracy"])
    free, marked = new_figure(8, 4).subplots(1, 2)
    draw_surface(free, surface, unit="gap")
    dot = np.array(free.texts[0].get_position())
    draw_surface(marked, surface, unit="gap", marks=[dot])
    assert min(np.linalg.norm(dot - label.get_position()) for label in marked.texts) > 0.06
