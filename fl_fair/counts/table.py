"""The table of counts that every figure is a function of.

`count_rows` makes a table, `merge` joins those of several clients, `select`, `without` and `split`
slice one, and `to_dict` stores it. None of them knows which axes there are, beyond `AXES`.
"""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fl_fair.core.arrays import NoisyCells, Table, check_exact
from fl_fair.core.errors import InputError, InputTypeError
from fl_fair.core.limits import check_cells, check_size
from fl_fair.core.names import Name, as_name, sort_key
from fl_fair.counts.bins import Bins
from fl_fair.counts.cells import Cells
from fl_fair.counts.checks import as_numbers, checked_cells, checked_left_out, checked_names
from fl_fair.counts.noise import CellNoise
from fl_fair.counts.scores import signal_axis, signal_count

# Every axis that a table can have, in order, with what to do if it makes the table too large. Each
# table has the first three, and then the prediction or else the bin of the score. An axis that is
# listed here is counted, merged, sliced and stored, and `array` is summed over it.
AXES = {
    "group": "Merge small groups.",
    "client": "Merge small clients.",
    "label": "Merge rare classes.",
    "prediction": "Merge rare classes.",
    "bin": "Give fewer bins.",
    "period": "Give --per quarter or --per year.",
    "control": "Give fewer controls, or wider --bands.",
    "against": "Give fewer bins.",
}
_ARRAY_AXES = ("group", "client", "label", "prediction", "bin")

