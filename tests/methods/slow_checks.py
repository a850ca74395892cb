"""A user's method on real Ray workers, and training within further kinds of budget."""

import importlib
from pathlib import Path

import pytest

import fl_fair as ff
from tests.methods.budget_runs import CASES, QUICK_CASES, check_stored_model
from tests.methods.own import Everything
from tests.small_runs import SMALL, stored

pytestmark = pytest.mark.usefixtures("scratch")


@pytest.mark.processes
def test_ray_gives_the_same_bytes(monkeypatch):
    # Ray's workers cannot import from `tests`, since folktables installs a package of that name.
    monkeypatch.syspath_prepend(Path(__file__).parent)
    method = importlib.import_module("own").Everything(2.0)
    expected = ff.run(*SMALL, strategy=Everything(2.0))
    assert stored(ff.run(*SMALL, "runtime=ray", strategy=method).path) == stored(expected.path)


@pytest.mark.parametrize("case", [case for case in CASES if case not in QUICK_CASES])
def test_the_stored_model_keeps_the_budgets_without_the_group(case):
    check_stored_model(case)


@pytest.mark.parametrize("blind", [False, True])
def test_it_comes_to_rest_on_adult_where_clients_need_opposite_corrections(blind):
    synergy = "partition=synergy", "partition.level=0.803"
    summary = ff.run("strategy=budget", *synergy, f"data.use_sensitive={not blind}").summary
    assert summary["accuracy"] > 0.775  # A constant has 0.76, and the best rule 0.79.
    assert max(summary["global_disparity"], summary["local_disparity"]) < 0.003
