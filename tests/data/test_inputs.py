"""What becomes of a table's columns: their order, dates, stray text, IDs and bands."""

import json
import re
import shlex
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from fl_fair.core.errors import FlFairWarning, InputError
from fl_fair.data.description import describe
from fl_fair.data.encoding import Encoding
from fl_fair.data.new_rows import read_new_rows
from fl_fair.experiments.config import load_settings
from fl_fair.experiments.run import run
from tests.data.config import ROOT, agree, data, load, partition

CASES = ROOT / "tests" / "cases"
ROWS = 60
DATES = [date(2021, 11, 20) + timedelta(days=9 * n) for n in range(ROWS)]
DAYS = np.array([(day - date(1970, 1, 1)).days for day in DATES])


def frame(**columns):
    return pd.DataFrame({**columns, "sex": ["f", "m"] * 30, "y": [0, 0, 1, 1] * 15})


def written(form):
    return [day.strftime(form) for day in DATES]


@pytest.fixture
def sites(tmp_path):
    """The clients of these tables, with all rows in their order."""

    def write(*frames, dealer=None, suffix="csv", **options):
        paths = [str(tmp_path / f"{name}.{suffix}") for name in "ab"[: len(frames)]]
        # The second site gets the other labels, since a run refuses sites that share their rows.
        frames = frames[0], *(rows.assign(y=1 - rows.y) for rows in frames[1:])
        for path, rows in zip(paths, frames, strict=True):
            getattr(rows, f"to_{suffix.replace('xlsx', 'excel')}")(path, index=False)
        roles = {"label": "y", "sensitive": "sex", "use_sensitive": True}
        source = data("table", path=paths, **roles | options)
        dealer = dealer or (partition("iid", clients=1) if len(frames) == 1 else None)
        return load(source, dealer, evaluate_on="all")

    return write


@pytest.fixture
def predict(tmp_path):
    def read(encoding, rows):
        rows.to_csv(tmp_path / "new.csv", index=False)
        stored = Encoding.from_dict(json.loads(json.dumps(encoding.to_dict())))
        assert stored == encoding
        (new,) = read_new_rows(tmp_path / "new.csv", stored)
        return new

    return read


def dense(rows):
    return rows.features.dense(np.arange(len(rows)))


def standard(values):
    return (values - np.nanmean(values)) / np.nanstd(values)


def first_input(clients, site=0):
    return dense(agree(clients).apply(clients[site].train))[:, 0]


def test_inputs_keep_the_order_of_the_file_or_of_the_features(sites, predict):
    z, a = np.random.default_rng(0).normal(size=(2, ROWS))
    z[:6] = np.nan
    rows = frame(z=z, job=["cook"] * 20 + ["nurse"] * 40, a=a)
    job, sex = pd.get_dummies(rows.job), pd.get_dummies(rows.sex)
    gaps, z, a = np.isnan(z), np.nan_to_num(standard(z)), standard(a)
    for features, expected in (
        (None, [z, job, a, gaps, sex]),
        (["job", "a", "sex", "z"], [job, a, sex, z, gaps]),
    ):
        clients = sites(rows, rows.iloc[:, ::-1], features=features)
        encoding = agree(clients)
        assert agree(clients[::-1]) == encoding
        for got in (*(encoding.apply(c.train) for c in clients), predict(encoding, rows)):
            np.testing.assert_allclose(dense(got), np.column_stack(expected), atol=1e-6)


def test_built_in_data_has_numbers_first_and_sorted():
    names = [column.name for column in agree(load(data("adult"))).inputs]
    assert names[:3] + names[6:8] == [
        *("age", "capital-gain", "capital-loss"),
        *("education", "marital-status"),
    ]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d %b %Y"),
        *("%B %d, %Y", "%d%b%Y", "%d-%b-%Y", "%a, %d %B %Y", "%Y-%m-%dT02:00:00+02:00"),
        *("%m/%d/%Y 12:00 AM", "%d/%m/%Y 00:00", "%Y-%m-%d 00:00:00.000Z"),
    ],
)
def test_dates_become_days(sites, predict, form):
    clients = sites(frame(seen=written(form)))
    encoding = agree(clients)
    assert encoding.numeric[0].mean == pytest.approx(DAYS.mean(), abs=1e-6)
    np.testing.assert_allclose(first_input(clients), standard(DAYS), atol=1e-6)
    new = predict(encoding, frame(seen=DATES))
    np.testing.assert_allclose(dense(new)[:, 0], standard(DAYS), atol=1e-6)


