import copy
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference
from scipy.special import expit, softmax
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from fl_fair import BudgetClassifier, FlFairWarning, InputError


def rows(seed=0, size=6000):
    rng = np.random.default_rng(seed)
    sex, site = rng.choice(["f", "m"], size), rng.choice(["north", "south"], size)
    logits = rng.normal(np.where(sex == "m", 0.5, -1), 1.5)
    labels = np.where(rng.random(size) < expit(logits), "yes", "no")
    return logits, labels, {"sensitive_features": sex, "clients": site}


@pytest.fixture(scope="module")
def fitted():
    logits, labels, who = rows()
    return BudgetClassifier().fit(expit(logits), labels, **who)


@pytest.mark.parametrize(
    ("notion", "gap"),
    [
        ("statistical_parity", demographic_parity_difference),
        ("equalized_odds", equalized_odds_difference),
    ],
)
def test_fairlearn_finds_new_rows_treated_fairly(notion, gap):
    logits, labels, who = rows(size=20_000)
    model = BudgetClassifier(
        global_budget=0.01, local_budget=None, unit="gap", global_notion=notion
    )
    model.fit(logits, labels, **who)
    logits, labels, who = rows(seed=1, size=20_000)
    decisions, sex = model.predict(logits, **who), who["sensitive_features"]
    assert gap(labels == "yes", logits > 0, sensitive_features=sex) > 0.2
    assert gap(labels == "yes", decisions == "yes", sensitive_features=sex) < 0.04
    # Taking out the groups' true difference gives exact parity.
    by_hand = logits - np.where(sex == "m", 0.75, -0.75) > 0
    assert (decisions == labels).mean() > (by_hand == (labels == "yes")).mean() - 0.005


def test_scores_may_come_in_any_form(fitted):
    logits, labels, who = rows()
    scores = expit(logits)
    expected = fitted.predict_proba(scores, **who)
    series = {key: pd.Series(v, index=np.arange(len(v)) + 1) for key, v in who.items()}
    matrix = np.column_stack([1 - scores, scores])
    for form in (matrix, pd.DataFrame(matrix), scores.tolist(), pd.Series(scores), scores[:, None]):
        model = BudgetClassifier().fit(form, list(labels), **series)
        assert np.array_equal(model.predict_proba(form, **series), expected)
    for form, options in ((1e6 * logits, {}), (matrix, {"pos_label": "no"})):
        decisions = BudgetClassifier(**options).fit(form, labels, **who).predict(form, **who)
        # Other bins give other thresholds, which are as good to within their stated price.
        usual = (fitted.predict(scores, **who) == labels).mean()
        assert (decisions == labels).mean() == pytest.approx(usual, abs=0.005)


def test_a_handful_of_rows_is_enough():
    scores, labels = [0.1, 0.2, 0.7, 0.9] * 2, [0, 0, 1, 1] * 2
    groups = [("a", 1)] * 4 + [("b", 1)] * 4
    model = BudgetClassifier().fit(scores, labels, sensitive_features=groups)
    assert model.predict(scores, sensitive_features=groups).tolist() == labels


def test_more_classes_use_the_scores_and_draw_few_lots(tmp_path):
    rng = np.random.default_rng(0)
    sex = rng.integers(2, size=3000)
    matrix = softmax(rng.normal(0, 2, (3000, 3)) + np.outer(sex, [1, 0, 0]), axis=1)
    names = np.array(["a", "b", "c"])
    labels = names[rng.multinomial(1, matrix).argmax(axis=1)]
    BudgetClassifier().fit(matrix, labels, sensitive_features=sex).save(tmp_path / "rule.json")
    model = BudgetClassifier.load(tmp_path / "rule.json")
    chances = model.predict_proba(matrix, sensitive_features=sex)
    assert (chances.max(axis=1) < 1).mean() <= 0.15
    likeliest = names[matrix.argmax(axis=1)]
    with pytest.raises(InputError, match="probabilities of all classes"):
        model.predict(likeliest, sensitive_features=sex)
    coarse = BudgetClassifier(deterministic=False).fit(likeliest, labels, sensitive_features=sex)
    assert coarse.rule_.random_share > 0.3
    assert np.abs(chances[sex == 0].mean(0) - chances[sex == 1].mean(0)).max() < 0.04
    assert (model.predict(matrix, sensitive_features=sex) == labels).mean() > 0.65


