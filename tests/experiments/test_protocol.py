"""The user's own splits, augmentation, test clients and rows without a group."""

import random

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import fl_fair as ff
from tests.methods.own import Pictures, people

pytestmark = pytest.mark.usefixtures("scratch")
QUICK = ("rounds=2", "training.learning_rate=0.02", "training.keep=last")
ROLES = {"label": "y", "sensitive": "sex"}


def counted(run, frame, **options):
    """The table that the run's decisions give on these rows."""
    decided = run.predict(frame, **options)
    table = ff.Counts.from_predictions(
        frame.y, decided, sensitive_features=frame.sex, clients=frame.site
    )
    return table.array.tolist()


def by_site(frame):
    return {name: part.drop(columns="site") for name, part in frame.groupby("site")}


def weights(run):
    return (run.path / "model.safetensors").read_bytes()


class Seeing(ff.Method):
    """Reports what each client trains on."""

    def report(self, client):
        return client.groups.tolist()

    def observe(self, counts, reports):
        SEEN.update(reports, counts=counts)


SEEN = {}


def test_fixed_splits_are_the_same_however_they_are_given():
    train, validation, test = people(600), people(150, 1), people(240, 2)
    held_out = {"validation_data": validation, "test_data": test}
    run = ff.run(*QUICK, data=train, **held_out, client="site", strategy=Seeing(), **ROLES)
    assert run.counts[-1].array.tolist() == counted(run, test)
    assert SEEN["counts"].array.tolist() == counted(run, train)
    assert run.summary["validation"]["accuracy"] == np.mean(run.predict(validation) == validation.y)

    dicts = {name: by_site(frame) for name, frame in held_out.items()}
    parts = {"Train": train, "val": validation, "test ": test}
    pd.concat(f.assign(fold=name) for name, f in parts.items()).to_csv("all.csv", index=False)
    file = ("data=table", "data.path=all.csv", "data.split_column=fold")
    for other in (
        ff.run(*QUICK, data=by_site(train), **dicts, **ROLES),
        ff.run(*QUICK, data=train, **dicts, client="site", **ROLES),
        ff.run(*QUICK, *file, client="site", **ROLES),
    ):
        assert other.counts[-1].array.tolist() == run.counts[-1].array.tolist()
        np.testing.assert_allclose(other.predict_proba(test), run.predict_proba(test), atol=1e-5)


def test_a_part_that_is_not_given_is_drawn_from_the_training_rows():
    options = {"data": people(500), "strategy": Seeing(), **ROLES}
    run = ff.run(*QUICK, "split.validation=0.1", test_data=people(70, 1), **options)
    assert (SEEN["counts"].array.sum(), run.counts[-1].array.sum()) == (450, 70)
    run = ff.run(*QUICK, "split.test=0.2", validation_data=people(70, 1), **options)
    assert (SEEN["counts"].array.sum(), run.counts[-1].array.sum()) == (400, 100)


def test_a_pooled_test_set_follows_the_partition_and_steers_nothing():
    skewed = ("partition=dirichlet", "partition.clients=4", "split.validation=0", *QUICK)
    options = {"data": people(800), "strategy": Seeing(), **ROLES}
    other = ff.run(*skewed, test_data=people(90, 2), **options)
    run = ff.run(*skewed, test_data=(test := people(400, 1)), **options)
    assert weights(run) == weights(other)
    trained, tested = SEEN["counts"].array.sum(axis=3), run.counts[-1].array.sum(axis=3)
    cells = pd.crosstab(test.sex, test.y).to_numpy()
    assert (tested.sum(axis=1) == cells).all()
    assert np.abs(tested - trained / trained.sum(1, keepdims=True) * cells[:, None]).max() < 1


