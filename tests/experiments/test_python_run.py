import random
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.runs.comparison import compare
from tests.methods.own import Keywords, Pictures, frozen_backbone, people
from tests.small_runs import intercept, stored

pytestmark = pytest.mark.usefixtures("scratch")
QUICK = ("rounds=2", "training.learning_rate=0.02")
WITH_GROUP = "data.use_sensitive=true"
ROLES = {"label": "y", "sensitive": "sex"}


def pictures(**options):
    return {"north": Pictures(150, 0, **options), "south": Pictures(100, 1, **options)}


def test_a_frame_gives_what_its_file_gives():
    frame, seen, state = people(), [], random.getstate()
    run = ff.run(*QUICK, data=frame, client="site", on_round=seen.append, **ROLES)
    frame.to_parquet("rows.parquet")
    filed = ff.run(*QUICK, "data=table", "data.path=rows.parquet", client="site", **ROLES)
    by_site = {
        name: pl.from_pandas(part.drop(columns="site")) for name, part in frame.groupby("site")
    }
    assert (
        stored(run.path) == stored(filed.path) == stored(ff.run(*QUICK, data=by_site, **ROLES).path)
    )
    assert [each.number for each in seen] == [1, 2] and "accuracy=0." in repr(seen[0])
    assert run.to_dict() == ff.load_run(run.path).to_dict() and type(run) is type(
        ff.load_run(run.path)
    )
    assert random.getstate() == state


@pytest.mark.parametrize("more", [[], ["training.threshold=0.8"]])
def test_predict_gives_the_decisions_that_the_run_counted(more):
    frame = people()
    run = ff.run(*QUICK, "evaluate_on=all", WITH_GROUP, *more, data=frame, client="site", **ROLES)
    decided = run.predict(frame[["site", "sex", "x"]])
    counts = ff.Counts.from_predictions(
        frame.y, decided, sensitive_features=frame.sex, clients=frame.site
    )
    assert counts.array.tolist() == run.counts[-1].array.tolist()
    assert run.summary["accuracy"] > 0.75


@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_are_those_of_each_rows_own_model(classes):
    frame = people().assign(y=lambda f: f.y + (classes > 2) * (f.x > 1))
    options = ("training.finetune_epochs=1", "data.schema={x:{mean:0,scale:1}}", "data.positive=0")
    run = ff.run(*QUICK, *options, data=frame, client="site", **ROLES)
    found = run.predict_proba(frame[["x", "site"]])
    for site, rows in frame.groupby("site"):
        logits = run.model_for(site)(torch.tensor(rows[["x"]].to_numpy()).float()).detach()
        logits = logits if classes > 2 else torch.cat([0 * logits, logits], dim=1)
        np.testing.assert_allclose(found[rows.index], logits.softmax(1), atol=1e-6)
    names = np.array(run.counts[-1].classes).astype(int)
    assert (names[found.argmax(axis=1)] == run.predict(frame)).all()


def test_predict_applies_each_clients_rule():
    frame = people(3000)
    run = ff.run(*QUICK, "postprocess=budget", WITH_GROUP, data=frame, client="site", **ROLES)
    rates = frame.assign(p=run.predict(frame, seed=1)).groupby("sex").p.mean()
    assert abs(rates.f - rates.m) < 0.08 < run.summary["global_gap"] - 0.1
    with pytest.raises(ff.InputError, match="client="):
        run.predict(frame.drop(columns="site"))


def test_a_stored_run_imports_no_code_but_takes_the_function():
    make = partial(lambda inputs, outputs, bias: nn.Linear(inputs, outputs, bias=bias), bias=False)
    run = ff.run(*QUICK, data=people(), model=make, **ROLES)
    assert run.model.bias is None and run.config["model"]["bias"] is False
    with pytest.raises(ff.InputError, match="model="):
        _ = ff.load_run(run.path).model
    assert torch.equal(ff.load_run(run.path, model=make).model.weight, run.model.weight)


def wide(width, inputs, outputs, name=0, act=None):
    return nn.Sequential(nn.Linear(inputs, width + name), nn.Linear(width + name, outputs))


