"""A run asks where a guess could turn its verdict, and is not calm about people that it lacks."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.experiments import server_app
from fl_fair.runs.comparison import compare
from tests.small_runs import intercept

QUICK = ["model=logistic", "rounds=1", "training.learning_rate=0.1"]
GAPS = ["bound.unit=gap", "bound.global_budget=0.1", "bound.local_budget=0.1"]


@pytest.fixture(autouse=True)
def _without_reports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(server_app, "write_report", lambda path: None)


def site(rows=200, *, lead=0.0, seed=0, noise=0.0):
    """Men's incomes, from which the label follows, are higher by `lead`."""
    rng = np.random.default_rng(seed)
    sex = np.resize(["F", "M"], rows)
    income = rng.normal(lead * (sex == "M"), 1)
    label = income + rng.logistic(0, noise, rows) > 0
    return pd.DataFrame({"income": income, "sex": sex, "y": label.astype(int)})


def noisy_site(rows, **options):
    """The noise is a floor for the loss, so a model has finished learning within a few rounds."""
    return site(rows, noise=0.3, **options)


def run(data, *overrides, label="y", **options):
    return ff.run(*QUICK, *overrides, data=data, label=label, sensitive="sex", **options)


def delivered_outcome(run):
    """Of a model that has learnt, since any other is unproven whomever the run lacks."""
    delivered = run.summary.get("postprocessed", run.summary)
    assert delivered["model_flaw"] is None
    return delivered["outcome"]


def question(data, *overrides, **options):
    with pytest.raises(ff.InputError) as asked:
        run(data, *overrides, output_dir="asked", **options)
    return str(asked.value)


def answer(message, key):
    """The override that a message offers, as a shell would pass it on."""
    return shlex.split(re.search(rf"'{key}=.*?\]'", message)[0])[0]


def test_a_label_named_denied_is_not_taken_for_a_good_outcome():
    rows = site(2000, lead=1).assign(denied=lambda rows: 1 - rows.pop("y"))
    assert "data.positive" in question(rows, label="denied")
    assert "becomes 0.9" in question(rows, "training.threshold=0.1", label="denied")
    assert "F is worse off" in run(rows, "data.positive=0", label="denied").summary["verdict"]


