"""`fix` and `apply` with their defaults, as a lender and a fraud team use them."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.cli.predictions import command, predictions
from tests.cli.test_fix import applied

CASES = Path(__file__).parents[1] / "cases"
FRAUD = "--label fraud --score risk --threshold 0.1 --positive 0 --score-for 1 --sensitive group"
LENDER = "--sensitive race --client branch --unit ratio --global-budget 0.8 --local-budget 0.8"
SCORES = "--sensitive sex --label y --score score --threshold 0.5"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("fraud.csv.gz", "lender.csv.gz"):
        shutil.copy(CASES / name, tmp_path)


def test_a_fraud_team_flags_and_catches_as_many_as_today_and_the_audit_says_so(capsys):
    rows = pd.read_csv("fraud.csv.gz")
    today = rows["risk"] >= 0.1
    assert (today.sum(), rows["fraud"][today].sum()) == (1327, 228)
    told = command(capsys, f"fix fraud.csv.gz {FRAUD} -o rule.json --json").json["changes"]
    flagged = applied(capsys, "rule.json fraud.csv.gz --score risk")["prediction"] == 1
    caught = rows["fraud"][flagged].sum()
    assert flagged.sum() == pytest.approx(1327, rel=0.01) and caught == pytest.approx(227, abs=5)

    assert (told["gain"], told["lose"]) == ((today & ~flagged).sum(), (flagged & ~today).sum())
    for moves in told["groups"]:
        own = rows["group"] == moves["name"]
        assert moves["gain"] == (today & ~flagged)[own].sum()
    (fraud,) = (case for case in told["cases"] if case["label"] == "1")
    assert (fraud["before"], fraud["after"]) == (228, caught)

    quoted = command(capsys, f"audit fraud.csv.gz {FRAUD} --json").json["fixes"][-1]["changes"]
    assert quoted["after"] == quoted["before"] == len(rows) - 1327
    assert quoted["changed"] == pytest.approx(told["changed"], rel=0.1)


@pytest.mark.parametrize("label", ["--label repaid", "--label repaid_if_approved", ""])
def test_a_lender_approves_as_many_as_today_whatever_labels_it_has(capsys, label):
    line = f"fix lender.csv.gz --score score --threshold 0.85 {LENDER} {label} -o rule.json --json"
    assert command(capsys, line).json["rule"]["confidence"] == 0.95
    rows = pd.read_csv("lender.csv.gz")
    out = applied(capsys, "rule.json lender.csv.gz --score score --client-column branch")
    assert set(out["positive_chance"]) == {0, 1}
    approved = out["prediction"] == 1
    assert approved.sum() == pytest.approx(8521, rel=0.01)
    assert (approved & (rows["repaid"] == 0)).sum() <= 700
    rates = approved.groupby([rows["branch"], rows["race"]]).mean().unstack()
    assert (rates.min(axis=1) / rates.max(axis=1)).min() > 0.8


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        ("score --threshold 0.85", "percent"),
        ("percent --threshold 85", "score"),
        ("percent --threshold 85 --bins 20 --score-range 0 100", "score"),
    ],
)
def test_scores_on_another_scale_are_refused_unless_one_insists(capsys, fitted, given):
    command(capsys, f"fix lender.csv.gz --label repaid --score {fitted} {LENDER} -o rule.json")
    line = "apply rule.json lender.csv.gz --client-column branch -o out.csv --score"
    refused = command(capsys, f"{line} {given}")
    assert refused.status == 2 and "another scale" in refused.err and "--any-scale" in refused.err
    assert not Path("out.csv").exists()
    assert command(capsys, f"{line} {given} --any-scale").status == 0


def test_a_batch_of_only_low_or_only_high_scores_is_decided(capsys):
    command(capsys, f"fix lender.csv.gz --score percent --threshold 85 {LENDER} -o rule.json")
    rows = pd.read_csv("lender.csv.gz").sort_values("percent")
    for batch, decision in ((rows[:1], 0), (rows[:2000], 0), (rows[-2000:], 1)):
        batch.to_csv("new.csv", index=False)
        out = applied(capsys, "rule.json new.csv --score percent --client-column branch")
        assert set(out["prediction"]) == {decision}


def test_a_model_that_keeps_its_budgets_with_the_margin_is_left_as_it_is(capsys):
    (frame := predictions(20_000)).to_csv("all.csv", index=False)
    line = "fix all.csv --sensitive age --label y --score score --threshold 0.4 --client site"
    said = command(capsys, f"{line} --unit gap --global-budget 0.05 --local-budget 0.1 -o r.json")
    assert "leaves it as it is" in said.out
    out = applied(capsys, "r.json all.csv --score score --client-column site")
    assert out["prediction"].tolist() == (frame["score"] >= 0.4).tolist()


def test_no_edge_is_somebodys_score(capsys):
    (frame := predictions(3000)).to_csv("all.csv", index=False)
    command(capsys, f"fix all.csv {SCORES} -o rule.json")
    edges = np.array(json.loads(Path("rule.json").read_text())["edges"])
    nearest = np.abs(edges[:, None] - frame["score"].to_numpy()).min(axis=1)
    assert len(edges) > 30 and (nearest[~np.isclose(edges, 0.5)] > 1e-9).all()


def fix_for_sites(capsys, names, threshold=0.5):
    frame = predictions(3000)
    frame.assign(site=frame["site"].map(dict(zip("abc", names, strict=True)))).to_csv("all.csv")
    columns = f"--sensitive sex --label y --score score --threshold {threshold} --client site"
    line = f"fix all.csv {columns} --local-budget none -o rule.json --site-rules parts --overwrite"
    return command(capsys, f"{line} --json")


def parts():
    return {path: json.loads(path.read_text()) for path in Path("parts").iterdir()}


def test_each_part_is_named_for_its_site_and_a_renamed_sites_part_goes(capsys):
    said = fix_for_sites(capsys, ["St. Mary", "St Mary", "St_Mary-2"])
    owners = {Path(each["file"]): [each["client"]] for each in said.json["site_rules"]}
    assert {path: part["clients"] for path, part in parts().items()} == owners
    assert owners[Path("parts/St_Mary-2.rule.json")] == ["St_Mary-2"]
    assert all(f"{path}, the part of {name!r}" in said.err for path, (name,) in owners.items())
    fix_for_sites(capsys, "xyz")
    assert sorted(path.name for path in parts()) == [f"{name}.rule.json" for name in "xyz"]


def test_a_request_to_end_leaves_the_parts_of_one_rule(capsys, monkeypatch):
    fix_for_sites(capsys, "abc", threshold=0.7)
    old, move = parts(), shutil.move

    def interrupted(source, target):
        signal.raise_signal(signal.SIGTERM)
        move(source, target)

    def end(*_):
        raise SystemExit

    monkeypatch.setattr(shutil, "move", interrupted)
    before = signal.signal(signal.SIGTERM, end)
    try:
        with pytest.raises(SystemExit):
            fix_for_sites(capsys, "abc")
    finally:
        signal.signal(signal.SIGTERM, before)
    whole = json.loads(Path("rule.json").read_text())["cells"]
    assert parts().keys() == old.keys()
    for path, part in parts().items():
        assert part != old[path] and all(cell in whole for cell in part["cells"])


def test_uneven_weights_get_the_margin_of_their_effective_size_from_rows_and_from_counts(capsys):
    frame = predictions(12_000)
    frame["w"] = np.random.default_rng(0).lognormal(0, 1.5, len(frame))
    frame.to_csv("all.csv", index=False)
    rows = f"all.csv {SCORES} --weight w --bins 64"
    command(capsys, f"count {rows} -o all.json")
    budget = "--unit gap --global-budget 0.1 --local-budget none --no-deterministic"
    error = np.sqrt((frame["w"] ** 2).sum()) / frame["w"].sum()  # of a gap between rates near half
    for source in (rows, "all.json"):
        said = command(capsys, f"fix {source} {budget} -o rule.json --overwrite --json").json
        assert 0.1 - said["after"]["global_gap"] == pytest.approx(2.24 * error, rel=0.15)
