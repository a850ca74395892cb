import sys
from dataclasses import replace

import matplotlib
import numpy as np
import pytest

import fl_fair as ff
from fl_fair.analysis.auditing.calibration import Calibration, GroupCalibration
from fl_fair.analysis.auditing.error_rates import Rate
from fl_fair.analysis.bound import problem_of
from fl_fair.core.budget import Budget
from fl_fair.report.figures.clients import worst_clients_figure
from fl_fair.report.figures.decomposition import decomposition_figure
from fl_fair.report.figures.frontier import draw_surface_and_parts
from fl_fair.report.figures.measures import calibration_figure
from fl_fair.report.figures.tradeoff import map_figure
from fl_fair.report.palette import COLOURS
from fl_fair.report.style import new_figure, save_figure
from fl_fair.report.tradeoff import find_tradeoff
from tests.report.pages import ODD_NAMES, unfair

COUNTS = ff.Counts(np.random.default_rng(4).integers(10, 400, (2, 3, 2, 2)))


def test_each_total_is_a_stack_of_its_parts_beside_its_floor():
    audit = ff.audit(COUNTS)
    summary = audit.to_dict()
    bars = decomposition_figure({"": audit}).axes[0].patches
    keys = ["unique", "redundant", "global_noise_floor", "unique", "masked", "local_noise_floor"]
    assert [bar.get_width() for bar in bars] == pytest.approx([summary[key] for key in keys])
    assert bars[4].get_x() + bars[4].get_width() == pytest.approx(summary["local_disparity"])
    assert matplotlib.colors.to_hex(bars[4].get_facecolor()) == COLOURS["masked"]


@pytest.mark.parametrize(
    ("variant", "keys"),
    [
        ({}, ("global_disparity", "local_disparity")),
        ({"unit": "gap"}, ("global_gap", "worst_client_gap")),
    ],
)
def test_the_frontier_is_the_bound_and_the_model_stands_at_its_own_figures(variant, keys):
    budget = Budget(global_budget=0.01, local_budget=0.01, **variant)
    found = find_tradeoff(problem_of(COUNTS, "derived"), budget, {"Model": COUNTS})
    at = found.budgets.index(0.01)
    for curve, free in (("global", ["local_budget"]), ("local", ["global_budget"]), ("both", [])):
        limits = vars(replace(budget, **dict.fromkeys(free)))
        expected = ff.bound(COUNTS, family="derived", **limits).accuracy
        assert found.curves[curve][at] == pytest.approx(expected, abs=1e-5)
    own = np.array([ff.audit(COUNTS).to_dict()[key] for key in keys])
    (mark,) = map_figure(found).axes[0].lines
    assert mark.get_xydata()[0] == pytest.approx(own if variant else np.sqrt(own))


def test_the_surface_draws_into_given_axes_with_ticks_where_their_budgets_are():
    panels = new_figure(9, 3).subplots(1, 4)
    draw_surface_and_parts(panels, ff.frontier(unfair(), size=4))
    titles = ["Best accuracy", "Unique (bits)", "Redundant (bits)", "Masked (bits)"]
    assert [axes.get_title("left") for axes in panels] == titles
    budgets = [float(label.get_text()) for label in panels[0].get_xticklabels()]
    assert len(budgets) > 2 and panels[0].get_xticks() ** 2 == pytest.approx(budgets)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")]
)
def test_any_name_saves_quietly_whatever_the_users_settings(tmp_path, kind, start):
    audit = ff.audit(unfair(ODD_NAMES))
    plain = save_figure(worst_clients_figure(audit), tmp_path / f"a.{kind}").read_bytes()
    had_pyplot = "matplotlib.pyplot" in sys.modules
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "figure.facecolor": "k"}):
        again = save_figure(worst_clients_figure(audit), tmp_path / f"b.{kind}").read_bytes()
        assert matplotlib.rcParams["font.size"] == 30
    assert plain.startswith(start) and again == plain
    assert ("matplotlib.pyplot" in sys.modules) == had_pyplot


@pytest.mark.parametrize(
    ("rows", "drawn"), [([1, 9, 6], [9]), ([2, 3, 6], [6]), ([0, 5, 6], [5, 6])]
)
def test_a_band_of_scores_shows_no_outcome_of_a_few_people(rows, drawn):
    bands = tuple(Rate(size, size / 10, 0.0, 1.0) for size in rows)
    figure = calibration_figure(
        Calibration(1, (0.3, 0.6), (GroupCalibration("F", 0.5, 0.5, 0, 0, False, bands),))
    )
    rates = np.array(figure.axes[0].lines[0].get_ydata(), dtype=float)
    assert (10 * rates[~np.isnan(rates)]).tolist() == pytest.approx(drawn)
