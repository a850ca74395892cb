import shlex

import pytest

from fl_fair import load_run
from fl_fair.cli.main import main
from fl_fair.core.errors import InputError
from fl_fair.experiments.config import ConfigSource, load_settings
from fl_fair.experiments.flwr_run import read_run_config
from fl_fair.experiments.overrides import as_typed
from fl_fair.experiments.sweeps import plan

TABLE = ["data=table", "data.label=y", "data.sensitive=z"]
UNC = r"\\server\share\a.csv"
NAMES = [
    "données (1).csv",
    "run(1)",
    "[2024] loans [v2].csv",
    "l'été d'Anne.csv",
    '\'tis "so".csv',
    "a=b #1 & {c} (1,2).csv",
    "smile :).csv",
    "~/2024_01",
    "2024_01",
    UNC,
    "\\\\server\\c$\\données (1)\\",
    r"C:\Users\Zoë\(old)\a.csv",
]


def paths(config):
    return config["data"]["path"], config["output_dir"]


@pytest.mark.parametrize("name", NAMES)
def test_a_path_is_taken_as_typed_at_every_entry_point(name):
    overrides = [*TABLE, f"data.path={name}", f"output_dir={name}"]
    (job,) = plan(overrides, ConfigSource())
    flower = read_run_config({"overrides": shlex.join(overrides)}, simulation=True)
    for config in (load_settings(overrides).config, job.config, flower.config):
        assert paths(config) == (name, name)


@pytest.mark.parametrize("name", ["a,b.csv", "Smith, J.csv", "out/data=adult,seed=0", "[a],[b]"])
def test_a_comma_is_part_of_a_single_runs_path(name):
    settings = load_settings([*TABLE, f"data.path={name}", f"output_dir={name}"])
    assert paths(settings.config) == (name, name)


def test_awkward_names_can_be_listed_and_swept():
    names = ["données (1).csv", "l'été.csv", UNC, "a,b.csv", "d'Anne.csv"]
    typed = ",".join(names).replace("a,b.csv", "'a,b.csv'")
    assert load_settings([*TABLE, f"data.path=[{typed}]"]).config["data"]["path"] == names
    jobs = plan([*TABLE, f"data.path={typed}"], ConfigSource())
    assert [job.config["data"]["path"] for job in jobs] == names


def test_other_text_and_interpolations_work_as_typed():
    typed = ["data.label=income (USD)", "data.sensitive=[sexe, âge]", "data.positive=>50K"]
    config = load_settings(["data=table", "data.path=a", *typed, "output_dir=été/${seed}"]).config
    chosen = [config["data"][key] for key in ("label", "sensitive", "positive")]
    assert chosen == ["income (USD)", ["sexe", "âge"], ">50K"]
    assert config["output_dir"] == "été/0"


@pytest.mark.parametrize("sweep", [False, True])
@pytest.mark.parametrize(
    "override",
    [
        "data.bands={age:[26,60]}",
        "data.path=[a.csv, 'b, c.csv']",
        "data.path=[]",
        "data.path=null",
        "data.path=",
        "data.path='données (1).csv'",
        r"data.path=a\,b\ \(1\).csv",
        r"data.path=\\\\server\\share\\a.csv",
        "data.path=sites/*.csv",
        "output_dir=${oc.env:OUT,outputs}/a",
        "seed=range(1,3)",
        "~data.path",
    ],
)
def test_what_hydra_reads_rightly_is_left_alone(override, sweep):
    assert as_typed([override], sweep=sweep) == [override]


def test_a_sweep_over_paths_may_use_hydras_functions():
    jobs = plan([*TABLE, "data.path=choice(a.csv,b.csv)"], ConfigSource())
    assert [job.config["data"]["path"] for job in jobs] == ["a.csv", "b.csv"]


@pytest.mark.parametrize("value", ["[a,b", "a,b]", "{a:1", "'a", "[a]]", "rang(3)"])
def test_a_slip_in_hydras_syntax_is_not_taken_for_text(value):
    with pytest.raises(InputError, match=r"Cannot read the override|Unknown function"):
        load_settings([*TABLE, "data.path=a", f"data.missing={value}"])


@pytest.mark.parametrize(
    ("typed", "meant"),
    [(UNC, UNC), (f'"{UNC}"', UNC), (r"C:\data\a.csv", r"C:\data\a.csv"), (r"a\ b", "a b")],
)
def test_flowers_overrides_keep_the_backslashes_of_a_path(typed, meant):
    settings = read_run_config({"overrides": f"output_dir={typed}"}, simulation=True)
    assert settings.output_dir == meant


@pytest.mark.parametrize("flags", [[], ["-m"]])
def test_a_run_reads_and_writes_awkward_names(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    file, folder = tmp_path / "l'été [1] (a=b) #2.csv", tmp_path / "résultats (1)"
    file.write_text("x,z,y\n" + "".join(f"{n % 7},{n % 2},{n // 2 % 2}\n" for n in range(400)))
    names = [f"data.path={file.name}", f"output_dir={folder.name}"]
    assert main(["run", *flags, *TABLE, *names, "rounds=1"]) == 0
    (summary,) = folder.rglob("summary.json")
    assert load_run(summary.parent).config["data"]["path"] == file.name
