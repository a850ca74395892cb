import numpy as np
import pytest

from fl_fair import InputError
from fl_fair.analysis.limits import client_limits
from fl_fair.settings.budget import Budget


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
