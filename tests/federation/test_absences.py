"""Clients whose nodes are not connected for a while."""

import pytest
from flwr.app import Error, Message
from flwr.common.constant import ErrorCode

from fl_fair import FlFairWarning, RunError
from fl_fair.federation.link import NODE_LOST
from fl_fair.federation.runtimes.inprocess import InProcessGrid
from fl_fair.federation.screening import Roster
from tests.small_runs import intercept, small_run, stored


def disconnect(monkeypatch, *, after, until=None):
    """Hide client 1's node between two replies, each given as (message type, round)."""
    state, connected = {"away": after is None}, InProcessGrid.get_node_ids

    def watch(reply, client, number):
        moment = reply.metadata.message_type, number
        if moment in (after, until):
            state["next"] = moment == after
        return reply

    def pull_messages(grid, ids):
        replies = pull(grid, ids)
        state["away"] = state.get("next", state["away"])
        return replies

    intercept(monkeypatch, watch)
    pull = InProcessGrid.pull_messages
    monkeypatch.setattr(InProcessGrid, "pull_messages", pull_messages)
    monkeypatch.setattr(
        InProcessGrid,
        "get_node_ids",
        lambda grid: [n for at, n in enumerate(connected(grid)) if at != 1 or not state["away"]],
    )


def test_a_client_that_is_away_for_the_training_alone_makes_the_round_partial(
    tmp_path, monkeypatch
):
    disconnect(monkeypatch, after=("evaluate", 1), until=("train", 2))
    with pytest.warns(FlFairWarning, match="Training in round 2 goes on without 1: .*connected"):
        run = small_run(tmp_path, "rounds=3")
    assert run.rounds["clients_missing_in_training"].tolist() == [[], ["1"], []]
    assert run.rounds["clients_missing"].tolist() == [[], [], []]
    assert run.summary["partial_rounds"] == [2]


@pytest.mark.parametrize("strategy", ["fedavg", "fairfed"])
def test_a_resume_without_a_client_ends_as_a_run_that_lost_it(strategy, tmp_path, monkeypatch):
    options = [f"strategy={strategy}", "federation.node_timeout=0.01"]
    small_run(tmp_path / "cut", *options, "rounds=1")
    with monkeypatch.context() as patch, pytest.warns(FlFairWarning, match="connected"):
        disconnect(patch, after=("evaluate", 1))
        whole = small_run(tmp_path / "whole", *options)
    with monkeypatch.context() as patch, pytest.warns(FlFairWarning, match="connected"):
        disconnect(patch, after=None)
        small_run(tmp_path / "cut", *options, "resume=true")
    assert (whole.summary["clients_missing"], whole.summary["coverage"]) == (["1"], 2 / 3)
    assert stored(tmp_path / "cut") == stored(tmp_path / "whole")

    back = small_run(tmp_path / "cut", *options, "resume=true", "rounds=3")
    assert (back.summary["partial_rounds"], back.summary["coverage"]) == ([2], 1)


def test_a_client_that_missed_the_start_does_not_block_a_resume(tmp_path, monkeypatch):
    options = ["federation.node_timeout=0.01"]
    with monkeypatch.context() as patch, pytest.warns(FlFairWarning, match="2 of 3 nodes"):
        disconnect(patch, after=None)
        small_run(tmp_path / "whole", *options)
        small_run(tmp_path / "cut", *options, "rounds=1")
    with pytest.warns(FlFairWarning, match="'1' was not there when the run began"):
        small_run(tmp_path / "cut", *options, "resume=true")
    assert stored(tmp_path / "cut") == stored(tmp_path / "whole")


def lose_first_replies(monkeypatch, *, times):
    """Answer for every node that it is gone, as a SuperLink does while the nodes restart."""
    left = dict.fromkeys(range(3), times)

    def lose(reply, client, number):
        left[client] -= 1
        if left[client] < 0:
            return reply
        return Message(error=Error(ErrorCode.NODE_UNAVAILABLE, NODE_LOST), metadata=reply.metadata)

    intercept(monkeypatch, lose)


def test_nodes_that_restart_during_the_enrolment_are_asked_again(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        lose_first_replies(patch, times=0)
        small_run(tmp_path / "calm")
    lose_first_replies(monkeypatch, times=2)
    assert small_run(tmp_path / "shaken").summary["partial_rounds"] == []
    assert stored(tmp_path / "shaken") == stored(tmp_path / "calm")


def test_nodes_that_keep_restarting_end_the_enrolment(tmp_path, monkeypatch):
    lose_first_replies(monkeypatch, times=1000)
    with pytest.raises(RunError, match=r"Enrolment: 0 clients.*no longer connected"):
        small_run(tmp_path)


def test_a_client_that_returns_on_a_new_node_keeps_its_name_for_the_training_that_it_missed():
    roster = Roster()
    roster.enrol(7, "north", 10)
    roster.enrol(8, "north", 10)
    assert roster.attendance(asked=[8], answered=[8], untrained=[7]).missing_in_training == (
        "north",
    )
