"""A site, its coordinator and a stopped private run, as the release at commit f122333 left them.

The site has spent 1.5 and 0.5 of its total ε of 3. Its keys were made for this test, and protect
nothing. Never edit or remake `sites_1/`.
"""

import json
import shutil
import ssl
from pathlib import Path

import pytest

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.experiments import client_app
from fl_fair.federation.sites.credentials import Coordinator, admitted
from fl_fair.federation.sites.guard import Guard
from fl_fair.privacy.policy import Policy
from tests.deployment.federations import run_at

PRIVATE = (
    "data=table data.label=approved data.sensitive=sex model=logistic rounds=1 runtime=sites "
    "privacy=dp data.schema={approved:[0,1],sex:[F,M],income:{mean:50,scale:10}}"
)


@pytest.fixture(autouse=True)
def copy_of_the_files(scratch):
    shutil.copytree(Path(__file__).parent / "sites_1", scratch, dirs_exist_ok=True)


def start():
    return Guard(Policy.read(Path("north.yaml")), client_app.app, id)


def test_the_site_goes_on_with_what_is_left_of_its_total(scratch):
    log = Path("north.state/sent.jsonl").read_text()
    with pytest.raises(ff.InputError, match="spent 2 of the total epsilon of 3"):
        run_at([start()], scratch, *PRIVATE.split(), "privacy.epsilon=1.1")
    assert run_at([start()], scratch, *PRIVATE.split(), "privacy.epsilon=1").status == "completed"
    assert Path("north.state/sent.jsonl").read_text().startswith(log)


def test_its_old_log_shows_that_the_ledger_is_lost():
    shutil.rmtree("ledger")
    with pytest.raises(ff.InputError, match="lacks spending"):
        start()


def test_a_policy_without_epsilon_is_told_the_line_to_add_and_then_opens_whole(capsys):
    assert main(["site", "exact.yaml", "--dry-run"]) == 2
    assert "`exact: true`" in (said := capsys.readouterr().err) and "`epsilon: 3`" in said
    with Path("exact.yaml").open("a") as file:
        file.write("exact: true\n")
    policy = Policy.read(Path("exact.yaml"))
    assert (policy.min_count, policy.max_rounds, policy.fixed) == (10, 20, {"seed": 0})
    assert policy.send == ("counts", "weights", "score_bins")


def test_the_coordinator_keeps_its_certificate_and_the_site_its_admitted_key(capsys):
    files, keys = {p: p.read_bytes() for p in Path("study").rglob("*.*")}, admitted(Path("study"))
    coordinator = Coordinator.create(Path("study"), "127.0.0.1:8000", tls=True)
    ssl.create_default_context(cafile=coordinator.authority).load_cert_chain(coordinator.identity)
    assert coordinator.secret == Path("study/secret").read_text()
    assert {path: path.read_bytes() for path in files} == files and len(keys) == 1
    assert main(["site", "north.yaml", "--public-key"]) == 0
    assert capsys.readouterr().out == Path("study/sites/north.pub").read_text()


def test_a_stopped_private_simulation_resumes_on_its_ledgers():
    (path,) = Path("stopped/ledgers/1").glob("*/ledger.json")
    before = json.loads(path.read_text())["releases"]
    command = (
        "run data=synthetic data.rows=2000 partition.clients=2 model=logistic rounds=2 privacy=dp "
        "postprocess=budget postprocess.bins=4 output_dir=stopped resume=true"
    )
    assert main(command.split()) == 0
    after = json.loads(path.read_text())
    assert after["releases"][:3] == before and 2.99 < after["spent"]["epsilon"] <= 3
