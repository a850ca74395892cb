"""A caller's scores, labels, groups and clients, as the arrays that a rule works on."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.analysis import tabulation
from fl_fair.analysis.information import Floats
from fl_fair.analysis.postprocessing.lookup import find
from fl_fair.analysis.postprocessing.score_counts import Axes, ScoreCounts
from fl_fair.analysis.postprocessing.signals import edges_for, signal_count, to_bins
from fl_fair.errors import FlFairWarning, InputError, InputTypeError
from fl_fair.settings.names import Name, as_name
from fl_fair.settings.size_limits import MAX_CELLS, check_size


def count_scores(
    scores: Any, y: Any, sensitive_features: Any, clients: Any, *, bins: int, pos_label: Any
) -> ScoreCounts:
    labels, classes = column("y", y, None)
    if len(classes) < 2:
        raise InputError(f"y holds only the class {classes[0]!r}, and a rule needs two or more.")
    positive = classes[-1] if pos_label is None else as_name(pos_label)
    if positive not in classes:
        raise InputError(f"pos_label must be one of {list(classes)}; got {pos_label!r}.")
    at = classes.index(positive)
    values = read_scores(scores, classes, at)
    if len(labels) != len(values):
        raise InputError(f"y has {len(labels):,} rows, but scores has {len(values):,}.")
    groups, group_names = column("sensitive_features", sensitive_features, len(values))
    if len(group_names) < 2:
        raise InputError(
            f"sensitive_features holds only the group {group_names[0]!r}, so there is nothing "
            "to make fair."
        )
    given = np.zeros(len(values), dtype=int) if clients is None else clients
    sites, client_names = column("clients", given, len(values))
    check_size(groups=len(group_names), clients=len(client_names), classes=len(classes))
    edges = edges_for(values, bins=bins) if len(classes) == 2 else None
    signals = signal_count(edges, classes=len(classes))
    shape = (len(group_names), len(client_names), len(classes), signals)
    if (size := int(np.prod(shape))) > MAX_CELLS:
        raise InputError(
            f"The table of counts would have {size:,} cells, and the limit is {MAX_CELLS:,}. "
            "Use fewer bins, or merge small groups or clients."
        )
    cells = (groups, sites, labels, values if edges is None else to_bins(values, edges))
    return ScoreCounts(
        array=np.bincount(np.ravel_multi_index(cells, shape), minlength=size).reshape(shape),
        groups=group_names,
        clients=client_names,
        classes=classes,
        pos_label=classes[at],
        edges=edges,
    )


def read_scores(scores: Any, classes: Sequence[Name], positive: int) -> NDArray[Any]:
    """The positive class's score of each row or, with more than two classes, its prediction."""
    if hasattr(scores, "detach"):
        scores = scores.detach().cpu()
    try:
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
        codes, names = column("scores", scores, None)
        for name in names:
            if name not in classes:
                raise InputError(f"scores holds {name!r}, which is not among {list(classes)}.")
        return np.array([classes.index(name) for name in names])[codes]
    values = _numbers(scores).reshape(shape[0], -1)
    if len(classes) > 2:
        return values.argmax(axis=1)
    if by_class and not np.allclose(values.sum(axis=1), 1, atol=0.01):
        raise InputError(
            "The two columns of scores do not add up to 1, as probabilities do. For logits, give "
            "the positive class's minus the other's."
        )
    return values[:, positive if by_class else 0]


def signals_of(values: NDArray[Any], axes: Axes) -> NDArray[np.int64]:
    if not axes.edges:
        return values if axes.edges is None else np.zeros(len(values), dtype=np.int64)
    if 0 <= axes.edges[0] <= axes.edges[-1] <= 1 and not 0 <= values.min() <= values.max() <= 1:
        warnings.warn(
            f"The rule's thresholds lie from 0 to 1, but these scores run from {values.min():g} "
            f"to {values.max():g}. Give scores on the scale that it was fitted on.",
            FlFairWarning,
            stacklevel=2,
        )
    return to_bins(values, axes.edges)


def positions(
    argument: str, values: Any, known: Sequence[Name], *, rows: int, average: bool
) -> NDArray[np.intp]:
    kind = "client" if argument == "clients" else "group"
    advice = f'Check {argument}, or set handle_unknown="average".'
    if values is None:
        return find(kind, [None] * rows, known, average=average, advice=advice)
    codes, names = column(argument, values, rows)
    each = [names[code] for code in codes.tolist()]
    return find(kind, each, known, average=average, advice=advice)


def column(argument: str, values: Any, rows: int | None) -> tuple[NDArray[Any], tuple[Name, ...]]:
    """Each row's code and the sorted names, read as `Counts.from_predictions` reads them."""
    try:
        if argument == "sensitive_features":
            codes, names = tabulation.encode_groups(values, rows or 0)
        else:
            axis = "clients" if argument == "clients" else "classes"
            codes, names = tabulation.encode(argument, values, rows, axis)
    except InputError as error:
        raise type(error)(str(error).replace("but y_pred has", "but scores has")) from None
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
