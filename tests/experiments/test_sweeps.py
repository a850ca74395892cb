import re

import pytest

from fl_fair.core.errors import InputError
from fl_fair.core.installation import CONF
from fl_fair.experiments.config import ConfigSource, load_settings
from fl_fair.experiments.sweeps import Sweep, job_name, plan


def names(*overrides, **source):
    return [job.name for job in plan(overrides, ConfigSource(**source))]


def test_names_hold_the_settings_alone_in_any_order():
    bookkeeping = ["output_dir=a/b", "resume=true", "hydra/launcher=joblib"]
    found = names("seed=range(2)", "rounds=3,3", *bookkeeping, "hydra.launcher.n_jobs=2")
    assert found == ["rounds=3,seed=0", "rounds=3,seed=1"]
    assert names() == ["default"]
    assert names("data.use_sensitive=false") == ["data.use_sensitive=false"]


def test_each_method_can_have_its_own_grid():
    grids = ["fairfed:strategy.beta=1,2", "fedfb:strategy.step=0.1", "fedfb:rounds=7,8"]
    jobs = plan(["strategy=fedavg,fairfed,fedfb", "rounds=3", *grids], ConfigSource())
    assert [job.name for job in jobs] == [
        "rounds=3,strategy=fedavg",
        *(f"rounds=3,strategy.beta={beta},strategy=fairfed" for beta in (1, 2)),
        *(f"rounds={rounds},strategy.step=0.1,strategy=fedfb" for rounds in (7, 8)),
    ]
    assert [job.config["rounds"] for job in jobs] == [3, 3, 3, 7, 8]
    with pytest.raises(InputError, match=r"choice fairfd.*'fairfed'"):
        names("strategy=fairfed", "fairfd:strategy.beta=1,2")


def test_any_value_gives_a_safe_name_of_its_own():
    values = ["a/b", "a_b", "a b", "A_b", "../..", "x" * 500, "x" * 501, "é", "è", "a.", "a", "\0"]
    found = [job_name([f"data.path={value}"]) for value in values]
    assert len({name.lower() for name in found}) == len(values)
    assert all(re.fullmatch(r"data\.path=[\w.-]{0,170}\w", name, re.ASCII) for name in found)


def test_an_option_can_belong_to_the_swept_choices():
    jobs = plan(["partition=heterogeneous,segregated", "partition.alpha=0.2"], ConfigSource())
    assert [job.config["partition"]["alpha"] for job in jobs] == [0.2, 0.2]


def test_the_command_line_overrides_an_experiments_sweep():
    assert names("+experiment=table4", "seed=7", "partition.alpha=0.3,0.4") == [
        f"experiment=table4,partition.alpha={alpha},seed=7" for alpha in (0.3, 0.4)
    ]
    with pytest.raises(InputError, match="Add -m"):
        load_settings(["+experiment=table4"])


def test_a_changed_copy_of_an_experiment_takes_effect(tmp_path):
    (tmp_path / "experiment").mkdir()
    text = (CONF / "experiment" / "figure3_adult.yaml").read_text().replace("0.8", "0.7")
    (tmp_path / "experiment" / "figure3_adult.yaml").write_text(text)
    (job,) = plan(["+experiment=figure3_adult"], ConfigSource(config_dir=tmp_path))
    assert (job.config["partition"]["level"], job.config["evaluate_on"]) == (0.7, "all")


def test_the_time_in_a_folders_name_is_read_once():
    jobs = plan(["seed=0,1", "output_dir=${now:%f}"], ConfigSource())
    assert jobs[0].config["output_dir"] == jobs[1].config["output_dir"]


LONG = [f"strategy._target_={'package.' * 12}Own", f"data.exclude=[{'c' * 90}]"]


def test_long_names_stay_apart():
    found = names(*LONG, "+strategy.zeta=0.125,0.25", "training.epochs=1,2")
    assert len(set(found)) == 4 and max(map(len, found)) <= 171


def test_a_begun_job_keeps_its_folder_whatever_its_name(tmp_path):
    old = f"data.exclude=_{'c' * 90}_,seed=0-4ddf72da61"  # as release f122333 named this job
    (tmp_path / old).mkdir()
    source = ConfigSource()
    jobs = plan([*LONG, "seed=0,1", f"output_dir={tmp_path}"], source)
    assert [job.name for job in Sweep.of(jobs, source).jobs] == [old, jobs[1].name]
    assert jobs[0].name != old