Axes = Mapping[str, tuple[Any, ...]]
LeftOutRows = Mapping[tuple[Name | None, Name | None], tuple[int, ...]]


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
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

    Attributes:
        axes: The names along each axis of `cells`. Beside the four of `array`, a table may have
            others, over which `array` is summed. Rows without a label have the label `None`.
        cells: The counts along all `axes`, with what is known of their uncertainty.
        favourable: The `pos_label` that was given, or `None`.
        controls: The names of the columns whose values make the strata along the axis `control`.
            Audits then compare the groups within those strata.
        bins: The bins of the score, if the table has them in place of the prediction.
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

    axes: Axes
    cells: Cells
    classes: tuple[Name, ...]
    favourable: Name | None
    controls: tuple[str, ...]
    bins: Bins | None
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
    ) -> None:
        names = {"groups": groups, "clients": clients, "classes": classes, "pos_label": pos_label}
        if not isinstance(noise, CellNoise | None):
            raise InputTypeError(f"noise must be the `noise` of a table, or None; got {noise!r}.")
        if noise is None:
            check_exact(array)
        elif row_counts is not None:
            raise InputError("Counts with privacy noise cannot have row_counts.")
        rows = None if row_counts is None else as_numbers("row_counts", row_counts)
        cells = Cells(as_numbers("counts", array), rows, noise=noise)
        vars(self).update(vars(_checked(cells, names)))
        check_counts(self)

    @classmethod
    def of(
        cls,
        axes: Axes,
        cells: Cells,
        *,
        classes: Sequence[Name],
        favourable: Name | None = None,
        controls: Sequence[str] = (),
        bins: Bins | None = None,
        left_out: LeftOutRows | None = None,
    ) -> "Counts":
        """A table with any `axes`, from parts that are known to be sound. It may have no rows.

        `cells`, `classes`, `favourable`, `controls`, `bins` and `left_out` become its attributes.
        """
        counts = object.__new__(cls)
        vars(counts).update(
            axes={axis: tuple(axes[axis]) for axis in AXES if axis in axes},
            cells=cells,
            classes=tuple(classes),
            favourable=favourable,
            controls=tuple(controls or ["control"]) if "control" in axes else (),
            bins=bins,
            left_out=left_out or {},
        )
        return counts

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        y_pred: Any,
        *,
        sensitive_features: Any,
        clients: Any = None,
        control_features: Any = None,
        pos_label: Any = None,
        sample_weight: Any = None,
        persons: Any = None,
        as_group: Collection[Any] = (),
        as_written: bool = False,
    ) -> "Counts":
        """Count rows that are given as lists, arrays, Series or tensors, matched by position.

        Series that hold one index in different orders are an error. So are classes that seem to be
        in different codes, such as 0 and 1 beside -1 and 1, and two spellings of a group or client.

        Args:
            y_true: The labels, or `None` if they are unknown. A row whose label is `None` or NaN
                counts in the selection rates, and the other rows are then also in `labelled`.
            y_pred: The predicted classes, not scores.
            sensitive_features: Each row's group. Several columns (a data frame, a 2-D array or a
                dict of columns) give their intersections, named by tuples.
            clients: Each row's client. With `None`, all rows belong to one client, named 0.
            control_features: Legitimate factors, such as a credit grade, in one or more columns.
                The groups are then compared only among rows that agree in all of them.
            pos_label: The favourable class. With `None`, it is the last in sorted order, unless
                that class or a Series has a name such as `denied`, which is an error.
            sample_weight: Each row's weight, where 0 leaves the row out of every rate. With `None`,
                each row counts once. Tests and intervals take them as sampling weights.
            persons: An ID that is the same in all of one person's rows, so that tests and
                intervals allow for those. With `None`, each row is another person's.
            as_group: Values such as "Unknown" or "Declined" that are to be compared as groups.
                Otherwise they are missing values, and an error. So is a pair of groups that no
                client has both of, which may be one group's two codes, unless one is listed here.
            as_written: Whether names that seem to be two spellings, or classes that seem to be in
                two codes, really differ, as where each client holds other classes.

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
        from fl_fair.counts.tabulation import control_names, tabulate  # It loads pandas.

        columns = y_true, y_pred, sensitive_features, clients, control_features
        options = pos_label, sample_weight, persons, as_group
        axes, places, amounts = tabulate(*columns, *options, as_written=as_written)
        return count_rows(
            axes,
            places,
            amounts,
            classes=axes["prediction"],
            favourable=None if pos_label is None else as_name(pos_label),
            controls=control_names(control_features),
        )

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
        shown = self if self.has_labels else self.without_labels()
        return shown.replace(cells=shown.cells.with_noise(epsilon, seed), left_out={})

    def replace(self, **changes: Any) -> "Counts":
        """A copy with `changes` to some of the arguments of `of`."""
        parts = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return Counts.of(**parts | changes)

    def map(self, change: Callable[[Table], Table], **axes: Sequence[Any]) -> "Counts":
        """The table after a `change` that moves, selects or adds cells, with its new `axes`."""
        return self.replace(axes={**self.axes, **axes}, cells=self.cells.map(change))

    def select(self, **axes: Sequence[Any]) -> "Counts":
        """The cells with these names along `axes`, in this order. A new name gets no rows."""
        if all(tuple(names) == self.axes[axis] for axis, names in axes.items()):
            return self

        def take(cells: Table) -> Table:
            for axis, names in axes.items():
                own, at = self.axes[axis], list(self.axes).index(axis)
                places = {name: place for place, name in enumerate(own)}
                if not places.keys() >= set(names):
                    cells = np.insert(cells, len(own), 0, axis=at)
                cells = cells.take([places.get(name, len(own)) for name in names], axis=at)
            return cells

        return self.map(take, **axes)

    def without(self, *axes: str) -> "Counts":
        """The table summed over those of these axes that it has."""
        summed = tuple(at for at, axis in enumerate(self.axes) if axis in axes)
        if not summed:
            return self
        kept = {axis: names for axis, names in self.axes.items() if axis not in axes}
        return self.replace(axes=kept, cells=self.cells.map(lambda cells: cells.sum(summed)))

    def split(self, axis: str) -> dict[Any, "Counts"]:
        """A table for each name along an axis, without that axis."""
        parts = {}
        for name in self.axes[axis]:
            part = self.select(**{axis: [name]}).without(axis)
            lacking = part.select(label=[None]).cells.layers().values()
            parts[name] = part if any(map(np.any, lacking)) else part.known
        return parts

    def without_labels(self) -> "Counts":
        """The table as if no row had a label."""
        return self.map(lambda cells: cells.sum(axis=2, keepdims=True), label=[None])

    @cached_property
    def totals(self) -> Cells:
        """The cells of `array`. Unless every row has a label, they are summed over the labels."""
        return self._summed_to().cells

    @cached_property
    def by_stratum(self) -> Cells:
        """`totals` with a last axis for the strata of the controls, or for the only stratum."""
        return self._summed_to("control").cells if self.controls else self.totals[..., None]

    def _summed_to(self, *further: str) -> "Counts":
        counts = self.without(*(axis for axis in self.axes if axis not in (*_ARRAY_AXES, *further)))
        if not self.has_labels and len(self.axes["label"]) > 1:
            counts = counts.without_labels()
        return counts

    @cached_property
    def array(self) -> NDArray[Any]:
        """The counts by `[group, client, label, prediction]`."""
        array = _read_only(self.totals.count)
        return array if self.noise is None else array.view(NoisyCells)

    @property
    def row_counts(self) -> NDArray[np.int64] | None:
        """The numbers of rows behind the weights of `array`, if they are known."""
        return None if self.totals.rows is None else _read_only(self.totals.rows)

    @property
    def noise(self) -> CellNoise | None:
        """The privacy noise in `array`, or `None` for exact counts."""
        return self.totals.noise

    @property
    def groups(self) -> tuple[Name, ...]:
        """The names along the first axis."""
        return self.axes["group"]

    @property
    def clients(self) -> tuple[Name, ...]:
        """The names along the second axis."""
        return self.axes["client"]

    @property
    def positive(self) -> int:
        """The position of `pos_label` among the classes."""
        if self.favourable is None:
            return len(self.classes) - 1
        return self.classes.index(self.favourable)

    @property
    def pos_label(self) -> Name:
        """The favourable class."""
        return self.classes[self.positive]

    @property
    def has_labels(self) -> bool:
        """Whether every row's label is known. Accuracy, bounds and most notions need them."""
        return None not in self.axes["label"]

    @cached_property
    def known(self) -> "Counts":
        """The rows that have a label, which may be all or none."""
        return self.select(label=self.classes).replace(left_out={})

    @cached_property
    def labelled(self) -> "Counts | None":
        """If only some rows have a label, the table of those rows. Otherwise it is `None`.

        `array` then holds all rows without their labels, so that selection rates use every row.
        """
        if self.has_labels or len(self.axes["label"]) == 1:
            return None
        return self.known if self.known.totals.count.sum() > 0 else None

    @cached_property
    def mass(self) -> NDArray[Any]:
        """Like `array`, with the rows that lack a label shared evenly among the labels."""
        if self.has_labels:
            return self.array
        return self.known.array + self.select(label=[None]).array / len(self.classes)

    @property
    def signals(self) -> int:
        """The length of the last axis of `array`: the bins, or else the predicted classes."""
        return self.array.shape[3]

    @property
    def ordered(self) -> bool:
        """Whether that axis has the bins of one score, which rise with the favourable class."""
        return self.bins is not None and len(self.classes) == 2

    @property
    def predictions(self) -> NDArray[np.int64]:
        """The likeliest class at each place of that axis, unless it is `ordered`."""
        return np.arange(self.signals) // (self.signals // len(self.classes))

    @property
    def weighted(self) -> bool:
        """Whether the cells hold sums of weights, and not plain counts of rows."""
        return self.cells.weighted

    @property
    def rows(self) -> int | None:
        """The number of rows, or `None` if only their weights are known. Noise blurs it."""
        rows = self.totals.sum().shown_rows
        return None if np.isnan(rows) else int(rows)

    @property
    def size(self) -> int:
        """The sum of all cells, rounded. For weights with a mean of 1, that is the rows."""
        return max(round(self.array.sum()), 0)

    def with_unit_weights(self) -> "Counts":
        """The table with any weights scaled to a mean of 1."""
        if not self.weighted:
            return self
        return self.replace(cells=self.cells.scaled((self.rows or 1) / self.array.sum()))

    @property
    def accuracy(self) -> float | None:
        """The share of right predictions, or `None` without labels or if noise hides all rows."""
        if not self.has_labels or self.array.sum() <= 0:
            return None
        share = float(np.einsum("zsyy->", self.array) / self.array.sum())
        return min(max(share, 0.0), 1.0)

    def to_dict(self) -> dict[str, Any]:
        """Return plain data that `from_dict` reads back, also after a trip through JSON.

        A table with privacy noise has the keys `noisy_counts` and `noise` in place of `counts`.

        Example:
            >>> import fl_fair as ff
            >>> list(ff.Counts([[[[4, 1], [2, 3]]]]).to_dict())
            ['groups', 'clients', 'classes', 'pos_label', 'counts']
        """
        plain: dict[str, Any] = {
            "groups": list(self.groups),
            "clients": list(self.clients),
            "classes": list(self.classes),
            "pos_label": self.pos_label,
            **self.cells.to_dict(),
        }
        further = {axis: list(self.axes[axis]) for axis in self.axes if axis not in _ARRAY_AXES}
        if further:
            plain["axes"] = further
        if self.controls:
            plain["controls"] = list(self.controls)
        if len(self.axes["label"]) > len(self.classes):
            plain["unlabelled"] = True  # The label axis ends with the rows that have none.
        if self.bins is not None:
            plain |= self.bins.to_dict()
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
        counts = _checked(Cells.from_dict(plain), plain, Bins.from_dict(plain))
        lines = plain.get("left_out") or ()
        return counts.replace(left_out=checked_left_out(lines, noisy=counts.noise is not None))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Counts) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.cells.shape, self.cells.count.sum(), self.cells.count.argmax()))

    def __repr__(self) -> str:
        size = f"rows={self.rows}" if self.rows is not None else f"weight={self.array.sum():g}"
        noise = "" if self.noise is None else f", noise={self.noise}"
        return (
            f"Counts({size}, groups={len(self.groups)}, clients={len(self.clients)}, "
            f"classes={list(self.classes)}{noise})"
        )


