import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.core.budget import Budget
from fl_fair.experiments.config import load_settings
from fl_fair.runs.selection import Selection
from fl_fair.training import stacked
from fl_fair.training.batches import PADDING, batch_order
from fl_fair.training.trainer import Objective, train
from fl_fair.training.weights import get_weights
from tests.analysis.examples import exact_counts
from tests.small_runs import SMALL, edit_json, intercept, stored
from tests.training.test_training import CPU, TRAINING, job, model

pytestmark = pytest.mark.usefixtures("scratch")
PATIENTS = Path(__file__).parents[1] / "cases" / "patients.csv"
NOISY = [*SMALL, "rounds=6", "training.learning_rate=0.05"]


@pytest.mark.parametrize(
    ("name", "theirs", "options"),
    [
        ("sgd", torch.optim.SGD, {}),
        ("sgd", torch.optim.SGD, {"momentum": 0.9, "weight_decay": 0.1}),
        ("adam", torch.optim.Adam, {"weight_decay": 0.1}),
        ("adamw", torch.optim.AdamW, {"weight_decay": 0.1}),
    ],
)
def test_each_optimiser_equals_torchs_own_on_both_paths(name, theirs, options):
    training, work, ours = replace(TRAINING, optimizer=name, **options), job(37), model()
    expected = copy.deepcopy(ours)
    together = stacked.train_stacked(ours, [job(90), work], Objective(), training, CPU, workers=1)
    train(ours, work, Objective(), training, CPU)
    optimiser = theirs(expected.parameters(), lr=0.01, **options)
    for index in batch_order(37, epochs=2, batch_size=16, seed=work.seed):
        index = index[index != PADDING]
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(
            expected(torch.from_numpy(work.rows.features.dense(index)))[:, 0],
            torch.from_numpy(work.rows.labels[index]).float(),
            torch.from_numpy(work.row_weights[index]),
        ).backward()
        optimiser.step()
    for key, value in get_weights(expected).items():
        np.testing.assert_allclose(
            [get_weights(ours)[key], together[key][1]], [value] * 2, atol=5e-6
        )


def test_the_schedules_by_hand():
    def rates(**options):
        own = [f"training.{key}={value}" for key, value in options.items()]
        settings = load_settings(["rounds=3", "training.learning_rate=0.01", *own])
        return [settings.training_for(n, rows=500).learning_rate for n in (1, 2, 3)]

    assert rates(schedule="cosine") == pytest.approx([0.01, 0.0075, 0.0025])
    assert rates(schedule="exponential", decay=0.5) == pytest.approx([0.01, 0.005, 0.0025])


def test_a_schedule_acts_from_round_two_and_a_cosine_one_cannot_be_extended():
    plain = ff.run(*NOISY, "rounds=2")
    cosine = ff.run(*NOISY, "rounds=2", "training.schedule=cosine", output_dir="run")
    assert plain.counts[0] == cosine.counts[0] and stored(plain.path)[2] != stored(cosine.path)[2]
    with pytest.raises(ff.InputError, match="cosine"):
        ff.run(*NOISY, "training.schedule=cosine", "resume=true", output_dir="run")


def test_one_run_has_the_figures_of_a_validation_run_and_of_a_test_run():
    both, held = ff.run(*SMALL, "training.validate=true"), ff.run(*SMALL, "evaluate_on=validation")
    plain = ff.run(*SMALL)
    assert both.rounds.validation_local_disparity.tolist() == held.rounds.local_disparity.tolist()
    assert both.counts == plain.counts and both.summary["validation"] == plain.summary["validation"]
    assert plain.summary["validation"]["accuracy"] == held.summary["accuracy"]


def test_the_best_round_is_delivered_and_test_rows_have_no_say(monkeypatch):
    best = ff.run(*NOISY, "training.keep=best", "training.select_by=budget")
    kept, rounds = best.summary["kept_round"], best.rounds
    excess = sum((rounds[f"validation_{s}_disparity"] - 0.001).clip(0) for s in ("global", "local"))
    assert kept == excess.idxmin() + 1 < 6
    short = ff.run(*NOISY, f"rounds={kept}")
    assert stored(best.path)[2] == stored(short.path)[2]
    for key in ("accuracy", "verdict", "derived_accuracy", "validation"):
        assert best.summary[key] == short.summary[key]
    assert main(["compare", str(best.path)]) == main(["report", str(best.path)]) == 0

    def falsify(reply, client, number):
        if reply.metadata.message_type == "evaluate":
            edit_json(reply.content["fl-fair.counts"], array=[[[9 * number, 1], [1, 9]]] * 2)
        return reply

    intercept(monkeypatch, falsify)
    false = ff.run(*NOISY, "training.keep=best", "training.select_by=budget")
    assert false.summary["kept_round"] == kept


def test_patience_ends_a_run_for_good():
    settings = [*NOISY, "rounds=50", "training.patience=2"]
    run = ff.run(*settings, output_dir="run")
    assert len(run.counts) == run.rounds.validation_accuracy.idxmax() + 3 < 50
    assert (run.status, run.summary["stopped_early"]) == ("completed", True)
    assert ff.run(*settings, "resume=true", output_dir="run").summary == run.summary


def test_a_round_within_the_budget_beats_a_more_accurate_one_outside():
    selection = Selection(replace(TRAINING, select_by="budget"))
    unfair, fair = (exact_counts(np.full((2, 1), 100), rates) for rates in ([[0.2], [0.6]], 0.4))
    wrong = ff.Counts(fair.array[:, :, ::-1] + fair.array)
    offers = [
        selection.offer(1, each, Budget(global_budget=0.01))
        for each in (unfair, wrong, fair, unfair)
    ]
    assert offers == [True, True, True, False]


@pytest.mark.filterwarnings("ignore:.*looks like an ID")
def test_a_rare_label_gets_advice_that_works():
    settings = ["data=table", f"data.path={PATIENTS}", "data.label=rare", "data.sensitive=sex"]
    run = ff.run(*settings)
    advice = run.summary["diagnosis"][-1]
    assert (run.summary["outcome"], run.summary["balanced_accuracy"]) == ("unproven", 0.5)
    for override in (advice.partition("try next: ")[2], advice.split("(or ")[1].split(")")[0]):
        after = ff.run(*settings, override)
        confusion = after.kept_counts.array.sum(axis=(0, 1)).ravel()
        expected = balanced_accuracy_score([0, 0, 1, 1], [0, 1, 0, 1], sample_weight=confusion)
        assert after.summary["balanced_accuracy"] == pytest.approx(expected)
        assert expected > 0.6


def test_class_weights_by_name():
    heavy, plain = ff.run(*SMALL, "training.class_weights={1:20}"), ff.run(*SMALL)
    assert heavy.counts[-1].array[..., 1].sum() > plain.counts[-1].array[..., 1].sum()
    with pytest.raises(ff.InputError, match="'maybe'"):
        ff.run(*SMALL, "training.class_weights={maybe:2}")
