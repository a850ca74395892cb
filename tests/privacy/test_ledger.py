import json
from dataclasses import replace

import numpy as np
import pytest
from opacus.accountants import PRVAccountant

from fl_fair.experiments.config import load_settings
from fl_fair.privacy.accounting import TEST, TRAIN, VALIDATION, Cost, compose
from fl_fair.privacy.coverage import Refusal
from fl_fair.privacy.ledger import Ledger, NoAccount
from fl_fair.privacy.plan import Plan, size_cost

RUN = "0" * 32


def counts(epsilon, part=TEST, number=1):
    return Cost(kind=f"{part} counts", round=number, parts=(part,), epsilon=epsilon)


# From the PLD accountant of Google's dp-accounting 0.6.0, which is tight, at a delta of 1e-5:
# from_gaussian_mechanism(...).self_compose(steps), composed with from_discrete_laplace_mechanism.
@pytest.mark.parametrize(
    ("steps", "rate", "multiplier", "tables", "tight"),
    [
        (140, 1 / 7, 6.7, [0.25], 1.17199),
        (660, 1 / 33, 1.4, [], 2.77939),
        (20, 1.0, 9.0, [0.75, *[0.09] * 10], 2.99853),
    ],
)
def test_the_ledger_is_a_little_above_googles_accountant(steps, rate, multiplier, tables, tight):
    training = Cost(kind="weights", parts=(TRAIN,), steps=steps, rate=rate, multiplier=multiplier)
    found = compose([training, *(counts(epsilon, TRAIN) for epsilon in tables)], 1e-5)
    assert tight <= found.epsilon <= 1.1 * tight
    assert found.delta == 1e-5


def test_the_planned_noise_keeps_the_budget_by_another_method():
    plan = Plan(load_settings(["privacy=dp", "privacy.epsilon=2"]), steered=False)
    cost, other = plan.training(1, 5000), PRVAccountant()
    other.history = [(cost.multiplier, cost.rate, 10 * cost.steps)]
    assert (cost.rate, cost.steps) == (0.1, 20)
    assert 1.7 < 0.06 + other.get_epsilon(1e-5) <= 2


def test_releases_add_up_within_a_part_and_not_across_parts():
    both = Cost(kind="score bins", parts=(TEST, VALIDATION), epsilon=0.25)
    costs = [counts(0.5), counts(0.25), counts(0.5, VALIDATION), both]
    assert compose(costs, 1e-5) == (1.0, 0.0)


@pytest.mark.parametrize("steered", [False, True])
@pytest.mark.parametrize(
    "overrides",
    [
        "rounds=1 privacy.epsilon=0.1",
        "postprocess=budget privacy.epsilon=50",
        "rounds=80 postprocess=budget postprocess.fit_on=validation training.keep=best",
    ],
)
def test_the_plan_gives_each_part_the_whole_budget_and_no_more(overrides, steered):
    settings = load_settings(["privacy=dp", *overrides.split()])
    plan, privacy = Plan(settings, steered=steered), settings.privacy
    costs = [plan.training(number + 1, 3000) for number in range(settings.rounds)]
    costs += [size_cost(privacy), *plan._tables.values()]
    for part in (TRAIN, VALIDATION, TEST):
        own = [replace(cost, parts=(part,)) for cost in costs if part in cost.parts]
        assert 0.999 <= compose(own, privacy.delta).epsilon / privacy.epsilon <= 1
    with pytest.raises(Refusal, match="no share"):
        plan.training(settings.rounds + 1, 3000)
    with pytest.raises(Refusal, match="no share"):
        plan.counts("test counts", settings.rounds + 1)


@pytest.fixture
def ledger(tmp_path):
    settings = load_settings(["privacy=dp", "privacy.epsilon=1"])
    opened = Ledger(tmp_path, RUN, settings.privacy, settings.config)
    assert opened.open()
    return opened


def answer(value):
    return lambda: {"cells": np.array([value])}


def test_a_repeated_request_gets_the_same_answer_for_nothing(ledger):
    first = ledger.pay(counts(0.6), "a", answer(1))
    restarted = replace(ledger)
    assert not restarted.open()
    again = restarted.pay(counts(0.6), "a", answer(2))
    assert again["cells"] == first["cells"] == [1]
    assert restarted.spent() == (0.6, 0)


def test_it_refuses_another_model_an_old_round_and_an_overspend_before_using_any_row(ledger):
    ledger.pay(counts(0.3), "a", answer(1))
    with pytest.raises(Refusal, match="already sent"):
        ledger.pay(counts(0.3), "b", pytest.fail)
    ledger.pay(counts(0.3, number=2), "c", answer(2))
    with pytest.raises(Refusal, match="already sent"):
        ledger.pay(counts(0.3), "a", pytest.fail)
    with pytest.raises(Refusal, match="overspends"):
        ledger.pay(counts(0.41, number=3), "d", pytest.fail)
    assert ledger.total() == (0.6, 0)


def test_neither_other_settings_nor_a_lost_or_damaged_ledger_give_a_fresh_budget(ledger):
    for key, value in {"seed": 1, "privacy": ledger.config["privacy"] | {"epsilon": 9}}.items():
        with pytest.raises(Refusal, match=f"another setting of {key}"):
            replace(ledger, config=ledger.config | {key: value}).pay(counts(0.1), "", pytest.fail)
    with pytest.raises(NoAccount):
        replace(ledger, run="1" * 32).pay(counts(0.1), "", pytest.fail)
    with pytest.raises(Refusal, match="no valid id"):
        replace(ledger, run="../elsewhere")
    path = ledger.folder / RUN / "ledger.json"
    for text in ("{", json.dumps({"format_version": 2})):
        path.write_text(text)
        assert not ledger.open()
        with pytest.raises(Refusal, match="cannot be read"):
            ledger.pay(counts(0.1), "", pytest.fail)


def test_runs_on_the_same_rows_add_up(ledger):
    (other := replace(ledger, run="1" * 32)).open()
    ledger.pay(counts(0.75), "", answer(1))
    other.pay(counts(0.5, VALIDATION), "", answer(1))
    assert ledger.total() == (1.25, 0)
