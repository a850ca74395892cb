import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from fl_fair.core.errors import FlFairWarning, InputError
from fl_fair.core.names import name_order
from fl_fair.data.clients import load_site
from fl_fair.data.description import describe
from fl_fair.data.encoding import Encoding
from fl_fair.data.inputs import Features
from fl_fair.data.new_rows import read_new_rows
from fl_fair.tables.source import CellError
from tests.data.config import SPLIT, agree, data, load, partition


def frame(seed=0, rows=120):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, rows) + 10.0 * seed,
            "job": rng.choice(["cook", "nurse", "NA"], rows),
            "sex": rng.choice(["f", "m"], rows),
            "y": rng.choice(["no", "yes"], rows),
        }
    )


@pytest.fixture
def sites(tmp_path):
    def write(frames, **options):
        for name, rows in frames.items():
            rows.to_csv(tmp_path / f"{name}.csv", index=False)
        roles = {"label": "y", "sensitive": "sex", "use_sensitive": True}
        return data("table", **{"path": str(tmp_path)} | roles | options)

    return write


def dense(features):
    return features.dense(np.arange(len(features)))


def test_inputs_equal_those_of_pandas_on_pooled_training_rows(sites):
    frames = {"a": frame(0), "b": frame(1)[["y", "sex", "job", "age"]]}
    frames["a"].loc[:30, "age"] = np.nan
    clients = load(sites(frames))
    encoding = agree(clients)
    pooled = pd.concat([frames[c.name].iloc[c.train.index] for c in clients])
    age = (pooled.age - pooled.age.mean()) / pooled.age.std(ddof=0)
    indicators = pd.get_dummies(pooled[["job", "sex"]])
    expected = np.column_stack([age.fillna(0), age.isna(), indicators.iloc[:, [1, 0, 2, 3, 4]]])
    encoded = [encoding.apply(client.train) for client in clients]
    features = Features.concatenate([rows.features for rows in encoded])
    np.testing.assert_allclose(dense(features), expected.astype(float), atol=1e-6)
    assert np.array_equal(np.concatenate([rows.labels for rows in encoded]), pooled.y == "yes")
    assert np.array_equal(np.concatenate([rows.groups for rows in encoded]), pooled.sex == "m")
    index = np.array([[3, 0], [3, 100]])
    assert np.array_equal(features.dense(index), dense(features)[index])
    assert features.dense(np.zeros((0, 4), int)).shape == (0, 4, 7)
    assert Encoding.from_dict(json.loads(json.dumps(encoding.to_dict()))) == encoding
    assert agree(clients[::-1]) == encoding


def test_held_out_rows_do_not_change_a_description(sites):
    rows = frame()
    client = load(sites({"a": rows, "b": frame(1)}))[0]
    rows.loc[np.r_[client.test.index, client.validation.index], ["age", "job"]] = [1e6, "spy"]
    changed = load(sites({"a": rows}))[0]
    assert describe(changed) == describe(client)
    assert agree([client]).apply(changed.test).features.ones[:, 0].max() == -1


def test_rare_values_stay_at_the_client(sites):
    rows = frame().assign(dose=np.nan, note=[f"secret {n}" for n in range(120)])
    rows.loc[:3, ["job", "dose"]] = ["secret agent", 4321.0]
    (client,) = load(sites({"a": rows}), partition("iid", clients=1), evaluate_on="all")
    sent = json.dumps(describe(client), allow_nan=False)
    assert "secret" not in sent
    assert "4321" not in sent
    with pytest.warns(FlFairWarning, match="'(dose|note)' is not used") as caught:
        assert Encoding.agree({"a": json.loads(sent)}).width == 6
    assert len(caught) == 2


def test_a_schema_needs_no_rows(sites):
    schema = {"job": ["cook", "nurse", "NA"], "sex": ["f", "m"], "age": {"mean": 40, "scale": 10}}
    clients = load(sites({"a": frame()}, schema=schema), partition("iid", clients=40))
    encoding = agree(clients)
    assert encoding.width == 6
    ages = encoding.apply(clients[0].train).features.numbers[:, 0]
    np.testing.assert_allclose(ages, (frame().age[clients[0].train.index] - 40) / 10, rtol=1e-6)


