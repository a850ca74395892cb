"""The monitor in somebody else's Flower app."""

import numpy as np
import pytest
from fairlearn.metrics import demographic_parity_difference
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import strategy as flower

import fl_fair as ff
from fl_fair.federation import FairnessMonitor, counts_record
from fl_fair.federation.flower_internals import server_identity
from fl_fair.federation.record import read_record
from fl_fair.federation.runtimes.inprocess import InProcessGrid


def rows(site):
    generator = np.random.default_rng(site)
    size = 100 * (site + 1)
    groups = generator.choice([["f", "m"], ["m"], ["m", "f", "x"]][site], size)
    inputs = generator.normal(size=size) + (groups == "m")
    return inputs, groups, (inputs + generator.normal(size=size) > 0.5).astype(int)


def client_app(
    record=lambda site, *columns: counts_record(
        *columns[:2], sensitive_features=columns[2], client=f"site {site}"
    ),
):
    app = ClientApp()

    def reply(message, context, **records):
        size = len(rows(context.node_config["partition-id"])[0])
        metrics = MetricRecord({"num-examples": size, "own": float(size)})
        return Message(RecordDict({"metrics": metrics, **records}), reply_to=message)

    @app.train()
    def train(message, context):
        mean = rows(context.node_config["partition-id"])[0].mean()
        (threshold,) = message.content["arrays"].to_numpy_ndarrays()
        return reply(message, context, arrays=ArrayRecord([(threshold + mean) / 2]))

    @app.evaluate()
    def evaluate(message, context):
        site = context.node_config["partition-id"]
        inputs, groups, labels = rows(site)
        predictions = (inputs > message.content["arrays"].to_numpy_ndarrays()[0]).astype(int)
        counts = record(site, labels, predictions, groups)
        return reply(message, context, **({} if counts is None else {"anything": counts}))

    return app


def start(strategy, app=None):
    with server_identity(1):
        grid = InProcessGrid(app or client_app(), 3)
        return strategy.start(grid=grid, initial_arrays=ArrayRecord([np.zeros(1)]), num_rounds=2)


STRATEGIES = {
    "FedAvg": flower.FedAvg,
    "FedProx": lambda: flower.FedProx(proximal_mu=0.1),
    "FedAdam": flower.FedAdam,
    "DP": lambda: flower.DifferentialPrivacyServerSideFixedClipping(flower.FedAvg(), 0.0, 0.1, 3),
}


@pytest.mark.parametrize("name", STRATEGIES)
def test_it_changes_no_training_and_its_figures_are_those_of_the_pooled_rows(name, tmp_path):
    monitor = FairnessMonitor(STRATEGIES[name](), output_dir=tmp_path / "run")
    result, plain = start(monitor), start(STRATEGIES[name]())
    (threshold,) = result.arrays.to_numpy_ndarrays()
    assert threshold == pytest.approx(plain.arrays.to_numpy_ndarrays()[0])

    inputs, groups, labels = map(np.concatenate, zip(*map(rows, range(3)), strict=True))
    predictions = (inputs > threshold).astype(int)
    sites = np.repeat(["site 0", "site 1", "site 2"], [100, 200, 300])
    pooled = ff.Counts.from_predictions(
        labels, predictions, sensitive_features=groups, clients=sites
    )
    metrics = result.evaluate_metrics_clientapp[2]
    assert monitor.rounds[-1].counts == pooled
    assert metrics["own"] == pytest.approx(plain.evaluate_metrics_clientapp[2]["own"])
    assert metrics["global_gap"] == pytest.approx(
        demographic_parity_difference(labels, predictions, sensitive_features=groups)
    )
    run = ff.load_run(tmp_path / "run")
    assert (run.status, run.counts[-1], run.summary["partial_rounds"]) == ("completed", pooled, [])


def test_unsampled_clients_make_a_round_partial():
    monitor = FairnessMonitor(flower.FedAvg(fraction_evaluate=0.67))
    start(monitor)
    first = monitor.rounds[0].to_dict()
    assert (first["partial"], first["coverage"], len(first["clients_missing"])) == (True, None, 1)


