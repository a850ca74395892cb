"""Aggregation strategies: one module each, whose `build` is a Flower strategy."""

from flwr.serverapp.strategy import Strategy

from fl_fair.errors import InputError
from fl_fair.settings.budget import Notion
from fl_fair.settings.component import Component


def build_strategy(strategy: Component, *, notion: Notion) -> Strategy:
    # The server picks a round's clients. By default Flower would wait for a second one for ever.
    built = strategy.build(
        __name__, notion=notion, min_train_nodes=1, min_evaluate_nodes=1, min_available_nodes=1
    )
    if not isinstance(built, Strategy):
        raise InputError(
            f"strategy._target_ must give a flwr.serverapp.strategy.Strategy; got {type(built)}."
        )
    return built
