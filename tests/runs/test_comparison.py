import json
import shutil

import pytest

from fl_fair import Counts
from fl_fair.core.errors import InputError
from fl_fair.report.comparison.table import caption, with_baseline
from fl_fair.runs.comparison import compare
from tests.runs.made_up import made_up_run


def reasons(comparison):
    return {each.path.name: each.reason for each in comparison.left_out}


def test_mean_and_sample_deviation_over_seeds(tmp_path):
    for seed, right in enumerate((70, 80, 90)):
        made_up_run(tmp_path / f"a{seed}", seed=seed, right=right, partition={"alpha": 10})
    made_up_run(tmp_path / "b", right=60, partition={"alpha": 9})
    comparison = compare([tmp_path])
    assert comparison.varying == ["partition.alpha"]
    one, three = (row.figure("accuracy") for row in comparison.rows)
    assert (one.mean, one.deviation) == (0.6, None)
    assert (three.mean, three.deviation) == pytest.approx((0.8, 0.1))
    assert ["same seeds" in note for note in comparison.notes] == [True]


@pytest.mark.parametrize(
    ("one", "other", "column"),
    [
        ({"model": {"hidden": [8]}}, {"model": {"hidden": [8, 8]}}, "model.hidden"),
        ({"data": {"given": "ab"}}, {"data": {"given": "cd"}}, "data.given"),
        ({"model": {"_target_": "a.b"}}, {"model": {"_target_": "c.b"}}, "model._target_"),
        ({"data": {"x": 1}}, {"data": {"x": "1"}}, "data.x"),
        ({"data": {"x": None}}, {}, "data.x"),
        ({"bound": {"local_notion": "a"}}, {"bound": {"local_notion": "b"}}, "bound.local_notion"),
        ({"summary": {"partial": True}}, {}, "last_round"),
        ({"summary": {"versions": {"fl-fair": "9"}}}, {}, "version"),
    ],
)
def test_any_other_difference_makes_another_row(tmp_path, one, other, column):
    made_up_run(tmp_path / "a", seed=0, **one)
    made_up_run(tmp_path / "b", seed=1, **other)
    comparison = compare([tmp_path], with_budget=True)
    assert [len(row.runs) for row in comparison.rows] == [1, 1]
    assert comparison.varying == [column]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"summary": {"data_fingerprint": "ab"}}, {"summary": {"data_fingerprint": "cd"}}),
        ({"partition": {"name": "iid"}}, {"partition": {"name": "iid", "_target_": "own.deal"}}),
        ({"data": {"name": "table"}}, {"data": {"name": "table", "bands": {"age": [40]}}}),
    ],
)
def test_methods_that_ran_on_other_data_are_not_paired(tmp_path, one, other):
    made_up_run(tmp_path / "a", strategy={"name": "fedavg"}, model={"name": "mlp"}, **one)
    made_up_run(tmp_path / "b", strategy={"name": "afl"}, model={"name": "logistic"}, **other)
    with pytest.raises(InputError, match="none can be paired"):
        with_baseline(compare([tmp_path]), "FedAvg")


def test_the_caption_says_which_rows_and_rounds_are_behind_the_figures(tmp_path):
    for name, rounds, ungrouped in (("fedavg", 1, 73), ("afl", 2, 81)):
        summary = {"rounds": rounds, "rows_without_group": {"training": 5, "test": ungrouped}}
        config = {"strategy": {"name": name}, "rounds": "auto", "evaluate_on": "all"}
        path = made_up_run(tmp_path / name, summary=summary, **config)
        line = json.loads((path / "counts.jsonl").read_text())
        lines = (json.dumps(line | {"round": at + 1}) + "\n" for at in range(rounds))
        (path / "counts.jsonl").write_text("".join(lines))
        (path / "rounds.csv").write_text("round\n1\n2\n")
    text = caption(compare([tmp_path]), ["accuracy"])
    assert all(part in text for part in ("trained on", "1 for FedAvg; 2 for AFL", "73 to 81 rows"))


def test_seeds_that_tie_give_no_interval(tmp_path):
    for seed, right in enumerate((70, 81)):
        made_up_run(tmp_path / f"a{seed}", seed=seed, right=right, strategy={"name": "fedavg"})
        made_up_run(tmp_path / f"b{seed}", seed=seed, right=right + 1, strategy={"name": "afl"})
    difference = with_baseline(compare([tmp_path]), "FedAvg").rows[1].difference("accuracy")
    assert (difference.mean, difference.interval) == (pytest.approx(0.01), None)


def test_test_clients_have_figures_of_their_own(tmp_path):
    for seed, accuracy in enumerate((0.5, 0.7)):
        made_up_run(
            tmp_path / f"{seed}", seed=seed, summary={"test_clients": {"accuracy": accuracy}}
        )
    (row,) = compare([tmp_path]).rows
    assert (row.figure("accuracy").mean, row.figure("test_clients_accuracy").mean) == (0.8, 0.6)


