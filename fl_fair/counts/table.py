"""The table of counts that every figure is a function of."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fl_fair.core.arrays import check_exact
from fl_fair.core.errors import InputError, InputTypeError
from fl_fair.core.limits import check_size
from fl_fair.core.names import Name, as_name
from fl_fair.counts.cells import Cells
from fl_fair.counts.noise import CellNoise, add_noise, read_cells, stored_cells

LeftOutRows = Mapping[tuple[Name | None, Name | None], tuple[int, ...]]


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Counts:
    """A table of rows counted by `[group, client, label, prediction]`, which all analyses take.

    It cannot be changed. To count rows, use `Counts.from_predictions`. Each argument is also an
    attribute, with its default filled in.

    Args:
        array: The counts, where 0 means that a cell has no rows. A label axis of length 1 means
            that the labels are unknown. Numbers that are not whole are taken as sums of weights.
        groups: The names of the groups. With `None`, they are 0, 1 and so on.
        clients: The names of the clients, with the same default.
        classes: The names of the classes, for labels and predictions, with the same default.
        pos_label: The favourable class. With `None`, it is the last one.
        row_counts: The numbers of rows behind `array`, if that holds sums of weights. It is `None`
            for plain counts, and for weights whose rows are unknown.
        noise: The privacy noise in `array`, whose cells may then be negative, or `None` for exact
            counts. `with_noise` sets it. It has the `epsilons` that were used, each cell's
            `variance`, and `seeded`, which is true if the noise is simulated and so not private.
        labelled: If only some rows have a label, the table of those rows, along the same axes.
            `array` then holds all rows without their labels, so that selection rates use every
            row. Otherwise it is `None`.
        left_out: The rows that are in no cell for lack of a value, by client and by what is known
            of their group, or `None` for either: those with an unfavourable decision, those with
            the favourable one, and those with none. `read_counts` sets it for `audit`.

    Example:
        >>> import fl_fair as ff
        >>> women, men = [[40, 10], [20, 30]], [[30, 20], [10, 40]]  # by [label, prediction]
        >>> counts = ff.Counts([[women], [men]], groups=["women", "men"], classes=["no", "yes"])
        >>> counts.rows, counts.accuracy, counts.has_labels, counts.weighted
        (200, 0.7, True, False)
        >>> counts.pos_label, counts.positive
        ('yes', 1)
    """

    array: NDArray[Any]
    groups: tuple[Name, ...]
    clients: tuple[Name, ...]
    classes: tuple[Name, ...]
    pos_label: Name
    row_counts: NDArray[np.int64] | None
    noise: CellNoise | None
    labelled: "Counts | None"
    left_out: LeftOutRows

    def __init__(
        self,
        array: ArrayLike,
        *,
        groups: Iterable[Any] | None = None,
        clients: Iterable[Any] | None = None,
        classes: Iterable[Any] | None = None,
        pos_label: Any = None,
        row_counts: ArrayLike | None = None,
        noise: CellNoise | None = None,
        labelled: "Counts | None" = None,
        left_out: LeftOutRows | None = None,
    ) -> None:
        if not isinstance(noise, CellNoise | None):
            raise InputTypeError(f"noise must be the `noise` of a table, or None; got {noise!r}.")
        if noise is not None and row_counts is not None:
            raise InputError("Counts with privacy noise cannot have row_counts.")
        table = _checked_table("counts", array, noise)
        check_size(groups=table.shape[0], clients=table.shape[1], classes=table.shape[3])
        class_names = _checked_names("classes", classes, table.shape[3])
        positive = class_names[-1] if pos_label is None else as_name(pos_label)
        if positive not in class_names:
            raise InputError(f"pos_label must be one of {list(class_names)}; got {pos_label!r}.")
        plain = None if row_counts is None else _checked_table("row_counts", row_counts)
        if plain is not None and (plain.shape != table.shape or plain.dtype.kind != "i"):
            raise InputError(f"row_counts must be whole numbers of shape {table.shape}.")
        if plain is not None and table[plain == 0].any():
            raise InputError("row_counts has no rows in a cell where the counts have weight.")
        vars(self).update(
            array=table,
            groups=_checked_names("groups", groups, table.shape[0]),
            clients=_checked_names("clients", clients, table.shape[1]),
            classes=class_names,
            pos_label=class_names[class_names.index(positive)],
            row_counts=plain,
            noise=noise,
            labelled=labelled,
            left_out=_checked_left_out(left_out or {}, noise),
        )
        if labelled is not None:
            _check_labelled(self, labelled)

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        y_pred: Any,
        *,
        sensitive_features: Any,
        clients: Any = None,
        pos_label: Any = None,
        sample_weight: Any = None,
        as_group: Collection[Any] = (),
    ) -> "Counts":
        """Count rows that are given as lists, arrays, Series or tensors, matched by position.

        Series that hold one index in different orders are an error. Labels and predictions that
        seem to be in different codes get a warning.

        Args:
            y_true: The labels, or `None` if they are unknown. A row whose label is `None` or NaN
                counts in the selection rates, and the other rows are then also in `labelled`.
            y_pred: The predicted classes, not scores.
            sensitive_features: Each row's group. Several columns (a data frame, a 2-D array or a
                dict of columns) give their intersections, named by tuples.
            clients: Each row's client. With `None`, all rows belong to one client, named 0.
            pos_label: The favourable class. With `None`, it is the last in sorted order, unless
                that class or a Series has a name such as `denied`, which is an error.
            sample_weight: Each row's weight, where 0 leaves the row out of every rate. With `None`,
                each row counts once. Weighted counts get no p-values or intervals.
            as_group: Values such as "Unknown" or "Declined" that are to be compared as groups.
                Otherwise they are missing values, and an error. So is a pair of groups that no
                client has both of, which may be one group's two codes, unless one is listed here.

        Returns:
            The table, with the names along each axis in sorted order.

        Example:
            >>> import fl_fair as ff
            >>> counts = ff.Counts.from_predictions(
            ...     [1, 0, 1, 0], [1, 0, 0, 0], sensitive_features=["m", "m", "f", "f"]
            ... )
            >>> counts.groups, counts.clients, counts.accuracy
            (('f', 'm'), (0,), 0.75)
        """
        from fl_fair.counts.tabulation import tabulate

        whole, part = tabulate(
            y_true, y_pred, sensitive_features, clients, pos_label, sample_weight, as_group
        )
        labelled = None if part is None else cls(**part, pos_label=pos_label)
        return cls(**whole, pos_label=pos_label, labelled=labelled)

    def with_noise(self, epsilon: float, seed: int | None = None) -> "Counts":
        """Return a private copy, which knows its own noise so that analyses can allow for it.

        Every cell, the empty ones too, gets its own draw of discrete Laplace noise of scale
        1 / epsilon. The result is epsilon-differentially private for one row: if one row is added
        or removed, the chance of any result changes by a factor of at most exp(epsilon). Changing
        one row costs twice epsilon, and a person with k rows gets k times epsilon. Each call on
        the same rows spends epsilon again. The names of the groups, clients and classes are not
        protected, so they must be public and not depend on which rows there are. Nor is it
        protected whether every row has a label: if not, the copy has no labels at all. It has
        no rows that were `left_out`.

        Args:
            epsilon: The privacy loss, from 1e-6 to 1e6. Less is more private. At 1, a cell is
                typically off by one or two rows.
            seed: With `None`, the noise comes from the system's secure randomness. A seed is for
                simulation only: whoever knows it can take the noise off again, so the result is
                marked as not private.

        Returns:
            A table whose cells are whole numbers, and may be negative.

        Example:
            >>> import fl_fair as ff
            >>> women, men = [[400, 100], [200, 300]], [[300, 200], [100, 400]]
            >>> private = ff.Counts([[women], [men]]).with_noise(epsilon=1.0)
            >>> private.noise.epsilons, private.noise.seeded, abs(private.rows - 2000) < 100
            ((1.0,), False, True)
        """
        if self.weighted:
            raise InputError(
                "Privacy noise needs plain counts of rows: a row with a large weight would show "
                "through it. Count without the weights."
            )
        cells, noise = add_noise(self.array, epsilon, seed, self.noise)
        names = {key: getattr(self, key) for key in ("groups", "clients", "classes", "pos_label")}
        return Counts(cells, **names, noise=noise)

    @property
    def positive(self) -> int:
        """The position of `pos_label` among the classes."""
        return self.classes.index(self.pos_label)

    @property
    def has_labels(self) -> bool:
        """Whether every row's label is known. Accuracy, bounds and most notions need them."""
        return self.array.shape[2] > 1

    @property
    def weighted(self) -> bool:
        """Whether the cells hold sums of weights, and not plain counts of rows."""
        return self.row_counts is not None or self.array.dtype.kind == "f"

    @cached_property
    def totals(self) -> Cells:
        """The cells of `array`, with what is known of their uncertainty."""
        return Cells(np.asarray(self.array), self.row_counts, noise=self.noise)

    @property
    def rows(self) -> int | None:
        """The number of rows, or `None` if only their weights are known. Noise blurs it."""
        if self.row_counts is not None:
            return int(self.row_counts.sum())
        return None if self.weighted else max(int(self.array.sum()), 0)

    @property
    def accuracy(self) -> float | None:
        """The share of right predictions, or `None` without labels or if noise hides all rows."""
        if not self.has_labels or self.array.sum() <= 0:
            return None
        share = float(np.einsum("zsyy->", self.array) / self.array.sum())
        return share if self.noise is None else min(max(share, 0.0), 1.0)

    def to_dict(self) -> dict[str, Any]:
        """Return plain data that `from_dict` reads back, also after a trip through JSON.

        A table with privacy noise has the keys `noisy_counts` and `noise` in place of `counts`.

        Example:
            >>> import fl_fair as ff
            >>> list(ff.Counts([[[[4, 1], [2, 3]]]]).to_dict())
            ['groups', 'clients', 'classes', 'pos_label', 'counts']
        """
        plain = {
            "groups": list(self.groups),
            "clients": list(self.clients),
            "classes": list(self.classes),
            "pos_label": self.pos_label,
            **stored_cells(self.array, self.noise),
        }
        if self.row_counts is not None:
            plain["row_counts"] = self.row_counts.tolist()
        if self.labelled is not None:
            plain["labelled"] = self.labelled.to_dict()
        if self.left_out:
            plain["left_out"] = [[*names, *rows] for names, rows in self.left_out.items()]
        return plain

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> "Counts":
        """Build a table from what `to_dict` returned.

        Args:
            plain: A mapping with the array under `counts`. The other keys are the options of
                `Counts`, and one that is missing or `None` takes its default.

        Example:
            >>> import fl_fair as ff
            >>> ff.Counts.from_dict({"counts": [[[[4, 1], [2, 3]]]], "classes": ["no", "yes"]})
            Counts(rows=10, groups=1, clients=1, classes=['no', 'yes'])
        """
        cells, noise = read_cells(plain)
        keys = ("groups", "clients", "classes", "pos_label", "row_counts")
        labelled = cls.from_dict(plain["labelled"]) if plain.get("labelled") else None
        left_out = {_place(line[:2]): line[2:] for line in plain.get("left_out") or ()}
        options = {key: plain.get(key) for key in keys}
        return cls(cells, **options, noise=noise, labelled=labelled, left_out=left_out)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Counts) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        size = f"rows={self.rows}" if self.rows is not None else f"weight={self.array.sum():g}"
        noise = "" if self.noise is None else f", noise={self.noise}"
        return (
            f"Counts({size}, groups={len(self.groups)}, clients={len(self.clients)}, "
            f"classes={list(self.classes)}{noise})"
        )


