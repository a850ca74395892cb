import warnings
from pathlib import Path

import numpy as np
import pytest

from fl_fair import Counts, FlFairWarning, InputError
from fl_fair.counts.files import reading
from fl_fair.counts.files.counts_file import write_counts_file
from fl_fair.counts.files.inputs import read_inputs
from fl_fair.counts.files.meanings import Meanings
from fl_fair.counts.files.pooling import one_site, pool
from fl_fair.tables.formats import delimited
from tests.cli.predictions import predictions

SCORE = {"prediction": None, "score": "p", "threshold": 0.5}
BINARY = "F,0,0 F,1,1 M,1,1 M,0,1"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def columns(**changes):
    return Meanings(**{"sensitive": ("sex",), "label": "y", "prediction": "p"} | changes)


def rows(name, content, header="sex,y,p"):
    (path := Path(name)).parent.mkdir(exist_ok=True)
    path.write_text("\n".join([header, *content.split()]))
    return path


def counted(path, **changes):
    output = path.with_suffix(".json")
    write_counts_file(output, *one_site(read_inputs([path], columns(**changes))))
    return output


def pooled(*paths, positive=None, mixed_thresholds=False, **changes):
    meaning = columns(positive=positive, **changes)
    return pool(read_inputs(paths, meaning, mixed_thresholds=mixed_thresholds), positive=positive)


def test_a_file_in_many_chunks_gives_the_counts_of_its_rows(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2000)
    monkeypatch.setattr(reading, "_LINES_BEFORE_MERGING", 10)
    frame = predictions().sort_values("site", ascending=False)
    frame.to_csv(path := Path("rows.csv"))
    expected = Counts.from_predictions(
        frame.y.astype(str),
        frame.p.astype(str),
        sensitive_features=frame[["sex", "age"]],
        clients=frame.site,
        sample_weight=frame.w,
    )
    meaning = {"sensitive": ("sex", "age"), "client": "site", "weight": "w"}
    assert pooled(path, **meaning) == expected
    assert pooled(path, **meaning, **SCORE | {"score": "score"}) == expected


@pytest.mark.parametrize("seed", range(12))
def test_tiny_sites_with_their_own_spellings_add_up_to_the_pooled_rows(seed):
    random = np.random.default_rng(seed)
    frame = predictions(24, seed).astype({"y": object, "p": object})
    frame["site"] = ["big"] * 17 + ["one"] + ["two"] * 2 + ["NA"] * 4
    rule = SCORE | {"score": "score"} if seed % 2 else {}
    rule |= {"weight": "w"} if seed % 3 else {"label": None}
    paths = []
    with warnings.catch_warnings(action="ignore", category=FlFairWarning):
        for site, part in frame.groupby("site"):
            words = [("0", "1"), ("no", "yes"), ("FALSE", "TRUE"), ("0.0", "1.0")][
                random.integers(4)
            ]
            frame.loc[part.index, ["y", "p"]] = part[["y", "p"]].map(words.__getitem__)
            frame.loc[part.index, "sex"] = part.sex.map(random.choice([str.upper, str.lower, str]))
            frame.loc[part.index].to_csv(path := Path(f"{site}.csv"))
            order = ("age", "sex") if paths and random.random() < 0.5 else ("sex", "age")
            paths.append(counted(path, sensitive=order, **rule))
        frame.to_csv(everyone := Path("all.csv"))
        expected = pooled(everyone, client="site", sensitive=("sex", "age"), **rule)
        assert pool(read_inputs(paths)) == expected
    assert (len(expected.classes), len(expected.groups), expected.rows) == (2, 4, 24)


def test_a_site_that_saw_one_group_and_one_class_of_unknown_opposite():
    north = counted(rows("north.csv", "F,denied,0.9 F,denied,0.1"), positive="approved", **SCORE)
    south = counted(rows("south.csv", "M,Approved,0.5 M,Approved,0.2"), **SCORE)
    counts = pool(read_inputs([north, south]))
    assert (counts.classes, counts.pos_label) == (("Approved", "denied"), "Approved")
    assert counts.array[0, 0].tolist() == [[0, 0], [1, 1]]
    assert counts.array[1, 1].tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize(("low", "high"), [("no", "yes"), ("FALSE", "TRUE"), ("-1", "1")])
def test_the_evident_class_is_positive_in_any_spelling(low, high):
    path = rows("a.csv", f"F,{high},{high} M,{low},{low}")
    assert (pooled(path).classes, pooled(path).pos_label) == ((low, high), high)
    assert pooled(path, positive="1.0").pos_label == high


def test_a_positive_class_that_is_not_evident_is_never_chosen_silently():
    path = rows("a.csv", "F,approved,approved M,waiting,waiting")
    with pytest.raises(InputError, match="favourable class"):
        pooled(path)
    many = rows("c.csv", "F,approved,approved M,waiting,waiting M,moved,moved")
    with pytest.warns(FlFairWarning, match="favourable class.*those of 'waiting'"):
        pooled(many)
    with pytest.raises(InputError, match="favourable class"):
        pool(read_inputs([many], columns()), needs_positive=True)
    with pytest.raises(InputError, match="favourable class"):
        pooled(rows("b.csv", "F,approved,0.9 M,waiting,0.1"), **SCORE)
    assert pooled(path, positive="APPROVED").pos_label == "approved"


