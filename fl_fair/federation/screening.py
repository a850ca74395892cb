"""Who belongs to the federation, and which of a round's replies are sound."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
from flwr.app import ArrayRecord, Message

from fl_fair.core.errors import FlFairWarning, InputError, RunError
from fl_fair.core.names import Name, listed, name_order
from fl_fair.counts.table import Counts
from fl_fair.federation import messages
from fl_fair.federation.link import NODE_LOST, WHY_ABSENT, is_lost
from fl_fair.federation.messages import values_of
from fl_fair.federation.tables import ClientTable, TableAxes, combine
from fl_fair.runs.round import Attendance


@dataclass
class Roster:
    names: dict[int, Name] = field(default_factory=dict)  # by node id
    # Each client's evaluation rows, as last heard. None for one that has never been heard.
    rows: dict[Name, int | None] = field(default_factory=dict)
    # fl-fair's own server fixes these before the first round. In other apps they are learnt.
    axes: TableAxes | None = None
    _former_names: dict[int, Name] = field(default_factory=dict)  # of nodes that were replaced

    def label(self, node: int) -> Name:
        return self.names.get(node, self._former_names.get(node, f"node {node}"))

    def enrolled(self) -> list[Name]:
        return sorted((name for name in self.rows if self.rows[name] is not None), key=name_order)

    def away(self, connected: Iterable[int]) -> list[Name]:
        """The enrolled clients that have none of these nodes."""
        present = set(map(self.label, connected))
        absent = (name for name in self.rows.keys() - present if self.rows[name] is not None)
        return sorted(absent, key=name_order)

    def in_order(self, nodes: Iterable[int]) -> list[int]:
        """Node ids are random, so only an order by name gives the same sums on every run."""
        return sorted(nodes, key=lambda node: name_order(self.label(node)))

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
        missing = sorted(everyone.keys() - present, key=name_order)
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
        for site, reason in sorted(filter(None, map(messages.read_refusal, self.replies.values()))):
            sites[reason].append(site)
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
            message = f"{stage} goes on without {self.explain(self.problems)}"
            warnings.warn(message, FlFairWarning, stacklevel=2)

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


def gather_counts(
    screening: Screening[ClientTable], roster: Roster, stage: str, *, minimum: int
) -> Counts:
    """The sound replies' counts, as one table."""
    if roster.axes is not None:
        odd = [node for node, table in screening.accepted.items() if table.axes != roster.axes]
        screening.reject(dict.fromkeys(odd, "its counts do not have the agreed groups and classes"))
    screening.reject(roster.conflicts({node: t.client for node, t in screening.accepted.items()}))
    screening.conclude(stage, minimum=minimum)
    tables = sorted(screening.accepted.values(), key=lambda table: name_order(table.client))
    if not any(table.rows for table in tables):
        raise RunError(f"{stage}: the clients that answered have no rows to count.")
    return combine(tables)


def validation_counts(replies: Iterable[Message]) -> Counts | None:
    """The counts of the validation rows in these replies, or `None` if there are no such rows."""
    try:
        tables = [table for table in map(messages.take_validation_table, replies) if table]
    except (ValueError, TypeError, LookupError) as flaw:
        raise RunError(f"A client's counts of its validation rows are unusable: {flaw}") from flaw
    return combine(tables) if any(table.rows for table in tables) else None


def check_weights(record: ArrayRecord, shapes: WeightShapes | None) -> None:
    """Without `shapes`, any finite weights will do."""
    if shapes is not None:
        found = shapes_of(record)
        if found.keys() != shapes.keys():
            raise ValueError("its weights have other names than the model's")
        for name, shape in found.items():
            if shape != shapes[name]:
                raise ValueError(
                    f"its weights {name!r} have the shape {list(shape)}, not {list(shapes[name])}"
                )
    if not all(np.isfinite(values_of(array)).all() for array in record.values()):
        raise ValueError(
            "its weights are NaN or infinite, as after too high a learning rate or penalty"
        )


def negative_variances(record: ArrayRecord) -> list[str]:
    """Batch norm's variances that are below zero, known by PyTorch's and Keras's names for them."""
    return [
        name
        for name, array in record.items()
        if name.endswith(("running_var", "moving_variance")) and (values_of(array) < 0).any()
    ]


def shapes_of(record: ArrayRecord) -> WeightShapes:
    # Bytes are a serialised model, such as a tree ensemble, and have no fixed size.
    return {name: () if a.dtype == "uint8" else tuple(a.shape) for name, a in record.items()}


def usual_shapes(replies: Iterable[Message], sent: WeightShapes) -> WeightShapes:
    """Those that most replies have, since clients may keep some layers. A tie goes to `sent`."""
    votes = Counter(
        frozenset(shapes_of(record).items())
        for reply in replies
        if not reply.has_error()
        for record in reply.content.array_records.values()
    )
    usual = max([frozenset(sent.items()), *votes], key=votes.__getitem__)
    return dict(usual)


def check_metrics(reply: Message, weighted_by: str | None) -> None:
    """Flower would fail the whole round on a missing weight, and accept a negative one."""
    if weighted_by is None:
        return
    records = list(reply.content.metric_records.values())
    weight = records[0].get(weighted_by) if len(records) == 1 else None
    if not isinstance(weight, int | float) or not 0 <= weight < math.inf:
        raise ValueError(f"it needs one MetricRecord, with a number of rows under {weighted_by!r}")
