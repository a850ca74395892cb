import json

import numpy as np
import pytest
from flwr.app import Array

from fl_fair import FlFairWarning, RunError, SolverError, load_run
from fl_fair.federation.client.worker import LocalClient
from fl_fair.runs import recorder as rounds
from tests.small_runs import edit_json, intercept, small_run


def set_weights(values):
    return lambda reply: reply.content["arrays"].update(
        {"0.bias": Array(np.array(values, np.float32))}
    )


def set_counts(**changes):
    return lambda reply: edit_json(reply.content["fl-fair.counts"], **changes)


TRAINING_FAULTS = {
    "NaN": set_weights([np.nan] * 32),
    "shape": set_weights([0.0]),
    "other names": lambda reply: reply.content["arrays"].pop("0.bias"),
    "number of rows": lambda reply: reply.content["metrics"].update({"num-examples": -5}),
    "lacks its weights": lambda reply: reply.content.pop("arrays"),
    "calls itself '0'": lambda reply: reply.content["fl-fair.sender"].update(name="0"),
}
EVALUATION_FAULTS = {
    "negative": set_counts(array=[[[5, -1], [2, 2]]] * 2),
    "not whole": set_counts(array=[[[5, 0.5], [2, 2]]] * 2),
    "shape": set_counts(array=[[5, 1], [2, 2]]),
    "agreed groups": set_counts(groups=["x", "y"]),
    "calls itself '0'": lambda reply: reply.content["fl-fair.sender"].update(name="0"),
    "its loss": lambda reply: reply.content["fl-fair.validation-loss"].update(mean=np.nan),
    "holds the counts": lambda reply: reply.content.pop("fl-fair.counts"),
}


def spoil(monkeypatch, kind, fault, *, clients=(1,)):
    def change(reply, client, number):
        if (reply.metadata.message_type, number) == (kind, 2) and client in clients:
            if fault is None:
                return None
            fault(reply)
        return reply

    intercept(monkeypatch, change)


@pytest.mark.parametrize("cause", [*TRAINING_FAULTS, "no answer in time"])
def test_a_bad_update_is_left_out(cause, tmp_path, monkeypatch):
    spoil(monkeypatch, "train", TRAINING_FAULTS.get(cause))
    with pytest.warns(FlFairWarning, match=f"Training in round 2 goes on without 1: .*{cause}"):
        run = small_run(tmp_path, "rounds=3", "federation.round_timeout=0.05")
    assert run.rounds["clients_missing_in_training"].tolist() == [[], ["1"], []]
    assert run.rounds["partial"].tolist() == [False, True, False]
    assert run.summary["partial_rounds"] == [2]
    assert run.summary["accuracy"] > 0.7


@pytest.mark.parametrize("cause", [*EVALUATION_FAULTS, "no answer in time"])
def test_bad_counts_are_left_out(cause, tmp_path, monkeypatch):
    spoil(monkeypatch, "evaluate", EVALUATION_FAULTS.get(cause))
    with pytest.warns(FlFairWarning, match=f"Evaluation in round 2 goes on without 1: .*{cause}"):
        run = small_run(
            tmp_path, "federation.round_timeout=0.05", "bound.local_budget={1:0.01,2:0.02}"
        )
    assert [table.clients for table in run.counts] == [("0", "1", "2"), ("0", "2")]
    assert run.rounds["clients_missing"].tolist() == [[], ["1"]]
    assert (run.summary["partial"], run.summary["coverage"], run.summary["rows"]) == (
        True,
        2 / 3,
        120,
    )


def test_below_the_minimum_the_run_fails_and_keeps_its_rounds(tmp_path, monkeypatch):
    spoil(monkeypatch, "evaluate", EVALUATION_FAULTS["negative"], clients=(0, 2))
    with pytest.raises(RunError, match=r"at least 2 must. 0 and 2: .*negative"):
        small_run(tmp_path, "federation.min_clients=2")
    run = load_run(tmp_path)
    assert (run.status, len(run.counts), len(run.rounds)) == ("failed", 1, 1)
    assert "negative" in run.summary["error"]


def test_when_every_client_fails_the_cause_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(LocalClient, "count", lambda *arguments: 1 / 0)
    with pytest.raises(RunError, match="0, 1 and 2: ZeroDivisionError: division by zero"):
        small_run(tmp_path, "runtime.vectorize=false")


@pytest.mark.parametrize("vectorize", ["true", "false"])
def test_weights_that_turn_nan_fail_the_run(vectorize, tmp_path):
    with pytest.raises(RunError, match="NaN"):
        small_run(tmp_path, "training.learning_rate=1e30", f"runtime.vectorize={vectorize}")


def test_two_nodes_of_one_name_are_both_left_out(tmp_path, monkeypatch):
    def change(reply, client, number):
        if reply.metadata.message_type == "query.describe" and client == 1:
            edit_json(reply.content["fl-fair.sender"], name="0")
        return reply

    intercept(monkeypatch, change)
    with pytest.warns(FlFairWarning, match="the same name, '0'"):
        run = small_run(tmp_path)
    assert run.counts[-1].clients == ("2",)
    assert (run.summary["partial_rounds"], run.summary["coverage"]) == ([1, 2], None)


def test_a_failed_solver_empties_the_bound_and_training_goes_on(tmp_path, monkeypatch):
    def fail(*arguments):
        raise SolverError("Nothing worked.")

    monkeypatch.setattr(rounds, "solve_each", fail)
    with pytest.warns(FlFairWarning, match="bound is left empty. Nothing worked"):
        run = small_run(tmp_path)
    assert run.status == "completed"
    assert run.rounds["ceiling_accuracy"].isna().all()
    assert json.loads((tmp_path / "summary.json").read_text())["derived_accuracy"] is None


def test_every_message_lasts_as_long_as_the_round_may(tmp_path, monkeypatch):
    lives = {}

    def keep(reply, client, number):
        lives[reply.metadata.message_type] = reply.metadata.ttl  # what its request had left
        return reply

    intercept(monkeypatch, keep)
    small_run(tmp_path, "rounds=1", "federation.round_timeout=200000")
    assert lives.keys() >= {"query.describe", "train", "evaluate", "query.score_counts"}
    assert lives == pytest.approx(dict.fromkeys(lives, 200_000), rel=0.01)
