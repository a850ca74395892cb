"""Calls that look right, and would give a wrong result without a word."""

import json
import multiprocessing
import pickle
import shutil
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks, get_tags
from sklearn.utils.validation import check_is_fitted

from fl_fair import BudgetClassifier, FlFairWarning, InputError, load_run
from fl_fair.cli.main import main
from tests.postprocessed_runs import loans, loans_run

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame({"smoker": RNG.integers(2, size=2000), "female": RNG.integers(2, size=2000)})
SCORES = RNG.beta(3 - 1.5 * PEOPLE.female, 3)
Y = (RNG.random(2000) < SCORES).astype(int)
SWAPPED = PEOPLE[["female", "smoker"]]


def fit(features=PEOPLE, scores=SCORES, y=Y, *, weights=None, **options):
    model = BudgetClassifier(**options)
    return model.fit(scores, y, sensitive_features=features, sample_weight=weights)


def chances(model, features, scores=SCORES):
    return model.predict_proba(scores, sensitive_features=features)[:, 1].tolist()


def drop_keys(path, *keys):
    plain = json.loads(path.read_text())
    path.write_text(json.dumps({key: plain[key] for key in plain.keys() - set(keys)}))


@pytest.fixture(scope="module")
def fair():
    return fit()


@pytest.mark.parametrize("form", [pd.DataFrame, dict, pl.from_pandas, pd.MultiIndex.from_frame])
def test_columns_are_matched_by_name(fair, form, tmp_path):
    right = chances(fair, PEOPLE.to_numpy())
    assert chances(fair, SWAPPED.to_numpy()) != right
    fit(form(PEOPLE)).save(tmp_path / "rule.json")
    for model in (fair, BudgetClassifier.load(tmp_path / "rule.json")):
        assert chances(model, form(SWAPPED)) == right
        assert chances(model, form(SWAPPED.assign(age=1).rename(columns=str.upper))) == right


def test_other_names_are_never_silent(fair):
    for wrong in (PEOPLE.female, SWAPPED.rename(columns={"smoker": "smokes"})):
        with pytest.raises(InputError, match=r"fitted on .*\['smoker', 'female'\]"):
            chances(fair, wrong)
    with pytest.warns(FlFairWarning, match="'smokes'.*by position"):
        assert chances(fair, PEOPLE.rename(columns={"smoker": "smokes"})) == chances(fair, PEOPLE)
    single = fit(PEOPLE.female)
    assert chances(single, PEOPLE) == chances(single, PEOPLE.female.to_numpy())
    with pytest.warns(FlFairWarning, match="'female'.*'smoker'"):
        chances(single, PEOPLE.smoker)


def test_forms_without_telling_names_go_by_position(fair):
    pairs = PEOPLE.apply(tuple, axis=1).rename("group")
    assert chances(fair, pairs) == chances(fair, pd.DataFrame(PEOPLE.to_numpy()))
    assert chances(fit(pairs), pairs) == chances(fair, PEOPLE)


def test_a_rule_without_names_warns_where_a_swap_would_pass(fair, tmp_path):
    fair.save(path := tmp_path / "rule.json")
    drop_keys(path, "sensitive_columns")
    with pytest.warns(FlFairWarning, match="does not hold the names"):
        assert chances(BudgetClassifier.load(path), PEOPLE) == chances(fair, PEOPLE)
    words = PEOPLE.assign(smoker=np.where(PEOPLE.smoker, "yes", "no"))
    unnamed = fit(words.to_numpy())
    assert chances(unnamed, words) == chances(fair, PEOPLE)
    with pytest.raises(InputError, match="does not know the group"):
        chances(unnamed, words[["female", "smoker"]])


def test_a_runs_rule_knows_its_columns(tmp_path):
    run, table = loans_run(tmp_path, "data.sensitive=[sex,job]"), loans(200)
    alone = shutil.copy(run.path / "rule.json", tmp_path)
    # The first release kept the names only in the run's encoding.
    drop_keys(run.path / "rule.json", "sensitive_columns", "goal")
    stored = json.loads((run.path / "rule.json").read_text())
    (run.path / "rule.json").write_text(json.dumps(stored | {"format_version": 1}))
    for path in (alone, run.path / "rule.json"):
        by_name, by_position = (
            BudgetClassifier.load(path).predict_proba(
                SCORES[:200], sensitive_features=features, clients=table.bank
            )
            for features in (table[["job", "sex"]], table[["sex", "job"]].to_numpy())
        )
        assert np.array_equal(by_name, by_position)


def test_score_columns_that_are_named_by_class_are_matched(fair):
    frame = pd.DataFrame({1: SCORES, 0: 1 - SCORES})
    assert chances(fair, PEOPLE, frame) == chances(fair, PEOPLE)


