"""What keeps a site's stated ε true, and its exact answers from being about one person."""

import json
import shutil
import stat
from dataclasses import replace

import pandas as pd
import pytest

import fl_fair as ff
from fl_fair.data.encoding import Encoding
from fl_fair.federation.client import node as sites
from fl_fair.federation.client.worker import Worker
from fl_fair.federation.flower_internals import server_identity
from fl_fair.federation.sites.guard import node_config
from fl_fair.privacy.ledger import read_accounts
from fl_fair.privacy.policy import KINDS, Policy
from tests.deployment.federations import write_policy, write_sites
from tests.deployment.test_policy import PRIVATE, Site

pytestmark = pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")
ACCOUNT = "a" * 32


@pytest.fixture
def folder(tmp_path):
    with server_identity(1):
        yield write_sites(tmp_path / "sites")


def add_lines(folder, *lines):
    with (folder / "site-a.csv").open("a") as file:
        file.writelines(f"{line}\n" for line in lines)


def releases(folder):
    accounts = read_accounts(folder / "site-a.ledger").values()
    return [entry["cost"]["kind"] for account in accounts for entry in account["releases"]]


@pytest.mark.parametrize(
    "override",
    [
        "privacy.clip=1e-33",
        "training.class_weights.1=1e39",
        "training.learning_rate=1e29",
        "training.weight_decay=1e39",
        "training.epochs=1000000",
    ],
)
def test_a_number_that_no_run_needs_is_refused_by_the_site_itself(folder, override):
    site, (key, value) = Site(folder, epsilon=3), override.split("=")
    told, _ = Site(folder).enrol(*PRIVATE, "training.class_weights={1:2}", account=ACCOUNT)
    *sections, last = key.split(".")
    part = config = json.loads(told.config)
    for section in sections:
        part = part[section]
    part[last] = json.loads(value)
    reply = site.ask("query.consent", replace(told, config=json.dumps(config)))
    assert f"{key} must be at " in reply.error.reason


def test_the_model_meets_no_row_until_the_ledger_holds_the_cost(folder, monkeypatch):
    encoded, seen = Worker.encoded, []

    def spy(worker, client, split):
        (account,) = read_accounts(folder / "site-a.ledger").values()
        latest = account["releases"][-1]
        seen.append((latest["cost"]["kind"], split in latest["cost"]["parts"], latest["answer"]))
        return encoded(worker, client, split)

    monkeypatch.setattr(Worker, "encoded", spy)
    every = ["strategy=budget", "postprocess=budget", "postprocess.bins=4", "privacy.epsilon=100"]
    Site(folder, epsilon=100, send=list(KINDS)).run(*PRIVATE, *every)
    assert set(seen) == {(kind, True, None) for kind in releases(folder)[2:]}
    assert len(set(seen)) == 5


def test_the_site_takes_no_encoding_but_its_own(folder, monkeypatch):
    site = Site(folder, epsilon=3)
    told, weights = site.enrol(*PRIVATE, account=ACCOUNT)
    monkeypatch.setattr(Worker, "encoded", pytest.fail)
    encoding = Encoding.from_dict(json.loads(told.encoding))
    for change in ({"missing": False}, {"mean": 61.5}, {"scale": 1e-9}):
        inputs = (replace(encoding.inputs[0], **change), *encoding.inputs[1:])
        other = replace(told, encoding=json.dumps(replace(encoding, inputs=inputs).to_dict()))
        assert "does not fit the declared" in site.ask("evaluate", other, weights).error.reason
    assert releases(folder) == ["size", "left out"]


def test_settings_that_python_calls_equal_share_no_account(folder):
    told, _ = Site(folder, epsilon=9).enrol(*PRIVATE, "data.schema.job=[0,1]", account=ACCOUNT)
    other = told.config.replace('"job": [0, 1]', '"job": [false, true]')
    assert other != told.config and json.loads(other) == json.loads(told.config)
    reply = Site(folder, epsilon=9).ask("query.describe", replace(told, config=other))
    assert "another setting of data.schema" in reply.error.reason


def test_the_split_follows_from_a_secret_that_stays_at_the_site(folder):
    def test_rows(site, account):
        told, _ = site.enrol(*PRIVATE, account=account)
        client = sites.open_session(told.run, told.config).rows(node_config(site.policy))
        return told, set(client.test.index)

    told, first = test_rows(Site(folder, epsilon=9), ACCOUNT)
    assert test_rows(Site(folder, epsilon=9), "b" * 32)[1] == first
    secret = folder / "site-a.ledger" / "split.key"
    assert secret.read_text() not in (folder / "site-a.state" / "sent.jsonl").read_text()
    secret.unlink()
    assert len(test_rows(Site(folder, epsilon=9), "c" * 32)[1] ^ first) > 20
    reply = Site(folder, epsilon=9).ask("query.describe", replace(told, run="again"))
    assert "split its rows in another way" in reply.error.reason