def test_the_direction_of_a_score():
    path = rows("a.csv", "F,1,0.9 F,1,0.5 M,0,0.1 M,0,0.49")
    assert pooled(path, **SCORE).accuracy == 1
    with pytest.warns(FlFairWarning) as caught:
        assert pooled(path, positive="0", **SCORE).accuracy == 0
    assert ["--score-for" in str(warning.message) for warning in caught] == [True, True]
    risk = pooled(path, positive="0", score_for="1", **SCORE)
    assert (risk.accuracy, risk.pos_label) == (1, "0")
    assert pool(read_inputs([counted(path, **SCORE)]), positive="0") == risk


def test_one_predicted_class_without_labels_still_makes_two_classes():
    counts = pooled(rows("a.csv", "F,,no M,,no"), label=None)
    assert (counts.classes, counts.pos_label) == (("no", "yes"), "yes")
    assert counts.array.ravel().tolist() == [1, 0, 1, 0]


def test_files_with_one_stem_are_named_by_their_folders():
    paths = rows("x/p.csv", BINARY), rows("y/P.csv", "F,1,1"), rows("v1.2.tsv", "M,0,0")
    assert pooled(*paths).clients == ("v1.2", "x/p", "y/P")


@pytest.mark.parametrize(
    ("content", "changes", "message"),
    [
        ("F,1,1 f,0,0", {}, "only one group, 'F'"),
        ("F,good,1 M,bad,0", {}, "share no value"),
        ("F,0,1 M,1,2", {}, "name the classes differently"),
        ("F,1,1 M,0,0.73", {}, "scores such as '0.73'"),
        ("F,1,1e-05 M,0,0", {"label": None}, "scores such as"),
        ("F,1,1 M,0,7 F,0,35 M,1,80", {}, "seems to hold scores"),
        ("F,a,0.9 M,b,0.1 M,c,0.3", SCORE, "between two classes"),
        ("F,1,1 ,0,0 M,0,NA ,1,1", {}, r"'sex' \(rows 3, 5\) and in the column 'p' \(row 4\)"),
        ("F,1, M,0,", {"drop_missing": True}, "No row is complete"),
        ("F,1,1 M,-1,-1", {"weight": "y"}, "negative in row 3"),
        (" ".join(f"{row},1,1" for row in range(1001)), {}, "column 'sex'.*1,001 groups"),
        (BINARY, {"positive": "2"}, "--positive must be one of"),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.filterwarnings("ignore:Merged spellings")
def test_rows_that_cannot_be_audited(content, changes, message):
    with pytest.raises(InputError, match=message):
        pooled(rows("a.csv", content), **changes)


@pytest.mark.parametrize(
    ("north", "south", "message"),
    [
        ({"weight": "y"}, {}, "with weights, and south.json without weights"),
        ({}, {"sensitive": ("sex", "y")}, "north.json.*'sex'.*south.json.*'sex'.*'y'"),
        (SCORE, SCORE | {"threshold": 0.7}, "0.5, and south.json at the threshold 0.7"),
        ({"positive": "0"}, {"positive": "yes"}, "positive class is '0' in north.json, and 'yes'"),
        ({"client": "y"}, {"client": "y"}, "given twice.*'0'.*'1'"),
    ],
)
def test_sites_that_were_not_counted_alike_are_refused(north, south, message):
    first = counted(rows("north.csv", BINARY), **north)
    second = counted(rows("south.csv", f"{BINARY} F,0,0"), **south)
    with pytest.raises(InputError, match=message):
        pool(read_inputs([first, second]))


def test_different_thresholds_are_accepted_on_request():
    north = counted(rows("north.csv", "F,1,0.6 M,0,0.4"), **SCORE)
    south = counted(rows("south.csv", "F,0,0.6 M,1,0.8"), **SCORE | {"threshold": 0.7})
    assert pooled(north, south, mixed_thresholds=True).accuracy == 1


def test_the_same_site_twice():
    path = rows("a.csv", BINARY)
    for twin in (rows("copy.csv", BINARY), counted(path), rows("a.tsv", "F,1,1")):
        with pytest.raises(InputError, match="same site is given twice"):
            pooled(path, twin)
    shuffled = rows("b.csv", " ".join(reversed(BINARY.split())))
    with pytest.warns(FlFairWarning, match="one site given under two names"):
        pooled(path, shuffled)
    with pytest.raises(InputError, match=r"given twice.*the same counts"):
        pooled(path, shuffled, client="y")
    with pytest.warns(FlFairWarning, match="sites that are in several files: '1'"):
        assert pooled(path, rows("c.csv", "F,1,1"), client="y").rows == 5


def test_sites_with_other_codes():
    path = rows("a.csv", BINARY)
    with pytest.raises(InputError, match="Sites name the classes differently"):
        pooled(path, rows("b.csv", "F,good,good M,bad,bad"))
    with pytest.raises(InputError, match=r"classes differently.*--no-merge-spellings"):
        pooled(path, rows("b.csv", "F,1,1 M,2,2"), positive="1")
    with pytest.raises(InputError, match="'F' and 'Female' in the column 'sex' one group"):
        pooled(path, rows("b.csv", "Female,1,1 Male,0,0"))


@pytest.mark.parametrize(
    ("content", "changes", "message"),
    [
        ("1,1,1 yes,0,0", {}, "'1'.*'yes'.*separate groups"),
        ("F,1,80 M,0,12", SCORE, "every score is at least 0.5"),
        ("F,1,1 M,0,0 M,unknown,0", {"positive": "1"}, "No prediction is 'unknown'"),
        ("F,1,0 M,0,1", {}, "classes swapped"),
        ("F,1,1 M,0,0 M,0,9", {"positive": "1"}, "No label is '9'"),
    ],
)
def test_what_is_probably_a_mistake_gets_a_warning(content, changes, message):
    with pytest.warns(FlFairWarning, match=message):
        pooled(rows("a.csv", content), **changes)