def check_counts(counts: object) -> None:
    """Refuse anything but a `Counts`, and say how to make one."""
    if not isinstance(counts, Counts):
        raise InputTypeError(
            f"counts must be a Counts; got {type(counts).__name__}. "
            "Use Counts(array) or Counts.from_predictions(...)."
        )


def _check_labelled(whole: Counts, part: object) -> None:
    axes = ("groups", "clients", "classes", "pos_label")
    if not isinstance(part, Counts) or whole.has_labels or not part.has_labels:
        raise InputError("labelled must be a Counts with labels, and the array must have none.")
    if any(getattr(whole, axis) != getattr(part, axis) for axis in axes):
        raise InputError("labelled must have the same groups, clients, classes and pos_label.")
    # Sums of weights may differ by rounding.
    if whole.noise is None and (part.array.sum(axis=2) > whole.array[:, :, 0] * (1 + 1e-9)).any():
        raise InputError("labelled has more rows in a cell than the whole table has.")


def _place(names: Any) -> tuple[Name | None, Name | None]:
    client, group = (None if name is None else as_name(name) for name in names)
    return client, group


def _checked_left_out(left_out: LeftOutRows, noise: CellNoise | None) -> LeftOutRows:
    for key, rows in left_out.items():
        whole = (
            isinstance(key, tuple)
            and len(key) == 2
            and np.shape(rows) == (3,)
            and np.asarray(rows).dtype.kind in "iu"
        )
        if not whole or (noise is None and min(rows) < 0):
            raise InputError(
                f"left_out needs three numbers of rows for a client and a group: {key!r}."
            )
    return {_place(key): tuple(map(int, rows)) for key, rows in left_out.items() if any(rows)}