def test_spellings_are_matched_across_sites(sites):
    clean = load(sites({"a": frame(0), "b": frame(1)}))
    other = frame(1).replace({"yes": 1, "no": 0, "f": "F", "cook": "Cook"})
    messy = load(sites({"b": other.rename(columns=str.upper)}))
    with pytest.warns(FlFairWarning, match="merged"):
        encoding = agree(messy)
    for one, two in zip(clean, messy, strict=True):
        expected, got = agree(clean).apply(one.train), encoding.apply(two.train)
        assert np.array_equal(dense(expected.features), dense(got.features))
        assert np.array_equal(expected.labels, got.labels)
        assert np.array_equal(expected.groups, got.groups)


def test_the_positive_class_is_last(sites):
    rows = frame().replace({"yes": "approved", "no": "denied"})
    clients = load(sites({"a": rows}, positive="Approved"))
    encoding = agree(clients)
    assert (encoding.classes, encoding.pos_label) == (("denied", "approved"), "approved")
    labels = encoding.apply(clients[0].test).labels
    assert np.array_equal(labels, rows.y[clients[0].test.index] == "approved")


def test_roles_of_columns(sites):
    rows = frame().assign(site=["007", "7", "NA"] * 40, code=[1, 2] * 60)
    source = sites({"a": rows}, client="site", use_sensitive=False, categorical="code")
    clients = load(source)
    assert [client.name for client in clients] == ["007", "7", "NA"]
    encoding = agree(clients)
    assert [c.name for c in encoding.numeric + encoding.categorical] == ["age", "job", "code"]
    assert not encoding.uses_group


@pytest.mark.parametrize("names", [("north", "south"), (1, 2)])
def test_a_column_that_names_the_site_is_no_input(sites, names):
    clients = load(sites({"a": frame(0).assign(at=names[0]), "b": frame(1).assign(at=names[1])}))
    with pytest.warns(FlFairWarning, match="seems to name the site"):
        assert agree(clients).width == 6


def test_an_empty_column_takes_the_kind_that_it_has_elsewhere(sites):
    clients = load(sites({"a": frame(0), "b": frame(1).assign(age=None, job=None)}))
    inputs = dense(agree(clients).apply(clients[1].test).features)
    assert (inputs[:, :6] == [0, 1, 0, 0, 0, 1]).all()


def test_a_site_gets_the_rows_of_its_simulation(sites, tmp_path):
    simulated = load(sites({"a": frame(0), "b": frame(1)}), seed=3)[1]
    source = sites({}, path="nowhere")
    site = load_site(source, tmp_path / "b.csv", SPLIT, name=None, seed=3, evaluate_on="test")
    assert (site.name, describe(site)) == ("b", describe(simulated))
    assert np.array_equal(site.test.index, simulated.test.index)


def test_pooling_is_never_silent(sites):
    source = sites({"a": frame(0), "b": frame(1)})
    with pytest.warns(FlFairWarning, match="pools their rows"):
        clients = load(source, partition("iid", clients=3), evaluate_on="all")
    assert [len(client.train) for client in clients] == [80] * 3
    assert agree(clients).numeric[0].mean == pytest.approx(
        pd.concat([frame(), frame(1)]).age.mean()
    )
    with pytest.raises(InputError, match="clients of its own"):
        load(source, partition("auto", clients=3))


def test_rows_are_dropped_only_on_request(sites):
    rows = frame()
    rows.loc[[1, 5], "y"] = None
    with pytest.raises(InputError, match=r"'y' has no value in rows 3, 7 of .*a\.csv"):
        load(sites({"a": rows}))
    with pytest.warns(FlFairWarning, match="Left out 2 of the 120"):
        clients = load(sites({}, drop_missing=True), evaluate_on="all")
    assert (agree(clients).dropped_rows, sum(len(c.train) for c in clients)) == (2, 118)


def test_text_among_numbers(sites):
    rows = frame().astype(object)
    rows.loc[4, "age"] = "Smith"
    with pytest.warns(FlFairWarning, match="mostly numbers"):
        load(sites({"a": rows}))
    with pytest.raises(CellError, match="row 6") as caught:
        load(sites({}, numeric="age"))
    assert "Smith" not in caught.value.without_values