def test_scikit_learn_can_clone_it(fitted):
    original = BudgetClassifier(local_budget={"north": 0.01}, bins=8)
    assert clone(original).get_params() == original.get_params()
    with pytest.raises(InputError, match="no rule yet"):
        clone(fitted).predict([0.5])
    with pytest.raises(InputError, match="Did you mean 'bins'"):
        original.set_params(bin=3)


def test_it_needs_no_torch_flower_or_scikit_learn():
    script = (
        "import sys, fl_fair\n"
        "fl_fair.BudgetClassifier().fit([0, 1] * 4, [0, 1] * 4, sensitive_features=[*'aabbaabb'])\n"
        "assert not {'torch', 'flwr', 'sklearn'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_unknown_names_are_refused_or_get_the_average(fitted):
    for who, message in (
        ({"sensitive_features": ["x"], "clients": ["north"]}, "group of 1 of 1 rows: 'x'"),
        ({"sensitive_features": ["f"], "clients": ["nort"]}, "Did you mean 'north'"),
        ({"sensitive_features": ["f"]}, r"client of 1 of 1 rows: \(none given\)"),
    ):
        with pytest.raises(InputError, match=message):
            fitted.predict([0.5], **who)
    logits, labels, who = rows()
    lenient = BudgetClassifier(handle_unknown="average", deterministic=False)
    lenient.fit(expit(logits), labels, **who)
    with pytest.warns(FlFairWarning, match="average over its groups"):
        chances = lenient.predict_proba(
            [0.5] * 3, sensitive_features=["f", "m", "x"], clients=["north"] * 3
        )
    women = (who["sensitive_features"][who["clients"] == "north"] == "f").mean()
    assert chances[:, 1] == pytest.approx([1, 0, women])


def test_a_group_blind_rule_needs_no_groups():
    logits, labels, who = rows()
    model = BudgetClassifier(global_budget=0.01, local_budget=None, group_blind=True)
    model.set_params(deterministic=False)
    with pytest.warns(FlFairWarning, match="a lottery.* let the rule use the group"):
        model.fit(logits, labels, sensitive_features=who["sensitive_features"])
    low, high = model.predict_proba([-4, 4])[:, 1]
    assert low + 0.2 < high


def test_scores_on_another_scale_are_refused_unless_one_insists(fitted):
    logits, _, who = rows()
    with pytest.raises(InputError, match=r"another scale.*any_scale=True"):
        fitted.predict(logits, **who)
    insisted = copy.deepcopy(fitted).set_params(any_scale=True).predict(logits, **who)
    assert set(insisted[logits > 1]) == {"yes"} and set(insisted[logits < 0]) == {"no"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": [0.1, np.nan, 0.3, 0.4]}, "missing or infinite value in 1 of 4"),
        ({"scores": [0.1, None, 0.3, 0.4]}, "missing or infinite value in 1 of 4"),
        ({"scores": [0.1, 0.2]}, "y has 4 rows, but scores has 2"),
        ({"scores": list("abab")}, "must be numbers"),
        ({"scores": np.ones((4, 3))}, "a column for each of the 2 classes"),
        ({"scores": np.ones((4, 2))}, "do not add up to 1"),
        ({"scores": 0.5}, "a value for each row"),
        ({"y": [1, 1, 1, 1]}, "only the class 1"),
        ({"y": [0.2, 0.3, 1, 0]}, "looks like a score"),
        ({"sensitive_features": list("aaaa")}, "only the group 'a'"),
        ({"sensitive_features": list("ab")}, "has 2 rows, but there are 4"),
        ({"sensitive_features": None}, "sensitive_features must be a list"),
        ({"clients": [1, None, 1, 1]}, "clients has a missing value"),
    ],
)
def test_bad_rows_are_refused(change, message):
    given = {"scores": [0.1, 0.9, 0.2, 0.8], "y": [0, 1, 0, 1], "sensitive_features": list("aabb")}
    with pytest.raises(InputError, match=message):
        BudgetClassifier().fit(**given | change)


@pytest.mark.parametrize(
    "option",
    [{"bins": 1}, {"bins": 10**9}, {"seed": -1}, {"global_budget": -1}, {"pos_label": 7}],
)
def test_bad_options_are_refused(option):
    with pytest.raises(InputError, match=next(iter(option))):
        BudgetClassifier(**option).fit([0, 1], [0, 1], sensitive_features=["a", "b"])


