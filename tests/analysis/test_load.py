"""Tables with many groups or classes: what is left out, what is said, and what stays exact."""

import io
import re
import sys
import time
import warnings

import numpy as np
import pytest

import fl_fair as ff
from fl_fair.analysis import unique
from fl_fair.analysis.bound import problem_of
from fl_fair.analysis.solving.solve import excess_load
from fl_fair.analysis.unique.many_groups import solve_by_scaling, solve_many_groups
from fl_fair.core.budget import Budget
from fl_fair.core.errors import FlFairWarning
from fl_fair.core.notions import ENFORCEABLE
from fl_fair.core.progress import working
from fl_fair.report import waiting
from fl_fair.report.tradeoff import is_quick
from fl_fair.runs.recorder import RoundAnalysis

BUDGET = Budget(global_budget=0.001, local_budget=0.001)


def table(groups, clients, classes, labels=True):
    rng = np.random.default_rng(0)
    shape = (groups, clients, classes if labels else 1, classes)
    return rng.poisson(rng.gamma(4, size=(groups, 1, 1, classes)) * rng.gamma(2, size=shape))


@pytest.mark.parametrize(
    "shape, cause",
    [((300, 5, 2), "300 groups"), ((1000, 2, 2), "1,000"), ((3, 5, 50), "50 classes")],
)
def test_an_audit_skips_fixes_that_are_out_of_proportion(shape, cause):
    counts = ff.Counts(table(*shape))
    with pytest.warns(FlFairWarning, match=f"leaves out the fixes.*{cause}.*Merge") as caught:
        result = ff.audit(counts)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert [fix.target for fix in result.fixes] == ["global", "local", "both"]
    assert all(cause in fix.failure and fix.in_sample_accuracy is None for fix in result.fixes)
    assert result.intervals["global_disparity"].low > 0
    assert not is_quick(problem_of(counts, "derived"), Budget())


@pytest.mark.parametrize("notion", ENFORCEABLE)
@pytest.mark.parametrize("shape", [(9, 46, 2), (2, 20_000, 2), (20, 5, 2), (3, 5, 10)])
def test_ordinary_tables_keep_their_fixes(shape, notion):
    budget = Budget(global_budget=0, local_budget=0, global_notion=notion, local_notion=notion)
    assert excess_load(problem_of(ff.Counts(table(*shape)), "derived"), budget) is None


def test_rounds_leave_out_such_bounds_with_one_warning():
    analysis = RoundAnalysis(notion="statistical_parity", budget=BUDGET, family="any", seed=0)
    with pytest.warns(FlFairWarning, match="left empty.*300 groups") as caught:
        rounds = [analysis.figures(ff.Counts(table(300, 5, 2))) for _ in range(2)]
    assert len(caught) == 1
    assert rounds[1]["ceiling_accuracy"] is rounds[1]["derived_accuracy"] is None
    assert rounds[1]["global_disparity"] > 0


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("any", {"local_budget": 0.01}),
        ("hull", {"local_budget": 0.01, "worst_client": True}),
        ("any", {"local_budget": 0.1, "unit": "gap", "local_notion": "equalized_odds"}),
        ("derived", {"local_budget": 0.02, "group_blind": True}),
        ("any", {"local_budget": {0: 0.0, 4: 0.01}}),
    ],
)
def test_a_rounds_bounds_are_those_of_its_whole_table_when_clients_are_alike(family, options):
    cells = table(2, 3, 2) + 9 * np.eye(2, dtype=int)
    counts, options = ff.Counts(cells[:, [0, 1, 0, 0, 2, 2]]), {"global_budget": 0.003, **options}
    analysis = RoundAnalysis(
        notion="statistical_parity", budget=Budget(**options), family=family, seed=0
    )
    figures = analysis.figures(counts)
    for key, kind in (("ceiling_accuracy", family), ("derived_accuracy", "derived")):
        whole = ff.bound(counts, family=kind, **options)
        assert figures[key] == pytest.approx(whole.accuracy, abs=1e-6)


@pytest.mark.parametrize("family", ["any", "hull"])
def test_a_rounds_figures_do_not_depend_on_the_rounds_before(family):
    def analysis():
        return RoundAnalysis(notion="statistical_parity", budget=BUDGET, family=family, seed=0)

    first = table(2, 3, 2)
    labels = first.sum(axis=3, keepdims=True)
    better = (labels - labels // 7) * np.eye(2, dtype=int) + labels // 7 * (
        1 - np.eye(2, dtype=int)
    )
    running = analysis()
    for cells in (first, better, better[:, :2], better[::-1, :2, ::-1] + 1):
        assert running.figures(ff.Counts(cells)) == analysis().figures(ff.Counts(cells))


@pytest.mark.parametrize("shape", [(40, 40, 3), (3, 20, 12), (30, 2, 12)])
def test_scaling_brackets_what_newton_proves(shape):
    joints = np.stack([table(*shape, labels=False)[:, :, 0]] * 2).astype(float)
    joints[1, 0] = joints[1, :, 0] = joints[1, ..., 0] = 0
    joints /= joints.sum(axis=(1, 2, 3), keepdims=True)
    low, high = solve_many_groups(joints, 1e-9)
    lower, upper = solve_by_scaling(joints, 1e-9, 1000)
    assert (lower <= high + 1e-12).all() and (upper >= low - 1e-12).all()
    assert upper == pytest.approx(high, abs=1e-4)


def test_a_split_that_is_not_fully_proven_says_so(monkeypatch):
    counts = ff.Counts(table(3, 20, 60, labels=False))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        exact = ff.decompose(counts)
    assert exact.solver_gap < 1e-6
    monkeypatch.setattr(unique, "_MOST_WORK", 0)
    monkeypatch.setattr(unique, "_SCALING_STEPS", 50)
    with pytest.warns(FlFairWarning, match="60 classes.*proven only to"):
        rough = ff.decompose(counts)
    assert abs(rough.unique - exact.unique) <= rough.solver_gap
    assert rough.solver_gap > 1e-6
    assert rough.local_disparity == exact.local_disparity


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_long_work_shows_on_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    monkeypatch.setattr(waiting, "_PATIENCE", 0)
    with waiting.show_progress(), working("resampling", 20) as work, working("solver"):
        work.done = 3
        for _ in range(600):
            if "3 of 20" not in screen.getvalue():
                time.sleep(0.05)
    assert re.search("resampling, 3 of 20; solver", screen.getvalue())
    assert sys.stderr is screen


@pytest.mark.parametrize("stream, patience", [(Terminal, 600), (io.StringIO, 0)])
def test_short_work_and_pipes_stay_silent(monkeypatch, stream, patience):
    monkeypatch.setattr(sys, "stderr", screen := stream())
    monkeypatch.setattr(waiting, "_PATIENCE", patience)
    with waiting.show_progress(), working("resampling"):
        time.sleep(0.3)
    assert screen.getvalue() == ""
