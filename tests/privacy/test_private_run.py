import copy
import json
import math
import shutil
import warnings

import numpy as np
import pytest
import safetensors.numpy
from flwr.app import Context, Message, RecordDict
from scipy import stats
from torch import nn

import fl_fair as ff
from fl_fair.core import installation
from fl_fair.data.encoding import Encoding
from fl_fair.experiments import client_app
from fl_fair.experiments.config import load_settings
from fl_fair.federation import messages
from fl_fair.federation.array_records import read_weights, weights_record
from fl_fair.federation.client import handlers
from fl_fair.federation.client.worker import LocalClient
from fl_fair.federation.flower_internals import server_identity, set_message_id
from fl_fair.federation.messages import Instructions, Request
from fl_fair.federation.runtimes.inprocess import InProcessGrid
from fl_fair.privacy import ledger
from fl_fair.runs.comparison import compare
from tests.deployment.federations import SCHEMA, TABLE, write_sites
from tests.methods.own import people
from tests.small_runs import intercept, small_run, stored

PRIVATE = ["privacy=dp", "model=logistic", "data.rows=6000"]


def account(path, client):
    (file,) = (path / "ledgers" / str(client)).glob("*/ledger.json")
    return json.loads(file.read_text())


def test_every_field_of_every_message_is_in_the_ledger_or_public(tmp_path, monkeypatch):
    """Each reply is taken apart until nothing is left, against the ledger as it is at that time."""
    used, descriptions = set(), set()

    def on_record(client, kind, number):
        (entry,) = (
            each
            for each in account(tmp_path, client)["releases"]
            if (each["cost"]["kind"], each["cost"]["round"]) == (kind, number)
        )
        (file,) = (tmp_path / "ledgers" / str(client)).glob(f"*/{kind.replace(' ', '-')}.s*")
        used.add((client, kind, number))
        return entry["cost"], safetensors.numpy.load_file(file)

    def check_cells(table, client, kind, number):
        cost, kept = on_record(client, kind, number)
        assert table.pop("array") == kept["cells"].tolist()
        assert table.pop("epsilon") == cost["epsilon"]
        assert table == {"groups": ["0", "1"], "classes": ["0", "1"]}
        return max(kept["cells"].sum(), 1)

    def check(reply, client, number):
        kind, content = reply.metadata.message_type, dict(copy.deepcopy(reply.content))
        if kind == "query.consent":
            assert list(map(dict, content.values())) == [{"epsilon": 0, "delta": 0}]
            return reply
        assert dict(content.pop("fl-fair.spent")) == account(tmp_path, client)["spent"]
        rows = on_record(client, "size", 0)[1]["rows"][0]
        if kind == "query.describe":
            said = json.loads(content["fl-fair.sender"].pop("json"))
            descriptions.add(json.dumps(said.pop("description")))
            sizes = {"training_rows": rows, "test_rows": math.ceil(rows * 0.2 / 0.7)}
            assert said == {"name": str(client), **sizes}
            if client == 0:  # who counts for the table that all three share
                left_out = json.loads(content["fl-fair.left-out"].pop("json"))
                kept = on_record(client, "left out", 0)[1]["cells"].tolist()
                assert left_out == dict(zip("yz", kept, strict=True))
        elif kind == "train":
            kept = on_record(client, "weights", number)[1]
            sent = read_weights(content.pop("arrays"))
            assert {k: v.tolist() for k, v in sent.items()} == {k: kept[k].tolist() for k in kept}
        elif kind == "query.score_counts":
            table = json.loads(content["fl-fair.score-counts"].pop("json"))
            check_cells(table, client, "score bins", 0)
        ruled = kind == "query.apply_rule"
        for part, key in {"train": "training-", "validation": "validation-", "test": ""}.items():
            if (key := f"fl-fair.{key}counts") in content:
                table = json.loads(content[key].pop("json"))
                name = f"{part} counts" + " under the rule" * ruled
                rows = check_cells(table, client, name, 0 if ruled else number)
        assert content["fl-fair.sender"].pop("name", str(client)) == str(client)
        assert content.get("metrics", {}).pop("num-examples", rows) == rows
        assert not any(map(len, content.values()))
        return reply

    intercept(monkeypatch, check)
    run = small_run(tmp_path, *PRIVATE, "strategy=budget", "postprocess=budget", report=True)

    accounts = [account(tmp_path, client) for client in range(3)]
    assert len(used) == sum(len(each["releases"]) for each in accounts) == 3 * 11 + 1
    (description,) = map(json.loads, descriptions)
    number = {"kind": "numeric", "missing": True, "declared": [0, 3]}
    group = {"kind": "categorical", "missing": False, "categories": ["0", "1"]}
    assert description["columns"] == {"x0": number, "x1": number, "z": group}
    assert run.summary["privacy"] == {"epsilon": 3, "delta": 1e-5, "seeded": False}
    assert all(2.99 < each["spent"]["epsilon"] <= 3 for each in accounts)
    assert run.summary["format_version"] == 3
    assert run.postprocessing.counts.noise and run.postprocessing.score_counts.noise
    assert (tmp_path / "report.html").exists()


