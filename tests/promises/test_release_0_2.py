"""What release 0.2.0 stored must open in every later one. Never edit or remake `release_0_2/`.

All of it comes from the three sites' made-up rows. `expected.csv` has what that release gave for
North's first 30 rows, from runs that were never stopped. The keys were made for this test, and
protect nothing.
"""

import json
import shutil
import ssl
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.experiments import client_app
from fl_fair.experiments.config import load_settings
from fl_fair.experiments.server_app import Assignment, serve
from fl_fair.federation.flower_internals import server_identity
from fl_fair.federation.runtimes.inprocess import InProcessGrid
from fl_fair.federation.sites.credentials import Coordinator, admitted
from fl_fair.federation.sites.guard import Guard
from fl_fair.privacy.policy import Policy
from tests.cli.predictions import command

SITES = ["north", "south", "west"]
TABLE = (
    "model=logistic data=table data.label=approved data.sensitive=sex data.features=[income,grade]"
)
SIMULATED = f"{TABLE} data.path=[north.csv,south.csv] training.patience=2 training.select_by=loss"
STOPPED = f"{SIMULATED} data.person=id data.control=grade"
SUMMED = {
    "weights_summed": "strategy=budget rounds=3",
    "all_summed": "federation.secure=all rounds=2",
}
SCHEMA = "data.schema={approved:[0,1],sex:[F,M],grade:[a,b],income:{mean:50,scale:10}}"
PRIVATE = f"privacy=dp rounds=2 {SCHEMA}"
STORED = Path(__file__).with_name("release_0_2")


@pytest.fixture(autouse=True)
def copy_of_the_files(scratch):
    shutil.copytree(STORED, scratch, dirs_exist_ok=True)


@pytest.fixture
def north():
    return pd.read_csv(STORED / "north.csv").eval("selected = score >= 0.5")


def assert_as_expected(found, columns):
    expected = pd.read_csv(STORED / "expected.csv")[columns]
    np.testing.assert_allclose(np.asarray(found)[:30], expected, atol=1e-4)


def chances_of_tiers(rows):
    closeness = np.exp(-np.abs(rows[["income"]].to_numpy() - [43, 52, 61]) / 3)
    return closeness / closeness.sum(axis=1, keepdims=True)


def run_at_sites(policies, folder, overrides, on_round=id):
    """The run in `folder` goes on at these sites, which are all in this process."""
    guards = [Guard(Policy.read(Path(f"{name}.yaml")), client_app.app, id) for name in policies]

    def app(message, context):
        return guards[context.node_config["partition-id"]](message, context)

    line = f"{TABLE} runtime=sites {overrides} output_dir={folder} resume=true"
    assignment = Assignment(
        settings=load_settings(line.split()),
        path=Path(folder),
        token=uuid.uuid4().hex,
        nodes=len(guards),
        report=False,
        on_round=on_round,
    )
    with server_identity(1):
        serve(InProcessGrid(app, len(guards)), assignment)
    return ff.load_run(folder)


def test_counts_of_weighted_people_keep_their_rates_and_their_uncertainty(north, capsys):
    women = north[north.sex == "F"]
    line = command(capsys, "audit counts/people.json --json").json["impact"][0]
    assert line["rate"] == pytest.approx(np.average(women.selected, weights=women.weight))
    # As 98 people of equal weight, they would get 0.21 to 0.40.
    assert (line["rate_low"], line["rate_high"]) == pytest.approx((0.191, 0.435), abs=0.005)


def test_counts_with_a_control_give_the_adjusted_rates(north, capsys):
    adjusted = command(capsys, "audit counts/controls.json --json").json["adjusted"]
    by_grade = north.pivot_table("selected", "sex", "grade")
    expected = by_grade @ north.grade.value_counts(normalize=True)
    assert adjusted["controls"] == ["grade"]
    assert adjusted["rates"] == pytest.approx(expected.to_dict())


def test_counts_of_scores_give_the_means_of_their_bins(north, capsys):
    audit = command(capsys, "audit counts/scores.json --positive high --json").json
    middles = (north.score * 100).round().floordiv(10).clip(upper=9) / 10 + 0.05
    means = {group["name"]: group["mean"] for group in audit["scores"]["groups"]}
    assert means == pytest.approx(middles.groupby(north.sex).mean().to_dict())


def test_counts_of_a_second_model_compare_both(north, capsys):
    accuracy = command(capsys, "audit counts/against.json --json").json["against"]["accuracy"]
    assert accuracy["present"] == pytest.approx((north.selected == north.approved).mean())
    assert accuracy["candidate"] == pytest.approx(((north.other >= 0.5) == north.approved).mean())


def test_counts_keep_the_rows_that_lack_a_group_or_a_label(north, capsys):
    """The first 8 rows had no group, and the next 12 no label."""
    audit = command(capsys, "audit counts/gaps.json --json").json
    assert (audit["rows"], audit["unknown_rows"]) == (172, 8)
    assert audit["left_out"]["selected"] == north.selected[:8].sum()
    assert sum(line["selected"] for line in audit["impact"]) == north.selected[8:].sum()
    assert audit["accuracy"] == pytest.approx((north.selected == north.approved)[20:].mean())


