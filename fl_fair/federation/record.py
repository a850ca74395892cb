"""`counts_record`: what a client in somebody else's Flower app sends to the monitor."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from flwr.app import ConfigRecord, Message
from numpy.typing import NDArray

from fl_fair.core.errors import InputError, warn
from fl_fair.core.limits import check_size
from fl_fair.core.names import Name, as_name, listed, sort_key
from fl_fair.counts.bins import Bins
from fl_fair.counts.cells import Cells
from fl_fair.counts.codes import classes_apart, groups_apart
from fl_fair.counts.laplace import check_epsilon
from fl_fair.counts.table import Counts, count_rows, merge
from fl_fair.counts.tabulation import (
    check_order,
    control_names,
    encode,
    native,
    tabulate,
    warn_of_guess,
)

_KEY = "fl-fair.counts"
_UNNAMED = ""
_DEFAULT_BINS = 32
# Far above any client's rows, and low enough that no sum of cells overflows.
_LARGEST_COUNT = 2**40
# The clients for which this process has made a private record.
_counted_privately: set[Name] = set()


class Record(NamedTuple):
    """One client's table, any table by score bin, and its noisy number of rows in neither.

    Its names are `declared`, or else those that its rows happen to have.
    """

    counts: Counts
    scores: Counts | None = None
    left_out: int = 0
    declared: bool = False

    @property
    def client(self) -> Name:
        return self.counts.clients[0]

    @property
    def rows(self) -> int:
        """With noise it is an estimate, and never 0, since no rows look like a few."""
        return max(self.counts.size, 1 if self.counts.noise else 0)

    @property
    def epsilon(self) -> float:
        """What its tables spend together, or 0 if they are exact."""
        tables = filter(None, [self.counts, self.scores])
        return sum(max(table.noise.epsilons) for table in tables if table.noise)


def counts_record(
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: Any,
    control_features: Any = None,
    client: Name | None = None,
    pos_label: Any = None,
    scores: Any = None,
    bins: int | Sequence[float] | None = None,
    score_for: Any = None,
    epsilon: float | None = None,
    groups: Iterable[Any] | None = None,
    classes: Iterable[Any] | None = None,
    strata: Iterable[Any] | None = None,
) -> ConfigRecord:
    """A client's count table, to put in its evaluate reply under any key.

    The record holds only the counts, the names along their axes, and any bins' edges.

    Args:
        y_true: Each row's true class, or `None` if the labels are unknown.
        y_pred: Each row's predicted class, not its score.
        sensitive_features: Each row's group. Several columns give their intersections.
        control_features: Legitimate factors, within whose strata the groups are then compared.
        client: The client's name in the figures. With `None`, the server uses its node id.
        pos_label: The favourable class. With `None`, it is the last class in sorted order.
        scores: Each row's score, for two classes. The rows are then also counted by score bin, and
            the monitor fits a rule to those of the last round. With `None`, no bins are sent.
        bins: A number of equal bins from 0 to 1, which is 32 with `None`. For another scale, give
            their limits, from the lowest possible score to the highest. All clients need the same.
        score_for: The class that a high score predicts. With `None`, it is `pos_label`.
        epsilon: Adds noise, so that adding or removing one row changes the chance of any record by
            a factor of at most exp(epsilon). With `scores`, each of the two tables gets half. Each
            call on the same rows spends it again. With `None`, the counts are exact.
        groups: All groups that can occur, as tuples for several columns. `epsilon` needs them. The
            monitor then does not take two that no client has both of for two codes of one group.
            A row of any other group or class, or with a score beyond the bins, is an error. With
            `epsilon`, it is left out and counted with noise, and the monitor stops at a notable
            share of such rows.
        classes: With `groups`, all classes that can occur.
        strata: With `groups` and `control_features`, all their values, given as `groups` are.

    Example:
        >>> from flwr.app import RecordDict
        >>> record = counts_record([0, 1, 1], [0, 1, 0], sensitive_features=["f", "m", "f"])
        >>> list(RecordDict({"fairness": record}).config_records)
        ['fairness']
    """
    if scores is None and (bins is not None or score_for is not None):
        raise InputError("bins and score_for go with scores.")
    declared = groups is not None
    if declared != (classes is not None):
        raise InputError("groups and classes go together. Declare both, or neither.")
    if epsilon is not None and not declared:
        raise InputError(
            "A private record needs all groups and classes declared, since a list taken from the "
            "rows would show a rare one."
        )
    if scores is not None and control_features is not None:
        raise InputError(
            "scores are for a rule, which evens out the raw rates. That is another question than "
            "control_features ask, so give one of the two."
        )
    if (strata is not None) != (declared and control_features is not None):
        raise InputError("A record with groups and control_features, and no other, needs strata.")
    if epsilon is not None:
        check_epsilon(epsilon)
    features = {"sensitive_features": sensitive_features, "control_features": control_features}
    if not declared:
        given = y_true, y_pred, sensitive_features, None, control_features
        found, places, amounts = tabulate(*given, pos_label, None, None, (), is_part=True)
        counts = count_rows(
            found,
            places,
            amounts,
            classes=found["prediction"],
            favourable=None if pos_label is None else as_name(pos_label),
            controls=control_names(control_features),
        )
        check_order(y_pred=y_pred, scores=scores)
    else:
        counts = _declared(groups, classes, pos_label, y_true, y_pred)
        check_order(y_true=y_true, y_pred=y_pred, scores=scores, **features)
    counts = counts.replace(
        axes={**counts.axes, "client": [_UNNAMED if client is None else as_name(client)]}
    )
    if scores is None and not declared:
        return _written(Record(counts))

    high = counts.pos_label if score_for is None else as_name(score_for)
    if scores is not None and (y_true is None or len(counts.classes) != 2):
        raise InputError("scores need y_true, and two classes.")
    if high not in counts.classes:
        raise InputError(f"score_for must be one of {listed(counts.classes)}; got {score_for!r}.")
    axes, columns = dict(counts.axes), {"group": sensitive_features, "prediction": y_pred}
    if y_true is not None:
        columns["label"] = y_true
    if strata is not None:
        axes["control"], columns["control"] = _names("strata", strata, least=1), control_features
    places, values = _read(axes, columns, scores, counts.classes.index(high))
    if epsilon is None and y_true is not None:
        unlabelled = encode("y_true", y_true, None, "classes", optional=True).codes < 0
        if unlabelled.any():
            axes["label"] = (*counts.classes, None)
            places["label"][unlabelled] = len(counts.classes)
    share = epsilon and epsilon / (1 if values is None else 2)
    known = np.all([column >= 0 for column in places.values()], axis=0)
    if epsilon is None and not known.all():
        raise InputError(
            f"Some rows ({np.count_nonzero(~known):,} of {len(known):,}) have a group, class or "
            "stratum that is missing or not declared. Drop them, or declare their values."
            if declared
            else "With scores, give the groups and classes as text or as numbers."
        )

    def counted(axes: Mapping[str, Any], bins: Bins | None = None) -> Counts:
        table = count_rows(
            axes,
            {axis: column[known] for axis, column in places.items()},
            classes=counts.classes,
            favourable=counts.favourable,
            controls=control_names(control_features),
            bins=bins,
        )
        return table.with_noise(share) if share else table

    by_score = None
    if values is not None:
        scale = Bins.declared(_DEFAULT_BINS if bins is None else bins)
        scale = replace(scale, low_is_favourable=high != counts.pos_label)
        known &= ~(scale.beyond(values) | np.isnan(values))
        if epsilon is None and not known.all():
            raise InputError(
                f"Some scores are missing, no numbers, or beyond the range of the bins, "
                f"{scale.scale}. For another scale, give all limits as bins, such as "
                "range(300, 851, 25)."
            )
        places["bin"] = scale.codes(values)
        binned = {key: axes[key] for key in axes if key != "prediction"}
        binned["bin"] = tuple(range(len(scale)))
        by_score = counted(binned, scale)
    record = Record(counted(axes) if declared else counts, by_score, declared=declared)
    if epsilon is not None:
        # These rows are in no other cell, so their count costs nothing more.
        left_out = Cells(np.array([np.count_nonzero(~known)])).with_noise(epsilon).count.item()
        record = record._replace(left_out=left_out)
        if not known.all():
            warn(
                "Rows with a value that is missing or not declared, or with a score beyond the "
                "bins, are left out of the record."
            )
        if record.client in _counted_privately:
            warn(
                f"Each private record spends its epsilon of {epsilon:g}, so counting the same rows "
                "again spends as much again. Evaluate in few rounds, or only in the last."
            )
        _counted_privately.add(record.client)
    return _written(record)


def _written(record: Record) -> ConfigRecord:
    # Without a pos_label, the last of all clients' classes is meant.
    favourable = {"pos_label": record.counts.favourable}
    plain = record.counts.to_dict() | favourable
    if record.scores is not None:
        plain["scores"] = record.scores.to_dict() | favourable
    if record.counts.noise is not None:
        plain["left_out"] = record.left_out
    if record.declared:
        plain["declared"] = True
    return ConfigRecord({_KEY: json.dumps(plain, separators=(",", ":"))})


def take_record(reply: Message) -> Record:
    """Read a reply's `counts_record` and remove it, so that no strategy can steer by test rows."""
    keys = [key for key, record in reply.content.config_records.items() if _KEY in record]
    if len(keys) != 1:
        raise ValueError(f"it holds {len(keys)} records from counts_record() instead of one")
    text = reply.content.config_records[keys[0]][_KEY]
    del reply.content[keys[0]]
    return read_record(str(text), unnamed=f"node {reply.metadata.src_node_id}")


