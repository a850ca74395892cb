import contextlib
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog

from benchmarks.bound_stress import PLAIN, VARIANTS, excess, random_case, random_table
from fl_fair import InputError, SolverError
from fl_fair.analysis.solving import conic, interior, solve
from fl_fair.analysis.solving.certificate import upper_bound
from fl_fair.analysis.solving.problem import Problem
from fl_fair.analysis.solving.program import build
from fl_fair.core.budget import Budget, slack
from fl_fair.core.notions import ENFORCEABLE

BUDGET = Budget(global_budget=0.001, local_budget=0.002)


def binned(seed, *, bins=8, **options):
    mass = random_table(np.random.default_rng(seed), groups=2, clients=4, bins=bins)
    return Problem(mass=mass, clients=(0, 1, 2, 3), **{"positive": 1, "ordered": True} | options)


def small_cases(variant, count):
    for seed in range(count):
        problem, budget = random_case(np.random.default_rng(seed), variant, 4)
        overall, local = (0.95, 0.9) if budget.unit == "ratio" else (0.001, 0.002)
        if not isinstance(budget.local_budget, dict):
            budget = replace(budget, local_budget=local if seed % 3 else slack(0, budget.unit))
        yield problem, replace(budget, global_budget=overall)


def only(monkeypatch, *names):
    monkeypatch.setattr(solve, "ATTEMPTS", {name: solve.ATTEMPTS[name] for name in names})


@pytest.mark.parametrize("variant", [PLAIN, *VARIANTS])
def test_cvxpy_proves_the_same_answers(variant, monkeypatch):
    cases = list(small_cases(variant, 3))
    only_ours = {"interior point": solve.ATTEMPTS["interior point"]}
    only(monkeypatch, *(f"cvxpy with {name}" for name in conic.SOLVERS))
    theirs = [solve.solve(*case).accuracy for case in cases]
    monkeypatch.setattr(solve, "ATTEMPTS", only_ours)
    assert [solve.solve(*case).accuracy for case in cases] == pytest.approx(theirs, abs=1e-5)


@pytest.mark.parametrize("variant", [PLAIN, *VARIANTS])
def test_no_prices_prove_less_than_a_rule_reaches(variant):
    rng = np.random.default_rng(0)

    def shaken(array, size):
        if array is None:
            return None
        return array * rng.normal(1, size, array.shape) + rng.normal(0, size / 100, array.shape)

    for problem, budget in small_cases(variant, 4):
        program, offered = build(problem, [budget]), []
        if not program.sides:
            continue

        def keep(_, candidate, offered=offered):
            offered.append(candidate)
            return True

        interior.solve(program, keep, pace=interior.Pace(), precision=1e-7)
        reached = solve.solve(problem, budget).accuracy
        for size in np.repeat([1e-5, 1e-3, 0.1, 10], 5):
            wrong = replace(
                offered[0],
                prices=[shaken(prices, size) for prices in offered[0].prices],
                multipliers=[shaken(multiplier, size) for multiplier in offered[0].multipliers],
                hull_prices=shaken(offered[0].hull_prices, size),
            )
            assert upper_bound(program, 0, wrong) >= reached - 1e-8


def test_a_failure_is_retried_another_way(monkeypatch):
    expected = solve.solve(binned(0), BUDGET).accuracy

    def singular(*_):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(interior._Method, "step", singular)
    assert solve.solve(binned(0), BUDGET).accuracy == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("answer", ["over budget", "not a number", "none"])
def test_a_wrong_answer_is_an_error_that_lists_the_attempts(answer, monkeypatch):
    true_solve = conic.solve

    def wrong(program, index, solver):
        if answer == "none":
            return None
        gain = program.choices.gain
        greedy = np.eye(gain.shape[-1])[gain.argmax(axis=-1)]
        x = greedy if answer == "over budget" else greedy * np.nan
        return replace(true_solve(program, index, solver), x=x)

    only(monkeypatch, "cvxpy with CLARABEL", "cvxpy with ECOS")
    monkeypatch.setattr(conic, "solve", wrong)
    with pytest.raises(SolverError, match=r"Tried: cvxpy with CLARABEL.*; cvxpy with ECOS"):
        solve.solve(binned(0), BUDGET)