def test_an_index_in_another_order_is_refused(fair):
    shuffled = PEOPLE.sample(frac=1, random_state=0)
    with pytest.raises(InputError, match="y and sensitive_features have the same index"):
        fit(shuffled, y=pd.Series(Y))
    for call in (fair.predict, fair.predict_proba):
        with pytest.raises(InputError, match="scores and sensitive_features have the same index"):
            call(pd.Series(SCORES), sensitive_features=shuffled)


def test_polars_and_tensors_give_the_same_rule(fair):
    scores, people = torch.tensor(SCORES, requires_grad=True), torch.tensor(PEOPLE.to_numpy())
    matrix = torch.stack([1 - scores, scores], dim=1)
    for features, *columns in (
        (pl.from_pandas(PEOPLE), pl.Series(SCORES), pl.Series(Y)),
        (list(people.split(300)), list(scores.split(300)), list(torch.tensor(Y).split(300))),
        (people, list(matrix.split(300)), list(torch.tensor(Y))),
        (PEOPLE, list(matrix), Y),
    ):
        assert chances(fit(features, *columns), features, columns[0]) == chances(fair, PEOPLE)
    with pytest.raises(InputError, match="missing value in 1 of"):
        fit(pl.Series([None, *PEOPLE.female[1:]]))


@pytest.fixture(scope="module")
def coin():
    """The groups have 40% and 80% of positives, so parity accepts half of the latter's."""
    labels = np.concatenate([np.arange(1000) < 400, np.arange(200) < 160]).astype(int)
    return fit(["a"] * 1000 + ["b"] * 200, labels, labels, global_budget=0)


def singly(model, size=1, calls=200):
    group = ["b"] * size
    return [int(model.predict([1] * size, sensitive_features=group)[0]) for _ in range(calls)]


@pytest.mark.parametrize("size", [1, 8])
def test_equal_small_calls_get_independent_draws(coin, size, tmp_path):
    assert chances(coin, ["b"], [1]) == pytest.approx([0.5])
    coin.save(path := tmp_path / "rule.json")
    restarted = [singly(BudgetClassifier.load(path), size, 1)[0] for _ in range(200)]
    copied = clone(coin)
    copied.rule_, copied.classes_ = coin.rule_, coin.classes_
    for decisions in (singly(coin, size), restarted, singly(copied, size)):
        assert np.mean(decisions) == pytest.approx(0.5, abs=0.2)  # 5.6 standard errors


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_forked_workers_do_not_share_draws(coin):
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    singly(coin, calls=1)
    for _ in range(2):
        context.Process(target=lambda: results.put(singly(coin, calls=64))).start()
    assert results.get(timeout=60) != results.get(timeout=60)


def test_a_seed_repeats_a_batch_and_warns_of_single_rows(coin):
    def batch(model, size):
        return model.predict([1] * size, sensitive_features=["b"] * size).tolist()

    model, default = pickle.loads(pickle.dumps(coin)), batch(coin, 100)
    assert default == batch(model, 100) == batch(model.set_params(seed=0), 100)
    assert batch(model, 50) == batch(model, 50)
    with pytest.warns(FlFairWarning, match="same random draw"):
        assert len(set(singly(model, calls=20))) == 1
    assert default != batch(model.set_params(seed=1), 100)
    assert batch(model.set_params(seed=None), 100) != batch(model, 100)


def test_a_weight_of_zero_leaves_a_row_out(fair):
    people = pd.concat([PEOPLE, PEOPLE.assign(smoker=7)], ignore_index=True)
    model = fit(people, np.tile(SCORES, 2), np.r_[Y, 1 - Y], weights=np.repeat([1, 0], 2000))
    assert chances(model, PEOPLE) == chances(fair, PEOPLE)