def count_rows(
    axes: Axes,
    places: Mapping[str, Any],
    amounts: Mapping[str, Any] | None = None,
    **about: Any,
) -> Counts:
    """The table of some rows.

    Args:
        places: For each axis, every row's place among its names. One with one name needs none.
        amounts: For each layer of `Cells`, what every row adds to it. By default, a row counts 1.
        about: The other arguments of `Counts.of`.
    """
    shape = _shape(axes)
    flat = np.ravel_multi_index([places.get(axis, 0) for axis in AXES if axis in axes], shape)

    def summed(amount: Any) -> Table:
        sums = np.bincount(flat, amount, math.prod(shape)).reshape(shape)
        return sums.astype(np.int64) if amount is not None and amount.dtype.kind == "i" else sums

    layers = {name: summed(amount) for name, amount in (amounts or {"count": None}).items()}
    if "squares" in layers and not 0 < layers["squares"].sum() < math.inf:
        # The weights are too large or too small to be squared, or a site has not sent the squares.
        layers = {name: layers[name] for name in layers.keys() - {"squares", "clustered"}}
    return Counts.of(axes, Cells.from_layers(layers), **about)


def named_cells(cells: Cells, *, bins: Bins | None = None, **names: Any) -> Counts:
    """The table of cells by `[group, client, label, prediction or bin]`, which may have no rows.

    `names` are the `groups`, `clients`, `classes` and `pos_label`, as for `Counts`, and any
    further `axes` and `controls`, as in `Counts.to_dict`.
    """
    return _checked(cells, names, bins)


