"""A site's policy, held against a server in this process that may send anything."""

import json
import sys
import uuid
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import yaml
from flwr.app import ConfigRecord, Context, Message, RecordDict

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.data import clients
from fl_fair.data.encoding import Encoding
from fl_fair.experiments import client_app
from fl_fair.experiments.config import load_settings
from fl_fair.federation import messages
from fl_fair.federation.array_records import weights_record
from fl_fair.federation.flower_internals import server_identity
from fl_fair.federation.messages import Instructions
from fl_fair.federation.sites.credentials import Coordinator
from fl_fair.federation.sites.guard import Guard
from fl_fair.federation.sites.services import free_ports
from fl_fair.privacy.policy import Policy
from tests.deployment.federations import (
    SCHEMA,
    SITES,
    TABLE,
    run_at,
    write_policy,
    write_sites,
)

RUN = [*TABLE, "model=logistic", "rounds=1", "runtime=sites"]
PRIVATE = ["privacy=dp", SCHEMA, "privacy.epsilon=2"]


class Site:
    """site-a, started anew as often as this is called."""

    def __init__(self, folder, **changes):
        self.folder, self.entries = folder, []
        self.policy = Policy.read(write_policy(folder, "site-a", **changes))
        self.guard = Guard(self.policy, client_app.app, self.entries.append)

    def run(self, *overrides):
        guard = Guard(self.policy, client_app.app, self.entries.append)
        return run_at([guard], self.folder, *RUN, *overrides).path

    def ask(self, kind, told, weights=None):
        content = RecordDict({"config": told.to_record()})
        if weights is not None:
            content["arrays"] = weights_record(weights)
        return self.guard(Message(content, 2, kind), Context(1, 2, {}, RecordDict(), {}))

    def enrol(self, *overrides, **more):
        """The instructions of an admitted run, and weights that fit them."""
        config = json.dumps(load_settings([*RUN, *overrides]).config)
        told = Instructions(run=uuid.uuid4().hex, config=config, round=1, **more)
        said = messages.read_reply(self.ask("query.describe", told)).introduction
        encoding = Encoding.agree({said.name: said.description})
        weights = {"0.weight": np.zeros((1, encoding.width), "f4"), "0.bias": np.zeros(1, "f4")}
        return replace(told, encoding=json.dumps(encoding.to_dict())), weights


@pytest.fixture
def folder(tmp_path):
    with server_identity(1):
        yield write_sites(tmp_path / "sites")


def test_the_log_holds_what_the_server_received(folder):
    site = Site(folder)
    run = ff.load_run(site.run())
    lines = (folder / "site-a.state" / "sent.jsonl").read_text().splitlines()
    describe, train, evaluate = map(json.loads, lines)
    assert describe["sent"]["fl-fair.sender"]["json"]["training_rows"] == 140
    assert train["sent"]["arrays"]["shapes"] == {"0.weight": [1, 4], "0.bias": [1]}
    logged = evaluate["sent"]["fl-fair.counts"]["json"]["array"]
    assert logged == run.counts[0].array[:, 0].tolist()


def test_a_site_counts_by_stratum_only_by_its_policy_and_in_cells_of_min_count_rows(folder):
    with pytest.raises(ff.InputError, match=r"fixes data\.control=null"):
        Site(folder).run("data.control=job")
    Site(folder, fixed={"data.control": "job"}).run("data.control=job", "evaluate_on=all")
    with pytest.raises(ff.InputError, match="in a stratum than its policy's min_count"):
        Site(folder, fixed={"data.control": "income"}).run("data.control=income")


def test_a_site_under_the_usual_policy_stops_by_its_loss_and_keeps_its_validation_counts(folder):
    site = Site(folder)
    summary = ff.load_run(site.run("rounds=auto")).summary
    assert summary["stopped_early"] and summary["kept_round"] <= summary["rounds"]
    assert "validation" not in summary and not any("error" in entry for entry in site.entries)


def test_histograms_leave_only_by_the_policy_and_in_cells_of_min_count_rows(folder):
    def income(site, *overrides):
        site.run(*overrides)
        (entry,) = (entry for entry in site.entries if entry["message"] == "query.describe")
        return entry["sent"]["fl-fair.sender"]["json"]["description"]["columns"]["income"]

    assert min(rows for _, rows in income(Site(folder), "data.min_count=9")["histogram"]) >= 9
    assert "histogram" not in income(Site(folder), "data.numbers=standard")
    assert "histogram" not in income(Site(folder), *PRIVATE)
    assert "histogram" not in income(Site(folder, send=["counts", "weights"]))
    with pytest.raises(ff.InputError, match="does not send histograms"):
        income(Site(folder, send=["counts", "weights"]), "data.numbers=bins")


