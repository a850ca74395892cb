import pytest

from fl_fair import InputError
from fl_fair.experiments.config import ConfigSource, load_settings
from fl_fair.experiments.overrides import quoted
from fl_fair.experiments.sweeps import plan
from fl_fair.runs.directory import RunDirectory


@pytest.fixture
def stored(tmp_path):
    """The source for `--config-path` of a run with these overrides."""

    def stored(*overrides):
        with RunDirectory(tmp_path / "run", load_settings(overrides).config):
            return ConfigSource(config_path=tmp_path / "run")

    return stored


@pytest.mark.parametrize(
    "override",
    ["notion=equalized_odds", "partition=iid", "runtime=ray", "postprocess=budget", "data=heart"],
)
def test_an_override_changes_a_stored_config_as_it_would_the_first_command(stored, override):
    first = ["model=logistic", "seed=3"] + ["partition=segregated"] * (override != "data=heart")
    assert load_settings([override], stored(*first)) == load_settings([*first, override])


def test_a_budgets_own_notion_stays_in_a_stored_config(stored):
    source = stored("bound.local_notion=equal_opportunity")
    budget = load_settings(["notion=equalized_odds"], source).budget
    assert (budget.global_notion, budget.local_notion) == ("equalized_odds", "equal_opportunity")


def test_a_stored_config_reads_back_as_it_was_written(stored):
    texts = ["1E1", "1e3", "${seed}", "a\\${b}", "null"]
    table = ["data=table", "data.path=a", "data.label=b", "data.sensitive=c"]
    source = stored(*table, f"data.missing=[{','.join(map(quoted, texts))}]")
    assert load_settings([], source).config["data"]["missing"] == texts


def test_a_sweep_starts_from_a_stored_config(stored):
    jobs = plan(["model=glob(*)"], stored("seed=3"))
    found = [(job.config["model"]["name"], job.config["seed"]) for job in jobs]
    assert found == [("logistic", 3), ("mlp", 3)]


@pytest.mark.parametrize("text", ["résultats", "it's", "a\\", "a\\'b", "\\${c}", "${d}", "null"])
def test_quoted_text_stays_as_it_is(text):
    assert load_settings([f"output_dir={quoted(text)}"]).output_dir == text


@pytest.mark.parametrize("name", ["2024_01", "1.10", "1e3", "7"])
def test_a_folder_that_looks_like_a_number_keeps_its_name(name):
    assert load_settings([f"output_dir={name}"]).output_dir == name
    assert plan([f"output_dir={name}"], ConfigSource())[0].config["output_dir"] == name


def test_a_range_of_fractions_has_the_values_that_one_would_type():
    ranged, typed = (
        plan([f"regularizer.beta={values}"], ConfigSource())
        for values in ("range(0.1,0.4,0.1)", "0.1,0.2,0.3")
    )
    assert ranged == typed


def test_the_command_line_replaces_a_configured_sweep_whatever_its_prefix():
    jobs = plan(["+experiment=table4", "++partition.alpha=0.3", "seed=0"], ConfigSource())
    assert [job.config["partition"]["alpha"] for job in jobs] == [0.3]


def test_a_sweep_drops_no_clients_budget():
    with pytest.raises(InputError, match="given twice"):
        plan([f"+bound.local_budget={{{name}:0.01}}" for name in "ab"], ConfigSource())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("regularizer=null", "regularizer"),
        ("partition=1", "partition"),
        ("model.hidden.x=3", "model.hidden.x"),
        ("~model.hidden.0", "model.hidden.0"),
        ("partition={alpha:0.7}", "partition"),
        ("hydra.run.dir=elsewhere", "output_dir"),
        ("hydra.mode=MULTIRUN", "Add -m"),
    ],
)
def test_an_override_that_cannot_work_is_bad_input(override, message):
    with pytest.raises(InputError, match=message):
        load_settings([override])
