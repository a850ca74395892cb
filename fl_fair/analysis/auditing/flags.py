"""What limits an audit: too few rows, missing groups, weights, or a constant model."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fl_fair.analysis.auditing.wording import listed, named
from fl_fair.analysis.counts import Counts
from fl_fair.analysis.information import Table, slices
from fl_fair.settings.budget import Notion
from fl_fair.settings.names import Name

# With fewer rows, a rate of one half is not known to within 18 points.
FEW_ROWS = 30

_CLIENT_MESSAGES = {
    "empty": "There are no rows to compare at {}.",
    "one_group": "No two groups can be compared at {}, so no local disparity can show there.",
    "small": f"A group has fewer than {FEW_ROWS} rows to compare at {{}}, so its rate is rough.",
}


@dataclass(frozen=True)
class Flag:
    """A caution, with a sentence for people and the clients or groups that it is about."""

    kind: str
    message: str
    names: tuple[Name, ...] = ()


def has_flag(flags: Iterable[Flag], kind: str) -> bool:
    return any(flag.kind == kind for flag in flags)


def plain_counts(counts: Counts) -> Table | None:
    """The numbers of rows, if they are known."""
    return counts.row_counts if counts.weighted else counts.array


def client_flags(counts: Counts, notion: Notion) -> dict[str, NDArray[np.bool_]]:
    """Which clients each flag applies to."""
    present = np.count_nonzero(_sizes(counts.array, counts, notion), axis=1)
    flags = {"empty": present.max(axis=0) == 0, "one_group": present.max(axis=0) == 1}
    if (plain := plain_counts(counts)) is not None:
        sizes = _sizes(plain, counts, notion)
        flags["small"] = ((sizes > 0) & (sizes < FEW_ROWS)).any(axis=(0, 1))
    return flags


def find_flags(counts: Counts, notion: Notion) -> list[Flag]:
    flags = []
    predicted = _chosen(counts.classes, np.einsum("zsyp->p", counts.array) > 0)
    if len(predicted) == 1:
        message = (
            f"The model predicts the class {listed(predicted)} for every row, so it treats the "
            "groups alike only by ignoring its inputs."
        )
        flags.append(Flag("constant_model", message))
    if counts.weighted:
        message = (
            "The counts are weighted, so p-values, noise floors and intervals are withheld: "
            "weights do not say how much evidence there is. Audit without them to judge noise."
        )
        flags.append(Flag("weighted", message))
    if not counts.has_labels:
        flags.append(Flag("no_labels", "Without true labels, accuracy and fixes are unknown."))
    if np.count_nonzero(np.einsum("zsyp->s", counts.array)) == 1:
        message = (
            "All rows are at one client, so global, local and unique disparity are one figure, "
            "and differences between sites cannot show."
        )
        flags.append(Flag("one_client", message))
    flags += _group_flags(counts, notion)
    for kind, applies in client_flags(counts, notion).items():
        if clients := _chosen(counts.clients, applies):
            message = _CLIENT_MESSAGES[kind].format(named("client", clients))
            flags.append(Flag(f"{kind}_clients", message, clients))
    return flags


def _group_flags(counts: Counts, notion: Notion) -> list[Flag]:
    flags = []
    empty = ~_sizes(counts.array, counts, notion).sum(axis=(0, 2)).astype(bool)
    if groups := _chosen(counts.groups, empty):
        message = f"There are no rows to compare in {named('group', groups)}."
        flags.append(Flag("empty_groups", message, groups))
    if (plain := plain_counts(counts)) is not None:
        sizes = _sizes(plain, counts, notion).sum(axis=2)
        if groups := _chosen(counts.groups, ((sizes > 0) & (sizes < FEW_ROWS)).max(axis=0)):
            message = (
                f"Even over all clients, there are fewer than {FEW_ROWS} rows to compare in "
                f"{named('group', groups)}."
            )
            flags.append(Flag("small_groups", message, groups))
    return flags


def _sizes(table: Table, counts: Counts, notion: Notion) -> Table:
    """The mass behind each rate, by `[slice, group, client]`."""
    return np.einsum("lzsp->lzs", slices(table, notion, counts.positive))


def _chosen(names: tuple[Name, ...], wanted: NDArray[np.bool_]) -> tuple[Name, ...]:
    return tuple(names[index] for index in np.flatnonzero(wanted))