@pytest.mark.parametrize(
    ("classes", "overrides"),
    [
        ([1, 2], []),
        (["approved", "deferred", "rejected"], []),
        (["a", "b", "c"], ["notion=equal_opportunity"]),
    ],
)
def test_the_favourable_class_is_asked_for_where_it_matters(classes, overrides):
    rows = site(60).assign(y=np.repeat(classes, 60 // len(classes)))
    assert "favourable one? Say so with data.positive" in question(rows, *overrides)


@pytest.mark.parametrize("value", ["Unknown", "Prefer not to say", "?", "NA"])
@pytest.mark.filterwarnings("ignore:Left out 20")
def test_unknown_is_no_group_unless_the_user_says_so(value):
    rows = site()
    rows.loc[:19, "sex"] = value
    message = question(rows)
    without = run(rows, answer(message, "data.missing"), "data.drop_missing=true")
    assert (without.counts[-1].groups, without.summary["dropped_rows"]) == (("F", "M"), 20)
    assert value in run(rows, answer(message, "data.as_group")).counts[-1].groups


@pytest.mark.filterwarnings("ignore:Left out")
def test_an_answer_keeps_the_earlier_ones():
    rows = site()
    rows.loc[:19, "sex"] = ["?", "Unknown/Invalid"] * 10
    offered = answer(question(rows, "data.missing=['?']", "data.drop_missing=true"), "data.missing")
    assert run(rows, offered, "data.drop_missing=true").summary["dropped_rows"] == 20


@pytest.mark.filterwarnings("ignore:The sensitive column")
def test_many_numbers_need_bands_or_are_called_codes():
    rows = site(400).assign(sex=np.resize(range(20, 40), 400))
    assert "data.bands" in question(rows)
    assert run(rows, "data.bands={sex:[30]}").counts[-1].groups == ("<30", "≥30")
    assert len(run(rows, "data.categorical=sex").counts[-1].groups) == 20


def test_a_sweep_asks_once_and_starts_no_job(capsys):
    site().rename(columns={"y": "denied"}).to_csv("rows.csv", index=False)
    sweep = "run -m data=table data.path=rows.csv data.label=denied data.sensitive=sex seed=0,1"
    assert main(sweep.split()) == 2
    assert capsys.readouterr().err.count("which class is favourable") == 1


@pytest.mark.parametrize("codes", [{"F": "W"}, {"F": "Female", "M": "Male"}])
def test_two_codes_for_one_group_are_asked_about(codes):
    sites = {"north": site(), "south": site(seed=1).replace(codes)}
    pooled = pd.concat(sites, names=["bank"]).reset_index(level=0)
    message = question(sites)
    assert f"Are 'F' and {codes['F']!r} in the column 'sex' one group?" in message
    assert question(pooled, client="bank") == message
    assert len(run(sites, answer(message, "data.as_group")).counts[-1].groups) == 2 + len(codes)


def test_two_codes_for_one_class_are_asked_about():
    sites = {"north": site(), "south": site(seed=1).replace({"y": {0: -1}})}
    assert "Sites differ in their classes" in question(sites)


def test_groups_that_are_merely_apart_raise_no_question():
    rows = site()
    rows.loc[:5, "sex"] = list("UVWXYZ")
    assert len(run(rows, "data.as_group=U").counts[-1].groups) == 8  # dealt at random
    wards = {"women": site().assign(sex="F"), "men": site(seed=1).assign(sex="M")}
    assert run(wards).status == "completed"


def test_a_large_budget_needs_its_unit(capsys):
    assert main(["run", "bound.global_budget=0.05"]) == 2
    assert "has no unit" in capsys.readouterr().err


@pytest.mark.parametrize("rule", ["postprocess=none", "postprocess=budget"])
@pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")
def test_a_run_is_not_within_without_its_unfair_site(rule, monkeypatch, capsys):
    fair, options = noisy_site(20_000), [*GAPS, rule, "rounds=4"]
    assert delivered_outcome(run(fair, *options)) == "within"
    intercept(monkeypatch, lambda reply, client, number: None if client and number > 3 else reply)
    sites = {"a": fair, "b": noisy_site(2000, lead=2, seed=1)}
    cut = run(sites, *options, "federation.round_timeout=0.2", output_dir="cut")
    assert cut.rounds["worst_client_gap"][0] > 0.1 and cut.summary["clients_missing"] == ["b"]
    assert delivered_outcome(cut) == "unproven"
    assert main(["compare", "cut"]) == 0
    assert "partial" in capsys.readouterr().out


@pytest.mark.parametrize(("unknown", "outcome"), [(10, "within"), (4000, "unproven")])
@pytest.mark.filterwarnings("ignore:Left out")
def test_a_run_is_not_within_if_its_dropped_rows_could_overturn_that(unknown, outcome):
    rows = pd.concat([noisy_site(20_000), site(unknown).assign(sex=None, income=-3.0, y=0)])
    done = run(rows, *GAPS, "rounds=3", "data.drop_missing=true")
    assert delivered_outcome(done) == outcome
    assert f"leave out {unknown:,} rows" in compare([done.path]).notes[0]


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("budget", [GAPS, []], ids=["each client", "their average"])
def test_rows_that_one_small_site_drops_are_not_spread_over_all(budget):
    sites = {"large": noisy_site(40_000), "small": noisy_site(2000, seed=1)}
    options = ["evaluate_on=all", "rounds=3"]
    assert delivered_outcome(run(sites, *budget, *options)) == "within"
    sites["small"] = pd.concat([sites["small"], site(600).assign(sex=None, income=-3.0, y=0)])
    assert delivered_outcome(run(sites, *budget, *options, "data.drop_missing=true")) == "unproven"