def test_a_saved_rule_decides_alike(tmp_path):
    logits, labels, who = rows()
    who["sensitive_features"] = {"sex": who["sensitive_features"], "odd": np.arange(6000) % 2}
    model = BudgetClassifier(local_budget={"north": np.float32(0.001)}, pos_label="no")
    model.fit(-logits, labels, **who).save(tmp_path / "rule.json")
    loaded = BudgetClassifier.load(tmp_path / "rule.json")
    assert np.array_equal(loaded.rule_.chances, model.rule_.chances)
    assert np.array_equal(loaded.predict(-logits, **who), model.predict(-logits, **who))
    assert loaded.rule_.about() == model.rule_.about()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda rule: rule.update(format_version=99), "Upgrade fl-fair"),
        (lambda rule: rule.pop("format"), "not an fl-fair rule"),
        (lambda rule: rule.pop("edges"), "lacks 'edges'"),
        (lambda rule: rule["edges"].reverse(), "rising"),
        (lambda rule: rule["cells"].pop(), "one cell for each"),
        (lambda rule: rule["cells"][0].update(chance=-0.5), "from 0 to 1"),
        (lambda rule: rule["cells"][0].update(chance=None), "from 0 to 1"),
        (lambda rule: rule["cells"][0].update(chance=2), "a lower chance"),
        (lambda rule: rule["cells"][0]["steps"][0].update(at_least=7), "not one of the edges"),
        (lambda rule: rule["budget"].update(group_blind=True), "treats the groups differently"),
    ],
)
def test_a_damaged_rule_is_refused(fitted, tmp_path, damage, message):
    fitted.save(path := tmp_path / "rule.json")
    damage(plain := json.loads(path.read_text()))
    path.write_text(json.dumps(plain))
    with pytest.raises(InputError, match=message):
        BudgetClassifier.load(path)


def test_scores_that_stand_for_the_other_class_are_not_blamed_on_the_model():
    logits, labels, who = rows()
    labels = np.where(labels == "yes", "approved", "denied")
    for blind in (False, True):
        with pytest.raises(InputError, match="Higher scores go with fewer labels 'denied'"):
            BudgetClassifier(group_blind=blind).fit(logits, labels, **who)
    assert not BudgetClassifier(pos_label="approved").fit(logits, labels, **who).rule_.constant
    matrix = np.column_stack([expit(logits), expit(-logits)])
    with pytest.raises(InputError, match=r"Give pos_label.*'denied'"):
        BudgetClassifier(global_notion="equal_opportunity").fit(matrix, labels, **who)


def test_a_rule_is_plain_data_and_equals_its_copies(fitted, tmp_path):
    fitted.save(path := tmp_path / "rule.json")
    plain = json.loads(json.dumps(fitted.rule_.to_dict(), allow_nan=False))
    assert plain.items() < json.loads(path.read_text()).items()
    assert fitted.rule_ == BudgetClassifier.load(path).rule_ == copy.deepcopy(fitted).rule_
    logits, labels, who = rows(seed=1)
    assert fitted.rule_ != BudgetClassifier().fit(expit(logits), labels, **who).rule_


def test_a_search_over_a_pipeline_gets_the_groups_or_is_refused():
    rng = np.random.default_rng(0)
    sex = rng.integers(2, size=1200)
    scores = (0.5 * rng.random(1200) + 0.2 + 0.15 * sex)[:, None]
    labels = (scores[:, 0] > 0.5).astype(int)
    fair = BudgetClassifier(local_budget=None, confidence=None, bins=32)
    pipeline = make_pipeline(FunctionTransformer(np.ravel), fair)
    grid = {"budgetclassifier__global_budget": [0.001, None]}
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, grid, cv=2).fit(scores, labels, sensitive_features=sex)
        decisions = search.best_estimator_.predict(scores, sensitive_features=sex)
    tight, free = search.cv_results_["mean_test_score"]
    assert (search.best_index_, free > 0.97, 0.8 < tight < 0.92) == (1, True, True)
    assert np.mean(decisions == labels) > 0.97
    with pytest.raises(TypeError, match="score"):
        GridSearchCV(fair, {"bins": [8, 16]}).fit(scores, labels, sensitive_features=sex)