def test_what_follows_from_a_choice_gets_no_column(tmp_path):
    made_up_run(tmp_path / "a", strategy={"name": "fairfed", "_target_": None, "beta": 1})
    made_up_run(tmp_path / "b", strategy={"name": "fedavg", "_target_": None})
    made_up_run(tmp_path / "c", strategy={"name": "own", "_target_": "own.Own"})
    comparison = compare([tmp_path])
    assert comparison.varying == ["strategy"]
    assert [row.shown("strategy") for row in comparison.rows] == ["fedavg", "fairfed", "own"]


def test_no_seed_counts_twice(tmp_path):
    made_up_run(tmp_path / "a", regularizer={"beta": 1})
    made_up_run(tmp_path / "b", regularizer={"beta": 1.0}, right=60)
    (tmp_path / "link").symlink_to(tmp_path / "a")
    (tmp_path / "loop").symlink_to(tmp_path)
    comparison = compare([tmp_path, tmp_path / "a"])
    (row,) = comparison.rows
    assert row.figure("accuracy").mean == 0.8
    assert list(reasons(comparison)) == ["b"]


def test_a_figure_that_one_seed_lacks_is_undefined(tmp_path):
    made_up_run(tmp_path / "a")
    made_up_run(tmp_path / "b", seed=1, summary={"global_gap": None})
    assert compare([tmp_path]).rows[0].figure("global_gap") is None


def test_what_is_unsound_is_listed_and_the_rest_is_used(tmp_path):
    made_up_run(tmp_path / "deep" / "sound")
    broken = {
        "killed": ({"summary": {"status": "running"}}, "status is running"),
        "failed": ({"summary": {"status": "failed", "error": "Disk full."}}, "Disk full."),
        "newer": ({"summary": {"format_version": 99}}, "Upgrade"),
        "edited": ({"summary": {"accuracy": 0.99}}, "does not agree"),
        "nan": ({"summary": {"unique": float("nan")}}, "damaged"),
        "monitor": ({"postprocess": None}, "settings are unknown"),
        "short": ({"rounds": 5}, "does not ask for"),
        "unrepaired": ({"postprocess": {"name": "budget"}}, "post-processing"),
    }
    expected = {name: reason for name, (_, reason) in broken.items()}
    for seed, (name, (changes, _)) in enumerate(broken.items(), 1):
        made_up_run(tmp_path / name, seed=seed, **changes)
    for name in ("summary.json", "counts.jsonl", "config.yaml", "rounds.csv"):
        (made_up_run(tmp_path / f"cut {name}", seed=20) / name).write_text("{")
        (made_up_run(tmp_path / f"no {name}", seed=21) / name).unlink()
        expected |= {f"cut {name}": name, f"no {name}": name}
    (tmp_path / "photos" / "2024").mkdir(parents=True)
    comparison = compare([tmp_path])
    assert [run.path.name for row in comparison.rows for run in row.runs] == ["sound"]
    found = reasons(comparison)
    assert found.pop("photos") == "It holds no run."
    assert {name: text for name, text in expected.items() if text in found[name]} == expected
    assert found.keys() == expected.keys()

    shutil.rmtree(tmp_path / "deep")
    with pytest.raises(InputError, match=r"(?s)no finished run.*Disk full"):
        compare([tmp_path])


@pytest.mark.parametrize("seeded", [False, True])
def test_seeded_noise_is_called_not_private(tmp_path, seeded):
    made_up_run(tmp_path / "a", privacy={"name": "dp", "seeded": seeded})
    assert ["not private" in note for note in compare([tmp_path]).notes] == [True] * seeded


def test_a_run_that_noise_hides_is_not_called_damaged(tmp_path):
    made_up_run(tmp_path / "a")
    table = Counts([[[[1, 0], [0, 1]]] * 2] * 2).with_noise(0.1, seed=0).to_dict()
    table["noisy_counts"] = [[[[-1, 0], [0, -1]]] * 2] * 2
    path = made_up_run(tmp_path / "b", seed=1, summary={"format_version": 2})
    (path / "counts.jsonl").write_text(json.dumps({"round": 1, **table}) + "\n")
    assert "noise hides" in reasons(compare([tmp_path]))["b"]


def test_a_run_that_is_fair_by_deciding_nothing_is_named(tmp_path):
    constant = {"flags": [{"kind": "constant_model", "message": ""}]}
    made_up_run(tmp_path / "sound")
    made_up_run(tmp_path / "constant", seed=1, summary=constant)
    comparison = compare([tmp_path])
    assert [row.marks for row in comparison.rows] == [{"constant": 1}]
    note = comparison.notes[0]
    assert note.endswith(f"lottery, as in {tmp_path / 'constant'}.")
