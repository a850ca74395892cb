"""What a run of a user's own table does unasked: who can read it, and what the model sees."""

import os
import stat
from pathlib import Path

import pytest

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.experiments.config import load_settings
from fl_fair.federation.sites.credentials import Coordinator
from fl_fair.report.words.origin import run_alerts
from fl_fair.runs.comparison import compare
from fl_fair.runs.directory import RunDirectory
from fl_fair.tables.paths import site_files
from tests.postprocessed_runs import loans, loans_run

LOANS = loans(300)


@pytest.fixture(autouse=True)
def _usual_umask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o022)
    yield
    os.umask(before)


def trained(*overrides, name="run"):
    return ff.load_run(
        loans_run(Path(), "postprocess=none", "rounds=1", *overrides, name=name).path
    )


def is_closed(folder):
    return stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("overrides", "used"),
    [
        ([], False),
        (["data.features=[income,job]"], False),
        (["data.features=[income,Sex]"], True),
        (["data.use_sensitive=true"], True),
        (["data.features=[income,sex]", "data.use_sensitive=false"], False),
    ],
)
def test_the_group_changes_a_decision_only_if_asked_for(overrides, used):
    run = trained(*overrides)
    assert is_closed(run.path)
    assert any("data.use_sensitive" in alert for alert in run_alerts(run)) == used
    women, men = (run._deciding.encode(LOANS.assign(sex=s), by_row=False) for s in {*LOANS.sex})
    assert (
        run._deciding.logits(women.features) != run._deciding.logits(men.features)
    ).any() == used


def test_every_folder_of_results_is_its_owners_alone(tmp_path):
    (tmp_path / "empty").mkdir()
    for name in ("empty", "above/new"):
        with RunDirectory(tmp_path / name, {}):  # as the server and the monitor both do
            assert is_closed(tmp_path / name)
    assert is_closed(Coordinator.create(tmp_path / "study", "localhost:1", tls=True).folder)
    sweep = "run -m data=synthetic data.rows=200 rounds=1 partition.clients=500,600 output_dir=many"
    assert main(sweep.split()) == 1  # The jobs fail, which is quick.
    assert is_closed(tmp_path / "many")


def test_resuming_a_run_of_links_leaves_their_targets_alone(tmp_path):
    first = trained(name="first").path
    before = {path: path.read_bytes() for path in first.iterdir()}
    (tmp_path / "second").mkdir()
    for path in first.glob("[!.]*"):
        (tmp_path / "second" / path.name).symlink_to(path.resolve())
    assert len(trained("rounds=2", "resume=true", name="second").counts) == 2
    assert before == {path: path.read_bytes() for path in first.iterdir()}


@pytest.mark.parametrize("name", ["index.html", "figures/rates.png", "rates.csv"])
def test_an_audit_replaces_no_file_of_somebody_elses(name, tmp_path, capsys):
    LOANS.to_csv("loans.csv")
    (tmp_path / "figures").mkdir()
    (tmp_path / name).write_text("mine")
    audit = "audit loans.csv --sensitive sex --prediction repaid --report index.html"
    assert main([*audit.split(), "--csv", "rates.csv", "--figures", "figures"]) == 2
    assert name in capsys.readouterr().err
    assert (tmp_path / name).read_text() == "mine"


def test_runs_on_a_file_that_has_changed_are_not_seeds_of_one_row():
    first, second = (trained(f"seed={seed}", name=f"run{seed}").path for seed in (0, 1))
    loans(seed=1).to_csv("loans.csv", index=False)
    comparison = compare([first, second, trained("seed=2").path])
    assert sorted(len(row.runs) for row in comparison.rows) == [1, 2]
    assert comparison.varying == ["data.fingerprint"]


def test_local_processes_use_tls():
    assert load_settings(["runtime=processes"]).runtime.options["tls"] is True


def test_a_site_in_a_rarer_format_is_not_left_out(tmp_path):
    for name in ("north.csv", "north.dta"):
        (tmp_path / name).touch()
    assert list(site_files(str(tmp_path))) == ["north"]
    (tmp_path / "south.dta").touch()
    with pytest.raises(ff.InputError, match=r"south\.dta a site"):
        site_files(str(tmp_path))
