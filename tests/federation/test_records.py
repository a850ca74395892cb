"""`counts_record` with score bins and with privacy noise, and the rule that the monitor fits."""

import json
import traceback
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from flwr.serverapp.strategy import FedAvg

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.counts.laplace import laplace_variance
from fl_fair.federation import FairnessMonitor, counts_record
from tests.federation.test_monitor import client_app, rows, start

pytestmark = pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")
LIMITS = np.linspace(-6, 6, 25)
PRIVATE = {"epsilon": 2.0, "groups": ["f", "m", "x"], "classes": [0, 1]}


def monitored(options, **monitor):
    """A run in which the client at each site gives `options(site)` to its record."""

    def record(site, labels, predictions, groups):
        given = {"scores": rows(site)[0], "bins": LIMITS} | options(site)
        return counts_record(labels, predictions, sensitive_features=groups, client=site, **given)

    strategy = FairnessMonitor(FedAvg(), **monitor)
    start(strategy, client_app(record))
    return strategy


def test_the_monitors_rule_keeps_the_models_share_of_favourable_decisions():
    strategy = monitored(lambda site: {})
    after = sum(
        strategy.rule.predict_proba(
            scores, sensitive_features=groups, clients=[site] * len(groups)
        )[:, 1].sum()
        for site, (scores, groups, _) in enumerate(map(rows, range(3)))
    )
    assert after == pytest.approx(strategy.rounds[-1].counts.array[..., 1].sum(), rel=0.01)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_monitor_stores_the_rule_that_fix_fits_on_the_pooled_rows(tmp_path, sign):
    strategy = monitored(
        lambda site: {"scores": sign * rows(site)[0], "score_for": int(sign > 0)},
        output_dir=tmp_path / "run",
        volume=0.5,
    )
    columns = ("score", "g", "y")
    frame = pd.concat(
        pd.DataFrame(dict(zip(columns, rows(site), strict=True))).assign(s=site)
        for site in range(3)
    )
    (frame := frame.assign(score=sign * frame["score"])).to_csv(tmp_path / "rows.csv", index=False)
    line = (
        f"fix {tmp_path}/rows.csv --sensitive g --label y --client s --score score --threshold 0 "
        f"--bins 24 --score-range -6 6 --score-for {int(sign > 0)} -o {tmp_path}/rule.json "
        "--volume 0.5"
    )
    assert main(line.split()) == 0
    stored = [ff.BudgetClassifier.load(tmp_path / p) for p in ("rule.json", "run/rule.json")]
    pooled, *own = (
        rule.predict_proba(frame["score"], sensitive_features=frame["g"], clients=frame["s"])
        for rule in (*stored, strategy.rule)
    )
    assert np.array_equal(own, [pooled, pooled])
    accuracy = pooled[np.arange(len(frame)), frame["y"]].mean()
    assert ff.load_run(tmp_path / "run").summary["rule"]["expected"]["accuracy"] == pytest.approx(
        accuracy
    )
    assert main(["report", str(tmp_path / "run")]) == 0


def test_bins_that_differ_are_refused_and_a_rule_that_cannot_be_had_loses_no_run():
    with pytest.raises(ff.InputError, match="differ in their score bins"):
        monitored(lambda site: {"bins": LIMITS + site / 10})
    with pytest.warns(ff.FlFairWarning, match="not every client sent scores"):
        assert monitored(lambda site: {"scores": None, "bins": None} if site else {}).rule is None
    with pytest.warns(ff.FlFairWarning, match="No rule was fitted.*rows"):
        strategy = monitored(lambda site: {}, confidence=0.95)
    assert strategy.rule is None and len(strategy.rounds) == 2
    with pytest.raises(ff.InputError, match="beyond the range of the bins, 0 to 1"):
        counts_record([0, 1], [0, 1], sensitive_features=["f", "m"], scores=[300, 850])


def test_the_monitor_keeps_each_clients_noise_and_adds_up_what_was_spent(tmp_path):
    with pytest.warns(ff.FlFairWarning, match="spent epsilon 8 "):
        strategy = monitored(
            lambda site: PRIVATE | {"epsilon": 2.0 * site} if site else {},
            output_dir=tmp_path / "r",
        )
    variance = strategy.rounds[-1].counts.noise.variance
    assert np.allclose(variance.transpose(0, 2, 3, 1), [0, *map(laplace_variance, (1, 2))])
    assert any("privacy noise" in note for note in strategy.rule.rule_.notes)
    assert main(["report", str(tmp_path / "r")]) == 0
    assert "spent epsilon 8" in (tmp_path / "r" / "report.html").read_text()


