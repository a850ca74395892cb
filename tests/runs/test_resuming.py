import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from fl_fair import InputError, RunError, load_run
from fl_fair.runs.directory import RunDirectory
from tests.small_runs import small_run, stored


class Stop(BaseException):
    pass


def stop_after(number):
    def on_round(result):
        if result.number == number:
            raise Stop

    return on_round


@pytest.mark.parametrize(
    "overrides",
    [
        ["federation.fraction=0.67", "reweighing=global"],
        ["strategy=fairfed"],
        ["strategy=fairgrad"],
        ["strategy=fedfb"],
        ["strategy=fedfact", "federation.fraction=0.67"],
        ["strategy._target_=flwr.serverapp.strategy.FedAdam"],
        ["strategy._target_=flwr.serverapp.strategy.FedAvgM", "+strategy.server_momentum=0.9"],
        ["strategy._target_=flwr.serverapp.strategy.FedAvg", "+strategy.fraction_train=0.67"],
    ],
)
def test_a_resumed_run_ends_as_an_undisturbed_one(overrides, tmp_path):
    whole = small_run(tmp_path / "whole", "rounds=4", *overrides)
    with pytest.raises(Stop):
        small_run(tmp_path / "cut", "rounds=4", *overrides, on_round=stop_after(2))
    assert repr(load_run(tmp_path / "cut")).endswith("status='interrupted', rounds=2)")
    played = []
    resumed = small_run(
        tmp_path / "cut", "rounds=4", "resume=true", *overrides, on_round=played.append
    )
    assert [result.number for result in played] == [3, 4]
    assert stored(tmp_path / "cut") == stored(tmp_path / "whole")
    assert resumed.summary == whole.summary


def test_the_directory_opens_and_resumes_after_every_single_write(tmp_path, monkeypatch):
    """Each copy is what a kill at that moment would leave."""
    folder, copies, replace = tmp_path / "run", [], Path.replace

    def copy_then_replace(draft, target):
        if folder.exists():
            copies.append(shutil.copytree(folder, tmp_path / f"copy{len(copies)}"))
        return replace(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_then_replace)
        whole = small_run(folder, "strategy=fairgrad")
    assert len(copies) >= 12
    for copy in copies:
        done = load_run(copy).counts
        assert done == whole.counts[: len(done)]
        assert small_run(copy, "strategy=fairgrad", "resume=true").summary == whole.summary
        assert stored(copy) == stored(folder)
        assert not list(copy.glob(".*.part"))


def test_a_finished_run_is_left_alone_or_extended(tmp_path):
    small_run(tmp_path / "long", "rounds=3")
    small_run(tmp_path / "short")
    small_run(tmp_path / "short", "resume=true", on_round=stop_after(1))
    assert small_run(tmp_path / "short", "rounds=3", "resume=true").config["rounds"] == 3
    assert stored(tmp_path / "short") == stored(tmp_path / "long")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "never overwritten"),
        (["resume=true", "seed=1"], "seed was 0 and is now 1"),
        (["resume=true", "training.epochs=1"], "training.epochs was 'auto' and is now 1"),
        (["resume=true", "rounds=1"], "2 are already done"),
    ],
)
def test_an_existing_run_is_not_touched(overrides, message, tmp_path):
    small_run(tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=message):
        small_run(tmp_path, *overrides)
    assert before == {path.name: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        small_run(tmp_path, "resume=true")
    assert [path.name for path in tmp_path.iterdir()] == ["config.yaml"]


def test_two_runs_cannot_share_a_directory(tmp_path):
    with (
        RunDirectory(tmp_path / "run", {"seed": 0}),
        pytest.raises(InputError, match="Another run"),
    ):
        small_run(tmp_path / "run", "resume=true")
    assert load_run(tmp_path / "run").status == "running"


def test_a_full_disk_is_named_and_keeps_the_finished_rounds(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(RunError, match="No space left on device"):
        small_run(tmp_path, on_round=lambda result: monkeypatch.setattr(os, "fsync", full))
    assert len(load_run(tmp_path).counts) == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("summary.json", json.dumps({"format_version": 99}), "Upgrade fl-fair"),
        ("summary.json", "{", "summary.json is damaged"),
        ("summary.json", "[]", "format_version is None"),
        ("counts.jsonl", "{}\n", "1 whole lines, not 2"),
        ("counts.jsonl", "7\n7\n", "counts.jsonl is damaged"),
        ("config.yaml", "!!python/object/apply:os.getpid []", "config.yaml is damaged"),
    ],
)
def test_damage_is_named(name, text, message, tmp_path):
    small_run(tmp_path)
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        load_run(tmp_path)
