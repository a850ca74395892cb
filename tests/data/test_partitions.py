import math

import numpy as np
import pytest

from fl_fair.core.errors import FlFairWarning, InputError
from fl_fair.data.partitions import Dirichlet
from tests.data.config import agree, data, load, partition

ADULT = data("adult")


def table(name, *, seed=0, source=ADULT, **options):
    """Rows by [group, client, label]."""
    clients = load(source, partition(name, **options), seed=seed, evaluate_on="all")
    rows = clients[0].train.dataset
    cells = 2 * rows.groups + rows.labels
    counts = [np.bincount(cells[client.train.index], minlength=4) for client in clients]
    return np.reshape(counts, (len(clients), -1, 2)).swapaxes(0, 1)


def information(counts):
    p = counts.sum(axis=2) / counts.sum()
    independent = np.outer(p.sum(axis=1), p.sum(axis=0))
    return (p[p > 0] * np.log2(p[p > 0] / independent[p > 0])).sum()


TABLE_2 = {0.1: 0.1877, 0.2: 0.0575, 0.3: 0.0032, 0.33: 0, 0.4: 0.0154, 0.5: 0.0957}
TABLE_2 |= {0.6: 0.2613, 0.66: 0.4392}


@pytest.mark.parametrize("clients", [2, 5, 10])
@pytest.mark.parametrize(("alpha", "bits"), TABLE_2.items())
def test_table_2(alpha, bits, clients):
    for seed in range(3):
        counts = table("heterogeneous", alpha=alpha, clients=clients, seed=seed)
        assert information(counts) == pytest.approx(bits, abs=0.001)
        assert counts[:, : clients // 2].sum() == 48842 // 2


@pytest.mark.parametrize(
    ("shuffle", "bits"), [(0, 0.0035), (0.25, 0.0113), (0.5, 0.0299), (0.75, 0.0846), (1, 0.2409)]
)
def test_table_3(shuffle, bits):
    level = (1 + math.exp(-2 * (1 - shuffle))) / 2
    for seed in range(3):
        counts = table("synergy", level=level, seed=seed)
        assert information(counts) == pytest.approx(bits, abs=0.003)


def test_a_synergy_side_is_the_xor_of_the_bits_of_the_index():
    z, client, y = np.nonzero(table("synergy", level=1, clients=7))
    assert (z ^ y == np.array([0, 1, 1, 0, 1, 0, 0])[client]).all()


@pytest.mark.parametrize("alpha", [0.1, 0.7, 0.9, 1])
def test_segregated_shares(alpha):
    counts = table("segregated", alpha=alpha).sum(axis=2)
    assert np.diag(counts) / counts.sum(axis=0) == pytest.approx(alpha, abs=2e-4)


def test_dirichlet_shares_have_the_variance_of_the_distribution():
    counts = table("dirichlet", clients=2000, concentration=2.0).sum(axis=2)
    relative = counts / counts.mean(axis=1, keepdims=True)
    assert relative.var(axis=1) == pytest.approx(1 / 2.0, rel=0.15)
    assert abs(np.corrcoef(relative)[0, 1]) < 0.1


@pytest.mark.parametrize("clients", [2, 3, 200])
@pytest.mark.parametrize(
    "dealer",
    [
        *({"name": name} for name in ("iid", "heterogeneous", "segregated", "synergy")),
        {"name": "dirichlet", "concentration": 0.001},
    ],
)
def test_each_row_is_in_one_part_of_one_client(dealer, clients):
    options = {key: value for key, value in dealer.items() if key != "name"}
    chosen = partition(dealer["name"], clients=clients, **options)
    first, again, other = (load(ADULT, chosen, seed=seed) for seed in (0, 0, 1))
    rows = [
        np.concatenate([r.index for c in run for r in (c.train, c.validation, c.test)])
        for run in (first, again, other)
    ]
    assert len(first) == clients
    assert all(len(client.train) for client in first)
    assert np.array_equal(np.sort(rows[0]), np.arange(48842))
    assert np.array_equal(rows[0], rows[1])
    assert not np.array_equal(rows[0], rows[2])


@pytest.mark.parametrize(
    ("rows", "sizes"), [(2, (1, 0, 1)), (3, (2, 0, 1)), (10, (7, 1, 2)), (100, (70, 10, 20))]
)
def test_split_sizes(rows, sizes):
    source = data("synthetic", rows=rows * 50)
    client = load(source, partition("iid", clients=50))[0]
    assert (len(client.train), len(client.validation), len(client.test)) == sizes


@pytest.mark.parametrize(
    ("source", "dealer", "message"),
    [
        (ADULT, partition("heterogeneous", alpha=0.9), "from 0 to 0.663"),
        (ADULT, partition("segregated", alpha=0.5), "from 0.669 to 1, or from 0 to 0.331"),
        (ADULT, partition("synergy", level=1.5), "partition.level"),
        (ADULT, partition("synergy", clients=1), "at least 2"),
        (ADULT, partition("iid", clients=50000), "48,842 rows for 50,000 clients"),
        (ADULT, partition("iid", clients=10**12), "at most"),
        (ADULT, partition("dirichlet", concentration=0), "above 0"),
        (ADULT, partition("column"), "needs partition.column"),
        (ADULT, partition("column", column="rase"), "Did you mean 'race'"),
        (data("adult", sensitive="race"), partition("segregated"), "two groups.* has 5"),
        (data("adult", sensitive="fnlwgt"), partition("iid"), "limit is 1,000"),
        (data("synthetic", rows=20), partition("iid", clients=20), "too few rows to leave any"),
    ],
)
def test_a_split_that_cannot_be_given(source, dealer, message):
    with pytest.raises(InputError, match=message):
        load(source, dealer)


def test_a_client_column_is_no_input():
    clients = load(ADULT, partition("column", column="race"))
    assert [client.name for client in clients][-1] == "White"
    assert agree(clients).width == 108 - 5


def plugged(function, monkeypatch):
    monkeypatch.setattr("tests.data.config.plugin", function, raising=False)
    return partition("iid", _target_="tests.data.config:plugin")


def test_own_partition(monkeypatch):
    dealer = plugged(lambda labels, clients: np.where(labels, "rich", "poor"), monkeypatch)
    clients = load(ADULT, dealer, evaluate_on="all")
    assert {c.name: len(c.train) for c in clients} == {"poor": 37155, "rich": 11687}


@pytest.mark.parametrize(
    "function",
    [
        lambda groups, clients: groups[1:],
        lambda groups, clients: groups - 1,
        lambda groups, clients: groups / 2,
        lambda groups, clients: [np.flatnonzero(groups), np.flatnonzero(1 - groups)],
        lambda clients: None,
    ],
)
def test_own_partition_is_checked(function, monkeypatch):
    with pytest.raises(InputError, match="exactly one client for each of the 48,842 rows"):
        load(ADULT, plugged(function, monkeypatch))


def test_the_dirichlet_split_of_the_first_release_is_kept():
    assert table("dirichlet").sum(axis=2).tolist() == [
        [11184, 3824, 15, 468, 701],
        [1, 10673, 7684, 407, 13885],
    ]


def test_dirichlet_by_label_skews_the_classes_and_not_the_groups_within_one():
    counts = table("dirichlet", by="label", concentration=2.0)
    share_of_women = counts[0] / counts.sum(axis=0)
    assert share_of_women == pytest.approx(np.tile([14423 / 37155, 1769 / 11687], (5, 1)), abs=0.04)
    assert np.ptp(counts[..., 1].sum(axis=0) / counts.sum(axis=(0, 2))) > 0.1


def test_the_fields_split():
    groups, full = np.repeat([0, 1], [600, 400]), 0
    dealer = Dirichlet(clients=5, concentration=1, by=None, balanced=True, min_group_rows=None)
    for seed in range(30):
        owners = dealer(groups, groups, np.random.default_rng(seed))
        first, second = (np.bincount(owners[groups == group], minlength=5) for group in (0, 1))
        assert not second[first >= 200].any()
        full += (first >= 200).sum()
    assert full > 10
    for seed in range(3):
        counts = table("dirichlet", balanced=True, min_group_rows=200, seed=seed)
        assert (counts.sum(), counts.sum(axis=2).min() >= 200) == (48842, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_group_rows": 100}, "min_group_rows=100 needs 500 rows"),
        ({"min_group_rows": 20, "concentration": 0.001}, "None of .* draws.*concentration"),
        ({"min_group_rows": -1}, "partition.min_group_rows"),
        ({"by": "sex"}, "partition.by"),
    ],
)
def test_a_dirichlet_split_that_cannot_be_given(options, message, monkeypatch):
    monkeypatch.setattr("fl_fair.data.partitions._MOST_DRAWS", 100)
    with pytest.raises(InputError, match=message):
        load(data("synthetic", rows=600), partition("dirichlet", **options))


