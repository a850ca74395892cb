"""Who belongs to the federation, and which of a round's replies are sound."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Generic, TypeVar

from flwr.app import ArrayRecord, Message

from fl_fair.core.errors import InputError, RunError, warn
from fl_fair.core.names import Name, listed, name_order
from fl_fair.federation import messages
from fl_fair.federation.array_records import check_finite, values_of
from fl_fair.federation.link import NODE_LOST, WHY_ABSENT, is_lost
from fl_fair.federation.messages import SiteRefusal
from fl_fair.runs.round import Attendance

# Every round sorts all clients several times.
_order = lru_cache(maxsize=2**16, typed=True)(name_order)


@dataclass
class Roster:
    names: dict[int, Name] = field(default_factory=dict)  # by node id
    # Each client's evaluation rows, as last heard. None for one that has never been heard.
    rows: dict[Name, int | None] = field(default_factory=dict)
    _former_names: dict[int, Name] = field(default_factory=dict)  # of nodes that were replaced

    def label(self, node: int) -> Name:
        if node in self.names:
            return self.names[node]
        return self._former_names.get(node, f"node {node}")

    def enrolled(self) -> list[Name]:
        return sorted((name for name in self.rows if self.rows[name] is not None), key=_order)

    def away(self, connected: Iterable[int]) -> list[Name]:
        """The enrolled clients that have none of these nodes."""
        present = set(map(self.label, connected))
        absent = (name for name in self.rows.keys() - present if self.rows[name] is not None)
        return sorted(absent, key=_order)

    def in_order(self, nodes: Iterable[int]) -> list[int]:
        """Node ids are random, so only an order by name gives the same sums on every run."""
        return sorted(nodes, key=lambda node: _order(self.label(node)))

    def enrol(self, node: int, name: Name, rows: int) -> None:
        if self.names.get(node) != name:
            if name in self.rows:  # back under a new node id
                self._former_names |= {at: name for at in self.names if self.names[at] == name}
                self.names = {at: known for at, known in self.names.items() if known != name}
            self.names[node] = name
        self.rows[name] = rows

    def conflicts(self, claims: Mapping[int, Name]) -> dict[int, str]:
        """The nodes whose name cannot be accepted, each with the reason."""
        claimants = Counter(claims.values())
        problems = {}
        for node, name in claims.items():
            if self.names.get(node, name) != name:
                problems[node] = f"it now calls itself {name!r}"
            elif claimants[name] > 1 and node not in self.names:
                problems[node] = f"another node has the same name, {name!r}"
        return problems

    def attendance(
        self, *, asked: Iterable[int], answered: Iterable[int], untrained: Iterable[int]
    ) -> Attendance:
        present = {self.names[node] for node in answered}
        everyone = {self.label(node): None for node in asked} | self.rows
        missing = sorted(everyone.keys() - present, key=_order)
        sizes = [size for size in everyone.values() if size is not None]
        covered = sum(self.rows[name] or 0 for name in present)
        return Attendance(
            missing=tuple(missing),
            missing_in_training=tuple(map(self.label, self.in_order(untrained))),
            coverage=covered / sum(sizes) if len(sizes) == len(everyone) else None,
        )


T = TypeVar("T")
WeightShapes = Mapping[str, tuple[int, ...]]

_REASONS_SHOWN = 3


class Screening(Generic[T]):
    """Reads each reply with `read`, which raises on a malformed one.

    Flower drops failed replies quietly, and says nothing of those that never came.
    """

    def __init__(
        self,
        asked: Iterable[int],
        replies: Iterable[Message],
        read: Callable[[Message], T],
        roster: Roster,
    ) -> None:
        self.accepted: dict[int, T] = {}
        self.replies = {reply.metadata.src_node_id: reply for reply in replies}
        self.problems: dict[int, str] = {}
        self.bad_input: dict[int, str] = {}
        self._refusals: list[SiteRefusal] = []
        self._roster = roster
        # Outside a `Link`, the SuperLink answers for a lost node without saying which it is.
        asked = list(asked)
        some_lost = any(is_lost(self.replies[node]) for node in self.replies.keys() - set(asked))
        for node in asked:
            reply = self.replies.get(node)
            if reply is None:
                self.problems[node] = "no answer in time"
                if some_lost:
                    self.problems[node] += f", or {NODE_LOST}"
            elif reply.has_error():
                error = messages.read_error(reply)
                self.problems[node] = str(error)
                if isinstance(error, InputError):
                    self.bad_input[node] = str(error)
                if isinstance(error, SiteRefusal):
                    self._refusals.append(error)
            else:
                try:
                    self.accepted[node] = read(reply)
                except (ValueError, TypeError, LookupError, EOFError) as flaw:
                    cause = flaw if type(flaw) is ValueError else repr(flaw)
                    self.problems[node] = f"unusable reply: {cause}"

    def reject(self, problems: Mapping[int, str]) -> None:
        for node, problem in problems.items():
            del self.accepted[node]
            self.problems[node] = problem

    def stop_if_refused(self) -> None:
        """A site whose policy forbids this run would miss every round, so the run ends."""
        sites = defaultdict(list)
        for refusal in sorted(self._refusals, key=str):
            sites[refusal.reason].append(refusal.site)
        if sites:
            raise InputError(
                " ".join(
                    " ".join([*(f"The site {site} refuses." for site in names), reason])
                    for reason, names in sites.items()
                )
            )

    def conclude(self, stage: str, *, minimum: int) -> None:
        """Warn of the clients that are left out, or fail if too few remain."""
        if minimum:
            self.stop_if_refused()
        if len(self.accepted) < minimum:
            all_input = self.problems and self.problems.keys() == self.bad_input.keys()
            causes = self.explain(self.problems) or f"The others are not connected. {WHY_ABSENT}."
            raise (InputError if all_input and not self.accepted else RunError)(
                f"{stage}: {len(self.accepted)} clients gave a usable answer, and at least "
                f"{minimum} must. {causes}"
            )
        if self.problems:
            warn(f"{stage} goes on without {self.explain(self.problems)}")

    def by_name(self) -> dict[Name, T]:
        """What the sound replies hold, in the order of their clients' names."""
        nodes = self._roster.in_order(self.accepted)
        return {self._roster.label(node): self.accepted[node] for node in nodes}

    def sound_replies(self) -> list[Message]:
        return [self.replies[node] for node in self._roster.in_order(self.accepted)]

    def error_replies(self) -> list[Message]:
        return [reply for reply in self.replies.values() if reply.has_error()]

    def explain(self, problems: Mapping[int, str]) -> str:
        by_reason = defaultdict(list)
        for node in self._roster.in_order(problems):
            by_reason[problems[node].rstrip(".")].append(self._roster.label(node))
        sentences = [
            f"{listed(names, quoted=False)}: {reason}." for reason, names in by_reason.items()
        ]
        others = len(sentences) - _REASONS_SHOWN
        if others > 0:
            sentences[_REASONS_SHOWN:] = [f"And {others} more causes."]
        return " ".join(sentences)