@pytest.mark.parametrize(
    ("suffix", "values"),
    [
        ("xlsx", DATES),
        ("parquet", DATES),
        ("parquet", pd.to_datetime(DATES, utc=True).tz_convert("Asia/Tokyo")),
    ],
)
def test_native_dates(sites, suffix, values):
    encoding = agree(sites(frame(seen=values), suffix=suffix))
    assert encoding.numeric[0].mean == pytest.approx(DAYS.mean(), abs=1e-6)


def test_dates_and_stray_text_of_a_data_frame(monkeypatch):
    rows = frame(seen=pd.to_datetime(DATES), pay=["n/k", *np.linspace(0, 2, ROWS - 1)])
    monkeypatch.setattr("tests.data.config.plugin", lambda: rows, raising=False)
    own = data("table", _target_="tests.data.config:plugin", label="y", sensitive="sex")
    with pytest.warns(FlFairWarning, match="'pay'"):
        encoding = agree(load(own, evaluate_on="all"))
    assert [column.mean for column in encoding.numeric] == pytest.approx([DAYS.mean(), 1])


@pytest.mark.parametrize(
    ("form", "order"), [("%d/%m/%y", "day"), ("%d-%b-%y", "day"), ("%y-%m-%d", "year")]
)
@pytest.mark.filterwarnings("ignore:.*as in training")
def test_the_place_of_a_short_year_is_asked_for(sites, predict, form, order):
    rows = frame(seen=written(form))
    with pytest.raises(InputError, match=r"'seen'.*data\.date_order"):
        agree(sites(rows))
    encoding = agree(sites(rows, date_order=f"{order}-first"))
    assert encoding.numeric[0].mean == DAYS.mean()
    in_full = predict(encoding, frame(seen=DATES))
    assert np.array_equal(dense(predict(encoding, rows)), dense(in_full))


def test_a_century_that_matters_is_not_guessed(sites, predict):
    short = frame(born=["3/31/55", "3/31/75", "3/31/99"] * 20)
    with pytest.raises(InputError, match=r"'born'.*century"):
        agree(sites(short))
    encoding = agree(sites(frame(born=["1955-03-31", "1975-03-31"] * 30)))
    with pytest.raises(InputError, match=r"'born'.*century"):
        predict(encoding, short)


@pytest.mark.parametrize("values", [["May", "June"], ["1.2.10", "1.3.10"], ["2019-20", "2011-12"]])
def test_what_only_resembles_a_date_stays_a_category(sites, values):
    assert not agree(sites(frame(x=values * 30))).numeric


@pytest.mark.parametrize("dealer", ["auto", "iid"])
@pytest.mark.filterwarnings("ignore:This data has clients of its own")
def test_each_file_shows_its_own_order_of_day_and_month(sites, dealer):
    first, dealer = frame(seen=written("%d/%m/%Y")), partition(dealer)
    encoding = agree(sites(first, frame(seen=written("%m/%d/%Y")), dealer=dealer))
    assert (encoding.numeric[0].mean, encoding.numeric[0].dates) == (
        pytest.approx(DAYS.mean()),
        "plain",
    )
    for values, cause in (
        (["03/04/2024", "05/04/2024"], "data.date_order"),
        (["13/04/2024", "04/13/2024"], "in some rows"),
        ([45000, 45001], "numeric .* and (dates|text)"),
    ):
        with pytest.raises(InputError, match=f"'seen'.*{cause}"):
            agree(sites(first, frame(seen=values * 30), dealer=dealer))
    assert not agree(sites(frame(seen=["03/04/2024"] * ROWS), categorical="seen")).numeric


def test_new_dates_are_never_guessed_silently(sites, predict):
    new = pd.DataFrame({"seen": ["03/04/2022"], "sex": "f"})
    encoding = agree(sites(frame(seen=written("%m/%d/%Y"))))
    with pytest.warns(FlFairWarning, match="read month first, as in training"):
        got = dense(predict(encoding, new))
    assert np.array_equal(got, dense(predict(encoding, new.assign(seen="2022-03-04"))))
    with pytest.raises(InputError, match=r"'2022-02-30'.*'seen'.*row 2.*not a date"):
        predict(encoding, new.assign(seen="2022-02-30"))
    with pytest.raises(InputError, match="or the year first"):
        predict(agree(sites(frame(seen=DATES))), new)