def merge(tables: Sequence[Counts]) -> Counts:
    """The sum of tables with the same axes, whose cells are matched by their names."""
    first = tables[0]
    if len({(t.favourable, t.controls, t.axes["label"] == (None,), *t.axes) for t in tables}) > 1:
        raise InputError(
            "The clients' counts differ in pos_label or their controls, or only some have labels. "
            "Count in the same way at every client."
        )
    if kinds := {table.bins: table.clients[0] for table in tables if table.bins != first.bins}:
        bins, client = kinds.popitem()
        raise InputError(
            f"The clients differ in their score bins or their direction: {first.clients[0]!r} has "
            f"{first.bins}, and {client!r} has {bins}. Give the same bins and score_for to all."
        )
    axes = {axis: _union([table.axes[axis] for table in tables]) for axis in first.axes}
    axes["client"] = tuple(dict.fromkeys(name for table in tables for name in table.clients))
    shape = _shape(axes)
    places = {axis: {name: at for at, name in enumerate(names)} for axis, names in axes.items()}

    @cache
    def places_of(axis: str, names: tuple[Any, ...]) -> list[int]:
        return [places[axis][name] for name in names]

    def add(parts: list[Table]) -> Table:
        whole = np.zeros(shape, dtype=np.result_type(*{part.dtype for part in parts}))
        for table, part in zip(tables, parts, strict=True):
            whole[np.ix_(*(places_of(*axis) for axis in table.axes.items()))] += part
        return whole

    cells = Cells.join([table.cells for table in tables], add)
    classes = _union([table.classes for table in tables])
    return first.replace(axes=axes, cells=cells, classes=classes, left_out={})