def test_a_pooled_test_set_for_real_clients_proves_no_local_budget():
    test = people(8000, 1).assign(sex=["f", "m"] * 4000)
    settings = "bound.unit=gap", "bound.global_budget=0.1", "bound.local_budget=0.2"
    options, pooled = {"data": by_site(people()), **ROLES}, test.drop(columns="site")
    assert ff.run(*settings, test_data=by_site(test), **options).summary["outcome"] == "within"
    run = ff.run(*settings, test_data=pooled, **options)
    assert run.summary["accuracy"] == np.mean(run.predict(pooled) == test.y)
    assert run.summary["outcome"] == "unproven" and "name no client" in run.summary["verdict"]
    assert [check["proven"] for check in run.summary["checks"].values()] == [True, False]
    run = ff.run(*settings, "bound.local_budget=null", test_data=pooled, **options)
    assert run.summary["outcome"] == "within"


def test_rows_that_name_no_client_give_a_rule_no_guarantee():
    held_out = {"validation_data": people(3000, 2), "test_data": people(300, 1)}
    held_out = {part: rows.drop(columns="site") for part, rows in held_out.items()}
    rule = "postprocess=budget", "bound.confidence=0.9", "bound.unit=gap"
    budgets = "bound.global_budget=0.2", "bound.local_budget=0.3"
    run = ff.run(*QUICK, *rule, *budgets, data=by_site(people()), **held_out, **ROLES)
    assert run.postprocessing.rule.guarantee is None and run.summary["postprocessed"]["dealt"]


class Augmented(Pictures):
    def __init__(self, rows, seed, draw=lambda: torch.rand(1).item(), chance=0.5):
        super().__init__(rows, seed)
        self.draw, self.chance = draw, chance

    def __getitem__(self, row):
        pixels, *rest = super().__getitem__(row)
        return pixels + 9 * (self.draw() < self.chance), *rest


@pytest.mark.parametrize("draw", [random.random, np.random.rand, np.random.default_rng(0).random])
def test_augmented_inputs_are_never_evaluated_on(draw):
    rare, clean = Augmented(400, 0, draw, chance=0.02), Pictures(100, 1)
    for options, way_out in (
        ({"data": rare}, "test_data"),
        ({"data": clean, "test_data": rare}, "^test_data gives another input"),
        ({"data": rare, "test_data": clean}, "validation_data"),
    ):
        with pytest.raises(ff.InputError, match=way_out):
            ff.run(*QUICK, **options)


def test_augmented_training_with_clean_held_out_rows():
    test = Pictures(300, 2)
    options = {"validation_data": Pictures(300, 1), "test_data": test}
    unseeded = Augmented(300, 0, np.random.default_rng().random)
    plain = ff.run(*QUICK, data=unseeded, **options)
    assert plain.summary["accuracy"] == np.mean(plain.predict(test) == test.labels)
    ruled = ff.run(*QUICK, "seed=1", "postprocess=budget", data=unseeded, **options)
    assert ruled.config["data"]["given"] == plain.config["data"]["given"]
    assert ruled.postprocessing.score_counts.array.sum() == 300  # the validation rows alone


def test_test_clients_never_train_and_are_reported_apart():
    frame = people(900).assign(site=np.arange(900) % 6)
    options = {"client": "site", "strategy": Seeing(), **ROLES}
    SEEN.clear()
    run = ff.run(*QUICK, "split.test_clients=0.34", data=frame, **options)
    apart = run.summary["test_clients"]
    names = apart["counts"]["clients"]
    assert len(names) == 2 and not set(names) & {*SEEN, *run.counts[-1].clients}
    theirs = frame.site.astype(str).isin(names)
    assert ff.Counts.from_dict(apart["counts"]).array.tolist() == counted(run, frame[theirs])
    assert apart["accuracy"] == np.mean(run.predict(frame[theirs]) == frame.y[theirs])
    changed = frame.assign(x=frame.x.where(~theirs, 50), y=frame.y.where(~theirs, 1 - frame.y))
    other = ff.run(*QUICK, "split.test_clients=0.34", data=changed, **options)
    assert weights(other) == weights(run)


