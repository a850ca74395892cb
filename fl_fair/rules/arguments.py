"""A caller's scores, labels, groups and clients, as the arrays that a rule works on."""

import re
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats
from fl_fair.core.errors import InputError, InputTypeError, warn
from fl_fair.core.limits import check_size
from fl_fair.core.names import Name, as_name, display, listed
from fl_fair.counts import tabulation
from fl_fair.counts.bins import Bins
from fl_fair.counts.scores import edges_for, margin_edges, signal_axis, signals_of, softmax
from fl_fair.counts.table import Counts, count_rows


def count_scores(
    scores: Any,
    y: Any,
    sensitive_features: Any,
    clients: Any,
    sample_weight: Any,
    persons: Any,
    *,
    bins: int,
    pos_label: Any,
    volume: float | None = None,
) -> Counts:
    """Check the arguments of `BudgetClassifier.fit`, and count its rows by score bin."""
    labels, classes = _labels(y, scores, pos_label)
    positive = classes[-1] if pos_label is None else as_name(pos_label)
    if positive not in classes:
        raise InputError(f"pos_label must be one of {list(classes)}; got {pos_label!r}.")
    values = read_scores(scores, classes, classes.index(positive))
    if len(labels) != len(values):
        raise InputError(f"y has {len(labels):,} rows, but scores has {len(values):,}.")
    groups, group_names = column("sensitive_features", sensitive_features, len(values))
    given = np.zeros(len(values), dtype=int) if clients is None else clients
    sites, client_names = column("clients", given, len(values))
    tabulation.refuse_spellings("sensitive_features", group_names)
    tabulation.refuse_spellings("clients", client_names)
    weights = None if sample_weight is None else _weights(sample_weight, len(values))
    if persons is not None:
        persons = tabulation.person_codes(persons, len(values))
    if weights is not None:
        kept = weights > 0
        persons = None if persons is None else persons[kept]
        values, labels, weights = values[kept], labels[kept], weights[kept]
        groups, group_names = _occurring(groups[kept], group_names)
        sites, client_names = _occurring(sites[kept], client_names)
        if (labels == labels[0]).all() and labels[0] < len(classes):
            raise InputError(
                f"sample_weight leaves only the class {classes[labels[0]]!r}, and a rule needs two "
                "or more."
            )
    if len(group_names) < 2:
        raise InputError(
            f"sensitive_features holds only the group {group_names[0]!r}, so there is nothing "
            "to make fair."
        )
    check_size(classes=len(classes))
    edges = None
    if len(classes) == 2:
        edges = edges_for(values, bins=bins, weights=weights, groups=groups, volume=volume)
    elif values.ndim == 2:
        edges = margin_edges(len(classes), bins=bins)
    cut = None if edges is None else Bins(edges)
    axes = {
        "group": group_names,
        "client": client_names,
        "label": (*classes, None) if labels.max() == len(classes) else classes,
        **signal_axis(cut, classes),
    }
    signals = signals_of(values, cut, classes=len(classes))
    places = dict(zip(axes, (groups, sites, labels, signals), strict=True))
    return count_rows(
        axes,
        places,
        tabulation.amounts_of(places, weights, persons),
        classes=classes,
        favourable=positive,
        bins=cut,
    )


def _labels(y: Any, scores: Any, pos_label: Any) -> tuple[NDArray[Any], tuple[Name, ...]]:
    """Each row's label and the classes. A missing label has the place after the last class."""
    try:
        shape = np.shape(tabulation.native(scores))
    except ValueError:  # which `read_scores` explains
        shape = ()
    labels: NDArray[Any] = np.zeros(shape[:1], dtype=np.intp)
    classes: tuple[Name, ...] = ()
    if y is not None:
        labels, names = tabulation.encode("y", y, None, "classes", optional=True)
        labels, classes = np.where(labels < 0, len(names), labels), tuple(names)
    if len(classes) > 1:
        return labels, classes
    if y is not None and not (labels == len(classes)).any():
        raise InputError(f"y holds only the class {classes[0]!r}, and a rule needs two or more.")
    if pos_label not in (None, 0, 1):
        raise InputError("Without two classes in y, the classes are 0 and 1. Leave out pos_label.")
    classes = tuple(range(max(shape[1], 2) if len(shape) == 2 else 2))
    return np.full(len(labels), len(classes)), classes


def _weights(sample_weight: Any, rows: int) -> Floats:
    """The weights, with a mean of 1 over the rows that they do not leave out."""
    weights = tabulation.read_weights(sample_weight, rows)
    weights = weights / weights.max()  # so that their sum is finite
    return weights * (np.count_nonzero(weights) / weights.sum())


def _occurring(
    codes: NDArray[Any], names: tuple[Name, ...]
) -> tuple[NDArray[Any], tuple[Name, ...]]:
    used, codes = np.unique(codes, return_inverse=True)
    return codes, tuple(names[at] for at in used)


def read_scores(scores: Any, classes: Sequence[Name], positive: int) -> NDArray[Any]:
    """Each row's score of the positive class or, of more than two, its probabilities or class."""
    try:
        scores = _score_array(scores, classes)
        shape = np.shape(scores)
    except ValueError:
        raise InputTypeError("scores must have rows of equal length.") from None
    if not shape or shape[1:] not in ((), (1,), (len(classes),)) or not shape[0]:
        raise InputError(
            f"scores must have a value for each row, or a column for each of the {len(classes)} "
            f"classes {list(classes)}; got the shape {list(shape)}."
        )
    by_class = shape[1:] == (len(classes),)
    if len(classes) > 2 and not by_class:
        try:
            codes, names = column("scores", scores, None)
        except InputError as error:
            raise InputError(
                f"There are {len(classes)} classes, {listed(classes)}. If some mean the same, "
                f"write them alike in y. If not, {error}"
            ) from None
        for name in names:
            if name not in classes:
                raise InputError(f"scores holds {name!r}, which is not among {list(classes)}.")
        return np.array([classes.index(name) for name in names])[codes]
    values = _numbers(scores).reshape(shape[0], -1)
    if len(classes) > 2:
        chances = (values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=0.01)
        return values if chances else softmax(values)
    if by_class and not np.allclose(values.sum(axis=1), 1, atol=0.01):
        raise InputError(
            "The two columns of scores do not add up to 1, as probabilities do. For logits, give "
            "the positive class's minus the other's."
        )
    return values[:, positive if by_class else 0]


