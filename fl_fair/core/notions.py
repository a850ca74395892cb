"""The notions of fairness. To add one, give it a name and an entry in `NOTIONS`.

A notion divides the rows into *slices*, and asks that the groups get the same predictions within
each. Every measure, test, bound and rule works on slices, whatever the notion. In predictive parity
the label and the prediction change places, so it can be measured, but no rule can be held to it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from fl_fair.core.errors import InputError
from fl_fair.core.names import Name
from fl_fair.core.validation import validate

if TYPE_CHECKING:
    from fl_fair.core.arrays import Table

# Arguments, configs and results hold the name, which is plain data.
NotionName = Literal[
    "statistical_parity", "equalized_odds", "equal_opportunity", "predictive_parity"
]


@dataclass(frozen=True, kw_only=True)
class Notion:
    """Which rows a notion compares, and how to say so.

    Attributes:
        labels: Given the favourable class's position, it picks the labels that each make a slice.
            With `None`, all rows are one slice, and the true labels are not needed.
        by_prediction: Whether predictions make the slices instead, and the labels are compared.
        among: A clause that says who is compared. `{positive}` is the favourable class.
        needs_positive: Whether its figures depend on which class is the favourable one.
    """

    name: NotionName
    labels: Callable[[int], slice] | None = None
    by_prediction: bool = False
    among: str = ""
    needs_positive: bool = False

    @property
    def words(self) -> str:
        return self.name.replace("_", " ")

    @property
    def needs_labels(self) -> bool:
        return self.labels is not None

    def check_enforceable(self) -> None:
        """Refuse a notion whose slices move with the decisions, and so is not linear in a rule."""
        if self.by_prediction:
            raise InputError(
                f"No bound, rule or training method can be held to {self.words}, since it compares "
                "people by the decision itself. Only an audit measures it, of a run's counts too."
            )

    def slice_labels(self, classes: int, positive: int) -> list[int | None]:
        """The position of each slice's class, with `None` for a slice of all rows."""
        return [None] if self.labels is None else [*range(classes)[self.labels(positive)]]

    def slice_names(self, classes: Sequence[Name], positive: int) -> list[Name | None]:
        """The same by name."""
        return [None] if self.labels is None else [*classes[self.labels(positive)]]

    def slices(self, table: "Table", positive: int) -> "Table":
        """A `[group, client, label, prediction]` table as `[slice, group, client, prediction]`."""
        from fl_fair.core.arrays import check_exact, total

        check_exact(table)
        if self.labels is None:
            return total(table, 2)[None]
        if table.shape[2] == 1:
            raise InputError(
                f"The notion {self.name} needs the true labels; give them, or use {DEFAULT_NOTION}."
            )
        return table.transpose((3, 0, 1, 2) if self.by_prediction else (2, 0, 1, 3))[
            self.labels(positive)
        ]


NOTIONS: dict[str, Notion] = {
    notion.name: notion
    for notion in (
        Notion(name="statistical_parity"),
        Notion(
            name="equalized_odds",
            labels=lambda positive: slice(None),
            among=", among people with the same true label",
        ),
        Notion(
            name="equal_opportunity",
            labels=lambda positive: slice(positive, positive + 1),
            among=", among people whose true label is {positive}",
            needs_positive=True,
        ),
        Notion(
            name="predictive_parity",
            labels=lambda positive: slice(None),
            by_prediction=True,
            among=", among people with the same prediction",
        ),
    )
}
ENFORCEABLE = [name for name, notion in NOTIONS.items() if not notion.by_prediction]
DEFAULT_NOTION: NotionName = "statistical_parity"


def notion_named(name: object) -> Notion:
    """The notion of that name. Any other value is refused, with the list of names."""
    return NOTIONS[validate("notion", name, NotionName)]