def test_own_partition_need_not_take_the_options_of_dirichlet(monkeypatch):
    plugged(lambda groups, clients, concentration: groups, monkeypatch)
    assert len(load(ADULT, partition("dirichlet", _target_="tests.data.config:plugin"))) == 2


@pytest.fixture
def people(tmp_path):
    """400 rows sorted by sex, of which 100 are women's and 133 are of class 1."""
    rows = [f"{'fm'[row >= 100]},{'abcd'[row % 4]},{row % 7},{row % 3 // 2}" for row in range(400)]
    (path := tmp_path / "sorted.csv").write_text("\n".join(["sex,race,x,y", *rows]))
    return lambda sensitive="sex": data("table", path=str(path), label="y", sensitive=sensitive)


def flower(name, **options):
    return {"_target_": f"flwr_datasets.partitioner.{name}Partitioner", **options}


def test_a_flower_partitioner_deals_as_it_does_on_its_own(people):
    from datasets import Dataset
    from flwr_datasets.partitioner import DirichletPartitioner

    counts = table(
        "iid",
        source=people(),
        clients=4,
        seed=3,
        **flower("Dirichlet", partition_by="label", alpha=2),
    )
    # It draws for the classes in the order in which it meets them.
    expected = []
    for labels in ([0] * 267 + [1] * 133, [1] * 133 + [0] * 267):
        own = DirichletPartitioner(4, "label", alpha=2, seed=3)
        own.dataset = Dataset.from_dict({"label": labels})
        parts = [own.load_partition(number).to_dict()["label"] for number in range(4)]
        expected.append([[part.count(0), part.count(1)] for part in parts])
    assert counts.sum(axis=0).tolist() in expected


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        (flower("Iid", clients=3), [133, 133, 134]),
        (flower("NaturalId", partition_by="sex"), [100, 300]),
        (flower("NaturalId", partition_by="group"), [100, 300]),
        (flower("NaturalId", partition_by="y"), [133, 267]),
        (flower("Size", partition_sizes=[30, 370]), [30, 370]),
        (flower("Continuous", partition_by="label", strictness=0.5), [200, 200]),
        (
            flower(
                "Pathological",
                partition_by="label",
                num_classes_per_partition=1,
                class_assignment_mode="deterministic",
            ),
            [133, 267],
        ),
    ],
)
def test_flower_partitioners(options, sizes, people):
    assert sorted(table("iid", source=people(), **options).sum(axis=(0, 2))) == sizes


