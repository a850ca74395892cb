"""The base class of a training method, and what its client half is given."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from fl_fair.core.counts import Counts
from fl_fair.core.names import Name


@dataclass(frozen=True, kw_only=True)
class Client:
    """A client in one round. `instruction` is what the server half's `instruct` gave for it."""

    name: Name
    instruction: Any


class Method:
    """A training method's server half and client half. The defaults together are FedAvg."""

    def observe(self, counts: Counts) -> None:
        """On the server, after each round: see the new model's counts on the training rows."""

    def instruct(self, client: Name) -> Any:
        """On the server: what to send to this client, which finds it in `client.instruction`."""
        return None

    def weigh(self, rows: Mapping[Name, float]) -> Mapping[Name, float]:
        """On the server: each client's weight in the average, given its number of training rows."""
        return rows

    def row_weights(self, client: Client) -> ArrayLike | None:
        """At a client: each row's factor in the loss, by `[group, label]`. `None` means 1."""
        return None

    def state_dict(self) -> dict[str, Any]:
        """What the server half must get back after a resume: by default, its attributes."""
        return dict(vars(self))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take back what `state_dict` gave."""
        vars(self).update(state)


def overrides(method: Method, *hooks: str) -> bool:
    """Whether the method has its own version of any of these hooks."""
    return any(getattr(type(method), hook) is not getattr(Method, hook) for hook in hooks)
