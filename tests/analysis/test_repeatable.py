"""The same table gives the same bound, whatever was in memory before."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fl_fair.analysis.bound import problem_of
from fl_fair.analysis.solving.solve import solve
from fl_fair.core.budget import Budget
from tests.analysis.examples import exact_counts


def test_the_memory_behind_an_empty_array_does_not_reach_the_solver(monkeypatch):
    # With a global budget alone, the clients have no prices of their own, and so empty systems.
    counts = exact_counts(np.full((2, 3), 1000), [[0.2, 0.3, 0.1], [0.5, 0.4, 0.6]])
    problem, budget = problem_of(counts, "derived"), Budget(global_budget=0.01)
    real, rules = np.linalg.solve, []
    for leftover in (0.0, np.nan):

        def on_used_memory(a, b, leftover=leftover):
            result = real(a, b)
            memory = np.array([leftover])
            return result if result.size else as_strided(memory, result.shape, [0] * result.ndim)

        monkeypatch.setattr(np.linalg, "solve", on_used_memory)
        rules.append(solve(problem, budget).rule)
    assert np.array_equal(*rules)
