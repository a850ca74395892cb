import json
import shutil
import warnings

import numpy as np
import pytest

from fl_fair import FlFairWarning, InputError, RunError, decompose, load_run
from fl_fair.analysis.measures import measure
from fl_fair.federation import messages
from fl_fair.federation.runtimes.inprocess import InProcessGrid
from fl_fair.settings.run import Settings
from tests.postprocessed_runs import loans_run
from tests.small_runs import edit_json, intercept

FIT, JUDGE = "query.score_counts", "query.apply_rule"
NO_BUDGET = ["bound.global_budget=null", "bound.local_budget=null"]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return loans_run(tmp_path_factory.mktemp("plain"))


def outcome(run):
    files = [(run.path / name).read_bytes() for name in ("rule.json", "rule_counts.json")]
    return [*files, run.summary["postprocessed"]]


def spoil(monkeypatch, kind, change, clients=(1,)):
    def chosen(reply, client, _):
        return change(reply) if reply.metadata.message_type == kind and client in clients else reply

    intercept(monkeypatch, chosen)


def test_the_rule_is_fitted_without_test_rows_and_judged_on_them(plain):
    result, after = plain.postprocessing, plain.summary["postprocessed"]
    assert (result.score_counts.rows, result.counts.rows) == (1440, 360)
    assert np.array_equal(result.counts.array.sum(axis=3), plain.counts[-1].array.sum(axis=3))
    fitted = decompose(result.rule.expected(result.score_counts))
    assert max(fitted.global_disparity, fitted.local_disparity) <= 0.001 + 1e-6
    assert after["global_disparity"] == decompose(result.counts).global_disparity
    assert after["global_disparity"] < plain.summary["global_disparity"] / 4
    assert after["accuracy"] > 0.75
    assert after["rule"] == result.rule.about()
    assert (after["rule"]["uses_group"], after["partial"]) == (True, False)


def test_scores_are_asked_for_last_and_each_client_gets_only_its_own_part(tmp_path, monkeypatch):
    sent, push = [], InProcessGrid.push_messages

    def record(grid, outgoing):
        sent.extend(outgoing := list(outgoing))
        return push(grid, outgoing)

    monkeypatch.setattr(InProcessGrid, "push_messages", record)
    monkeypatch.setattr(Settings, "simulated", False)  # as between real sites
    assert loans_run(tmp_path, "postprocess=none", "rounds=1", name="none").postprocessing is None
    before = [message.metadata.message_type for message in sent]
    assert not {FIT, JUDGE} & set(before)
    sent.clear()
    rule = loans_run(tmp_path, "rounds=1").postprocessing.rule
    assert [message.metadata.message_type for message in sent] == before + [FIT] * 3 + [JUDGE] * 3
    parts = [
        np.array(json.loads(messages.read_request(message).instructions.rule))
        for message in sent[-3:]
    ]
    assert np.array_equal(np.stack(parts, axis=1), rule.chances)


def test_fitting_on_validation_rows_alone(tmp_path):
    run = loans_run(tmp_path, "postprocess.fit_on=validation", "postprocess.bins=8")
    assert run.postprocessing.score_counts.array.shape == (2, 3, 2, 8)
    assert run.postprocessing.score_counts.rows == 180


def test_a_guarantee_is_fitted_on_validation_rows_and_stated_in_the_summary(tmp_path):
    options = ["bound.confidence=0.9", "split.validation=0.5", "postprocess.deterministic=true"]
    ratios = ["bound.unit=ratio", "bound.global_budget=0.7", "bound.local_budget=0.5"]
    run = loans_run(tmp_path, *options, *ratios)
    about = json.loads((run.path / "summary.json").read_text())["postprocessed"]["rule"]
    assert run.postprocessing.score_counts.rows == 900
    assert (about["confidence"], about["deterministic"], about["random_share"]) == (0.9, True, 0)
    assert about["guarantee"] == run.postprocessing.rule.guarantee
    assert "90% confidence" in about["guarantee"]
    with pytest.raises(InputError, match=r"900 fitting rows are too few.*split\.validation"):
        loans_run(tmp_path, *options, name="tight")


