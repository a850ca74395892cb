import warnings
from collections import Counter

import numpy as np
import pytest

import fl_fair as ff
from fl_fair.data.clients import load_clients, load_site
from fl_fair.data.declared import describe_declared
from fl_fair.data.encoding import Encoding
from fl_fair.experiments.config import load_settings
from tests.data.config import real_data
from tests.deployment.federations import SCHEMA, TABLE, write_sites

PARTS = ("train", "validation", "test")


def site(path, lines, *overrides):
    path.write_text("\n".join(lines) + "\n")
    settings = load_settings([*TABLE, SCHEMA, *overrides])
    options = {"name": None, "seed": 0, "evaluate_on": "test", "private": True}
    return load_site(settings.data, path, settings.split, **options)


def seen(client):
    """All that training and counting get of the rows: each part's inputs, groups and labels."""
    encoding, found = Encoding.agree({"": describe_declared(client.train.dataset)}), Counter()
    for part in PARTS:
        rows = encoding.apply(getattr(client, part))
        inputs = map(bytes, rows.features.dense(np.arange(len(rows))))
        found.update((part, *row) for row in zip(inputs, rows.groups, rows.labels, strict=True))
    return found


@pytest.fixture
def lines(tmp_path):
    return (write_sites(tmp_path / "sites") / "site-a.csv").read_text().splitlines()


@pytest.mark.parametrize(
    ("row", "added"),
    [
        ("50.0,cook,F,1", 1),  # of which there are many already
        ("1e200,Zookeeper,m,yes", 1),
        ("secret,,F,0", 1),
        ("50.0,cook,Other,1", 0),
        ("50.0,cook,F,2", 0),
        ("50.0,cook,,", 0),
    ],
)
def test_one_more_row_adds_one_row_to_one_part_and_changes_nothing_else(
    row, added, lines, tmp_path
):
    lines += ["50.0,cook,F,1"] * 30
    before = site(tmp_path / "site.csv", lines)
    with warnings.catch_warnings(action="ignore", category=ff.FlFairWarning):
        after = site(tmp_path / "site.csv", [lines[0], row, *lines[1:]])
    assert describe_declared(after.train.dataset) == describe_declared(before.train.dataset)
    assert not seen(before) - seen(after)
    assert (seen(after) - seen(before)).total() == added


def test_equal_rows_are_spread_over_the_parts_and_absent_groups_are_still_named(lines, tmp_path):
    client = site(tmp_path / "site.csv", [lines[0], *["50.0,cook,F,1"] * 3000])
    shares = [len(getattr(client, part)) / 3000 for part in PARTS]
    assert shares == pytest.approx([0.7, 0.1, 0.2], abs=0.025)
    described = describe_declared(client.train.dataset)
    assert (described["groups"], described["classes"]) == (("F", "M"), ("0", "1"))


def test_the_site_is_told_of_what_does_not_fit(lines, tmp_path):
    with pytest.warns(ff.FlFairWarning, match="'job' has a value outside its schema in row 202"):
        site(tmp_path / "site.csv", [*lines, "50.0,baker,F,1"])


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ("{sex:[F,M],approved:[0,1],job:[cook]}", "lacks 'income'"),
        ("{sex:{mean:0,scale:1},approved:[0,1],job:[cook],income:[1]}", "'sex' needs a list"),
        ("{sex:[F,M,f],approved:[0,1],job:[cook],income:[1]}", "sex gives one value twice"),
    ],
)
def test_an_unfit_schema_is_refused(schema, cause, lines, tmp_path):
    with pytest.raises(ff.InputError, match=cause):
        site(tmp_path / "site.csv", lines, "~data.schema", f"+data.schema={schema}")


@pytest.mark.parametrize(
    ("overrides", "file"),
    [
        ("data=adult data.sensitive=[age,race] data.bands={age:[26,60]}", None),
        ("data=synthetic data.rows=500", None),
        ("data=heart", "heart"),
        ("data=acs_income data.states=AK", "acs/acsincome_2018_46states.csv.gz"),
        ("data=compas data.use_score=true", "compas"),
        ("data=compas data.other_races=keep", "compas"),
        ("data=compas data.other_races=drop", "compas"),
    ],
)
def test_a_built_in_schema_covers_every_row_with_its_own_group_and_label(overrides, file):
    path = [f"data.path={real_data(file)}"] if file else []
    settings = load_settings([*overrides.split(), *path])

    def cells(*, private):  # A value outside the schema would warn, which is an error here.
        options = {"seed": 0, "evaluate_on": "test", "private": private}
        clients = load_clients(settings.data, settings.partition, settings.split, **options)
        return Counter(
            (data.group_names[group], data.class_names[label])
            for data in {client.train.dataset for client in clients}
            for group, label in zip(data.groups, data.labels, strict=True)
        )

    assert cells(private=True) == cells(private=False)
