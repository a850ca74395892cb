"""Who takes part in a round, and how long the server waits for them."""

from dataclasses import dataclass

from fl_fair.settings.checks import check_number, check_whole


@dataclass(frozen=True, kw_only=True)
class Participation:
    """The config's `federation` section."""

    fraction: float
    min_clients: int
    nodes: int | None
    node_timeout: float
    round_timeout: float

    def __post_init__(self) -> None:
        check_number("federation.fraction", self.fraction, most=1, above=True)
        check_whole("federation.min_clients", self.min_clients, least=1)
        if self.nodes is not None:
            check_whole("federation.nodes", self.nodes, least=self.min_clients)
        check_number("federation.node_timeout", self.node_timeout, above=True)
        check_number("federation.round_timeout", self.round_timeout, above=True)