def read_record(text: str, *, unnamed: Name = _UNNAMED) -> Record:
    """Raises ValueError, TypeError or KeyError on a malformed record."""

    def table(plain: Mapping[str, Any]) -> Counts:
        (client,) = plain["clients"]
        counts = Counts.from_dict({**plain, "clients": [unnamed if client == _UNNAMED else client]})
        if counts.weighted or np.abs(counts.cells.count).max() > _LARGEST_COUNT:
            raise ValueError("its counts are not whole numbers of rows")
        return counts

    plain = {**json.loads(text)}
    left_out, binned = int(plain.pop("left_out", 0)), plain.pop("scores", None)
    declared = bool(plain.pop("declared", False))
    counts, scores = table(plain), None if binned is None else table(binned)
    if counts.bins is not None:
        raise ValueError("it has no counts by prediction")
    if scores and not (
        scores.ordered and scores.without("bin").axes == counts.without("prediction").axes
    ):
        raise ValueError("its counts by score bin do not fit its groups and classes")
    return Record(counts, scores, left_out, declared)


def merge_records(records: Sequence[Record]) -> tuple[Counts, Counts | None]:
    """All clients' table, and that by score bin if every client sent one."""
    counts = merge([record.counts for record in records])
    if not (sent := [record.scores for record in records if record.scores is not None]):
        return counts, None
    if len(counts.classes) > 2:
        raise InputError(
            f"The clients sent scores, but differ in their classes: {listed(counts.classes)}."
        )
    scores = merge(sent)
    return counts, scores if len(sent) == len(records) else None