@pytest.mark.parametrize(
    ("changes", "overrides", "cause"),
    [
        ({}, "model._target_=this.s", "_target_ this.s"),
        ({}, "regularizer._target_=this.s", "_target_ this.s"),
        ({}, "+model.hidden=[{a:{_target_:this.s}}]", "_target_ this.s"),
        ({"targets": ["this.s"]}, "data._target_=this.s", r"fixes data\._target_=null"),
        ({}, "data.path=site-b.csv", r"fixes data\.path=null"),
        ({}, "data.name=heart", 'fixes data.name="table"'),
        ({}, "data.header=[job,income,sex,approved]", r"fixes data\.header"),
        ({}, "data.skip_footer=1", r"fixes data\.skip_footer"),
        ({}, "data.sheet=2", r"fixes data\.sheet"),
        ({}, "data.missing=[F] data.drop_missing=true", r"fixes data\.drop_missing"),
        ({}, "data.client=job", r"fixes data\.client"),
        ({}, "partition.column=job", r"fixes partition\.column"),
        ({}, "training.threads=999", r"fixes training\.threads=1"),
        ({"fixed": {"seed": 7}}, "", "fixes seed=7, and the run has 0"),
        ({}, "data.label=job", "'job' among its labels"),
        ({}, "data.sensitive=[sex,job]", "'job' among its groups"),
        ({"inputs": ["job", "sex"]}, "data.features=[Income]", "'Income' among its inputs"),
        ({"inputs": ["job", "sex"]}, "", "inputs, which are job, sex. Use data.features"),
        ({"inputs": ["job", "income"]}, "data.use_sensitive=true", "Use data.use_sensitive=false"),
        ({}, "data.min_count=4", "needs at least 5"),
        ({"max_rounds": 2}, "rounds=3", "max_rounds is 2"),
        ({}, "model=mlp model.hidden=[99999,99999]", "max_weights is 1,000,000"),
        ({}, "model=mlp model.hidden=[99999,99999,-99999]", "must be a list of widths"),
        ({}, "+model.inputs=9999999", "max_weights"),
        ({"epsilon": 5}, "", "requires privacy=dp"),
        ({"epsilon": 1}, " ".join(PRIVATE), "total epsilon of 1"),
        ({"epsilon": 5}, " ".join([*PRIVATE, "privacy.delta=0.001"]), "total delta of 0.0001"),
        ({"send": ["counts"]}, "", "does not send weights"),
        ({}, "postprocess=budget", "does not send score_bins"),
        ({}, "training.report_loss=true", "does not send reports"),
        ({}, "strategy=fedfb", "does not send reports"),
        ({}, "training.finetune_epochs=1 training.send_finetuned=true", "personal_weights"),
    ],
)
def test_a_run_that_breaks_the_policy_is_refused_before_any_row_is_used(
    folder, monkeypatch, changes, overrides, cause
):
    monkeypatch.setattr(clients, "_assemble", lambda *arguments: pytest.fail("Rows were used."))
    site = Site(folder, **changes)
    with pytest.raises(ff.InputError, match=f"site-a refuses.*{cause}"):
        site.run(*overrides.split())
    assert [entry.keys() & {"sent", "error"} for entry in site.entries] == [{"error"}]
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("changes", "overrides"),
    [
        ({"inputs": ["Job"]}, "data.features=[job] data.use_sensitive=false"),
        ({"fixed": {"data.skip_footer": 3}}, "data.skip_footer=3"),
        ({"fixed": {"data.bands": None, "split.test": 0.2}}, ""),
        ({"max_weights": 5, "max_rounds": 2}, "rounds=2 strategy=fairfed"),
        ({"send": ["counts", "weights", "score_bins"]}, "postprocess=budget"),
        ({"send": ["counts", "weights", "reports"]}, "strategy=fedfb"),
        (
            {"targets": ["flwr.serverapp.strategy.FedProx"]},
            "strategy._target_=flwr.serverapp.strategy.FedProx +strategy.proximal_mu=0.1",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")
def test_what_the_policy_allows_runs(folder, changes, overrides):
    site = Site(folder, **changes)
    assert ff.load_run(site.run(*overrides.split())).status == "completed"
    assert all("sent" in entry for entry in site.entries)


def test_a_split_that_singles_rows_out_is_refused(folder):
    site = Site(folder)
    with pytest.raises(ff.InputError, match="fewer rows in a part than its policy's min_count"):
        site.run("split.test=0.01")
    assert not any("sent" in entry for entry in site.entries)


def test_the_total_epsilon_lasts_across_runs_and_restarts(folder):
    Site(folder, epsilon=3).run(*PRIVATE)
    with pytest.raises(ff.InputError, match="spent 2 of the total epsilon of 3"):
        Site(folder, epsilon=3).run(*PRIVATE)
    last = Site(folder, epsilon=3).run(*PRIVATE, "privacy.epsilon=1")
    assert ff.load_run(last).summary["privacy"]["epsilon"] == 1


def test_moving_the_data_does_not_reset_the_total_epsilon(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    Site(folder, epsilon=3, ledger=None).run(*PRIVATE)
    moved = folder.rename(tmp_path / "moved")
    with pytest.raises(ff.InputError, match="It was elsewhere before") as refusal:
        Site(moved, epsilon=3, ledger=None)
    advised = yaml.safe_load(str(refusal.value).split("`")[1])
    with pytest.raises(ff.InputError, match="spent 2 of the total epsilon of 3"):
        Site(moved, epsilon=3, **advised).run(*PRIVATE)


def run_together(folder, policies, *overrides):
    """A run at one site for each of these changes to the policy."""
    sites = zip(SITES, policies, strict=False)
    read = (Policy.read(write_policy(folder, name, **changes)) for name, changes in sites)
    return run_at([Guard(policy, client_app.app, id) for policy in read], folder, *RUN, *overrides)


@pytest.mark.parametrize("strict", [{"max_rounds": 1}, {"inputs": ["job", "sex"]}])
def test_a_run_that_one_site_refuses_spends_nothing_at_the_others(folder, strict):
    with pytest.raises(ff.InputError, match="site-b refuses"):
        run_together(folder, [{"epsilon": 2}, strict], *PRIVATE, "rounds=2")
    assert run_together(folder, [{"epsilon": 2}, {}], *PRIVATE).status == "completed"


def test_a_late_refusal_stops_the_run_and_names_every_site_with_the_reason_once(folder):
    small = {"max_weights": 4}
    with pytest.raises(ff.InputError, match=r"site-a refuses.*site-c refuses") as refusal:
        run_together(folder, [small, {}, small])
    assert str(refusal.value).count("max_weights is 4") == 1


@pytest.mark.parametrize(
    ("twin", "override", "key"),
    [
        ("J_ob", "data.features=[J_ob]", "inputs"),
        ("Approved", "data.label=Approved data.features=[job]", "labels"),
        ("Sex", "data.sensitive=Sex data.features=[job] data.use_sensitive=false", "groups"),
    ],
)
def test_an_allowed_name_does_not_let_in_a_column_that_is_spelled_nearly_alike(
    folder, twin, override, key
):
    rows = pd.read_csv(folder / "site-a.csv")
    rows.assign(**{twin: np.arange(len(rows)) % 2}).to_csv(folder / "site-a.csv", index=False)
    site = Site(folder)
    with pytest.raises(ff.InputError, match=f"site-a refuses.*not among its policy's {key}"):
        site.run(*override.split())
    assert not any("sent" in entry for entry in site.entries)
    assert ff.load_run(site.run("data.features=[job]")).status == "completed"


def test_two_open_runs_cannot_pass_the_total_together(folder):
    site = Site(folder, epsilon=3)
    told, weights = site.enrol(*PRIVATE, account="a" * 32)
    Site(folder, epsilon=3).run(*PRIVATE)
    assert "total epsilon of 3" in site.ask("train", told, weights).error.reason


def test_rounds_are_counted_at_the_site_whatever_the_server_calls_them(folder):
    site = Site(folder, max_rounds=2)
    told, weights = site.enrol()

    def train(bias):
        return site.ask("train", told, weights | {"0.bias": np.full(1, bias, "f4")})

    assert [train(bias).has_error() for bias in (0, 1, 1, 2)] == [False, False, False, True]
    site = Site(folder, max_rounds=2)
    assert "max_rounds" in train(3).error.reason


def test_every_message_is_checked_and_not_only_the_first(folder):
    site = Site(folder, max_weights=50)
    told, weights = site.enrol()
    assert not site.ask("train", told, weights).has_error()
    wide, config = json.loads(told.encoding), json.loads(told.config)
    wide["categorical"][0]["categories"] += list(map(str, range(50)))
    config["model"]["_target_"] = "this.s"
    for kind, changes, cause in [
        ("train", {"config": json.dumps(config)}, "settings have changed"),
        ("train", {"run": "another"}, "settings have changed"),
        ("train", {"encoding": json.dumps(wide)}, "at least 55 weights"),
        ("train", {"version": "9.0.0"}, "this run is from version 9.0.0"),
        ("train", {"config": "["}, "malformed"),
        ("query.score_counts", {}, "does not send score_bins"),
        ("query.apply_rule", {}, "does not send score_bins"),
        ("query.own_weights", {}, "does not send personal_weights"),
        ("query.rows", {}, "no message of the type 'query.rows'"),
    ]:
        assert cause in site.ask(kind, replace(told, **changes), weights).error.reason
    assert "99 weights" in site.ask("train", told, {"w": np.zeros(99)}).error.reason
    foreign = Message(RecordDict({"config": ConfigRecord({"lr": 1})}), 2, "train")
    assert "another app" in site.guard(foreign, Context(5, 2, {}, RecordDict(), {})).error.reason
    assert "this" not in sys.modules


def test_the_server_does_not_choose_where_the_ledger_is(folder, tmp_path):
    Site(folder).enrol(*PRIVATE, account="a" * 32, ledgers=str(tmp_path / "theirs"))
    assert (folder / "site-a.ledger" / ("a" * 32)).is_dir()
    assert not (tmp_path / "theirs").exists()


def test_nothing_is_sent_that_cannot_be_logged(folder):
    site = Site(folder)
    (folder / "site-a.state" / "sent.jsonl").mkdir()
    with pytest.raises(ff.RunError, match="Nothing is sent without a record"):
        site.enrol()


@pytest.mark.parametrize(
    ("changes", "more", "cause"),
    [
        ({"epsilom": 1}, "", "no key 'epsilom'. Did you mean 'epsilon'"),
        ({"epsilon": 1}, "epsilon: 9", "gives epsilon twice"),
        ({}, "epsilon:", "gives epsilon no value"),
        ({"inputs": None}, "", "inputs must be set"),
        ({"labels": "any"}, "", "labels must list its columns"),
        ({"groups": "any"}, "", "groups must list its columns"),
        ({"fixed": {"model": "logistic"}}, "", "as in model.name"),
        ({"certificate": None}, "", "needs certificate"),
        ({"send": ["rows"]}, "", "must be one of counts, weights"),
        ({"max_rounds": 0}, "", "max_rounds must be above 0"),
        ({"superlink": "example.org"}, "", "HOST:PORT"),
        ({"fixed": {"data.shet": None}}, "", "data.shet, which is no setting"),
        ({"format_version": 2}, "", "Upgrade fl-fair"),
        ({}, "labels: [", "not valid"),
        ({"data": "absent.csv"}, "", "absent.csv, does not exist"),
        ({}, "", "ca.crt from the coordinator"),
    ],
)
def test_a_faulty_policy_is_named(folder, capsys, changes, more, cause):
    path = write_policy(folder, "site-a", **changes)
    path.write_text(path.read_text() + more)
    assert main(["site", str(path)]) == 2
    assert cause in capsys.readouterr().err


def test_a_dry_run_shows_each_reply_and_leaves_no_trace(folder, capsys):
    path = write_policy(folder, "site-a", inputs=["job"])
    before = set(folder.iterdir())
    assert main(["site", str(path), "--dry-run"]) == 0
    shown = capsys.readouterr().out
    assert "categories: [cook, nurse, pilot]" in shown and "income" not in shown
    assert "Asked for evaluate in round 1" in shown
    assert main(["site", str(path), "--dry-run", "data.features=[income]"]) == 2
    assert "'income' among its inputs" in capsys.readouterr().err

    write_policy(folder, "site-a", epsilon=1, delta=1e-6)
    for _ in range(2):
        assert main(["site", str(path), "--dry-run", SCHEMA]) == 0
    assert "fl-fair.spent" in capsys.readouterr().out
    assert set(folder.iterdir()) == before


def test_the_coordinators_mistakes_are_named(folder, monkeypatch, capsys):
    def fails(line, cause, status=2):
        assert main(line.split()) == status
        assert cause in capsys.readouterr().err

    monkeypatch.chdir(folder)
    run = f"run {' '.join(RUN)}"
    fails(run, "needs runtime.folder")
    fails(f"{run} runtime.folder=study", "not a coordinator's folder")
    fails("coordinator study --address example.org:1 --insecure", "127.0.0.1 only")
    Coordinator.create(folder / "study", f"127.0.0.1:{free_ports(1)[0]}", tls=True)
    fails("coordinator study --address example.org:1", "Only the port can change")
    fails(f"{run} runtime.folder=study", "No site is admitted")
    for site in ("site-b", "site-a"):
        assert main(["site", str(write_policy(folder, site)), "--public-key"]) == 0
        (folder / "north.pub").write_text(capsys.readouterr().out)
        if site == "site-b":
            assert main(["coordinator", "study", "--admit", "north.pub"]) == 0
            capsys.readouterr()
    fails("coordinator studdy --admit north.pub", "not a coordinator's folder")
    assert not (folder / "studdy").exists()
    fails("coordinator study --admit north.pub", "holds another key")
    fails("coordinator study --admit site-a.state/key", "is not what `fl-fair site")
    fails(f"{run} runtime.folder=study", "Is `fl-fair coordinator study` running?", status=1)
    assert not list(folder.glob("outputs/*"))
