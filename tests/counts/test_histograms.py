import warnings

import numpy as np
import pandas as pd
import pytest

from fl_fair.counts.files import binning, first_reading
from fl_fair.counts.files import histograms as scores
from fl_fair.counts.files.binning import score_counts
from fl_fair.counts.files.counts_file import write_counts_file
from fl_fair.counts.files.inputs import read_inputs
from fl_fair.counts.files.meanings import Meanings
from fl_fair.counts.files.pooling import one_site, pool
from fl_fair.tables.formats import delimited
from fl_fair.tables.source import ReadOptions

ROWS = 6000
SCALES = {
    "chances": (lambda z: 1 / (1 + np.exp(-z)), 0.5),
    "rare": (lambda z: 1 / (1 + np.exp(8 - z)), 0.002),
    "logits": (lambda z: z, 0.0),
    "far from zero": (lambda z: 1e9 + z, 1e9 + 0.5),
    "deciles": (lambda z: np.clip(np.round(2 * z + 5), 1, 10), 5.0),
    "all high": (lambda z: z, -100.0),
}


def people(scale):
    rng = np.random.default_rng(0)
    z = rng.normal(size=ROWS)
    return pd.DataFrame(
        {
            "sex": rng.choice(["F", "f ", "M"], ROWS),
            "age": rng.integers(18, 80, ROWS),
            "site": rng.choice(["b", "a"], ROWS),
            "y": np.where(z + rng.normal(size=ROWS) > 0, "yes", rng.choice(["0", "no"], ROWS)),
            "p": scale(z),
        }
    )


def read(paths, threshold, **changes):
    given = {"sensitive": ("sex", "age"), "label": "y", "score": "p", "threshold": threshold}
    with warnings.catch_warnings(action="ignore"):
        inputs = read_inputs(
            paths, Meanings(**given | changes), bands={"age": [40]}, bin_scores=True
        )
        return inputs, pool(inputs, positive=changes.get("positive"))


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("name", SCALES)
def test_the_bins_hold_the_rows_and_the_decisions(name, turned, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 60_000)
    monkeypatch.setattr(scores, "_NARROW_BINS", 1024)
    scale, threshold = SCALES[name]
    frame = people(scale).sort_values("p")
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    direction = {"positive": "0", "score_for": "1"} if turned else {}
    inputs, counts = read([path], threshold, client="site", **direction)
    table = score_counts(inputs, counts)

    assert (table.groups, table.clients, table.classes, table.pos_label) == (
        counts.groups,
        counts.clients,
        counts.classes,
        counts.pos_label,
    )
    assert table.signals == 10 if name == "deciles" else 32 <= table.signals <= 128
    expected = np.zeros_like(table.array)
    group = 2 * (frame["sex"] == "M") + (frame["age"] >= 40)
    places = group, frame["site"] == "b", frame["y"] == "yes", table.bins.codes(frame["p"])
    np.add.at(expected, tuple(np.asarray(place, dtype=int) for place in places), 1)
    assert (table.array == expected).all()
    accepted = counts.array[..., counts.positive]
    assert any((table.array[..., at:].sum(-1) == accepted).all() for at in range(table.signals + 1))
    if name != "deciles":
        assert table.array.sum(axis=(0, 1, 2)).max() < ROWS / 12

    frame.sample(frac=1, random_state=0).to_csv(path, index=False)
    assert score_counts(*read([path], threshold, client="site", **direction)).bins == table.bins


def test_files_are_clients_and_some_inputs_give_no_bins(tmp_path, monkeypatch):
    frame = people(lambda z: z)
    paths = [tmp_path / "b.csv", tmp_path / "a.csv"]
    frame[:1000].to_csv(paths[0])
    frame[1000:].to_csv(paths[1])
    assert score_counts(*read(paths, 0.0)).array.sum(axis=(0, 2, 3)).tolist() == [5000, 1000]

    assert score_counts(*read(paths, 0.0, weight="age")).rows == ROWS
    assert score_counts(*read(paths, 0.0, label=None)).rows == ROWS
    write_counts_file(counted := tmp_path / "b.json", *one_site(read(paths[:1], 0.0)[0]))
    assert score_counts(*read([counted, paths[1]], 0.0)) is None
    monkeypatch.setattr(binning, "MAX_SCORE_CELLS", 4 * 2 * 31)
    assert score_counts(*read(paths, 0.0)) is None


@pytest.mark.parametrize("changes", [{"threshold": None}, {"threshold": 0.5, "weight": "age"}])
def test_a_first_reading_chooses_the_same_bins_for_a_sorted_file(changes, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 10_000)
    monkeypatch.setattr(first_reading, "_NARROW_BINS", 512)
    frame, path = people(lambda z: z), tmp_path / "rows.csv"
    columns = Meanings(sensitive=("sex",), score="p", **changes)
    found = []
    for rows in (frame, frame.sort_values("p")):
        rows.to_csv(path, index=False)
        found.append(first_reading.with_chosen_bins([path], columns, ReadOptions()).score_bins())
    assert found[0] == found[1]
    assert np.bincount(found[1].codes(frame["p"])).max() < ROWS / 12