def check_codes(records: Collection[Record]) -> None:
    """Refuse clients that seem to write one group, or one class, in different codes."""
    tables = [record.counts for record in records]
    counts, way_out = merge(tables), "declare all groups and classes in every counts_record"
    if lists := {record.counts.classes for record in records if record.declared}:
        if len(lists) > 1:
            found = ", and ".join(sorted(map(listed, lists))[:2])
            raise InputError(
                f"The clients declare different classes: {found}. Give one list to all."
            )
        if others := set(counts.classes).difference(*lists):
            raise InputError(
                f"Some clients have the class {listed(others)}, which the others do not declare. "
                f"Use one code, and {way_out}."
            )
    elif sides := classes_apart(
        counts.totals.einsum("zsyp->syp").sizes, counts.clients, counts.classes
    ):
        raise InputError(f"{sides} Use one code. If they really are other classes, {way_out}.")
    rows = np.zeros((len(tables), len(counts.groups)))
    places = {group: at for at, group in enumerate(counts.groups)}
    for own, table in zip(rows, tables, strict=True):
        # A client knows the code of each group that it declares, even with no row of it.
        sizes = table.totals.einsum("zsyp->z").count.clip(1)
        own[[places[group] for group in table.groups]] = sizes
    for first, second in groups_apart(rows, counts.groups):
        raise InputError(
            f"Are {first!r} and {second!r} in sensitive_features one group? No client has both. If "
            f"so, write them alike. If not, {way_out}."
        )


