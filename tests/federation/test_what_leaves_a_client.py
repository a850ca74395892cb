import copy
import json

import numpy as np
import pytest
from flwr.app import ArrayRecord

from fl_fair.federation import messages
from fl_fair.settings.run import Settings
from tests.small_runs import edit_json, intercept, small_run

RULE = ["postprocess=budget", "postprocess.bins=32"]


def entries(value):
    """How many numbers and words a value holds, also inside JSON text."""
    if isinstance(value, str):
        assert len(value) < 100 or value[0] == "{"
        return entries(json.loads(value)) if value.startswith("{") else 1
    if isinstance(value, dict | list):
        return sum(map(entries, value.values() if isinstance(value, dict) else value))
    assert value is None or isinstance(value, int | float)
    return 1


def census(reply):
    return {
        name: sum(array.numpy().size for array in record.values())
        if isinstance(record, ArrayRecord)
        else entries(dict(record))
        for name, record in reply.content.items()
    }


def take_histograms(replies):
    """Move them out of the introductions."""
    histograms = []
    for reply in replies:
        if reply.metadata.message_type == messages.DESCRIBE:
            record = reply.content["fl-fair.sender"]
            description = json.loads(record["json"])["description"]
            columns = description["columns"].values()
            histograms += [column.pop("histogram") for column in columns if "histogram" in column]
            edit_json(record, description=description)
    return histograms


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["runtime.vectorize=false", "strategy=fairgrad", "reweighing=global", *RULE],
    ],
)
def test_no_message_grows_with_the_rows_but_by_filling_a_grid(overrides, tmp_path, monkeypatch):
    sent = []
    intercept(monkeypatch, lambda reply, *_: sent.append(copy.deepcopy(reply)) or reply)
    # From so many rows on, each column has its most bins, and so the model has its full width.
    small_run(tmp_path / "few", "model=logistic", "data.rows=30000", *overrides)
    few, sent[:] = list(sent), []
    small_run(tmp_path / "many", "model=logistic", "data.rows=60000", *overrides)

    # A histogram names each value of three significant digits at most once.
    histograms = take_histograms([*few, *sent])
    assert histograms
    for histogram in histograms:
        values = [value for value, _ in histogram]
        assert values == sorted({float(f"{value:.3g}") for value in values})

    assert {"query.describe", "train", "evaluate"} <= {r.metadata.message_type for r in sent}
    assert [census(reply) for reply in few] == [census(reply) for reply in sent]
    # The smallest split of a client has 1,000 rows. Only a simulated client sends its fine ranks.
    coarse = [reply for reply in few if reply.metadata.message_type != messages.RANKS]
    assert max(size for reply in coarse for size in census(reply).values()) < 300


def test_by_default_only_masked_weights_and_counts_follow_the_introduction(tmp_path, monkeypatch):
    sent = []
    intercept(monkeypatch, lambda reply, *_: sent.append(copy.deepcopy(reply)) or reply)
    monkeypatch.setattr(Settings, "simulated", False)  # as between real sites
    run = small_run(tmp_path, "rounds=1")
    assert not any(fix["from_scores"] for fix in run.summary["fixes"])
    assert [(reply.metadata.message_type, sorted(reply.content)) for reply in sent[::3]] == [
        ("query.describe", ["fl-fair.sender", "fl-fair.sum"]),
        ("train", ["fl-fair.sender", "fl-fair.sum", "metrics"]),
        ("query.mask", ["fl-fair.masked", "fl-fair.sum"]),
        ("query.open", ["fl-fair.sum"]),
        ("evaluate", ["fl-fair.counts", "fl-fair.sender", "fl-fair.validation-loss", "metrics"]),
    ]
    assert {key for reply in sent for key in reply.content.get("metrics", {})} == {"num-examples"}
    assert np.array_equal(run.counts[0].array.sum(axis=(0, 2, 3)), [60, 60, 60])
