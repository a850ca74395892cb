"""The first screen's sentences, on tables that are small enough to check by hand."""

import numpy as np
import pytest

from fl_fair import Counts, audit
from fl_fair.core.notions import NOTIONS
from fl_fair.report.words.picture import picture
from tests.analysis.examples import exact_counts, sparse_counts

LOOSE = {"global_budget": 1, "local_budget": 1, "unit": "bits"}
# By [label, prediction]. Of a, 200 in 1,000 get the last class, and of b, 600.
TWO = [[[[700, 20], [100, 180]]], [[[380, 60], [20, 540]]]]


def who(counts, **options):
    return " ".join(audit(counts, **LOOSE | options).diagnosis)


def selected(**groups):
    """One client without labels, from each group's selected rows and all its rows."""
    return Counts([[[[rows - some, some]]] for some, rows in groups.values()], groups=list(groups))


@pytest.mark.parametrize(
    ("classes", "positive", "phrases"),
    [
        (
            (0, 1),
            1,
            ["20.0% of group a are selected (200 of 1,000", "400 more", "turned down (100 of 280)"],
        ),
        (
            ("No", "Yes"),
            "No",
            ["60.0% of group b are flagged (600 of 1,000", "400 fewer", "flagged (60 of 440)"],
        ),
        (("deny", "grant"), "grant", ["a are predicted “grant” (200", "“deny” (100 of 280)"]),
        (("well", "ill"), "well", ["b are predicted “well” (400", "wrongly predicted “ill” (60"]),
    ],
)
def test_rates_are_named_for_the_classes_at_hand(classes, positive, phrases):
    text = who(Counts(TWO, groups=["a", "b"], classes=classes, pos_label=positive))
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_the_headline_rests_on_the_large_groups_and_a_small_one_is_not_hidden():
    counts = selected(tiny=(0, 25), many=(1500, 3000), most=(3200, 4000), lucky=(18, 18))
    for options in ({}, LOOSE):
        result = audit(counts, **options)
        assert "group many" in result.verdict and "tiny" not in result.verdict
        assert "against 80.0% of group most" in result.diagnosis[0]
        assert "tiny" in result.diagnosis[1] and "0 of 25" in result.diagnosis[1]


def test_a_concern_about_a_handful_alone_says_so_and_quotes_no_rate():
    result = audit(selected(tiny=(0, 18), one=(2400, 3000), two=(2430, 3000)), **LOOSE)
    assert result.outcome == "concern" and "%" not in result.verdict
    assert "group tiny" in result.verdict and "only 18 people" in result.verdict
    assert "0 of 18" in result.diagnosis[0]
    over = audit(result.counts)
    assert over.outcome == "over" and "group one" not in over.verdict + over.diagnosis[0]


def test_nobody_is_called_worse_off_by_chance():
    result = audit(selected(a=(40, 100), b=(47, 100)))
    assert result.diagnosis[0].startswith("No group is worse off")
    assert "would be selected" not in str(result) and "more people" in result.diagnosis[-1]


def test_a_difference_that_cancels_is_found_at_its_client():
    low, high = [[800, 200]], [[400, 600]]
    result = audit(Counts([[low, high], [high, low]], groups=["f", "m"], clients=["n", "s"]))
    assert "group f" in result.verdict and "site n" in result.verdict and result.opposite_gaps
    assert "opposite groups" in " ".join(result.diagnosis)
    places = picture(result).places
    assert {key: [s.rate for s in bars] for key, bars in places.items()} == {
        None: [0.4, 0.4],
        "n": [0.2, 0.6],
        "s": [0.6, 0.2],
    }


def test_the_cost_is_given_in_people():
    # Every decision is right, and equal rates overrule 200 of each 1,000 in one group.
    counts = Counts([[[[80_000, 0], [0, 20_000]]], [[[60_000, 0], [0, 40_000]]]])
    over = " ".join(audit(counts, global_budget=0, local_budget=0).diagnosis)
    assert "lottery" in over
    for text in (over, " ".join(audit(counts, **LOOSE).diagnosis)):
        assert all(figure in text for figure in ("20,000", "200,000", "10.0 points"))


def test_a_limit_on_the_cost_is_rounded_so_that_it_stays_true():
    # At the same volume, equal rates at the first client overrule 1,500 right decisions in each
    # group. That leaves 97.27% of the 110,000 right.
    counts = exact_counts(np.array([[10_000, 45_000]] * 2), [[0.2, 0.4], [0.5, 0.4]])
    text = " ".join(audit(counts, global_budget=None, local_budget=0).diagnosis)
    assert "3,000 of 110,000 decisions" in text and "to no less than 97.2%" in text


@pytest.mark.parametrize("notion", NOTIONS)
def test_the_opening_never_speaks_of_bits_whatever_the_table(notion):
    tables = [sparse_counts(seed) for seed in range(4)]
    tables += [Counts(np.array(TWO) / 7), Counts(np.array(TWO) / 7, row_counts=TWO)]
    for counts in tables:
        result = audit(counts, notion=notion, **LOOSE)
        text = str(result)
        words = text[: text.index("What it is judged by")]
        assert "bits" not in words.split() and not {"nan%", "None"} & set(text.split())


def test_the_opening_says_which_groups_and_rates_it_compares():
    text = who(selected(most=(1600, 4000), many=(1950, 3000), best=(320, 400)))
    assert "65.0% of group many" in text and "than group best" in text
    assert all(figure in text for figure in ("0.50", "40.0%", "80.0%"))
    # The selection rates have a ratio of 0.94, and the refusals one of two thirds.
    text = who(selected(one=(8500, 10_000), two=(9000, 10_000)))
    assert "15.0% of group one" in text and "four fifths" in text


@pytest.mark.parametrize("sides", [("global", "local"), ("global",), ("local",)])
@pytest.mark.parametrize(("unit", "limit"), [("ratio", 0.8), ("gap", 0.2)])
def test_the_headline_names_a_group_that_breaks_the_budget(unit, limit, sides):
    # Rates of 90%, 78% and 65%. The large group's gap is the most certain, but within the budget.
    counts = selected(best=(9000, 10_000), large=(11_700, 15_000), small=(650, 1000))
    limits = {f"{side}_budget": limit if side in sides else None for side in ("global", "local")}
    result = audit(counts, unit=unit, **limits)
    assert result.outcome == "over" and "group small is worse off" in result.verdict
    assert "large" in result.diagnosis[1]
