"""The protocol alone, with the test in the coordinator's place."""

from copy import copy, deepcopy
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import chisquare

from fl_fair.privacy import secure_sum
from fl_fair.privacy.coverage import Refusal
from fl_fair.privacy.secure_sum import LARGEST_SUM, Party, Trust, context_of, identity_of, total

CONTEXT = {"run": "a", "round": 1, "purpose": "train", "digest": "0"}


class Sum:
    """Sites that have pinned each other, after step 1. `odd` is the last one's other context."""

    def __init__(self, sites=3, *, min_sites=2, trusts=None, odd=None, length=50):
        if trusts is None:
            keys = [Trust().key for _ in range(sites)]
            peers = frozenset(identity_of(key.public_key()) for key in keys)
            trusts = [Trust(key=key, peers=peers, min_sites=min_sites) for key in keys]
        self.trusts, self.rows = trusts, np.arange(1, sites + 1) * 100
        self.values = np.random.default_rng(sites).normal(0, 10, (sites, length))
        contexts = [CONTEXT] * (sites - 1) + [CONTEXT | (odd or {})]
        begun = [
            Party.begin(context_of(**contexts[at]), trusts[at], f"site {at}", int(self.rows[at]))
            for at in range(sites)
        ]
        self.parties, self.roster = map(list, zip(*begun, strict=True))

    def mask(self, at, roster=None, attempt=1, mean=False):
        own = self.values[at], roster or self.roster, attempt, self.trusts[at]
        return self.parties[at].mask(*own, mean=mean)

    def mask_all(self, sites=None, attempt=1, mean=False):
        roster = self.roster[:sites]
        return [self.mask(at, roster, attempt, mean) for at in range(len(roster))]

    def seeds(self, masked, opener=0):
        return self.parties[opener].open([each.boxes[opener] for each in masked])

    def result(self, masked, opener=0):
        return total([each.words for each in masked], self.seeds(masked, opener))


def looks_random(words):
    return chisquare(np.bincount(words.view(np.uint8), minlength=256)).pvalue > 1e-9


@pytest.mark.parametrize("sites", [2, 3, 12])
def test_any_site_opens_the_sum_and_the_mean(sites):
    one = Sum(sites)
    masked = one.mask_all()
    for opener in range(sites):
        assert one.result(masked, opener) == pytest.approx(one.values.sum(0), abs=sites * 2**-33)
    mean = np.average(one.values, axis=0, weights=one.rows)
    assert one.result(one.mask_all(attempt=2, mean=True)) == pytest.approx(mean, abs=sites * 2**-33)


def test_whole_numbers_add_up_exactly_and_overflow_is_refused():
    one = Sum(4, length=3)
    one.values[:] = [LARGEST_SUM / 4 - 1, -(LARGEST_SUM / 4 - 1), 7]
    assert one.result(one.mask_all()).tolist() == [LARGEST_SUM - 4, 4 - LARGEST_SUM, 28]
    for value in (LARGEST_SUM / 4, -LARGEST_SUM / 4, np.nan, np.inf):
        one.values[0, 0] = value
        with pytest.raises(OverflowError):
            one.mask(0, attempt=2)


def test_even_with_the_seeds_no_part_of_the_sites_shows_anything():
    one = Sum(4, length=2000)
    masked = one.mask_all()
    seeds = one.seeds(masked)
    bare = [m.words - secure_sum._stream(s, 2001) for m, s in zip(masked, seeds, strict=True)]
    for size in (1, 2, 3):
        assert all(looks_random(sum(part)) for part in combinations(bare, size))
    assert not looks_random(sum(bare))


def test_a_vector_that_comes_late_does_not_open_the_attempt_that_was_given_up():
    one = Sum(3, length=2000)
    first, second = one.mask_all(), one.mask_all(sites=2, attempt=2)
    assert one.result(second) == pytest.approx(one.values[:2].sum(0), abs=1e-9)
    assert looks_random(sum(each.words for each in first))
    with pytest.raises(Refusal, match="every site"):
        one.seeds(first)
    with pytest.raises(Refusal, match="latest attempt"):
        one.seeds(first[:2])


def test_no_mask_is_used_twice(monkeypatch):
    keys, stream = [], secure_sum._stream
    monkeypatch.setattr(secure_sum, "_stream", lambda key, n: keys.append(key) or stream(key, n))
    one = Sum(3)
    restarted = Sum(3, trusts=one.trusts)  # with the very same context
    one.mask(0), one.mask(0, attempt=2), one.mask(0, one.roster[:2], 3), restarted.mask(0)
    assert len(set(keys)) == len(keys) == 3 + 3 + 2 + 3
    for attempt in (3, 1):
        with pytest.raises(Refusal, match="never uses a mask twice"):
            one.mask(0, attempt=attempt)


def test_sites_that_are_shown_other_rosters_give_no_sum():
    one = Sum(3)
    spare = copy(one)
    spare.parties = deepcopy(one.parties)
    masked = one.mask_all()
    masked[2] = spare.mask(2, [one.roster[1], one.roster[0], one.roster[2]])
    seeds = [one.parties[0].seed, one.parties[1].seed, spare.parties[2].seed]
    with pytest.raises(ValueError, match="do not cancel"):
        total([each.words for each in masked], seeds)


@pytest.mark.parametrize("odd", [{"digest": "1"}, {"round": 2}, {"run": "b"}, {"purpose": "x"}])
def test_nobody_masks_if_one_site_has_another_model_round_run_or_purpose(odd):
    one = Sum(3, odd=odd)
    for at in range(3):
        with pytest.raises(Refusal, match="does not fit this sum"):
            one.mask(at)


def test_a_roster_that_was_tampered_with_is_refused():
    one, strangers = Sum(3, min_sites=3), Sum(3)
    (own, peer, third), stranger = one.roster, strangers.roster[1]
    earlier = Sum(3, trusts=one.trusts).roster
    rosters = {
        "does not fit": [own, replace(peer, key=stranger.key), third],
        "does not fit this": [own, replace(peer, rows=1e-9), third],
        "not among its policy's peers": [own, stranger, third],
        "at least 3 sites": [own, peer],
        "twice": [own, peer, earlier[1]],
        "the key that this site offered": [earlier[0], peer, third],
        "without rows": [own, peer, Party.begin(context_of(**CONTEXT), one.trusts[2], "c", 0)[1]],
    }
    for cause, roster in rosters.items():
        with pytest.raises(Refusal, match=cause):
            one.mask(0, roster)


def test_a_site_never_sums_alone():
    one = Sum(2, min_sites=1)
    with pytest.raises(Refusal, match="at least 2"):
        one.mask(0, one.roster[:1])