def test_a_model_that_overfits_gets_its_rule_from_the_validation_rows(tmp_path):
    rng = np.random.default_rng(0)
    table = rng.integers(2, size=(1000, 42))
    table[:, 0] = table[:, 2] ^ (rng.random(1000) < 0.2)
    header = ",".join(["repaid", "sex", *(f"x{n}" for n in range(40)), "bank"])
    rows = np.column_stack([table, np.zeros(1000)])
    np.savetxt(tmp_path / "loans.csv", rows, "%d", ",", header=header, comments="")
    run = loans_run(tmp_path, "model=mlp", "training.epochs=15")
    assert run.postprocessing.score_counts.rows == 100
    assert "on the validation rows alone" in " ".join(run.postprocessing.rule.notes)


def test_a_run_leaves_the_margin_but_gives_no_guarantee_on_training_rows(tmp_path):
    limits = ["bound.unit=gap", "bound.global_budget=0.15", "bound.local_budget=null"]
    result = loans_run(tmp_path, *limits).postprocessing
    assert measure(result.rule.expected(result.score_counts)).global_gap < 0.1
    assert result.rule.guarantee is None
    assert "no guarantee, since the model was trained" in " ".join(result.rule.lead)


def test_a_margin_that_falls_short_on_training_rows_is_no_guarantee_either(tmp_path):
    limits = ["bound.unit=gap", "bound.global_budget=0.15", "bound.local_budget=0.01"]
    lead = " ".join(loans_run(tmp_path, *limits).postprocessing.rule.lead)
    assert "under 50%" in lead and "no guarantee, since the model was trained" in lead


@pytest.mark.parametrize(
    "costs",
    [
        "training.threshold=0.1",
        "training.class_weights={no:1,yes:9}",
        "postprocess.cost_ratio=9",
    ],
)
def test_the_rule_follows_the_costs_of_the_run(tmp_path, costs, plain):
    def accepted(counts):
        return counts.array[..., 1].sum() / counts.rows

    after = accepted(loans_run(tmp_path, costs).postprocessing.counts)
    assert after > accepted(plain.postprocessing.counts) + 0.15


def test_a_useless_rule_leads_the_verdict_and_does_not_stop_the_run(tmp_path):
    with pytest.warns(FlFairWarning, match="a constant"):
        after = loans_run(tmp_path, "postprocess.cost_ratio=1e6").summary["postprocessed"]
    assert after["rule_flaw"] == "constant" and "constant" in after["verdict"]
    assert "postprocess.objective=volume" in after["diagnosis"][-1]


def test_a_personalised_model_is_the_same_in_the_last_round_the_fit_and_the_test(tmp_path):
    run = loans_run(tmp_path, "training.finetune_epochs=1", "evaluate_on=all")
    result = run.postprocessing
    at_one_half = result.score_counts.array.reshape(2, 3, 2, 2, 32).sum(axis=-1)
    assert np.array_equal(at_one_half, run.counts[-1].array)
    chances = result.rule.chances[..., None, :, 1]
    least, most = ((result.score_counts.array * f(chances)).sum(-1) for f in (np.floor, np.ceil))
    accepted = result.counts.array[..., 1]
    assert ((least <= accepted) & (accepted <= most)).all()
    assert "flatters" in result.rule.notes[-2]
    assert "fine-tuned" in result.rule.notes[-1]


def test_three_classes_under_another_notion_and_unit(tmp_path):
    limits = ["bound.unit=gap", "bound.global_budget=0.02", "bound.local_budget=null"]
    limits += ["bound.confidence=null", "postprocess.deterministic=false"]
    result = loans_run(tmp_path, "notion=equalized_odds", *limits, classes=3).postprocessing
    table = result.rule.expected(result.score_counts).array.sum(axis=1)
    rates = table / table.sum(axis=-1, keepdims=True)
    assert np.abs(rates[0] - rates[1]).max() == pytest.approx(0.02, abs=1e-6)
    assert result.score_counts.signals == 3 * 2 * 8 and result.rule.random_share < 0.15
    assert result.counts.accuracy > 0.5