def test_clients_may_be_unnamed_and_hold_other_classes():
    def record(site, labels, predictions, groups):
        return counts_record(
            labels * (site + 1), predictions * (site + 1), sensitive_features=groups
        )

    monitor = FairnessMonitor(flower.FedAvg())
    start(monitor, client_app(record))
    counts = monitor.rounds[-1].counts
    assert (counts.clients, counts.classes) == (("node 2", "node 3", "node 4"), (0, 1, 2, 3))
    assert counts.array[:, :, 3].sum() == rows(2)[2].sum()


def coded_app(codes, **declared):
    """The last site writes its groups in other `codes`."""

    def record(site, labels, predictions, groups):
        groups = np.where(groups == "m", "m", "f")
        if site == 2:
            groups = [codes[group] for group in groups]
        return counts_record(labels, predictions, sensitive_features=groups, **declared)

    return client_app(record)


@pytest.mark.parametrize("codes", [{"f": 0, "m": 1}, {"f": "F", "m": "M"}, {"f": "w", "m": "m"}])
def test_groups_in_two_codes_stop_the_first_round_unless_they_are_declared(codes):
    monitor = FairnessMonitor(flower.FedAvg())
    with pytest.raises(ff.InputError, match=r"one group\? No client has both.*declare all groups"):
        start(monitor, coded_app(codes))
    assert not monitor.rounds

    monitor, groups = FairnessMonitor(flower.FedAvg()), {"f", "m", *codes.values()}
    start(monitor, coded_app(codes, groups=groups, classes=[0, 1]))
    counts = monitor.rounds[-1].counts
    assert (set(counts.groups), counts.rows, counts.noise) == (groups, 600, None)


def test_private_clients_that_declare_other_codes_are_refused():
    def record(site, labels, predictions, groups):
        names = ["f", "m"] if site else ["F", "M"]
        sex = np.where(groups == "m", *names)
        declared = {"groups": names, "classes": [0, 1], "client": f"coded {site}"}
        return counts_record(labels, predictions, sensitive_features=sex, epsilon=1, **declared)

    with pytest.raises(ff.InputError, match="No client has both"):
        start(FairnessMonitor(flower.FedAvg()), client_app(record))


def test_a_later_round_of_the_same_clients_is_not_judged_again():
    """Clients of two classes each, whose models end by predicting only their own."""
    asked = []

    def record(site, labels, _, groups):
        asked.append(site)
        own = labels + 2 * site
        predictions = np.arange(len(own)) % 6 if asked.count(site) == 1 else own
        return counts_record(own, predictions, sensitive_features=groups)

    monitor = FairnessMonitor(flower.FedAvg())
    start(monitor, client_app(record))
    assert monitor.rounds[-1].counts.accuracy == 1


def test_declared_names_give_the_exact_table_and_take_no_other_row():
    columns, sex = ([0, 1, 1, 0], [1, 1, 0, 0]), ["f", "Unknown", "f", "f"]
    with pytest.raises(ff.InputError, match="declare the groups and classes to compare them"):
        counts_record(*columns, sensitive_features=sex)
    record = counts_record(
        *columns, sensitive_features=sex, groups=["f", "Unknown"], classes=[0, 1]
    )
    counts = read_record(*record.values()).counts
    assert counts.groups == ("Unknown", "f")
    assert counts.array[:, 0].tolist() == [[[0, 0], [0, 1]], [[1, 1], [1, 0]]]
    with pytest.raises(ff.InputError, match=r"\(1 of 4\).* not declared"):
        counts_record(*columns, sensitive_features=sex, groups=["f", "m"], classes=[0, 1])


def test_a_forgotten_record_is_named():
    with pytest.raises(ff.RunError, match=r"0 records from counts_record\(\)"):
        start(FairnessMonitor(flower.FedAvg()), client_app(lambda *_: None))


def test_a_budget_for_a_client_that_never_answers_is_reported():
    with pytest.warns(ff.FlFairWarning, match="site 9"):
        start(FairnessMonitor(flower.FedAvg(), local_budget={"site 9": 0.01}))


@pytest.mark.parametrize(
    ("strategy", "options", "message"),
    [
        (flower.FedAvg, {}, "must be a flwr"),
        (flower.FedAvg(), {"global_budget": -1}, "global_budget"),
        (flower.FedAvg(), {"notion": "parity"}, "notion must be one of"),
        (flower.FedAvg(), {"budget": 1}, "no option 'budget'"),
    ],
)
def test_bad_arguments(strategy, options, message):
    with pytest.raises(ff.InputError, match=message):
        FairnessMonitor(strategy, **options)