def test_the_noise_is_new_each_time_unless_it_is_seeded_and_marked_so(tmp_path):
    for name in "ab":
        assert small_run(tmp_path / name, *PRIVATE).summary["accuracy"] > 0.75
    assert all(a != b for a, b in zip(stored(tmp_path / "a"), stored(tmp_path / "b"), strict=True))
    for name in "cd":
        with pytest.warns(ff.FlFairWarning, match="not private"):
            run = small_run(tmp_path / name, *PRIVATE, "privacy.seeded=true")
    assert stored(tmp_path / "c") == stored(tmp_path / "d")
    assert run.summary["privacy"]["seeded"] and run.counts[-1].noise.seeded


@pytest.mark.parametrize("moment", [("train", 1), ("evaluate", 2), ("query.apply_rule", 2)])
def test_a_resume_gets_the_answers_that_were_paid_for(moment, tmp_path, monkeypatch):
    lost, again, settings = [], [], [*PRIVATE, "strategy=budget", "postprocess=budget"]

    def crash(reply, client, number):
        if (reply.metadata.message_type, number) == moment and client == 2:
            (again if lost else lost).append(copy.deepcopy(dict(reply.content)))
            if not again:
                raise KeyboardInterrupt
        return reply

    intercept(monkeypatch, crash)
    with pytest.raises(KeyboardInterrupt):
        small_run(tmp_path, *settings)
    run = small_run(tmp_path, *settings, "resume=true")
    assert again == lost
    assert run.status == "completed" and run.summary["privacy"]["epsilon"] == 3
    assert len(account(tmp_path, 2)["releases"]) == 11
    with pytest.raises(ff.InputError, match="privacy budget is divided"):
        small_run(tmp_path, *settings, "resume=true", "rounds=3")


def test_an_unfinished_run_says_what_it_spent_and_needs_its_ledgers_to_go_on(tmp_path):
    def stop(result):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        small_run(tmp_path, *PRIVATE, on_round=stop)
    spent = max(account(tmp_path, client)["spent"]["epsilon"] for client in range(3))
    assert 1 < spent <= ff.load_run(tmp_path).summary["privacy"]["epsilon"] <= spent + 1e-4 < 2.5
    shutil.rmtree(tmp_path / "ledgers")
    with pytest.raises(ff.RunError, match="no ledger of this run"):
        small_run(tmp_path, *PRIVATE, "resume=true")


@pytest.mark.parametrize(
    "override",
    [
        "regularizer=statistical_parity",
        "reweighing=local",
        "reweighing=global",
        "training.class_weights=balanced",
        "training.report_loss=true",
        "training.finetune_epochs=1",
        "evaluate_on=all",
        "privacy.seeded=true runtime=processes",
        "strategy=fedfb",
        "strategy=fedfact",
    ],
)
def test_what_cannot_be_covered_is_refused_before_any_message(override, tmp_path, monkeypatch):
    monkeypatch.setattr(InProcessGrid, "push_messages", pytest.fail)
    cause = override.partition("=")[2 if "strategy" in override else 0]
    with pytest.raises(ff.InputError, match=f"(?i)cannot cover {cause}"):
        small_run(tmp_path / "run", *PRIVATE, *override.split())
    assert not (tmp_path / "run").exists()


class Peeking(ff.Method):
    def row_weights(self, client):
        return np.full((2, 2), float(client.labels.sum()))