def test_private_counts_of_people_keep_their_noise(north):
    counts = ff.read_counts("counts/private.json")
    assert (list(counts.noise.epsilons), counts.noise.seeded) == ([2], False)
    cells = json.loads(Path("counts/private.json").read_text())["cells"]
    assert counts.array.sum() == sum(cell["rows"] for cell in cells if cell["label"] is not None)
    assert counts.array.sum() == pytest.approx(north.id.nunique(), abs=8)


def test_the_rule_keeps_its_goal_and_decides_from_its_edges_on(north, capsys):
    assert 0.5 in set(north.score[north.sex == "F"])
    line = "apply rule.json north.csv --score score --client north -o decided.csv"
    assert command(capsys, line).status == 0
    expected = north.score >= north.sex.map({"F": 0.5, "M": 0.8})
    assert list(pd.read_csv("decided.csv").prediction) == list(expected)
    rule = ff.BudgetClassifier.load("rule.json").rule_
    assert (rule.goal.volume, rule.confidence, rule.deterministic) == (0.4, 0.95, True)


def test_a_rule_for_three_classes_decides_by_their_probabilities(north):
    rule = ff.BudgetClassifier.load("rule_three_classes.json")
    chances = rule.predict_proba(chances_of_tiers(north), sensitive_features=north.sex)
    assert_as_expected(chances, ["tier_0", "tier_1", "tier_2"])


def test_the_run_opens_whole_and_predicts_from_its_bins_and_its_rule():
    run = ff.load_run("run")
    assert (run.status, run.config["rounds"]) == ("completed", "auto")
    assert run.summary["kept_round"] == run.rounds.validation_loss.argmin() + 1 < len(run.counts)
    assert run.kept_counts.accuracy == run.summary["accuracy"]
    assert run.postprocessing.counts.accuracy == run.summary["postprocessed"]["accuracy"]
    assert main(["predict", "run", "north.csv", "--client", "north", "-o", "decided.csv"]) == 0
    columns = ["score", "positive_chance"]
    assert_as_expected(pd.read_csv("decided.csv")[columns], columns)
    assert main(["report", "run"]) == main(["compare", "run"]) == 0


def test_a_stopped_run_with_people_and_a_control_ends_as_an_undisturbed_one(north):
    assert (ff.load_run("stopped").status, len(ff.load_run("stopped").counts)) == ("interrupted", 2)
    assert main(["run", *STOPPED.split(), "output_dir=stopped", "resume=true"]) == 0
    run = ff.load_run("stopped")
    assert run.summary["stopped_early"] and run.summary["adjusted"]["controls"] == ["grade"]
    assert_as_expected(run.predict_proba(north)[:, 1], "stopped")


def test_a_run_with_only_summed_tables_opens_whole():
    run = ff.load_run("all_summed")
    assert (run.summary["sites_summed"], len(run.kept_counts.clients)) == (3, 1)
    assert ff.decompose(run.kept_counts).global_disparity == run.summary["global_disparity"]
    assert main(["report", "all_summed"]) == 0


@pytest.mark.parametrize("name", SUMMED)
def test_a_run_under_secure_sums_goes_on_among_the_sites_that_know_each_other(name, north):
    assert len(ff.load_run(name).counts) == 1
    log = Path("north.state/sent.jsonl").read_text()
    run = run_at_sites(SITES, name, SUMMED[name])
    assert_as_expected(run.predict_proba(north)[:, 1], name)
    assert Path("north.state/sent.jsonl").read_text().startswith(log)


def test_the_policies_still_demand_secure_sums_of_all_three():
    with pytest.raises(ff.InputError, match=r"requires federation\.secure=weights"):
        run_at_sites(SITES, "open", "rounds=1 federation.secure=none")
    with pytest.raises(ff.FlFairError, match="at least 3"):
        run_at_sites(SITES[:2], "two", "rounds=1")


def test_the_coordinator_keeps_its_certificate_and_the_sites_their_admitted_keys(capsys):
    coordinator = Coordinator.open(Path("study"))
    ssl.create_default_context(cafile=coordinator.authority).load_cert_chain(coordinator.identity)
    assert list(admitted(Path("study")).values()) == SITES
    for site in SITES:
        printed = command(capsys, f"site {site}.yaml --public-key").out
        assert printed == Path(f"study/sites/{site}.pub").read_text()


def test_a_private_run_at_a_site_goes_on_with_its_ledger_and_its_secret_split():
    (path,) = Path("ledger").glob("*/ledger.json")
    before = json.loads(path.read_text())["releases"]
    assert run_at_sites(["private"], "private_run", PRIVATE).status == "completed"
    after = json.loads(path.read_text())
    assert after["releases"][: len(before)] == before and 2.99 < after["spent"]["epsilon"] <= 3
    assert Path("ledger/split.key").read_bytes() == (STORED / "ledger/split.key").read_bytes()
    with pytest.raises(ff.InputError, match="spent 3 of the total epsilon of 4"):
        run_at_sites(["private"], "another", PRIVATE)