class Named(ff.Method):
    def __init__(self, name):
        self.name = name

    def weigh(self, rows, reports):
        return rows


def of_options(options):
    return lambda inputs, outputs: wide(options.width, inputs, outputs)


@pytest.mark.parametrize(
    "options",
    [
        lambda n, seed: {"model": lambda inputs, outputs: wide(n, inputs, outputs)},
        lambda n, seed: {"model": of_options(SimpleNamespace(width=n, seed=seed))},
        lambda n, seed: {"model": partial(wide, n)},
        lambda n, seed: {"model": partial(wide, width=1, name=n)},
        lambda n, seed: {"model": partial(wide, width=1, act=lambda x: n * x)},
        lambda n, seed: {"strategy": Named(name=n)},
    ],
)
def test_compare_pools_only_the_seeds_of_one_model_and_method(options):
    for seed, n in enumerate((2, 2, 3)):
        own = options(n, seed) | {"output_dir": f"runs/{seed}"}
        ff.run("rounds=1", f"seed={seed}", data=people(60), **own, **ROLES)
    rows = compare([Path("runs")]).rows  # Marks may part the seeds of one setting.
    settings = {run.config["seed"]: row.settings for row in rows for run in row.runs}
    assert not any({0, 2} <= set(row.by_seed) for row in rows)
    assert settings[0] == settings[1] != settings[2]


def test_other_data_cannot_continue_a_run(capsys):
    ff.run(*QUICK, data=people(), output_dir="run", **ROLES)
    with pytest.raises(ff.InputError, match=r"data\.given"):
        ff.run(*QUICK, "resume=true", data=people(seed=1), output_dir="run", **ROLES)
    assert main(["run", "--config-path", "run", "output_dir=again"]) == 2
    assert "in Python" in capsys.readouterr().err


def test_a_datasets_inputs_are_part_of_its_fingerprint():
    class Noisy(Pictures):
        def __getitem__(self, row):
            pixels, *rest = super().__getitem__(row)
            return pixels + torch.randn(1) + np.random.rand() + random.random(), *rest

    options = {
        "validation_data": Pictures(30, 1),
        "test_data": Pictures(30, 2),
        "output_dir": "run",
    }
    ff.run("rounds=1", data=Noisy(200, 0), **options)
    ff.run("rounds=2", "resume=true", data=(other := Noisy(200, 0)), **options)
    other.pixels[-1] += 1
    with pytest.raises(ff.InputError, match=r"data\.given"):
        ff.run("rounds=3", "resume=true", data=other, **options)


def test_closures_are_told_apart_by_their_code_and_their_values():
    def wide(n):
        return lambda inputs: nn.Sequential(nn.Linear(inputs, n), nn.Linear(n, 1))

    options = {"data": people(), "output_dir": "run", **ROLES}
    assert "n=2" in ff.run("rounds=1", model=wide(2), **options).config["model"]["name"]
    ff.run("rounds=2", "resume=true", model=wide(2), **options)
    with pytest.raises(ff.InputError, match="n=3"):
        ff.run("rounds=3", "resume=true", model=wide(3), **options)
    first, second = (lambda inputs: nn.Linear(inputs, 1)), (lambda inputs: nn.LazyLinear(1))
    ff.run("rounds=1", model=first, **options | {"output_dir": "other"})
    with pytest.raises(ff.InputError, match="model"):
        ff.run("rounds=2", "resume=true", model=second, **options | {"output_dir": "other"})


@pytest.mark.parametrize(
    ("model", "as_dict"), [(frozen_backbone, False), (Keywords, True), (None, False)]
)
def test_datasets_train_resume_and_predict(model, as_dict):
    options = {"data": pictures(as_dict=as_dict), "model": model}
    whole = ff.run(*QUICK, "rounds=3", **options)
    ff.run(*QUICK, output_dir="cut", **options)
    cut = ff.run(*QUICK, "rounds=3", "resume=true", output_dir="cut", **options)
    assert stored(whole.path) == stored(cut.path)
    assert (whole.counts[-1].clients, whole.counts[-1].groups) == (("north", "south"), ("a", "b"))
    new = Pictures(200, 2, as_dict)
    assert np.mean(whole.predict(new) == new.labels) > 0.9
    assert (whole.predict([new[row][:1] for row in range(200)]) == whole.predict(new)).all()