def test_a_private_record_counts_the_declared_rows_and_shows_nothing_of_the_others():
    features = pd.DataFrame({"sex": ["f", "m", "Secret", None, "m", "m"], "age": 1})
    labels, predictions = [1, 0, 1, 1, "Secret", 1], np.array([1, 1, 0, 0, 0, 0])
    with pytest.warns(ff.FlFairWarning) as told:
        record = counts_record(
            labels,
            predictions,
            sensitive_features=features,
            scores=[0.7, 0.2, 0.2, 0.2, 0.2, np.nan],
            bins=2,
            epsilon=1e6,  # so that the noise is zero
            groups=[("m", 1), ("f", 1), ("x", 1)],
            classes=[0, 1],
        )
    (text,) = record.values()
    said = " ".join(str(warning.message) for warning in told)
    assert "Secret" not in text + said and "left out" in said
    plain, nothing = json.loads(text), [[0, 0], [0, 0]]
    assert np.squeeze(plain["noisy_counts"]).tolist() == [
        [[0, 0], [0, 1]],
        [[0, 1], [0, 0]],
        nothing,
    ]
    assert np.squeeze(plain["scores"]["noisy_counts"]).tolist() == [
        [[0, 0], [0, 1]],
        [[1, 0], [0, 0]],
        nothing,
    ]
    assert plain["noise"]["discrete_laplace"] == [{"epsilon": 5e5, "draws": 1}]
    assert plain["left_out"] == 4


def test_a_client_without_rows_sends_noise_in_every_cell():
    options = PRIVATE | {"epsilon": 0.001}
    first, second = (
        json.loads(*counts_record([], [], sensitive_features=[], **options).values())[
            "noisy_counts"
        ]
        for _ in range(2)
    )
    assert np.shape(first) == (3, 1, 2, 2) and np.count_nonzero(np.subtract(first, second)) > 8


@pytest.mark.parametrize("column", ["y_true", "y_pred", "sensitive_features", "scores"])
@pytest.mark.parametrize(
    "cell", ["Secret", {"Secret"}, None, [1, 2, 3], np.zeros((2, 2)), 7, 10**400, Decimal(1), 1j]
)
def test_no_cell_fails_a_private_record_or_changes_how_another_row_is_read(column, cell):
    def cells(given):
        plain = json.loads(*counts_record(**given, **PRIVATE | {"epsilon": 1e6}).values())
        return np.array([*np.ravel(plain["noisy_counts"]), plain["left_out"]])

    usual = {"y_true": 1, "y_pred": 1, "sensitive_features": "f", "scores": [0.4, 0.6]}
    fewer = {key: [value] * 3 for key, value in usual.items()}
    more = {key: [cell if key == column else usual[key], *fewer[key]] for key in usual}
    assert cells(fewer)[[3, -1]].tolist() == [3, 0]
    assert np.abs(cells(more) - cells(fewer)).sum() == 1


@pytest.mark.parametrize("slip", [{"groups": ["f", "M"]}, {"scores": 100 * rows(1)[0]}])
def test_the_monitor_stops_where_a_private_record_lacks_many_rows(slip):
    with pytest.raises(ff.InputError, match=r"rows of the client 1 have a value that is missing"):
        monitored(lambda site: PRIVATE | {"epsilon": 20} | (slip if site == 1 else {}))


def test_no_error_of_a_private_record_quotes_a_row():
    given = {"y_true": ["Secret"], "y_pred": [0, 1], "sensitive_features": ["f", "m"]}
    with pytest.raises(ff.InputError, match="one value for each row") as caught:
        counts_record(**given, **PRIVATE)
    assert caught.value.__context__ is None
    assert "Secret" not in "".join(traceback.format_exception(caught.value))


def test_a_client_is_told_when_it_spends_again(recwarn):
    for told in (0, 1):
        counts_record([0, 1], [0, 1], sensitive_features=["f", "m"], client="twice", **PRIVATE)
        assert sum("as much again" in str(warning.message) for warning in recwarn) == told


def test_a_private_record_needs_its_names_declared():
    with pytest.raises(ff.InputError, match="declared"):
        counts_record([0, 1], [0, 1], sensitive_features=["f", "m"], epsilon=1)


@pytest.mark.parametrize("private", [{}, PRIVATE | {"strata": [False, True], "epsilon": 1e6}])
def test_the_monitor_compares_like_with_like(private, tmp_path):
    seen = {}

    def record(site, labels, predictions, groups):
        high = pd.Series(rows(site)[0] > 0.5, name="high")
        seen[site] = pd.DataFrame({"y": labels, "p": predictions, "sex": groups, "high": high})
        given = {"sensitive_features": groups, "control_features": high, "client": site}
        return counts_record(labels, predictions, **given, **private)

    strategy = FairnessMonitor(FedAvg(), output_dir=tmp_path / "r")
    start(strategy, client_app(record))
    frame = pd.concat(seen.values())
    rates = frame.groupby(["high", "sex"])["p"].mean().unstack().dropna(axis=1)
    expected = frame["high"].value_counts(normalize=True) @ rates
    summary = json.loads((tmp_path / "r" / "summary.json").read_text())
    found = summary["adjusted"]["rates"]
    assert {name: found[name] for name in expected.index} == pytest.approx(expected.to_dict())
    assert summary["fixes"] == [] and summary["derived_accuracy"] is None
    assert main(["report", str(tmp_path / "r"), "--suppress-below", "60"]) == 0
    assert "high" in (tmp_path / "r" / "report.html").read_text()