def test_a_client_with_only_test_rows_is_a_test_client_and_gets_the_mean_rule():
    train, test = by_site(people(1500)), by_site(people(600, 1))
    del train["east"]
    run = ff.run(*QUICK, "postprocess=budget", data=train, test_data=test, **ROLES)
    counts = ff.Counts.from_dict(run.summary["test_clients"]["counts"])
    assert counts.clients == ("east",) and counts.array.sum() == len(test["east"])
    with pytest.warns(ff.FlFairWarning):
        decided = run.predict(test["east"], client="east", handle_unknown="average")
    assert counts.accuracy == pytest.approx(np.mean(decided == test["east"].y), abs=0.03)


@pytest.mark.filterwarnings("ignore:.*have no group")
def test_rows_without_a_group_train_as_any_other_and_are_in_no_figure():
    train, test = people(600), people(200, 1)
    settings = (*QUICK, "split.validation=0", "training.class_weights={0:1,1:2}")
    whole = ff.run(*settings, data=train, test_data=test, client="site", **ROLES)
    train.loc[train.site == "east", "sex"], test.loc[:29, "sex"] = None, None
    with pytest.warns(ff.FlFairWarning, match=f"{train.sex.isna().sum()} training rows.* 30 "):
        run = ff.run(*settings, data=train, test_data=test, client="site", **ROLES)
    assert weights(run) == weights(whole)
    assert run.counts[-1].array.tolist() == counted(run, test[30:])
    assert run.summary["rows_without_group"] == {"training": train.sex.isna().sum(), "test": 30}


@pytest.mark.filterwarnings("ignore:.*have no group")
def test_a_run_is_not_within_if_test_rows_without_a_group_could_overturn_that():
    test = people(8000, 1).assign(sex=["f", "m"] * 4000)
    settings = (*QUICK, "bound.unit=gap", "bound.global_budget=0.1", "bound.local_budget=null")
    unknown = pd.concat([test, people(4000, 2).assign(sex=None)])
    runs = [ff.run(*settings, data=people(), test_data=rows, **ROLES) for rows in (test, unknown)]
    assert [run.summary["outcome"] for run in runs] == ["within", "unproven"]


@pytest.mark.filterwarnings("ignore:.*have no group")
@pytest.mark.parametrize(
    "choice",
    [
        *(f"strategy={name}" for name in ("fairfed", "fairgrad", "fedfb", "fedfact", "budget")),
        "regularizer=equalized_odds reweighing=local postprocess=budget",
        "partition=dirichlet reweighing=global",
    ],
)
@pytest.mark.filterwarnings("ignore:This data has clients")
def test_every_method_takes_rows_without_a_group(choice):
    frame = people(900)
    frame.loc[(frame.site == "east") | (frame.index % 5 == 0), "sex"] = None
    run = ff.run(*QUICK, *choice.split(), "training.epochs=2", data=frame, client="site", **ROLES)
    assert run.counts[-1].groups == ("f", "m") and not run.summary["partial_rounds"]


def test_a_private_run_keeps_to_a_fixed_test_set():
    schema = "data.schema={y:[0,1],sex:[f,m],x:{mean:0,scale:1}}"
    private = ("privacy=dp", "privacy.epsilon=200", "rounds=1", schema, "data.features=[x]")
    test = people(250, 1).drop(columns="site")
    run = ff.run(*private, data=by_site(people(600)), test_data=test, **ROLES)
    assert run.counts[-1].array.sum() == pytest.approx(250, abs=3) and run.summary["dealt"]