def test_a_partitioner_gets_shuffled_rows_and_each_sensitive_column(people):
    source = people(["sex", "race"])
    for client in load(source, partition("auto", **flower("Iid")), evaluate_on="all"):
        assert 70 < (client.train.index < 200).sum() < 130
    dealer = partition("auto", **flower("NaturalId", partition_by="race"))
    races = [set(client.train.index % 4) for client in load(source, dealer, evaluate_on="all")]
    assert sorted(map(tuple, races)) == [(0,), (1,), (2,), (3,)]


def test_rows_that_a_partitioner_leaves_out_are_announced(people):
    options = flower("Shard", partition_by="label", num_shards_per_partition=2, shard_size=50)
    with pytest.warns(FlFairWarning, match="200 of 400 rows to no client"):
        assert table("iid", source=people(), **options).sum(axis=(0, 2)).tolist() == [100, 100]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (flower("Dirichlet", partition_by="age", alpha=1), "could not deal.*'label'.*'sex'"),
        (flower("Dirichlet", partition_by="label"), "needs partition.alpha"),
        (flower("VerticalEven"), "VerticalEvenPartitioner could not deal"),
        (flower("Exponential", clients=30), "could not deal.*num_partitions=30"),
    ],
)
def test_a_partitioner_that_gives_no_split(options, message, people):
    with pytest.raises(InputError, match=message):
        table("iid", source=people(), **options)


@pytest.mark.parametrize(
    ("size", "message"), [(100, "100 rows more than once"), (0, "no rows to 1 of its 2 clients")]
)
def test_repeated_rows_and_empty_clients_are_refused(size, message, people, monkeypatch):
    from flwr_datasets.partitioner import IidPartitioner

    class FirstRows(IidPartitioner):
        def load_partition(self, partition_id):
            return self.dataset.select(range(size + partition_id))

    with pytest.raises(InputError, match=message):
        load(people(), plugged(lambda clients: FirstRows(clients), monkeypatch))
