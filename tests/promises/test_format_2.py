"""The formats that came after the first release. Never edit or remake `format_2/`.

Its counts files and its rule are of these rows, twice over, with 3 more of unknown group:

    risk, label    2, 0    2, 1    8, 0    8, 1
    women            60      10      10      20
    men              30      10      10      50
"""

import csv
import json
import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load_file

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.federation.sites.credentials import Coordinator
from fl_fair.privacy.ledger import Ledger
from fl_fair.privacy.policy import Policy
from fl_fair.settings.run import Privacy


@pytest.fixture(autouse=True)
def copy_of_the_files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "format_2", tmp_path / "stored"))


def test_counts_by_bin_and_period_are_audited_and_fixed(capsys):
    assert main(["audit", "counts_binned.json", "--json"]) == 0
    audit = json.loads(capsys.readouterr().out)
    assert (audit["rows"], audit["unknown_rows"], audit["pos_label"]) == (400, 3, "0")
    assert list(audit["periods"]) == ["2024-01", "2024-02"]
    assert audit["selection_rate_ratio"] == pytest.approx(40 / 70)
    budget = "--unit ratio --global-budget 0.8 --local-budget none"
    budget += " --objective accuracy --confidence none --no-deterministic"  # as in that release
    assert main(f"fix counts_binned.json {budget} -o again.json --json".split()) == 0
    assert json.loads(capsys.readouterr().out)["after"]["global_ratio"] == pytest.approx(0.8)


def test_private_counts_keep_their_noise():
    counts = ff.read_counts("counts_private.json")
    assert counts.array.tolist() == [[[[120, 21], [20, 41]]], [[[60, 20], [20, 99]]]]
    assert (list(counts.noise.epsilons), counts.noise.seeded) == ([1], False)


def test_a_rule_for_low_scores_decides(capsys):
    Path("new.csv").write_text("sex,risk\nf,2\nf,8\nm,2\n")
    assert main(["apply", "rule.json", "new.csv", "--score", "risk"]) == 0
    rows = csv.DictReader(capsys.readouterr().out.splitlines())
    assert [row["prediction"] for row in rows] == ["0", "1", "0"]
    # 56 of 100 men must be cleared: the 40 at low risk, and 16 of the other 60.
    chances = ff.BudgetClassifier.load("rule.json").predict_proba([8], sensitive_features=["m"])
    assert chances[0, 0] == pytest.approx(16 / 60)


def test_a_private_run_and_its_ledgers_open_whole():
    run = ff.load_run("private_run")
    assert run.counts[-1].array[1].tolist() == [[[3, 4], [-1, 11]], [[-1, 4], [0, 22]]]
    assert list(run.counts[-1].noise.epsilons) == pytest.approx([2.25])
    assert run.summary["privacy"] == {"epsilon": 3, "delta": 1e-5, "seeded": True}
    assert main(["report", "private_run"]) == 0
    privacy = Privacy(epsilon=3, delta=1e-5, clip=3, seeded=False)
    later = Ledger(Path("private_run/ledgers/0"), "0" * 32, privacy, {})
    assert later.total() == pytest.approx((3, 1e-5))


def test_personal_models_open():
    run, stored = ff.load_run("personal_run"), load_file("personal_run/personal.safetensors")
    for client in ("0", "1"):
        assert run.model_for(client)[0].weight.tolist() == stored[f"{client}/0.weight"].tolist()


def test_a_policy_and_a_coordinators_folder_open():
    policy = Policy.read(Path("policy.yaml"))
    assert (policy.name, policy.epsilon, policy.max_rounds) == ("north", 6, 20)
    assert policy.send == ("counts", "weights", "score_bins")
    assert Coordinator.open(Path("coordinator")).address == policy.superlink
