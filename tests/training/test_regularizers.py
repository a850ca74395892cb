import math

import pytest
import torch
from fairtorch import DemographicParityLoss

from fl_fair import InputError
from fl_fair.settings.component import Component
from fl_fair.training.batches import Batch
from fl_fair.training.regularizers import build_regularizer

BUILT_IN = ["statistical_parity", "equalized_odds", "fairtorch"]


def penalty(name, *, groups=2, classes=2, target=None, **options):
    component = Component("regularizer", name, target, {"beta": 1.0, **options})
    return build_regularizer(component, groups=groups, classes=classes).penalty


def batch(groups, labels):
    ones = torch.ones(len(groups))
    return Batch(ones[:, None], torch.as_tensor(groups), torch.as_tensor(labels), ones, ones)


def logits_of(scores):
    return torch.tensor([[math.log(p / (1 - p))] for p in scores], requires_grad=True)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        # Means: 0.2 and 0.6 by group, 0.5 overall.
        ("statistical_parity", 100 * (0.3**2 + 0.1**2)),
        ("fairtorch", 200 * 0.3**2),
        # Label 0 has 0.2 against 0.4, so 0.3 overall. Label 1 has one group only.
        ("equalized_odds", 100 * (0.1**2 + 0.1**2)),
    ],
)
def test_hand_computed_values(name, expected):
    value = penalty(name)(logits_of([0.2, 0.4, 0.6, 0.8]), batch([0, 1, 1, 1], [0, 0, 1, 1]))
    assert value.item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("groups", [2, 3])
@pytest.mark.parametrize("seed", range(10))
def test_fairtorch_value_and_gradient_equal_the_real_ones(groups, seed):
    generator = torch.Generator().manual_seed(seed)
    size = 8 + 7 * seed
    members = torch.cat(
        [torch.arange(groups), torch.randint(groups, (size - groups,), generator=generator)]
    )
    logits = (2 * torch.randn(size, 1, generator=generator)).requires_grad_()
    rows = batch(members, torch.zeros(size, dtype=torch.int64))
    real = DemographicParityLoss(sensitive_classes=list(range(groups)), alpha=100)
    expected = real(rows.inputs, logits[:, 0], members.float())
    value = penalty("fairtorch", groups=groups)(logits, rows)
    torch.testing.assert_close(value, expected, rtol=1e-4, atol=1e-6)
    torch.testing.assert_close(
        torch.autograd.grad(value, logits),
        torch.autograd.grad(expected, logits),
        rtol=1e-4,
        atol=1e-6,
    )


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("members", [[0, 0, 0], [1, 1, 1], [1]])
def test_a_batch_of_one_group_costs_nothing(name, members):
    logits = logits_of([0.2, 0.5, 0.9][: len(members)])
    value = penalty(name)(logits, batch(members, [1] * len(members)))
    assert value.item() == 0
    assert torch.autograd.grad(value, logits)[0].abs().max() == 0


def test_three_classes_add_their_distances():
    logits = torch.tensor([[0.6, 0.2, 0.2], [0.2, 0.2, 0.6]]).log()
    value = penalty("statistical_parity", classes=3)(logits, batch([0, 1], [0, 2]))
    assert value.item() == pytest.approx(100 * 4 * 0.2**2, rel=1e-5)


def test_the_real_fairtorch_plugs_in_and_survives_a_missing_group():
    plugged = penalty("mine", target="fairtorch.DemographicParityLoss", alpha=100)
    logits = logits_of([0.2, 0.4, 0.6, 0.8])
    assert plugged(logits, batch([0, 1, 1, 1], [0, 0, 1, 1])).item() == pytest.approx(18, rel=1e-5)
    assert plugged(logits, batch([1, 1, 1, 1], [0, 0, 1, 1])).item() == 0


def always_nan():
    return lambda x, logits, z, y: logits.sum() * math.nan


def test_a_plug_in_that_is_nan_on_a_full_batch_is_not_hidden():
    plugged = penalty("mine", target="tests.training.test_regularizers.always_nan")
    assert plugged(logits_of([0.5] * 4), batch([0, 0, 1, 1], [0, 1, 0, 1])).isnan()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beta": -1}, "regularizer.beta must be"),
        ({"target": "no_such_package.Loss"}, "cannot be imported"),
        ({"target": "fairtorch.DemographicParityLoss", "alfa": 1}, "Did you mean 'alpha'"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(InputError, match=message):
        penalty("fairtorch", **options)