def check_shapes(found: WeightShapes, shapes: WeightShapes) -> None:
    if found == shapes:
        return
    if found.keys() != shapes.keys():
        raise ValueError("its weights have other names than the model's")
    name = next(name for name in found if found[name] != shapes[name])
    raise ValueError(
        f"its weights {name!r} have the shape {list(found[name])}, not {list(shapes[name])}"
    )


def check_weights(record: ArrayRecord, shapes: WeightShapes | None) -> None:
    """Without `shapes`, any finite weights will do."""
    if shapes is not None:
        check_shapes(shapes_of(record), shapes)
    check_finite(map(values_of, record.values()))


def check_aggregate(
    arrays: ArrayRecord | None, shapes: WeightShapes | None, stage: str, strategy: str
) -> None:
    """Stop at a model that the strategy has spoilt, and warn if it gave none."""
    if arrays is None:
        warn(f"{stage}: the strategy gave no new model, so the last one is kept.")
        return
    try:
        check_weights(arrays, shapes)
    except ValueError as flaw:
        raise RunError(f"{stage}: the aggregated model is unusable: {flaw}.") from None
    for name, array in arrays.items():
        # PyTorch's and Keras's names for it.
        if name.endswith(("running_var", "moving_variance")) and (values_of(array) < 0).any():
            raise RunError(
                f"{stage}: {strategy} made batch norm's variance {name!r} negative, so the model "
                "gives NaN. A server optimiser's step or added noise does that to running "
                "statistics. Send the strategy only the trainable parameters, or use GroupNorm or "
                "LayerNorm."
            )


def shapes_of(record: ArrayRecord) -> WeightShapes:
    # Bytes are a serialised model, such as a tree ensemble, and have no fixed size.
    return {name: () if a.dtype == "uint8" else tuple(a.shape) for name, a in record.items()}