def _score_array(scores: Any, classes: Sequence[Name]) -> Any:
    array, size = tabulation.native(scores), len(classes)
    if tabulation.is_tensor_list(scores) and all(np.shape(part) == (size,) for part in scores):
        # Each tensor may be one row's scores by class, and not a batch.
        matrix = array.reshape(-1, size)
        if np.allclose(matrix.sum(axis=1), 1, atol=0.01) or (size > 2 and (matrix % 1).any()):
            return matrix
    if isinstance(array, pd.DataFrame) and _is_named(names := column_names(array)):
        places = {display(name): at for at, name in enumerate(names or ())}
        if places.keys() == set(map(display, classes)):
            return array.iloc[:, [places[display(name)] for name in classes]]
    return array


def column_names(features: Any) -> tuple[Name, ...] | None:
    """The names of a frame's, a dict's or a Series' columns, if each has its own."""
    names = tuple(as_name(name) for name, _ in _named_columns(features))
    return names if names and len(set(names)) == len(names) else None


def _named_columns(features: Any) -> list[tuple[Any, Any]]:
    features = tabulation.native(features)
    if isinstance(features, pd.MultiIndex) and None not in features.names:
        features = features.to_frame(allow_duplicates=True)
    if isinstance(features, Mapping | pd.DataFrame):
        return list(features.items())
    named = isinstance(features, pd.Series | pd.Index) and features.name not in (None, "")
    return [(features.name, features)] if named else []


def _is_named(names: tuple[Name, ...] | None) -> bool:
    """A frame that is made from an array has the columns 0, 1, ..., which say nothing."""
    return names is not None and names != tuple(range(len(names)))


def in_fitted_order(features: Any, known: tuple[Name, ...] | None, groups: Sequence[Name]) -> Any:
    """The sensitive columns that a rule was fitted on, picked by name where both have names."""
    names = column_names(features)
    width = len(groups[0]) if isinstance(groups[0], tuple) else 1
    # One column may hold the tuples of several, here or at fitting.
    if names is None or (len(names) == 1 < width and names[0] not in (known or ())):
        return features
    if known and len(known) == 1 < width and names != known:
        known = None
    # A run matches the columns of a file without regard to case, spaces and underscores.
    for key in (display, lambda name: re.sub(r"[\s_]", "", display(name)).casefold()):
        given, wanted = list(map(key, names)), list(map(key, known or ()))
        if known and len(set(wanted)) == len(wanted) and all(given.count(k) == 1 for k in wanted):
            columns = _named_columns(features)
            return dict(columns[given.index(name)] for name in wanted)
    if not _is_named(names):
        return features
    if known and _is_named(known):
        problem = (
            f"The rule was fitted on the sensitive columns {list(known)}, but sensitive_features "
            f"has {list(names)}."
        )
        moved = any(
            name in wanted and wanted[at : at + 1] != [name] for at, name in enumerate(given)
        )
        if moved or len(names) != len(known):
            raise InputError(f"{problem} Give columns of those names.")
        message = f"{problem} They are matched by position. If that is right, rename them."
    elif len(names) > 1 and _can_be_swapped(groups):
        message = (
            f"The rule does not hold the names of its sensitive columns, so {list(names)} are "
            "matched by position, and another order than at fitting would undo the rule. Fit it "
            "again on named columns or, if the order is right, give an array or a list of rows."
        )
    else:
        return features
    warn(message)
    return features


def _can_be_swapped(groups: Sequence[Name]) -> bool:
    """If no two columns share a value, a wrong order shows as unknown groups."""
    rows = [map(display, group) for group in groups if isinstance(group, tuple)]
    return any(set(a) & set(b) for a, b in combinations(zip(*rows, strict=False), 2))


def names_by_row(argument: str, values: Any, rows: int) -> list[Name] | None:
    """Each row's group or client, if the argument was given."""
    if values is None:
        return None
    codes, names = column(argument, values, rows)
    return [names[code] for code in codes.tolist()]


def column(argument: str, values: Any, rows: int | None) -> tuple[NDArray[Any], tuple[Name, ...]]:
    """Each row's code and the sorted names, read as `Counts.from_predictions` reads them."""
    if argument == "sensitive_features":
        codes, names = tabulation.encode_groups(values, rows or 0)
    else:
        axis = "clients" if argument == "clients" else "classes"
        codes, names = tabulation.encode(argument, values, rows, axis)
    return codes, tuple(names)


def _numbers(scores: Any) -> Floats:
    try:
        values = np.ma.filled(np.ma.asarray(scores).astype(np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise InputTypeError(
            f"scores must be numbers ({error}). For predicted classes, give "
            "`predictions == pos_label`."
        ) from None
    if (wrong := ~np.isfinite(values.reshape(len(values), -1)).all(axis=1)).any():
        raise InputError(
            f"scores has a missing or infinite value in {wrong.sum():,} of {wrong.size:,} rows, "
            f"first at position {wrong.argmax()}. Drop those rows, or fill them in."
        )
    return values