def _checked_table(
    argument: str, values: ArrayLike, noise: CellNoise | None = None
) -> NDArray[Any]:
    if noise is None:
        check_exact(values)
    try:
        table = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputTypeError(f"{argument} must be a regular array of numbers: {error}") from None
    if table.ndim != 4 or table.shape[3] < 2 or table.shape[2] not in (1, table.shape[3]):
        raise InputError(
            f"{argument} must have the shape [groups, clients, classes, classes], with at least "
            f"two classes; got {list(table.shape)}."
        )
    negative = table < 0 if noise is None else (noise.attach(table) < 0) & (noise.variance == 0)
    for wrong, rule in ((~np.isfinite(table), "be finite"), (negative, "not be negative")):
        if wrong.any():
            cell = np.argwhere(wrong)[0].tolist()
            raise InputError(f"{argument} must {rule}; cell {cell} is {table[tuple(cell)]:g}.")
    if noise is None and not table.any():
        raise InputError(f"{argument} are all zero: there are no rows to analyse.")
    # Beyond 2**53 a float is always whole, and no longer an exact count.
    whole = np.abs(table).max() < 2**53 / table.size and (table == np.rint(table)).all()
    result = table.astype(np.int64) if whole else table
    result.flags.writeable = False
    return result if noise is None else noise.attach(result)


def _checked_names(argument: str, names: Iterable[Any] | None, length: int) -> tuple[Name, ...]:
    if names is None:
        return tuple(range(length))
    if isinstance(names, str | set | frozenset) or not isinstance(names, Iterable):
        raise InputTypeError(f"{argument} must be a list of names, in order; got {names!r}.")
    result = tuple(as_name(name) for name in names)
    if len(result) != length:
        raise InputError(f"{argument} has {len(result)} names, but the counts have {length}.")
    if any(isinstance(name, float) and not np.isfinite(name) for name in result):
        raise InputError(f"{argument} holds a missing or infinite name. Give it a proper name.")
    if len(set(result)) < length:
        repeated = Counter(result).most_common(1)[0][0]
        raise InputError(f"{argument} holds the name {repeated!r} more than once.")
    return result