def normed(inputs, outputs):
    return nn.Sequential(nn.BatchNorm1d(inputs), nn.Linear(inputs, outputs))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"data": "synthetic", "strategy": Peeking()}, "client.labels"),
        ({"data": "synthetic", "model": normed}, "batch norm"),
        ({"data": [(np.zeros(2), n % 2, n // 2 % 2) for n in range(40)]}, "Dataset"),
    ],
)
def test_objects_that_cannot_be_covered_are_refused(arguments, cause, scratch):
    with pytest.raises(ff.InputError, match=cause):
        ff.run("privacy=dp", **arguments, output_dir="run")
    assert not (scratch / "run").exists()


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "find_spec", lambda name: name != "opacus")
    with pytest.raises(ff.InputError, match=r"\[privacy\]"):
        small_run(tmp_path, *PRIVATE)


@pytest.mark.parametrize(
    "overrides",
    [
        "strategy=fairfed training.class_weights={1:2}",
        "strategy=fairgrad notion=equalized_odds",
        "strategy=budget data.rows=12 privacy.epsilon=0.2",
        "strategy=fairfed data.rows=12 privacy.epsilon=0.2 postprocess=budget",
        "strategy=fairgrad data.rows=12 privacy.epsilon=0.2",
        "training.keep=best training.select_by=budget federation.fraction=0.5",
        "evaluate_on=validation postprocess=budget postprocess.deterministic=true",
        "strategy._target_=flwr.serverapp.strategy.FedProx +strategy.proximal_mu=0.1",
    ],
)
def test_other_settings_work_within_the_budget(overrides, tmp_path):
    with warnings.catch_warnings(action="ignore", category=ff.FlFairWarning):
        run = small_run(tmp_path, *PRIVATE, "privacy.seeded=true", *overrides.split())
    assert run.status == "completed" and not run.summary["partial_rounds"]
    assert 0 < run.summary["privacy"]["epsilon"] <= run.config["privacy"]["epsilon"]


class Site:
    """A node with a file of its own, and a server that asks it by hand."""

    def __init__(self, folder, *overrides):
        self.file = write_sites(folder / "sites") / "site-a.csv"
        config = load_settings([*TABLE, SCHEMA, "privacy=dp", "model=logistic", *overrides]).config
        self.told = {"run": str(folder), "config": json.dumps(config), "account": "a" * 32}

    def request(self, action, arrays=None, **told):
        with server_identity(1):
            body = Request(Instructions(**self.told | told), arrays)
            (request,) = messages.requests_for([7], f"query.{action}", body)
        set_message_id(request, "1")
        return request

    def ask(self, *arguments, **told) -> Message:
        context = Context(1, 7, {"data-path": str(self.file)}, RecordDict(), {})
        return client_app.app(self.request(*arguments, **told), context)


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state"


def test_no_message_of_a_private_run_reaches_the_usual_handlers(tmp_path, monkeypatch):
    monkeypatch.setattr(handlers, "_reply", pytest.fail)
    for name in ("train", "evaluate", "count_scores", "apply_rule", "counted", "trained"):
        monkeypatch.setattr(LocalClient, name, pytest.fail)
    assert small_run(tmp_path, *PRIVATE, "postprocess=budget").status == "completed"


def test_a_site_keeps_its_ledger_at_home_and_is_told_of_earlier_runs(tmp_path, state, caplog):
    site, elsewhere = Site(tmp_path), str(tmp_path / "server")
    first, again = (site.ask("describe", run=run, ledgers=elsewhere).content for run in "xy")
    assert dict(first) == dict(again)
    assert len(list(state.glob(f"fl-fair/ledgers/site-a.csv-*/*/{ledger.LEDGER}"))) == 1
    assert not (tmp_path / "server").exists() and not caplog.text
    site.ask("describe", account="b" * 32)
    assert "Earlier runs have spent ε = 0.6" in caplog.text
    replies = (site.ask("describe", account=f"{run:032}") for run in range(12))
    assert len({messages.read_reply(reply).introduction.training_rows for reply in replies}) > 4


def test_a_site_refuses_seeds_and_whatever_is_not_in_the_plan(tmp_path, state):
    assert "seeded" in Site(tmp_path, "privacy.seeded=true").ask("describe").error.reason
    site = Site(tmp_path, "postprocess=budget", "postprocess.bins=1000")
    described = messages.read_reply(site.ask("describe")).introduction.description
    encoding = Encoding.agree({"a": described}).to_dict()
    site.told["encoding"] = json.dumps(encoding)
    weights = {
        "0.weight": np.zeros((1, Encoding.from_dict(encoding).width), "f"),
        "0.bias": np.zeros(1, "f"),
    }
    arrays = weights_record(weights)
    assert "no share" in site.ask("training_counts", arrays, round=1).error.reason
    assert "no share" in site.ask("own_weights", arrays).error.reason
    # These would fail or not, depending on the rows.
    assert "agreed groups" in site.ask("apply_rule", arrays, rule="[[[1, 0]]]").error.reason
    fewer = json.dumps(encoding | {"groups": ["F", "X"]})
    assert "declared schema" in site.ask("score_counts", arrays, encoding=fewer).error.reason
    # Every score is 0.5, where bin 500 begins. The others hold only noise, for a quarter of ε = 3.
    cells = messages.read_reply(site.ask("score_counts", arrays)).counts["scores"]
    assert cells.sum(axis=(0, 1)).argmax() == 500
    assert np.delete(cells, 500, axis=2).var() == pytest.approx(stats.dlaplace(0.75).var(), rel=0.2)


def test_the_cause_of_a_failure_stays_at_the_site(tmp_path, state, caplog):
    site = Site(tmp_path)
    site.file.write_text(site.file.read_text().partition("\n")[2])
    reason = site.ask("describe").error.reason
    assert "row 1 looks like data" in caplog.text
    assert "node's own log" in reason and not any(map(str.isdigit, reason))


def test_the_config_tells_nothing_of_a_frames_rows(tmp_path):
    frame = people()[["y", "sex", "site"]]
    schema = f"data.schema={{y:[0,1],sex:[{','.join(sorted(set(frame.sex)))}]}}"
    roles = {"label": "y", "sensitive": "sex", "client": "site"}
    settings = ["privacy=dp", "rounds=1", "data.use_sensitive=true", schema]
    one, other = (
        ff.run(*settings, data=rows, output_dir=tmp_path / name, **roles)
        for name, rows in {"all": frame, "fewer": frame[1:]}.items()
    )
    assert one.config | {"output_dir": None} == other.config | {"output_dir": None}
    assert any("fingerprint" in note for note in compare([tmp_path]).notes)
