"""Nodes that each hold a file, and what their errors tell a server that holds none."""

import pandas as pd
import pytest

import fl_fair as ff
from fl_fair.experiments import client_app
from fl_fair.experiments.config import load_settings
from fl_fair.experiments.server_app import Assignment, serve
from fl_fair.federation import messages
from fl_fair.federation.client.node import Session
from fl_fair.federation.client.worker import Worker
from fl_fair.federation.flower_internals import server_identity
from fl_fair.federation.runtimes.inprocess import InProcessGrid
from tests.deployment.federations import SITES, TABLE, numbers, one_by_one, write_sites
from tests.small_runs import intercept

HEADER = "income,job,sex,approved\n"
ROWS = "50,cook,F,1\n60,cook,M,0\n" * 20
# In every faulty file, these are the values that must stay at the site.
SECRETS = ("Zelda", "77123")


@pytest.fixture
def sites(tmp_path):
    return write_sites(tmp_path / "sites")


def federate(sites, *overrides, runtime="sites"):
    """The two apps, with a server that is told of no file."""
    grid = InProcessGrid(client_app.app, len(SITES))
    for context, site in zip(grid._contexts.values(), SITES, strict=True):
        context.node_config = {"data-path": str(sites / f"{site}.csv")}
    assignment = Assignment(
        settings=load_settings([*TABLE, "rounds=1", f"runtime={runtime}", *overrides]),
        path=sites.parent / "run",
        token=str(sites),
        nodes=len(SITES),
        report=False,
        on_round=id,
    )
    with server_identity(1):
        serve(grid, assignment)
    return assignment.path


def test_sites_give_the_counts_of_their_simulation(sites, tmp_path):
    alike = [f"data.path={sites}", "rounds=1", "federation.secure=weights"]
    expected = one_by_one(tmp_path / "expected", *TABLE, *alike)
    assert numbers(federate(sites, "data.path=elsewhere.csv")) == numbers(expected.path)


def test_real_sites_are_asked_for_no_scores_or_ranks_if_no_rule_is_fitted(sites, monkeypatch):
    asked, fine = set(), {messages.SCORE_COUNTS, messages.RANKS}
    intercept(monkeypatch, lambda reply, *_: asked.add(reply.metadata.message_type) or reply)
    federate(sites)
    assert messages.EVALUATE in asked and not asked & fine
    simulation = one_by_one(sites.parent / "simulation", *TABLE, f"data.path={sites}", "rounds=1")
    assert fine <= asked
    assert simulation.summary["fixes"][0]["from_scores"] and simulation.summary["auc"] > 0.5


def test_a_site_keeps_its_scores_from_a_server_that_takes_it_for_simulated(sites):
    with pytest.warns(ff.FlFairWarning, match="AUC goes on without site-a, site-b and site-c"):
        summary = ff.load_run(federate(sites, runtime="inprocess")).summary
    assert not summary["fixes"][0]["from_scores"] and "auc" not in summary


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        ([], "data-path"),
        (["partition=iid", "partition.clients=3"], "partition-id"),
        (["partition.column=job"], "partition-id"),
    ],
)
@pytest.mark.filterwarnings("ignore:This data has clients of its own")
def test_nodes_get_a_file_each_only_if_the_files_are_the_clients(sites, overrides, key):
    configs = Session(load_settings([*TABLE, f"data.path={sites}", *overrides])).node_configs()
    assert [key in config for config in configs] == [True] * 3


@pytest.mark.parametrize(
    ("content", "overrides", "cause"),
    [
        ("77123,Zelda,F,1\n" + ROWS, [], "has no column 'approved'"),
        ("income,job,approved\n77123,Zelda,1\n", [], "has no column 'sex'"),
        (HEADER + ROWS + "Zelda,cook,F,1\n", ["data.numeric=income"], "in the column 'income'"),
        (HEADER + ROWS + "77123,Zelda,F,\n", [], "'approved' has no value in row 42"),
        (HEADER + ROWS + "77123,Zelda,F,1,Zelda\n" + ROWS, [], "has 5 cells"),
        (HEADER + ROWS + '77123,"Zelda,F,1\n' + ROWS, [], "quote"),
        (HEADER + ROWS + "77123e200,Zelda,F,1\n", [], "'income'"),
        (
            "income,sex,approved\n77123,F,1\n" + "5,M,0\n" * 9,
            [],
            "The sites' columns differ: 'job'",
        ),
        ("", [], "is empty"),
    ],
)
def test_a_faulty_file_stops_the_run_and_no_value_leaves(sites, content, overrides, cause):
    (sites / "site-b.csv").write_text(content)
    with pytest.raises(ff.InputError, match=cause) as caught:
        federate(sites, *overrides)
    assert "site-b" in str(caught.value)
    assert not any(secret in str(caught.value) for secret in SECRETS)


@pytest.mark.parametrize("more", [[], ["data.exclude=id"]])
def test_a_first_row_does_not_pass_for_a_header(sites, more):
    """Somebody who takes data.label for a column's position can match a row's own cells."""
    for site in SITES:
        (sites / f"{site}.csv").write_text("0,1,77123,Zelda\n" + "1,0,5,cook\n0,1,6,cook\n" * 20)
    with pytest.raises(ff.InputError, match="header") as caught:
        federate(sites, "data.label=1", "data.sensitive=0", *more)
    assert not any(secret in str(caught.value) for secret in SECRETS)


def read_incomes(path):
    return pd.read_csv(path).astype({"income": float})


def test_the_error_of_a_sites_own_reader_stays_at_the_site(sites, caplog):
    (sites / "site-b.csv").write_text(HEADER + ROWS + "Zelda,cook,F,1\n")
    with pytest.raises(ff.InputError, match="read_incomes failed") as caught:
        federate(sites, f"data._target_={__name__}.read_incomes")
    assert "Zelda" not in str(caught.value)
    assert "Zelda" in caplog.text


def test_an_unforeseen_error_is_told_by_its_kind_alone(sites, monkeypatch, caplog):
    monkeypatch.setattr(Worker, "encoded", lambda *arguments: int("Zelda"))
    with pytest.raises(ff.RunError, match="ValueError; the node's own log") as caught:
        federate(sites)
    assert "Zelda" not in str(caught.value)
    assert "Zelda" in caplog.text
