"""The one encoding that all clients share, agreed without anyone seeing another's rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.core import migrations
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name, as_name
from fl_fair.data import agreement
from fl_fair.data.description import describe
from fl_fair.data.inputs import CategoricalInput, EncodedRows, Features, NumericInput, translation
from fl_fair.data.items import LazyInputs, Shapes
from fl_fair.data.roles import Conventions
from fl_fair.data.rows import Rows
from fl_fair.tables.header import column_key

__all__ = ["EncodedRows", "Encoding", "Features", "describe"]


@dataclass(frozen=True, kw_only=True, repr=False)
class Encoding:
    """The model's inputs, and the names of the groups and classes.

    Of two classes, the positive one is last. `dropped_rows` is the sum over all sites, and
    `notes` are the warnings that the agreement gave.
    """

    conventions: Conventions
    groups: tuple[Name, ...]
    classes: tuple[Name, ...]
    pos_label: Name
    inputs: tuple[NumericInput | CategoricalInput, ...]
    dropped_rows: int
    ungrouped_rows: tuple[int, int] = (0, 0)  # that train, and that would have been evaluated on
    dealt: tuple[str, ...] = ()  # as in `ClientRows`, at any client
    strata: tuple[Name, ...] = ()  # of data.control, among the test rows
    notes: tuple[str, ...] = ()
    shapes: Shapes | None = None  # of a torch Dataset's inputs, which are then used as they are

    @classmethod
    def agree(cls, descriptions: Mapping[str, Any]) -> "Encoding":
        """Combine what `describe` gave at each site. The order of the sites does not matter."""
        return cls(**agreement.agree(descriptions))

    @property
    def numeric(self) -> tuple[NumericInput, ...]:
        return tuple(column for column in self.inputs if isinstance(column, NumericInput))

    @property
    def categorical(self) -> tuple[CategoricalInput, ...]:
        return tuple(column for column in self.inputs if isinstance(column, CategoricalInput))

    @property
    def width(self) -> int:
        return sum(column.width for column in self.inputs)

    @property
    def model_inputs(self) -> int | Shapes:
        return self.shapes or self.width

    @property
    def uses_group(self) -> bool | None:
        """Whether a sensitive column is among the inputs. For a Dataset, that is not known."""
        if self.shapes:
            return None
        sensitive = set(map(column_key, self.conventions.sensitive))
        return any(column_key(column.name) in sensitive for column in self.categorical)

    @property
    def remarks(self) -> dict[str, Any]:
        """What a run's summary says was done to the data."""
        remarks = {"dropped_rows": self.dropped_rows, "notes": list(self.notes)}
        if "test" in self.dealt:
            remarks["dealt"] = True
        if any(self.ungrouped_rows):
            training, test = self.ungrouped_rows
            remarks["rows_without_group"] = {"training": training, "test": test}
        return remarks

    def apply(self, rows: Rows) -> EncodedRows:
        """A row without a group gets the code after the last group's."""
        dataset, index = rows.dataset, rows.index
        group_positions = _positions(dataset.group_names, self.groups, self.conventions, False)
        class_positions = _positions(dataset.class_names, self.classes, self.conventions, True)
        groups = np.append(group_positions, len(self.groups))[dataset.groups[index]]
        labels = class_positions[dataset.labels[index]]
        if len(index) and min(groups.min(), labels.min()) < 0:
            raise InputError(
                "These rows hold a group or a class that no site had when the encoding was "
                "agreed. Start a new run with all sites present."
            )
        return EncodedRows(self.features(rows), groups, labels)

    def strata_of(self, rows: Rows) -> NDArray[np.int64]:
        """The place of each test row's stratum."""
        dataset = rows.dataset
        assert dataset.strata is not None
        positions = _positions(dataset.stratum_names, self.strata, self.conventions, False)
        if ((strata := positions[dataset.strata[rows.index]]) < 0).any():
            raise InputError(
                "These rows hold a value of data.control that no site had when the encoding was "
                "agreed. Start a new run with all sites present."
            )
        return strata

    def features(self, rows: Rows) -> Features | LazyInputs:
        dataset, index = rows.dataset, rows.index
        if dataset.items is not None:
            return dataset.items.select(index)
        translate = translation(dataset.layout, self.inputs, self.conventions)
        return translate(dataset.numbers.take(index, axis=0), dataset.codes.take(index, axis=0))

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": migrations.ENCODING_FORMAT,
            "conventions": self.conventions.to_dict(),
            "groups": [list(name) if isinstance(name, tuple) else name for name in self.groups],
            "classes": list(self.classes),
            "pos_label": self.pos_label,
            "order": [column.name for column in self.inputs],
            "numeric": [
                {**vars(column), "edges": list(column.edges), "centres": list(column.centres)}
                for column in self.numeric
            ],
            "categorical": [
                {**vars(column), "categories": list(column.categories)}
                for column in self.categorical
            ],
            "dropped_rows": self.dropped_rows,
            "ungrouped_rows": list(self.ungrouped_rows),
            "notes": list(self.notes),
            **({"dealt": list(self.dealt)} if self.dealt else {}),
            **({"strata": list(self.strata)} if self.strata else {}),
            **({} if self.shapes is None else {"shapes": self.shapes}),
        }

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> "Encoding":
        try:
            plain = migrations.encoding(plain)
            conventions = plain["conventions"]
            tuples = {key: tuple(conventions[key]) for key in ("sensitive", "missing")}
            columns: dict[str, NumericInput | CategoricalInput] = {}
            for column in plain["numeric"]:
                bins = {key: tuple(column[key]) for key in ("edges", "centres")}
                columns[column["name"]] = NumericInput(**(column | bins))
            for column in plain["categorical"]:
                columns[column["name"]] = CategoricalInput(
                    **{**column, "categories": tuple(column["categories"])}
                )
            order = plain["order"]
            if sorted(order) != sorted(columns):
                raise InputError("The encoding is damaged: its order does not fit its columns.")
            return cls(
                conventions=Conventions(**(conventions | tuples)),
                groups=tuple(map(as_name, plain["groups"])),
                classes=tuple(map(as_name, plain["classes"])),
                strata=tuple(map(as_name, plain.get("strata", ()))),
                pos_label=as_name(plain["pos_label"]),
                inputs=tuple(columns[name] for name in order),
                dropped_rows=plain["dropped_rows"],
                ungrouped_rows=tuple(plain["ungrouped_rows"]),
                dealt=tuple(plain.get("dealt", ())),
                notes=tuple(plain["notes"]),
                shapes={key: tuple(pair) for key, pair in plain.get("shapes", {}).items()} or None,
            )
        except (KeyError, TypeError) as error:
            raise InputError(f"The encoding is damaged: {error!r}.") from None

    def __repr__(self) -> str:
        return (
            f"Encoding(width={self.width}, groups={len(self.groups)}, classes={list(self.classes)})"
        )


@lru_cache(maxsize=64)
def _positions(
    own: tuple[Name, ...], agreed: tuple[Name, ...], conventions: Conventions, label: bool
) -> NDArray[np.int64]:
    """Where each of a table's own names is among the agreed ones, or -1."""
    known = {conventions.key(name, label=label): place for place, name in enumerate(agreed)}
    return np.array([known.get(conventions.key(n, label=label), -1) for n in own], dtype=np.int64)