def _declared(groups: Any, classes: Any, pos_label: Any, y_true: Any, y_pred: Any) -> Counts:
    """A table that has the declared names, and holds nothing of the rows."""
    groups, classes = _names("groups", groups, least=1), _names("classes", classes, least=2)
    check_size(groups=len(groups), classes=len(classes))
    if pos_label is None:
        warn_of_guess(classes[-1], y_pred, y_true)
    shape = len(groups), 1, 1 if y_true is None else len(classes), len(classes)
    return Counts(np.ones(shape), groups=groups, classes=classes, pos_label=pos_label)


def _names(argument: str, given: Any, *, least: int) -> tuple[Name, ...]:
    names = () if isinstance(given, str) else tuple(sorted(map(as_name, given), key=sort_key))
    if len(set(names)) < max(len(names), least):
        raise InputError(f"{argument} must be a list of at least {least} different names.")
    return names


def _read(
    axes: Mapping[str, Sequence[Name]], columns: Mapping[str, Any], scores: Any, high: int
) -> tuple[dict[str, NDArray[np.intp]], NDArray[np.float64] | None]:
    """Each row's places along the axes, with -1 for any other name, and its score.

    Each row is read by itself, so that none fails a private record or changes how another is read.
    """
    # Flower sends an error on with all its causes, and this one may quote a row.
    with suppress(TypeError, ValueError):
        places = {
            axis: _places(column, [n for n in axes[axis] if n is not None])
            for axis, column in columns.items()
        }
        values = None if scores is None else np.array([_score(row, high) for row in _rows(scores)])
        if len({len(column) for column in (*places.values(), values) if column is not None}) == 1:
            return places, values
    raise InputError(
        "y_true, y_pred, the features and any scores must have one value for each row."
    )


def _rows(values: Any) -> list[Any]:
    """Each row's value, or a list of them if it has several."""
    if isinstance(values, Mapping):
        values = list(zip(*map(native, values.values()), strict=True))
    if not isinstance(values := native(values), list | tuple):
        values = list(np.asarray(values, dtype=object))
    rows = (row.tolist() if isinstance(row, np.ndarray) else row for row in values)
    return [row[0] if isinstance(row, list | tuple) and len(row) == 1 else row for row in rows]


def _places(values: Any, names: Sequence[Name]) -> NDArray[np.intp]:
    known = {name: place for place, name in enumerate(names)}

    def place(row: Any) -> int:
        try:
            return known.get(as_name(row), -1)
        except (ValueError, RuntimeError):  # a cell that is an array or a tensor
            return -1

    return np.array([place(row) for row in _rows(values)], dtype=np.intp)


def _score(row: Any, high: int) -> float:
    """A number, or one of the two classes' chances. Anything else is NaN."""
    try:
        return float(row[high] if isinstance(row, list | tuple) and len(row) == 2 else row)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return np.nan
