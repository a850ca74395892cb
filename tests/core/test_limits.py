import json
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest

from fl_fair import InputError, audit, bound
from fl_fair.core.budget import Budget, client_limits
from tests.analysis.examples import exact_counts


@pytest.mark.parametrize(
    ("options", "clients", "expected"),
    [
        ({"local_budget": 0.1, "worst_client": True}, "ab", [0.1, 0.1]),
        ({"local_budget": 0.1, "unit": "gap"}, "ab", [0.1, 0.1]),
        ({"worst_client": True}, "ab", [np.inf, np.inf]),
        ({"local_budget": {"c": 0, "a": None}}, "abc", [np.inf, np.inf, 0]),
        ({"local_budget": {"7": 0.1, np.int64(3): 0.2}}, (3, 7), [0.2, 0.1]),
        ({"local_budget": {7: 0.1}}, ("3", "7"), [np.inf, 0.1]),
        ({"local_budget": {"7": 0.1}}, (7, "7"), [np.inf, 0.1]),
        ({"local_budget": {"a / 2": 0.1, ("a", 1): 0.2}}, (("a", 1), ("a", 2)), [0.2, 0.1]),
    ],
)
def test_each_client_gets_its_limit(options, clients, expected):
    assert client_limits(Budget(**options), tuple(clients)).tolist() == expected


@pytest.mark.parametrize("limit", [None, 0.1])
def test_a_plain_budget_applies_to_the_mean(limit):
    assert client_limits(Budget(local_budget=limit), (0, 1)) is None


def test_an_unknown_client_is_an_error():
    with pytest.raises(InputError, match=r"'nroth'.*none of.*Did you mean 'north'"):
        client_limits(Budget(local_budget={"nroth": 0.1}), ("north", "south"))


def test_a_client_named_twice_is_an_error():
    with pytest.raises(InputError, match="twice"):
        client_limits(Budget(local_budget={1: 0.1, "1": 0.2}), (0, 1))


@pytest.mark.parametrize("function", [audit, bound])
def test_budgets_of_numpy_and_pandas_give_the_same_plain_result(function):
    counts = exact_counts(np.full((2, 2), 200), [[0.2], [0.5]], clients=["a", "b"])
    limits = {"a": 0.125}
    in_bits = partial(function, counts, unit="bits")
    result = in_bits(global_budget=0.25, local_budget=limits, group_blind=True)
    other = in_bits(
        global_budget=np.float32(0.25), local_budget=pd.Series(limits), group_blind=np.True_
    )
    limits["a"] = 1
    assert result == other == pickle.loads(pickle.dumps(other))
    assert result != function(counts)
    plain = json.loads(json.dumps(other.to_dict(), allow_nan=False))
    assert plain.get("budget", plain)["local_budget"] == {"a": 0.125}