def _union(lists: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    """The names in the order that all lists have, or else sorted, with any `None` last."""
    if len(distinct := set(lists)) == 1:
        return lists[0]
    names = {name for own in distinct for name in own}
    return (*sorted(names - {None}, key=sort_key), *names & {None})


def _shape(axes: Axes) -> tuple[int, ...]:
    """That of a table with these axes, which must be within the limits."""
    sizes = {axis: len(axes[axis]) for axis in AXES if axis in axes}
    check_size(groups=sizes["group"], clients=sizes["client"], classes=sizes.get("prediction", 2))
    check_size(strata=sizes.get("control", 1))
    last = list(sizes)[-1]
    check_cells(math.prod(sizes.values()), f"{last}s", AXES[last])
    return tuple(sizes.values())


def check_counts(counts: object) -> None:
    """Refuse anything but a `Counts` that has rows, and say how to make one."""
    if not isinstance(counts, Counts):
        raise InputTypeError(
            f"counts must be a Counts; got {type(counts).__name__}. "
            "Use Counts(array) or Counts.from_predictions(...)."
        )
    if counts.totals.is_empty:
        raise InputError("counts are all zero: there are no rows to analyse.")


def _checked(cells: Cells, given: Mapping[str, Any], bins: Bins | None = None) -> Counts:
    """A table from the names that a caller or a file has `given`, under the keys of `to_dict`."""
    shape, further = cells.shape, given.get("axes") or {}
    if not further.keys() <= AXES.keys() - _ARRAY_AXES:
        raise InputError(f"A table cannot have the further axes {list(further)}.")
    size = len(given["classes"]) if bins else shape[3] if len(shape) > 3 else 0
    signals = signal_count(bins.edges if bins else None, classes=size)
    fits = len(shape) == 4 + len(further) and size > 1 and shape[3] == signals and all(shape)
    if not fits or shape[2] not in (1, size, size + given.get("unlabelled", False)):
        raise InputError(
            "counts must have the shape [groups, clients, classes, classes], with at least two "
            f"classes; got {list(shape)}."
        )
    check_size(groups=shape[0], clients=shape[1], classes=size)
    classes = checked_names("classes", given.get("classes"), size)
    if (positive := given.get("pos_label")) is not None and as_name(positive) not in classes:
        raise InputError(f"pos_label must be one of {list(classes)}; got {positive!r}.")
    axes: dict[str, tuple[Any, ...]] = {
        "group": checked_names("groups", given.get("groups"), shape[0]),
        "client": checked_names("clients", given.get("clients"), shape[1]),
        "label": (None,) if shape[2] == 1 else (*classes, None)[: shape[2]],
        **signal_axis(bins, classes),
    }
    for axis, length in zip((axis for axis in AXES if axis in further), shape[4:], strict=True):
        axes[axis] = checked_names(axis, further[axis], length)
    favourable = None if positive is None else as_name(positive)
    controls = [str(name) for name in given.get("controls", ())]
    about: dict[str, Any] = {"favourable": favourable, "controls": controls, "bins": bins}
    return Counts.of(axes, checked_cells(cells), classes=classes, **about)


def _read_only(table: Table) -> Table:
    view = table.view()
    view.flags.writeable = False
    return view