@pytest.mark.parametrize("dealer", ["auto", "iid"])
@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (frame(1).drop(columns="job"), {}, "'job' is at 'a' but not at 'b'|'job'.*b.csv does not"),
        (frame(1).assign(job=3), {}, "'job' is numeric .*b.* and text .*a"),
        (frame(0), {}, "same site is given twice"),
        (frame(1), {"label": None}, "needs data.label"),
        (frame(1), {"sensitive": None}, "data.sensitive must name"),
        (frame(1), {"path": None}, "needs data.path"),
        (frame(1), {"path": "no-such-*.csv"}, "There is no file"),
        (frame(1), {"sensitive": "y"}, "different column"),
        (frame(1), {"exclude": "agee"}, "Did you mean 'age'"),
        (frame(1), {"features": [], "use_sensitive": False}, "No column is left"),
        (frame(1), {"schema": {"age": {"mean": 1}}}, "data.schema.age"),
        (frame(1), {"min_count": 0}, "data.min_count"),
    ],
)
@pytest.mark.filterwarnings("ignore:This data has clients of its own")
def test_bad_tables(sites, other, options, message, dealer):
    with pytest.raises(InputError, match=message):
        agree(load(sites({"a": frame(0), "b": other}, **options), partition(dealer)))


@pytest.mark.parametrize(
    "damage",
    [
        lambda d: d.pop("groups"),
        lambda d: d.update(format_version=2),
        lambda d: d.update(columns=[1]),
        lambda d: d["conventions"].update(label="other"),
        lambda d: d["columns"]["age"]["moments"].update(mean=float("nan")),
        lambda d: d["columns"]["age"]["moments"].update(variance=-1),
    ],
)
def test_a_malformed_description_names_its_site(sites, damage):
    descriptions = {c.name: describe(c) for c in load(sites({"a": frame(0), "b": frame(1)}))}
    damage(descriptions["b"])
    with pytest.raises(InputError, match="'b'"):
        Encoding.agree(descriptions)


def test_own_data_set(sites, monkeypatch):
    monkeypatch.setattr("tests.data.config.plugin", frame, raising=False)
    own = data("table", _target_="tests.data.config:plugin", label="y", sensitive="sex", rows=90)
    assert agree(load(own, seed=2)) == agree(
        load(sites({"a": frame(2, 90)}, use_sensitive=None), seed=2)
    )
    monkeypatch.setattr("tests.data.config.plugin", lambda rows: [rows])
    with pytest.raises(InputError, match="DataFrame"):
        load(own)


def test_new_rows(sites, tmp_path):
    clients = load(sites({"a": frame(0), "b": frame(1)}), evaluate_on="all")
    encoding, path = agree(clients), tmp_path / "new.csv"
    rows = frame(0)[["sex", "job", "age"]].assign(site="a")
    rows["sex"] = rows.sex.str.upper()
    rows.loc[:1, "job"] = "pilot"
    rows.to_csv(path, index=False)
    with pytest.warns(FlFairWarning, match="2 in 'job'"):
        (new,) = read_new_rows(path, encoding, client="site")
    expected = dense(encoding.apply(clients[0].train).features)
    expected[:2, 1:4] = 0
    assert np.array_equal(dense(new.features), expected)
    assert (new.groups, new.clients) == (list(frame(0).sex), ["a"] * 120)
    rows.drop(columns="age").to_csv(path, index=False)
    with pytest.raises(InputError, match="no column 'age'"):
        next(read_new_rows(path, encoding))


def test_merged_spellings_are_warned_of_and_kept(sites):
    clients = load(sites({"a": frame(0), "b": frame(1).replace({"f": "F"})}, positive="yes"))
    with pytest.warns(FlFairWarning, match="were merged: 'F' = 'f'") as caught:
        encoding = agree(clients)
    assert encoding.notes == tuple(str(warning.message) for warning in caught)
    assert Encoding.from_dict(json.loads(json.dumps(encoding.to_dict()))) == encoding


def test_a_guessed_positive_class_is_never_silent(sites):
    with pytest.warns(FlFairWarning, match="'2' is taken to be the favourable"):
        assert agree(load(sites({"a": frame().assign(y=[0, 1, 2] * 40)}))).pos_label == "2"


def test_names_of_any_type_have_one_order():
    names = ["-1", 2, "2.5", "10", "east", "North", "site 2", "site 10", ("a", 2), ("a", "10")]
    assert sorted(names[1::2] + names[::2], key=name_order) == names


def test_only_reading_a_file_loads_pyarrow():
    code = (
        "import sys, fl_fair.data.clients, fl_fair.data.encoding, fl_fair.data.datasets.adult\n"
        "sys.exit('pyarrow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
