"""Numbers as bins: what a site sends, the edges that follow, and the model's inputs."""

import json

import numpy as np
import pandas as pd
import pytest

from fl_fair.core.errors import InputError
from fl_fair.data.bins import agree_bins, histogram
from fl_fair.data.encoding import Encoding, describe
from fl_fair.data.given import Given
from fl_fair.experiments.config import load_settings
from fl_fair.federation.client.node import Session


def clients_of(frame, *overrides):
    roles = ["data=table", "data.label=y", "data.sensitive=z", "+data.given=frame"]
    frame = frame.assign(y=np.arange(len(frame)) % 2, z=np.arange(len(frame)) // 2 % 2)
    settings = load_settings([*roles, "evaluate_on=all", *overrides])
    return Session(
        settings.with_given({"data": Given({"train": frame}, settings.config)})
    ).simulated


def agreed(clients, histograms=True):
    return Encoding.agree({c.name: describe(c, histograms=histograms) for c in clients})


def test_rare_values_are_rounded_further_and_lone_ones_stay_at_the_site():
    values = [1234.0] * 3 + [561, 562, 558] + [7100, 6800, 7400] + [98765, np.nan, -0.0, 0, 0]
    assert histogram(np.array(values), 3) == [(0, 3), (560, 3), (1230, 3), (7000, 3)]


@pytest.mark.parametrize("lone", [[11], [7, 9], [1234]])
def test_the_mean_less_the_cells_has_min_count_rows_behind_it(lone):
    children = [0.0] * 40 + [1] * 30 + [2] * 20 + [3] * 6
    assert histogram(np.array(children), 5) == [(0, 40), (1, 30), (2, 20), (3, 6)]
    assert histogram(np.array(children + lone), 5) == [(0, 40), (1, 30), (2, 20)]


@pytest.mark.parametrize("seed", range(8))
def test_every_cell_has_min_count_rows_and_no_row_counts_twice(seed):
    rng = np.random.default_rng(seed)
    values = rng.standard_cauchy(rng.integers(1, 2000)) * 10.0 ** rng.integers(-90, 90)
    least = int(rng.integers(1, 12))
    cells = histogram(values, least)
    assert all(rows >= least and value == float(f"{value:.3g}") for value, rows in cells)
    assert sum(rows for _, rows in cells) <= len(values)
    assert sum(rows for _, rows in histogram(values, 1)) == len(values)


def test_edges_are_quantiles_in_which_no_value_takes_more_than_one_bin():
    even = [(float(value), 4) for value in range(1, 101)]
    assert agree_bins([even[:30], even[30:]], columns=1, deviation=30)[0] == (1, 25, 50, 75, 100)
    edges, _ = agree_bins(
        [[(0.0, 310)], [(float(v), 1) for v in range(1, 91)]], columns=1, deviation=30
    )
    assert edges == (0, 30, 60, 90)


def test_a_small_or_wide_table_and_a_flag_get_no_bins():
    spread = [(float(value), 10) for value in range(100)]
    assert len(agree_bins([spread], columns=1, deviation=30)[1]) == 10
    assert agree_bins([spread], columns=6, deviation=30) == ((), ())
    assert agree_bins([[(0.0, 5000), (1.0, 5000)]], columns=1, deviation=0.5) == ((), ())


def test_bins_follow_the_other_inputs_and_rise_across_their_edges():
    x = np.tile([0.0, 10, 10, 40, np.nan], 200)
    clients = clients_of(pd.DataFrame({"x": x, "job": list("ab") * 500}))
    plain, binned = agreed(clients, histograms=False), agreed(clients)
    assert binned.numeric[0].edges == (0, 10, 40)
    stored = Encoding.from_dict(json.loads(json.dumps(binned.to_dict())))
    rows = clients[0].train
    before, after = (e.apply(rows).features.dense(np.arange(len(rows))) for e in (plain, stored))
    np.testing.assert_array_equal(after[:, :-2], before)
    # A missing number stands at the mean, 15.
    expected = {0: [0, 0], 10: [1, 0], 40: [1, 1], -1: [1, 1 / 6]}
    wanted = np.array([expected[value] for value in np.nan_to_num(x[rows.index], nan=-1)])
    np.testing.assert_allclose(after[:, -2:], wanted - [0.75, 0.25], atol=1e-6)


def test_a_small_table_gets_bins_only_where_standardising_makes_most_values_alike():
    normal = np.random.default_rng(0).normal(size=(700, 8))
    frame = pd.DataFrame(normal, columns=list("abcdefgh"))
    frame["a"], frame["c"] = np.sinh(3 * frame["a"]), frame["c"].clip(-1, 1).round()
    frame.loc[:2, "b"] = 999_999
    (client,) = clients = clients_of(frame, "partition=iid", "partition.clients=1")
    encoding = agreed(clients)
    assert [column.name for column in encoding.numeric if column.edges] == ["a", "b"]
    bins = encoding.features(client.train).dense(np.arange(700))[:, -6:].reshape(700, 2, 3)
    for at in (0, 1):
        assert np.corrcoef(bins[:, at].sum(axis=1), normal[client.train.index, at])[0, 1] > 0.9


def test_no_histogram_is_sent_of_an_id_or_of_a_declared_column():
    frame = pd.DataFrame({"id": range(400), "age": np.arange(400) % 9, "pay": np.arange(400) % 7})
    client, _ = clients_of(frame, "data.schema={age:{mean:4,scale:2}}")
    columns = describe(client, histograms=True)["columns"]
    assert [name for name in columns if "histogram" in columns[name]] == ["pay"]


def test_an_encoding_with_disordered_edges_is_refused():
    plain = agreed(clients_of(pd.DataFrame({"x": np.arange(1000) % 5}))).to_dict()
    plain["numeric"][0]["edges"].reverse()
    with pytest.raises(InputError, match="rising edges"):
        Encoding.from_dict(plain)