def test_a_batch_gives_each_budget_its_own_answer():
    limits = (0.01, None, 0, 1e-6, 1e-3)
    budgets = [Budget(global_budget=one, local_budget=other) for one in limits for other in limits]
    together = [best.accuracy for best in solve.solve_each(binned(1), budgets)]
    alone = [solve.solve(binned(1), budget).accuracy for budget in budgets]
    assert together == pytest.approx(alone, abs=1e-6)


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("notion", ENFORCEABLE)
@pytest.mark.parametrize("option", [{}, {"unit": "gap"}, {"group_blind": True}])
def test_a_higher_bin_never_gets_a_lower_chance(positive, notion, option):
    mass = binned(2, bins=32).mass[:, :, :: 1 if positive else -1].copy()
    mass[0, 1] = 0
    problem = Problem(mass=mass, clients=(0, 1, 2, 3), positive=positive, ordered=True)
    budget = replace(BUDGET, global_notion=notion, local_notion=notion, **option)
    best = solve.solve(problem, budget)
    assert np.diff(best.rule[..., positive]).min() >= 0
    assert excess(problem, budget, best.joint) <= 1e-9
    assert best.accuracy <= solve.solve(replace(problem, ordered=False), budget).upper_bound + 1e-9


@pytest.mark.parametrize("seed", range(4))
def test_ordered_bins_match_a_linear_program(seed):
    problem = binned(seed)
    mass = problem.mass
    rates = mass.sum(axis=2) / mass.sum(axis=(1, 2, 3))[:, None, None]
    difference = (rates * np.array([1, -1])[:, None, None]).ravel()
    rises = np.kron(np.eye(8), np.eye(7, 8) - np.eye(7, 8, 1))
    result = linprog(
        (mass[:, :, 0] - mass[:, :, 1]).ravel(),
        A_ub=np.vstack([difference, -difference, rises]),
        b_ub=[0.01, 0.01, *np.zeros(len(rises))],
        bounds=(0, 1),
    )
    best = solve.solve(problem, Budget(global_budget=0.01, unit="gap"))
    assert best.accuracy == pytest.approx(mass[:, :, 0].sum() - result.fun, abs=1e-6)


@pytest.mark.parametrize(
    ("mass", "message"),
    [
        (np.ones((2, 1, 3, 8)), "two classes"),
        (np.ones((2, 2, 2, 8)), "shape"),
        (np.zeros((2, 1, 2, 8)), "not all zero"),
    ],
)
def test_bad_mass(mass, message):
    with pytest.raises(InputError, match=message):
        Problem(mass=mass, clients=(0,), positive=1, ordered=True)


def test_the_limits_hold_on_the_mass_and_accuracy_is_counted_on_the_objective():
    # Equal opportunity on `mass` ties the groups' decisions at signal 1. On `objective`, accepting
    # them wins 30 rows in group 0 and loses 10 in group 1; rejecting signal 0 gets 80 right.
    mass = np.array([[[50, 0], [0, 50]]] * 2)[:, None]
    objective = np.array([[[40, 10], [10, 40]], [[40, 30], [10, 20]]])[:, None]
    problem = Problem(mass=mass, objective=objective, clients=(0,), positive=1)
    best = solve.solve(problem, Budget(global_budget=0, global_notion="equal_opportunity"))
    assert (best.accuracy, best.upper_bound) == pytest.approx((0.7, 0.7), abs=1e-6)
    assert best.rule[:, 0, :, 1] == pytest.approx(np.array([[0, 1], [0, 1]]), abs=1e-5)


@pytest.mark.parametrize("option", [{}, {"unit": "gap"}, {"worst_client": True}])
def test_a_batch_gives_each_table_its_own_answer(option, monkeypatch):
    budget = replace(BUDGET, **option)
    apart = binned(0).mass * np.array([[1, 1, 0, 0], [0, 0, 1, 1]])[..., None, None]
    problems = [binned(1), replace(binned(0), mass=apart), binned(2), binned(3)]
    alone = [solve.solve(problem, budget).accuracy for problem in problems]
    only(monkeypatch)  # So that no second attempt can cover for the batch.
    together = [best.accuracy for best in solve.solve_tables(problems, budget)]
    assert together == pytest.approx(alone, abs=1e-6)


@pytest.mark.parametrize(("gap", "calls"), [(5e-6, 0), (5e-5, 2)])
def test_a_large_program_goes_to_cvxpy_only_for_want_of_an_answer(gap, calls, monkeypatch):
    solvers = []
    monkeypatch.setattr(conic, "QUICK_UNKNOWNS", 10)
    monkeypatch.setattr(conic, "solve", lambda program, index, solver: solvers.append(solver))
    monkeypatch.setattr(solve, "upper_bound", lambda *given: upper_bound(*given) + gap)
    with contextlib.suppress(SolverError):
        solve.solve(binned(0), BUDGET)
    assert len(solvers) == calls