def test_the_patients_are_told_apart_by_their_date(tmp_path):
    overrides = ["data=table", f"data.path={CASES / 'patients.csv'}", "data.label=late"]
    overrides += ["data.sensitive=sex", "data.exclude=[rare]", f"output_dir={tmp_path / 'run'}"]
    with pytest.warns(FlFairWarning, match=r"'id' is not used.* an ID.*data\.exclude"):
        result = run(load_settings(overrides), report=False)
    assert result.summary["accuracy"] > 0.95


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("row", np.random.default_rng(0).permutation(ROWS) + 500),
        ("case", np.arange(ROWS) ** 2),
        ("PatientID", np.repeat(np.arange(20) * 977, 3)),
        ("patient_id", [f"P{n // 5}" for n in range(ROWS)]),
        ("code", [f"P{n}" for n in range(ROWS)]),
    ],
)
def test_an_id_is_no_input(sites, name, values):
    with pytest.warns(FlFairWarning, match=rf"'{name}'.*looks like an ID.*data\.exclude"):
        encoding = agree(sites(frame(**{name: values})))
    assert [column.name for column in encoding.inputs] == ["sex"]


def test_real_inputs_are_not_called_ids(sites):
    paid = np.random.default_rng(0).choice(90_000, ROWS, replace=False)
    rows = frame(paid=paid, region_id=[1, 2, 3] * 20, week=np.arange(ROWS))
    assert agree(sites(rows, numeric="week")).notes == ()


def test_one_text_cell_is_named_at_its_site_only():
    path = CASES / "one-text-cell.csv"
    source = data("table", path=str(path), label="repaid", sensitive="sex")
    with pytest.warns(FlFairWarning, match="'income'.*'about 2400' in row 19 "):
        clients = load(source, evaluate_on="all")
    with pytest.warns(FlFairWarning, match="'income' hold text"):
        encoding = agree(clients)
    assert "about" not in json.dumps([*map(describe, clients), encoding.to_dict()])
    incomes = pd.to_numeric(pd.read_csv(path).income, errors="coerce")
    assert encoding.numeric[0].mean == pytest.approx(incomes.mean())


@pytest.mark.parametrize("dealer", ["auto", "iid"])
@pytest.mark.parametrize(("values", "mean"), [([1, 2, 3] * 20, 2), (DATES, DAYS.mean())])
def test_a_text_cell_in_one_of_several_files(sites, dealer, values, mean):
    slipped = frame(x=["unknown", *values[1:-1], "unknown"])
    with pytest.warns(FlFairWarning) as caught:
        encoding = agree(sites(frame(x=values), slipped, dealer=partition(dealer)))
    assert any(re.search(r"'unknown' in rows 2, 61 of .*b\.csv", str(w.message)) for w in caught)
    assert encoding.numeric[0].mean == pytest.approx(mean)


def test_text_that_is_common_is_a_category(sites):
    assert not agree(sites(frame(children=[1, 2, 3, "4+"] * 15))).numeric


def test_bands_make_the_groups_in_training_and_for_new_rows(sites, predict):
    ages = np.resize([25.9, 26, 59, 60, 18, 90], ROWS)
    clients = sites(frame(age=ages), sensitive=["age"], bands={"Age": [26, 60]})
    encoding = agree(clients)
    assert encoding.groups == ("<26", "26 to <60", "≥60")
    rows = encoding.apply(clients[0].train)
    assert rows.groups.tolist() == [0, 1, 1, 2, 0, 2] * 10
    new = predict(encoding, frame(age=ages))
    assert new.groups == [encoding.groups[group] for group in rows.groups]
    assert np.array_equal(dense(new), dense(rows))


def test_the_suggested_bands_work_on_built_in_data():
    with pytest.warns(FlFairWarning, match=r"'age'.*data\.bands") as caught:
        agree(load(data("adult", sensitive="age")))
    (override,) = shlex.split(str(caught[0].message).rpartition("such as ")[2].rstrip("."))
    for given, edges in ((override, 2), ("data.bands={age:[26]}", 1)):
        settings = load_settings(["data.sensitive=[sex,age]", given])
        assert len(agree(load(settings.data)).groups) == 2 * (edges + 1)


@pytest.mark.parametrize(
    ("bands", "message"),
    [
        ([26], "data.bands needs"),
        ({"y": [1]}, "'y', which is not in data.sensitive"),
        ({"sex": [2, 1]}, "data.bands.sex must rise"),
        ({"sex": [1]}, "row 2, column 'sex'"),
    ],
)
def test_bad_bands(sites, bands, message):
    with pytest.raises(InputError, match=message):
        sites(frame(), bands=bands)
