"""The base of the strategies that steer training by counts."""

from abc import abstractmethod
from collections.abc import Iterable

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from fl_fair.core.counts import Counts
from fl_fair.federation import messages
from fl_fair.federation.tables import combine


class SteeredFedAvg(FedAvg):
    """FedAvg that is shown each new global model's counts on the clients' training rows.

    They come with the evaluation, so they cost no further message, and steer the next round.
    """

    def __init__(self) -> None:
        super().__init__(min_train_nodes=1, min_evaluate_nodes=1, min_available_nodes=1)

    @abstractmethod
    def observe(self, counts: Counts) -> None: ...

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages.ask_for_training_counts(config)
        return super().configure_evaluate(server_round, arrays, config, grid)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        replies = list(replies)
        self.observe(combine([messages.read_training_table(reply) for reply in replies]))
        return super().aggregate_evaluate(server_round, replies)