@pytest.mark.parametrize("scale", [1e-300, 0.01, 1, 1000, 1e300])
def test_the_weighted_gap_and_its_margin_are_the_same_at_any_scale(scale):
    weights = np.where((SCORES > 0.5) == PEOPLE.female, 1, 3)
    options = {"unit": "gap", "global_budget": 0.1, "local_budget": None, "deterministic": False}

    def gap(confidence):
        model = fit(PEOPLE.female, weights=weights * scale, confidence=confidence, **options)
        chance = np.array(chances(model, PEOPLE.female))
        men, women = (np.average(chance, weights=weights * (PEOPLE.female == z)) for z in (0, 1))
        return abs(men - women), (men + women) / 2

    assert gap(None)[0] == pytest.approx(0.1, abs=1e-6)
    left, rate = gap("auto")
    effective_rows = weights.sum() ** 2 / (weights**2).sum()
    error = np.sqrt(4 * rate * (1 - rate) / effective_rows)
    assert 0.1 - left == pytest.approx(2.24 * error, rel=0.15)  # a tail of 5% / 4


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (-np.ones(2000), "negative"),
        (np.zeros(2000), "zero in every row"),
        ([1, 2], "has 2 rows, but there are 2,000"),
        (Y, "only the class 1"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(InputError, match=f"sample_weight.*{message}"):
        fit(weights=weights)


def test_scikit_learn_takes_it_for_an_estimator(fair):
    assert is_classifier(fair) and get_tags(fair).target_tags.required
    check_is_fitted(fair)
    with pytest.raises(NotFittedError):
        check_is_fitted(clone(fair))
    with pytest.raises(NotFittedError):
        clone(fair).predict([0.5])
    for check in ("estimator_cloneable", "get_params_invariance", "valid_tag_types"):
        getattr(estimator_checks, f"check_{check}")("BudgetClassifier", BudgetClassifier())
    assert repr(clone(fair)) == "BudgetClassifier()"
    assert repr(BudgetClassifier(bins=8, seed=0)) == "BudgetClassifier(bins=8, seed=0)"
    steps = Pipeline([("scores", FunctionTransformer()), ("fair", BudgetClassifier())])
    steps.fit(SCORES, Y, fair__sensitive_features=PEOPLE)
    who = {"sensitive_features": PEOPLE}
    assert np.array_equal(steps.predict(SCORES, **who), fair.predict(SCORES, **who))


def test_a_lottery_is_refused_unless_asked_for_and_then_warns_when_loaded(tmp_path):
    # Group b's rate is 40%, so the budget accepts 90% of group a, who all have one score.
    labels = np.concatenate([np.arange(800) < 410, np.arange(200) < 80]).astype(int)
    scores = np.concatenate([np.ones(800), labels[800:]])
    options = {"unit": "gap", "global_budget": 0.5, "local_budget": None}
    groups = ["a"] * 800 + ["b"] * 200
    with pytest.raises(InputError, match=r"a lottery, with 80.0%.*deterministic=False"):
        fit(groups, scores, labels, **options)
    with pytest.warns(FlFairWarning, match="a lottery, with 80.0%") as caught:
        model = fit(groups, scores, labels, deterministic=False, **options)
    assert str(caught[0].message) == model.rule_.notes[0]
    model.save(path := tmp_path / "rule.json")
    for _ in range(2):
        with pytest.warns(FlFairWarning, match="a lottery"):
            BudgetClassifier.load(path)
        drop_keys(path, "warning")


def test_a_rule_that_barely_beats_a_constant_warns(tmp_path):
    # The 100 high scores hold 55 positives, so the rule gains 10 rows in 1,000.
    scores, labels = np.arange(1000) < 100, (np.arange(1000) < 55) | (np.arange(1000) >= 800)
    with pytest.warns(FlFairWarning, match="barely beats a constant.* 75.5%.* 74.5%"):
        model = fit([0] * 1000 + [1] * 1000, np.tile(scores, 2), np.tile(labels, 2))
    assert "barely beats" in model.rule_.notes[0]
    model.save(tmp_path / "rule.json")
    with pytest.warns(FlFairWarning, match="barely beats"):
        BudgetClassifier.load(tmp_path / "rule.json")


def test_the_notes_say_what_to_expect_on_new_rows(fair):
    assert "under 50%" in fair.rule_.notes[0]
    notes = fit(confidence=None).rule_.notes
    assert "no margin" in " ".join(notes)


def test_the_command_draws_anew_for_one_row_and_warns_of_a_stored_lottery(tmp_path, capsys):
    run = loans_run(tmp_path, "rounds=1", "postprocess.deterministic=false")
    rule = json.loads((run.path / "rule.json").read_text())
    cells = [cell | {"chance": 0.5, "steps": []} for cell in rule["cells"]]
    lottery = rule | {"cells": cells, "random_share": 1.0, "notes": []}
    (run.path / "rule.json").write_text(json.dumps(lottery))
    with pytest.warns(FlFairWarning, match="a lottery"):
        assert load_run(run.path).postprocessing
    loans(1).to_csv(tmp_path / "one.csv", index=False)

    def predict(*options):
        command = ["predict", str(run.path), str(tmp_path / "one.csv"), "--client", "east"]
        with warnings.catch_warnings(action="always"):
            assert main([*command, *options]) == 0
        out, error = capsys.readouterr()
        return out, " ".join(error.split())

    first, error = predict()
    assert all(part in error for part in ("a lottery", "drawn anew"))
    assert any(predict()[0] != first for _ in range(40))
    seeded = {predict("--seed", "0") for _ in range(5)}
    assert len(seeded) == 1
    assert "same random draw" in seeded.pop()[1]