def test_a_blind_rule_on_a_blind_model_does_not_use_the_group(tmp_path):
    run = loans_run(tmp_path, "bound.group_blind=true", "data.use_sensitive=false", *NO_BUDGET)
    assert run.summary["postprocessed"]["rule"]["uses_group"] is False


def test_an_extended_run_drops_its_old_rule_and_ends_as_an_unbroken_one(
    plain, tmp_path, monkeypatch
):
    shutil.copy(plain.path.parent / "loans.csv", tmp_path)
    assert outcome(loans_run(tmp_path, "rounds=1")) != outcome(plain)
    with monkeypatch.context() as patch:
        spoil(patch, JUDGE, lambda reply: None, clients=(0, 1, 2))
        with pytest.raises(RunError, match="Judging the rule: 0 clients"):
            loans_run(tmp_path, "resume=true", "federation.round_timeout=0.01")
    broken = load_run(tmp_path / "run")
    assert (broken.status, broken.summary["rounds"], broken.postprocessing) == ("failed", 2, None)
    assert not list(broken.path.glob("rule*"))
    assert outcome(loans_run(tmp_path, "resume=true")) == outcome(plain)


@pytest.mark.parametrize("array", [[[1]], np.full((2, 2, 64), -1).tolist(), None])
def test_a_client_with_unusable_score_counts_gets_the_average_rule(tmp_path, monkeypatch, array):
    def damage(reply):
        edit_json(reply.content["fl-fair.score-counts"], array=array)
        return reply

    spoil(monkeypatch, FIT, damage)
    with pytest.warns(FlFairWarning, match="Fitting the rule goes on without north"):
        run = loans_run(tmp_path, "rounds=1")
    after = run.summary["postprocessed"]
    assert (after["partial"], after["clients_missing_in_fitting"]) == (True, ["north"])
    assert (after["rows"], run.postprocessing.score_counts.rows) == (360, 960)
    assert "without the rows of client north" in " ".join(after["rule"]["notes"])


def test_a_client_that_is_silent_at_the_test_is_named(tmp_path, monkeypatch):
    spoil(monkeypatch, JUDGE, lambda reply: None)
    limits = ["bound.local_budget=null", "federation.round_timeout=0.01"]
    with pytest.warns(FlFairWarning, match="Judging the rule goes on without north"):
        run = loans_run(tmp_path, "rounds=1", *limits)
    after = json.loads((run.path / "summary.json").read_text())["postprocessed"]
    assert (after["partial"], after["clients_missing"], after["rows"]) == (True, ["north"], 240)
    assert after["coverage"] == pytest.approx(2 / 3)
    assert "leave out client north" in after["rule"]["notes"][-1]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["postprocess.bins=1"], "postprocess.bins must be"),
        (["postprocess.fit_on=test"], "postprocess.fit_on must be one of"),
        (["postprocess.fit_on=validation", "split.validation=0"], "split.validation must be"),
        (["postprocess.fit_on=validation", "evaluate_on=validation"], "rows of its own"),
        (["postprocess.deterministic=1"], "postprocess.deterministic must be"),
        (["bound.confidence=95"], "bound.confidence must be"),
        (["bound.confidence=0.9", "postprocess=none"], "add postprocess=budget"),
        (["bound.confidence=0.9", "evaluate_on=all"], "evaluate_on must be test"),
        (["bound.confidence=0.9", "split.validation=0"], "split.validation must be"),
        (["bound.confidence=0.9", "training.keep=best"], "pick a round"),
        (["bound.confidence=0.9", "privacy=dp"], "needs exact counts"),
    ],
)
def test_bad_settings_stop_before_training(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        loans_run(tmp_path, *overrides)
    assert not (tmp_path / "run").exists()


def test_a_rule_that_moves_far_from_the_models_volume_says_so_first(tmp_path):
    limits = ["bound.group_blind=true", "training.threshold=0.9", "bound.confidence=null"]
    with warnings.catch_warnings(action="ignore", category=FlFairWarning):
        result = loans_run(tmp_path, *limits).postprocessing
    assert "where the model gives it to" in " ".join(result.rule.lead)
