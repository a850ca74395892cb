"""The one place where fl-fair's server adds up its clients' weights."""

from collections.abc import Mapping

from fl_fair.core.names import Name
from fl_fair.core.packing import Arrays


def weighted_mean(trained: Mapping[Name, Arrays], weights: Mapping[Name, float]) -> Arrays:
    """The clients' models, averaged in their given order, so that every runtime rounds alike."""
    total = sum(weights.values())
    mean: Arrays = {}
    for client, model in trained.items():
        share = weights[client] / total
        for name, array in model.items():
            if name in mean:
                mean[name] += array * share
            else:
                mean[name] = array * share
    return mean