@pytest.mark.parametrize("loss", ["the folder", "one run", "the latest entries"])
def test_a_ledger_that_is_lost_or_behind_the_log_stops_the_site(folder, tmp_path, loss):
    ledger, site = folder / "site-a.ledger", Site(folder, epsilon=9)
    site.run(*PRIVATE)
    told, weights = site.enrol(*PRIVATE, account=ACCOUNT)
    shutil.copytree(ledger, tmp_path / "backup")
    assert not site.ask("train", told, weights).has_error()
    shutil.rmtree(ledger / ACCOUNT if loss == "one run" else ledger)
    if loss == "the latest entries":
        shutil.copytree(tmp_path / "backup", ledger)
    assert "lacks spending" in site.ask("train", told, weights).error.reason
    with pytest.raises(ff.InputError, match=r"lacks spending.*Put the whole ledger back"):
        Site(folder, epsilon=9)


def test_a_torn_last_line_of_the_log_swallows_no_entry(folder):
    Site(folder).enrol()
    log = folder / "site-a.state" / "sent.jsonl"
    log.write_bytes(log.read_bytes()[:50])
    Site(folder).enrol()
    torn, whole = log.read_text().splitlines()
    assert len(torn) == 50 and json.loads(whole)["message"] == "query.describe"


def test_only_its_owner_can_read_a_sites_folder_and_its_ledger(folder):
    Site(folder, epsilon=3).run(*PRIVATE)
    for own in (folder / "site-a.state", folder / "site-a.ledger"):
        paths = [own, *(path for path in own.rglob("*") if not path.name.endswith(".lock"))]
        assert len(paths) > 1
        assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o700, 0o600}


@pytest.mark.parametrize(
    ("line", "cause"),
    [("50,cook,Female,1", "value of 'sex' that is not declared"), ("50,cook,F,", "'approved'")],
)
def test_a_notable_share_of_rows_outside_the_schema_stops_the_run(folder, line, cause):
    add_lines(folder, *[line] * 90)
    with pytest.raises(ff.InputError, match=f"About (8|9|10). of the .* 'site-a' .*{cause}"):
        Site(folder, epsilon=20).run(*PRIVATE, "privacy.epsilon=20")
    assert releases(folder) == ["size", "left out"]


def test_rows_that_are_left_out_on_request_are_in_the_summary(folder):
    add_lines(folder, *["50,cook,,1"] * 90)
    site = Site(folder, epsilon=20, fixed={"data.drop_missing": True})
    run = ff.load_run(site.run(*PRIVATE, "privacy.epsilon=20", "data.drop_missing=true"))
    assert run.summary["dropped_rows"] == pytest.approx(90, abs=6)


def test_a_delta_that_is_too_large_is_refused_by_the_server_and_by_the_site(folder):
    wide = [*PRIVATE, "privacy.epsilon=100", "privacy.delta=0.01"]
    with pytest.raises(ff.InputError, match=r"whole rows to leak. Set privacy.delta=0.0001\."):
        Site(folder, epsilon=300, delta=1).run(*wide)
    site = Site(folder, epsilon=300, delta=1)
    assert (
        "whole rows to leak" in site.ask("train", *site.enrol(*wide, account=ACCOUNT)).error.reason
    )
    assert "weights" not in releases(folder)


def test_the_site_is_told_of_numbers_that_it_cannot_read_alone(folder):
    add_lines(folder, '"1,234",cook,F,1')
    with pytest.warns(ff.FlFairWarning, match="'income' may be a fraction or a thousand"):
        Site(folder, epsilon=3).enrol(*PRIVATE, account=ACCOUNT)


def test_an_exact_site_fixes_its_own_bands_and_names_no_small_group(folder):
    rows = pd.read_csv(folder / "site-a.csv").assign(age=[97, *[30, 60] * 99, 30])
    rows.to_csv(folder / "site-a.csv", index=False)
    run = ["data.sensitive=age", "data.features=[income]"]

    def site(edges):
        return Site(folder, groups=["age"], fixed={"data.bands": edges})

    with pytest.raises(ff.InputError, match=r"fixes data\.bands=null"):
        Site(folder, groups=["age"]).run(*run, "data.bands={age:[97]}")
    for edges, bands in ((None, []), ({"age": [97]}, ["data.bands={age:[97]}"])):
        with pytest.raises(ff.InputError, match=r"A group has fewer .* rows than") as refusal:
            (asked := site(edges)).run(*run, *bands)
        assert "97" not in str(refusal.value) and not any("sent" in each for each in asked.entries)
    assert ff.load_run(site({"age": [50]}).run(*run, "data.bands={age:[50]}")).status == "completed"


def test_a_policy_says_epsilon_or_exact_and_its_numbers_are_read_as_written(folder):
    for changes, cause in (
        ({"exact": None}, "Add a line such as `epsilon: 3`"),
        ({"exact": False}, "add `exact: true`"),
        ({"exact": True, "epsilon": 1}, "both epsilon and exact"),
        ({"epsilon": True}, "must be a number"),
    ):
        with pytest.raises(ff.InputError, match=cause):
            Policy.read(write_policy(folder, "site-a", **changes))
    path = write_policy(folder, "site-a", epsilon=1)
    path.write_text(path.read_text() + "min_count: 010\ndelta: 1e-6\n")
    policy = Policy.read(path)
    assert (policy.min_count, policy.delta) == (10, 1e-6)