def tokenised(rows, seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(2, size=(2, rows))
    columns = {"text": ["some words"] * rows, "idx": range(rows), "label": labels, "sex": groups}
    columns["input_ids"] = np.c_[labels + 1, rng.integers(3, 9, size=(rows, 2))].tolist()
    columns["attention_mask"] = [[1, 1, 0]] * rows
    columns["site"] = rng.choice(["north", "south"], rows)
    names = datasets.ClassLabel(names=["woman", "man"])
    return datasets.Dataset.from_dict(columns).cast_column("sex", names)


class Reader(nn.Module):
    """Like BART, it refuses made-up tokens, and it has two logits."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(9, 2)

    def forward(self, input_ids, attention_mask):
        assert (input_ids[:, 1] > 2).all()
        return {"logits": (self.words(input_ids) * attention_mask[..., None]).sum(1)}


def test_hugging_face_datasets_are_taken_as_they_come():
    train, test = tokenised(300, 0), tokenised(80, 1)
    fast = (*QUICK, "training.learning_rate=0.3", "training.finetune_epochs=1")
    options = {"sensitive": "sex", "client": "site", "model": Reader}
    run = ff.run(*fast, data=train, test_data=test.with_format("torch"), **options)
    counts = run.counts[-1]
    assert (counts.groups, counts.clients) == (("man", "woman"), ("north", "south"))
    assert counts.array.sum() == 80 and counts.accuracy > 0.95
    assert np.mean(run.predict(test.remove_columns("label")) == test["label"][:]) == counts.accuracy
    with pytest.raises(ff.InputError, match="test_data="):
        ff.run(data=datasets.DatasetDict(train=train, test=test), **options)


def test_hugging_face_pictures_and_tables():
    frame = people(200)
    pictures = [Image.new("L", (3, 2), 255 * label) for label in frame.y]
    items = datasets.Dataset.from_dict({"image": pictures, "labels": frame.y, "group": frame.sex})
    run = ff.run(*QUICK, data=items, model=flat)
    assert run.summary["accuracy"] == 1
    table = ff.run(*QUICK, data=datasets.Dataset.from_pandas(frame), **ROLES)
    assert weights(table) == weights(ff.run(*QUICK, data=frame, **ROLES))


def flat(inputs):
    assert inputs == (3, 2, 3)
    return nn.Sequential(nn.Flatten(), nn.Linear(18, 8), nn.Linear(8, 1))


def test_datasets_whose_classes_are_numbered_differently_are_refused():
    parts = {
        argument: tokenised(20, seed).cast_column("label", datasets.ClassLabel(names=names))
        for seed, (argument, names) in enumerate(
            {"data": ["a", "b"], "test_data": ["b", "a"]}.items()
        )
    }
    with pytest.raises(ff.InputError, match="one ClassLabel"):
        ff.run(**parts, sensitive="sex", model=Reader)


def test_one_test_set_for_every_client_is_refused():
    train, test = by_site(people(900, 0)), people(300, 1).drop(columns="site")
    copies = {site: test.sample(frac=1, random_state=at) for at, site in enumerate(train)}
    with pytest.raises(ff.InputError, match="count twice"):
        ff.run(*QUICK, data=train, test_data=copies, **ROLES)


def test_test_items_that_also_train_are_found_beneath_augmentation():
    test = torch.utils.data.Subset(Pictures(400, 0), range(100))
    with pytest.raises(ff.InputError, match="of the 100 test rows are also among the train"):
        ff.run("split.validation=0", data=Augmented(400, 0), test_data=test)


def test_a_few_test_rows_that_also_train_are_refused_in_any_split():
    train = people(900)
    test = pd.concat([people(285, 1), train[:15]])
    with pytest.raises(ff.InputError, match="15 of the 300 test rows"):
        ff.run(data=train, test_data=test, **ROLES)
    table = pd.concat([train.assign(part="train"), test.assign(part="test")])
    with pytest.raises(ff.InputError, match="15 of the 300 test rows"):
        ff.run("data.split_column=part", data=table, **ROLES)
    ff.run(
        "rounds=1", "data.split_column=part", "data.person=id",
        data=table.assign(id=range(1200)), **ROLES,
    )  # fmt: skip


def test_test_rows_from_the_crowded_part_of_a_table_are_no_leak():
    train, others = people(900).round(2), people(3000, 1).round(2)
    test = others[others.x.abs() < 0.3][:600]
    chance, found = train.duplicated(keep=False).mean(), len(test.merge(train.drop_duplicates()))
    assert found / 600 > chance + 0.1
    assert ff.run("rounds=1", data=train, test_data=test, **ROLES).summary["rows"] == 600


@pytest.mark.filterwarnings("error::fl_fair.FlFairWarning")
@pytest.mark.parametrize("digits", [0, 1, 2])
def test_rows_that_are_equal_by_chance_are_no_leak(digits):
    train, test = (people(rows, seed).round(digits) for seed, rows in enumerate((900, 300)))
    assert len(test.merge(train.drop_duplicates())) > 50
    assert ff.run("rounds=1", data=train, test_data=test, **ROLES).summary["rows"] == 300


TEST = people(200, 1)


def test_held_out_groups_in_another_code_are_refused():
    test = TEST.replace({"f": "woman"})
    with pytest.raises(ff.InputError, match="'woman' where the training rows have 'f'"):
        ff.run("rounds=1", data=people(300), test_data=test, client="site", **ROLES)


@pytest.mark.parametrize(
    ("held_out", "cause"),
    [
        ({"test_data": TEST.assign(job="B")}, "'job'.*'b' where the training rows have 'a'"),
        ({"validation_data": TEST.replace({"east": "west"})}, "not used.*'west'"),
    ],
)
def test_held_out_rows_that_do_not_fit_the_training_rows_are_named(held_out, cause):
    held_out = {key: rows.assign(job=rows.get("job", "A")) for key, rows in held_out.items()}
    with pytest.warns(ff.FlFairWarning, match=cause):
        ff.run("rounds=1", data=people(300).assign(job="A"), **held_out, client="site", **ROLES)


ROWS = people(90)


@pytest.mark.parametrize(
    ("override", "options", "cause"),
    [
        ("", {"data": {"train": ROWS, "Test": ROWS[:9]}}, "test_data="),
        ("", {"data": ROWS.assign(site=["a_train", "a_val"] * 45), "client": "site"}, "split_col"),
        ("", {"data": ROWS, "test_data": ROWS.copy()}, "same rows"),
        ("", {"data": ROWS, "test_data": ROWS[:30].iloc[:, ::-1]}, "30 of the 30 .* in data"),
        ("", {"data": by_site(ROWS), "validation_data": ROWS[50:]}, "40 of the 40 .* in data"),
        ("", {"data": people(50, 1), "validation_data": ROWS, "test_data": ROWS[9:]}, "81 of"),
        ("", {"data": ROWS, "test_data": people(90, 1).eval("y = y + 1")}, "the class '2'"),
        ("", {"data": ROWS, "test_data": ROWS.drop(columns="x")}, "'x', which test_data"),
        ("", {"data": ROWS, "test_data": by_site(ROWS)}, "data has none"),
        ("", {"data": ROWS, "test_data": Pictures(9, 0)}, "all a Dataset"),
        ("", {"test_data": ROWS}, "data.split_column"),
        ("evaluate_on=all", {"data": ROWS, "test_data": ROWS[:9]}, "held out"),
        ("data.split_column=site", {"data": ROWS}, "train, validation or test.*rows 1, 2"),
        ("data.split_column=fold", {"data": ROWS.assign(fold="train")}, "rows to evaluate on"),
        ("data.split_column=fold", {"data": ROWS.assign(fold="test")}, "[Nn]o .*train"),
        ("split.test_clients=1", {"data": ROWS}, "below 1"),
        ("split.test_clients=0.5 privacy=dp", {"data": ROWS}, "split.test_clients"),
    ],
)
def test_a_protocol_that_cannot_hold_is_refused(override, options, cause, scratch):
    with pytest.raises(ff.InputError, match=cause):
        ff.run(*override.split(), output_dir="run", **options, **ROLES)
    assert not (scratch / "run").exists()
