"""Who belongs to the federation, so that a round can tell who is missing."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from fl_fair.data.ordering import name_order
from fl_fair.federation.tables import Axes
from fl_fair.runs.round import Attendance
from fl_fair.settings.names import Name


@dataclass
class Roster:
    names: dict[int, Name] = field(default_factory=dict)  # by node id
    # Each client's evaluation rows, as last heard. None for one that has never been heard.
    rows: dict[Name, int | None] = field(default_factory=dict)
    # fl-fair's own server fixes these before the first round. In other apps they are learnt.
    axes: Axes | None = None
    _former_names: dict[int, Name] = field(default_factory=dict)  # of nodes that were replaced

    def label(self, node: int) -> Name:
        return self.names.get(node, self._former_names.get(node, f"node {node}"))

    def enrolled(self) -> list[Name]:
        return sorted((name for name in self.rows if self.rows[name] is not None), key=name_order)

    def away(self, connected: Iterable[int]) -> list[Name]:
        """The enrolled clients that have none of these nodes."""
        present = set(map(self.label, connected))
        return [name for name in self.enrolled() if name not in present]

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