def test_a_dataset_is_dealt_post_processed_and_read_on_demand():
    data = Pictures(1200, 0)
    run = ff.run("rounds=1", QUICK[1], "partition.clients=3", "postprocess=budget", data=data)
    assert run.summary["global_gap"] > 0.25 > 0.15 > run.summary["postprocessed"]["global_gap"]
    # One pass to check, two epochs, and the passes that count; and nothing is kept between them.
    assert data.reads > 1200 + 2 * 840
    assert len(run.predict(data, client=0)) == 1200


def test_pooled_datasets_keep_each_input_with_its_label():
    with pytest.warns(ff.FlFairWarning, match="pools"):
        run = ff.run(*QUICK, "partition=iid", data=pictures())
    assert run.summary["accuracy"] > 0.9


def test_frozen_weights_stay_at_home_and_the_stored_model_is_whole(monkeypatch):
    sent = set()
    intercept(monkeypatch, lambda reply, *_: sent.update(reply.content.get("arrays", ())) or reply)
    run = ff.run(*QUICK, "seed=3", data=pictures(), model=frozen_backbone)
    assert sent == {"2.weight", "2.bias"}
    assert load_file(run.path / "model.safetensors").keys() == run.model.state_dict().keys()


def test_frozen_weights_that_differ_between_builds_are_refused():
    def unsteady(inputs, outputs):
        model = frozen_backbone(inputs, outputs)
        model[1].bias.data += np.random.default_rng().random()
        return model

    with pytest.raises(ff.InputError, match="other frozen weights"):
        ff.run(*QUICK, data=pictures(), model=unsteady)


X = torch.zeros(3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"data": [(X, 0)] * 9}, r"Item 0 of data is a tuple of 2.*\(input, label, group\)"),
        ({"data": [("text", 0, "a")]}, "input is a str"),
        ({"data": [(X, 0, "a"), (torch.zeros(4), 1, "b")]}, r"Item 1.*\[4\].*\[3\]"),
        ({"data": [(X, X, "a")]}, r"label that has the shape \[3\]"),
        ({"data": [(X, 0.3, "a")]}, "label that is 0.3"),
        ({"data": [(X, 0, "a"), (X / 0, 1, "b")]}, "Item 1 of data has NaN"),
        (
            {
                "data": pictures(),
                "model": lambda: nn.Sequential(*frozen_backbone(16, 1), nn.Sigmoid()),
            },
            "logits.*Sigmoid",
        ),
        ({"data": iter([])}, "has a length"),
        ({"data": {"a": people(), "b": Pictures(9, 0)}, **ROLES}, "all a Dataset"),
        ({"data": pictures(), "label": "y"}, "label names a column"),
        ({"data": people()}, "label= and sensitive="),
        ({"data": people(), "label": "why", "sensitive": "sex"}, "'why'"),
        ({"data": pictures(as_dict=True)}, "model of your own"),
        ({"data": pictures(), "model": lambda: nn.Linear(5, 1)}, r"does not take.*\[1, 4, 4\]"),
        (
            {"data": pictures(), "model": lambda inputs: frozen_backbone(inputs, 5)},
            r"gave \[2, 5\]",
        ),
        ({"data": pictures(), "model": nn.Linear(4, 1)}, "function that builds"),
        ({"data": pictures(), "strategy": object()}, "Method"),
        ({"on_round": 3}, "on_round"),
    ],
)
def test_bad_input_is_named_before_training(options, cause, scratch):
    with pytest.raises(ff.InputError, match=cause):
        ff.run(output_dir="run", **options)
    assert not (scratch / "run").exists()


def test_an_override_cannot_silently_replace_an_object():
    with pytest.raises(ff.InputError, match="only one"):
        ff.run("strategy=fairfed", strategy=ff.Method())
    with pytest.raises(ff.InputError, match=r"cannot reach.*data\.path"):
        ff.run("runtime=ray", data=people(), **ROLES)
