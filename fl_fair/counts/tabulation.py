"""Rows to counts: reads columns of any type, and says which argument is wrong."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fl_fair.core.errors import InputError, InputTypeError, warn
from fl_fair.core.limits import check_size
from fl_fair.core.names import Name, as_name, display, parts_of, sort_key
from fl_fair.core.words import may_mean_unknown, means_unknown, sounds_unfavourable
from fl_fair.counts.cells import Cells
from fl_fair.counts.codes import classes_apart, groups_apart
from fl_fair.counts.people import with_people
from fl_fair.tables.spelling import merge_key, truth


class _Column(NamedTuple):
    codes: NDArray[np.intp]
    names: list[Name]


def tabulate(
    y_true: Any,
    y_pred: Any,
    sensitive_features: Any,
    clients: Any,
    controls: Any,
    pos_label: Any,
    weights: Any,
    persons: Any,
    as_group: Collection[Any],
    *,
    is_part: bool = False,
    as_written: bool = False,
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any] | None]:
    """The arguments of `Counts.from_predictions` as the axes, places and amounts to count.

    If the table `is_part` of a federation's, its labels may well lack a class that is predicted, so
    the server judges the codes.
    """
    check_order(
        y_true=y_true,
        y_pred=y_pred,
        sensitive_features=sensitive_features,
        clients=clients,
        control_features=controls,
        sample_weight=weights,
        persons=persons,
    )
    predicted = encode("y_pred", y_pred, None, "classes")
    rows = len(predicted.codes)
    true = None if y_true is None else encode("y_true", y_true, rows, "classes", optional=True)
    if true and not true.names:
        true = None
    groups = encode_groups(sensitive_features, rows)
    _refuse_unknown(groups, as_group, is_part=is_part)
    constant = _Column(np.zeros(rows, dtype=np.intp), [0])
    sites = constant if clients is None else encode("clients", clients, rows, "clients")
    if not as_written:
        way = "declare the groups and classes" if is_part else "give as_written=True"
        refuse_spellings("sensitive_features", groups.names, way)
        refuse_spellings("clients", sites.names, way)
    classes = _classes(true, predicted, pos_label)
    check_size(groups=len(groups.names), clients=len(sites.names), classes=len(classes))
    if len(classes) > 2 and not (is_part or as_written):
        _refuse_two_codes(true, predicted, sites, classes)
    if pos_label is None:
        warn_of_guess(classes[-1], y_pred, y_true)
    elif as_name(pos_label) not in classes:
        raise InputError(f"pos_label must be one of {classes}; got {pos_label!r}.")

    axes: dict[str, Any] = {"group": groups.names, "client": sites.names, "label": [None]}
    places = {"group": groups.codes, "client": sites.codes}
    axes["prediction"], places["prediction"] = classes, _among(classes, predicted)
    if true is not None:
        axes["label"] = classes if (true.codes >= 0).all() else [*classes, None]
        places["label"] = _among(classes, true)
    if controls is not None:
        places["control"], axes["control"] = encode_groups(controls, rows, "control_features")
    if len(sites.names) > 1:
        shape = len(groups.names), len(sites.names)
        sizes = np.bincount(groups.codes * shape[1] + sites.codes, minlength=shape[0] * shape[1])
        pairs = groups_apart(sizes.reshape(shape).T, groups.names)
        if unanswered := [pair for pair in pairs if not set(pair) & set(as_group)]:
            first, second = unanswered[0]
            separate = [*as_group, *dict.fromkeys(name for _, name in unanswered)]
            raise InputError(
                f"Are {first!r} and {second!r} in sensitive_features one group? No client has "
                f"both. If so, write them alike. If not, give as_group={separate}."
            )
    weights = None if weights is None else read_weights(weights, rows)
    persons = None if persons is None else person_codes(persons, rows)
    return axes, places, amounts_of(places, weights, persons)


def _refuse_two_codes(
    true: _Column | None, predicted: _Column, sites: _Column, classes: list[Name]
) -> None:
    shape = len(sites.names), len(classes) + 1 if true else 1, len(classes)
    places = sites.codes, _among(classes, true) if true else 0, _among(classes, predicted)
    rows = np.bincount(np.ravel_multi_index(places, shape), minlength=np.prod(shape))
    if found := classes_apart(rows.reshape(shape)[:, : len(classes)], sites.names, classes):
        raise InputError(
            f"{found} Use one code. If these really are {len(classes)} classes, give "
            "as_written=True."
        )


def refuse_spellings(argument: str, names: Sequence[Name], way_out: str = "rename one") -> None:
    """A caller's names are kept as they are, so two spellings of one would split its rows."""
    for values in zip(*map(parts_of, names), strict=False):
        seen: dict[str, Name] = {}
        for value in values:
            if (first := seen.setdefault(merge_key(display(value)), value)) != value:
                raise InputError(
                    f"{argument} has both {first!r} and {value!r}. If they are one, write them "
                    f"alike. If not, {way_out}."
                )


def person_codes(persons: Any, rows: int) -> NDArray[np.intp]:
    codes = pd.factorize(_vector("persons", persons, rows))[0]
    if (codes < 0).any():
        raise InputError(f"persons has no value at position {codes.argmin()}. Give each row an ID.")
    return codes


def amounts_of(
    places: Mapping[str, Any], weights: NDArray[np.float64] | None, persons: NDArray[Any] | None
) -> dict[str, Any] | None:
    """What rows at these places add to each layer of their cell, unless they just count 1."""
    if weights is None and persons is None:
        return None
    ones = np.ones(len(places["group"]), dtype=np.int64)
    with np.errstate(over="ignore", invalid="ignore"):
        rows = Cells(ones) if weights is None else Cells(weights, ones, weights**2)
        if persons is not None:
            rows = with_people(rows, persons, **{f"{axis}s": at for axis, at in places.items()})
    return rows.layers()


def _among(classes: list[Name], column: _Column) -> NDArray[np.intp]:
    """Each row's class. A missing one has the place after the last."""
    return np.array([*map(classes.index, column.names), len(classes)])[column.codes]


def check_order(**arguments: Any) -> None:
    """Refuse Series whose indexes differ only in order, since rows are matched by position."""
    indexes = {}
    for argument, values in arguments.items():
        parts = values.items() if isinstance(values, Mapping) else [(None, values)]
        for key, part in parts:
            if isinstance(part, pd.Series | pd.DataFrame):
                indexes[argument if key is None else f"{argument}[{key!r}]"] = part.index
    for (first, one), (second, other) in combinations(indexes.items(), 2):
        alike = (len(one), one.nlevels) == (len(other), other.nlevels)
        if alike and not one.equals(other) and one.isin(other).all() and other.isin(one).all():
            raise InputError(
                f"{first} and {second} have the same index in different orders, but rows are "
                "matched by position. To match them by index, call .sort_index() on each "
                "argument. If the positions are right, give .to_numpy()."
            )


def native(values: Any) -> Any:
    """The containers of torch, polars and Arrow as those of NumPy and pandas."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        # NumPy has no bfloat16.
        return np.asarray(tensor.double() if tensor.is_floating_point() else tensor)
    if is_tensor_list(values):
        return np.concatenate([np.atleast_1d(native(part)) for part in values])
    # As NumPy reads an Arrow dictionary, a missing value becomes its last entry.
    foreign = type(values).__module__.partition(".")[0] in ("pyarrow", "polars")
    return values.to_pandas() if foreign and hasattr(values, "to_pandas") else values


def is_tensor_list(values: Any) -> bool:
    """An evaluation loop often leaves a list of torch tensors, one for each batch or row."""
    return isinstance(values, list | tuple) and bool(values) and hasattr(values[0], "detach")


def _vector(argument: str, values: Any, rows: int | None) -> Any:
    """One value a row, in an array that keeps each value's type."""
    values = native(values)
    if isinstance(values, str | bytes | Mapping | set) or not hasattr(values, "__len__"):
        raise InputTypeError(
            f"{argument} must be a list, array or Series with a value for each row; "
            f"got {type(values).__name__} {values!r:.40}."
        )
    if isinstance(values, list | tuple | range):
        # NumPy would turn [1, "a"] into strings, and NaN among strings into "nan".
        nested = len(values) > 0 and isinstance(values[0], list | np.ndarray)
        values = pd.DataFrame(values) if nested else pd.Series(values, dtype=object)
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(object), np.nan)
    if isinstance(getattr(values, "dtype", None), pd.ArrowDtype):
        values = values.astype(object)  # or a dictionary's unused entries would become names
    if not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        values = np.asarray(values)
        if not values.dtype.isnative:
            values = values.astype(values.dtype.newbyteorder("="))
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        if values.ndim != 1:
            advice = " Give classes, not scores for each class." if argument[:2] == "y_" else ""
            raise InputError(
                f"{argument} must have one value a row; got the shape {values.shape}.{advice}"
            )
    if rows is not None and len(values) != rows:
        raise InputError(
            f"{argument} has {len(values):,} rows, but there are {rows:,} predictions."
        )
    if not len(values):
        raise InputError(f"{argument} is empty: there are no rows to count.")
    return values


def encode(
    argument: str, values: Any, rows: int | None, axis: str, *, optional: bool = False
) -> _Column:
    """Number a column's distinct values in sorted order. If `optional`, a missing one gets -1."""
    try:
        codes, distinct = pd.factorize(_vector(argument, values, rows))
    except InputError:
        raise
    except TypeError as error:
        raise InputTypeError(f"{argument} holds a value that is no name: {error}") from None
    missing = codes < 0
    if distinct.dtype == object:
        missing = np.array([*map(_lacks_a_part, distinct), True])[codes]
    if optional:
        missing &= codes >= 0
    _refuse_rows(argument, missing, "a missing value", "Drop those rows, or fill them in.")
    if axis == "classes":
        _refuse_scores(argument, distinct)
    try:
        check_size(**{axis: len(distinct)})
    except InputError as error:
        raise InputError(f"{argument} has too many distinct values. {error}") from None
    names = [as_name(value) for value in distinct]
    if (codes < 0).any():
        # NaN turns a column of whole numbers into floats.
        names = [int(n) if isinstance(n, float) and n.is_integer() else n for n in names]
    infinite = np.array([isinstance(name, float) and np.isinf(name) for name in names])
    if infinite.any():
        wrong = infinite[codes] & (codes >= 0)
        _refuse_rows(argument, wrong, "an infinite value", "Give it a name instead.")
    order = sorted(range(len(names)), key=lambda index: sort_key(names[index]))
    return _Column(np.append(np.argsort(order), -1)[codes], [names[index] for index in order])


def _lacks_a_part(name: Any) -> bool:
    return isinstance(name, tuple) and any(pd.isna(part) is True for part in name)


def encode_groups(features: Any, rows: int, argument: str = "sensitive_features") -> _Column:
    """Several columns give the intersections that occur, named by tuples."""
    kind = "groups" if argument == "sensitive_features" else "strata"
    features = native(features)
    if isinstance(features, list | tuple) and features and _is_row(features[0]):
        features = pd.DataFrame(list(features), dtype=object)
    elif isinstance(features, pd.MultiIndex):
        features = features.to_frame(allow_duplicates=True)
    elif getattr(features, "ndim", 1) == 2 and not isinstance(features, pd.DataFrame):
        features = dict(enumerate(np.asanyarray(features).T))
    if not isinstance(features, Mapping | pd.DataFrame):
        return encode(argument, features, rows, kind)
    columns = [
        encode(f"{argument}[{key!r}]", values, rows, kind) for key, values in features.items()
    ]
    if not columns:
        raise InputError(f"{argument} has no columns.")
    if len(columns) == 1:
        return columns[0]
    codes, names = columns[0].codes, [(name,) for name in columns[0].names]
    combined: list[Any] = names
    for column in columns[1:]:
        width = len(column.names)
        codes, pairs = pd.factorize(codes * width + column.codes, sort=True)
        check_size(**{kind: len(pairs)})
        combined = [(*combined[pair // width], column.names[pair % width]) for pair in pairs]
    return _Column(codes, combined)


def control_names(features: Any) -> list[str]:
    """The names of a frame's, a dict's or a Series' columns, if they have any."""
    features = native(features)
    names = (
        features
        if isinstance(features, Mapping | pd.DataFrame)
        else [getattr(features, "name", None)]
    )
    return [name for name in names if isinstance(name, str) and name]


def _is_row(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray | pd.Series)


def _classes(true: _Column | None, predicted: _Column, pos_label: Any) -> list[Name]:
    """All values of both columns. 1, 1.0 and True are one class, spelled as in `y_true`."""
    names = list(dict.fromkeys([*(true.names if true else []), *predicted.names]))
    if true and len(names) == len(true.names) + len(predicted.names):
        # Two constant columns may differ: a small site where the model is always wrong.
        kinds = {isinstance(name, str) for name in names}
        if len(names) > 2 or len(kinds) > 1:
            raise InputError(
                f"y_true and y_pred share no value: y_true has {true.names[:5]} and y_pred has "
                f"{predicted.names[:5]}. Spell the classes the same way in both."
            )
    if len(names) == 1:
        if names[0] in (0, 1):
            names.append(type(names[0])(names[0] == 0))
        elif pos_label is not None and as_name(pos_label) != names[0]:
            names.append(as_name(pos_label))
        else:
            raise InputError(
                f"y_true and y_pred hold only the class {names[0]!r}, so the other is unknown. "
                "Give the classes as 0 and 1, or name the other as pos_label."
            )
    return sorted(names, key=sort_key)


def _refuse_unknown(groups: _Column, as_group: Collection[Any], *, is_part: bool) -> None:
    """A value such as "Unknown" is as much a missing value as `None` is."""
    if isinstance(as_group, str):
        raise InputTypeError(f"as_group must be a list of values, such as [{as_group!r}].")
    parts = [parts_of(name) for name in groups.names]
    for value in dict.fromkeys(part for name in parts for part in name):
        doubtful = isinstance(value, str) and (may_mean_unknown(value) or not merge_key(value))
        if (doubtful or means_unknown(value)) and value not in as_group:
            way = f"give as_group={[*as_group, value]}"
            if is_part:
                way = "declare the groups and classes"
            _refuse_rows(
                "sensitive_features",
                np.array([value in name for name in parts])[groups.codes],
                repr(value),
                f"Drop those rows, or {way} to compare them as a group.",
            )


def warn_of_guess(last: Name, *columns: Any) -> None:
    """Warn that the last class was taken as the favourable one, unless its name says so.

    It is an error if that name, or that of one of the `columns`, speaks of a bad outcome.
    """
    names = [getattr(column, "name", None) for column in columns]
    if name := next(filter(sounds_unfavourable, [last, *names]), None):
        raise InputError(
            f"Give pos_label, the favourable class. It would be {last!r}, which sorts last, but "
            f"the name {name!r} speaks of a bad outcome."
        )
    if isinstance(last, str) and not truth(last) and last.casefold() != "y":
        warn(
            f"{last!r} is taken as the favourable class, since it sorts last. Selection rates and "
            "equal opportunity depend on that, so give pos_label."
        )


def _refuse_scores(argument: str, distinct: Any) -> None:
    for value in distinct[:1000]:
        if isinstance(value, float | np.floating) and np.isfinite(value) and value % 1:
            raise InputError(
                f"{argument} must hold classes, but {value:g} looks like a score. "
                "Apply a threshold first, as in `scores >= 0.5`."
            )


def read_weights(values: Any, rows: int) -> NDArray[np.float64]:
    """Check `sample_weight`, and return it as floats."""
    vector = _vector("sample_weight", values, rows)
    try:
        weights = pd.Series(vector).to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputTypeError(f"sample_weight must hold numbers: {error}") from None
    wrong = ~np.isfinite(weights) | (weights < 0)
    _refuse_rows(
        "sample_weight",
        wrong,
        "a missing, infinite or negative value",
        "Give 0 to leave a row out.",
    )
    if not weights.any():
        raise InputError("sample_weight is zero in every row: there is nothing to analyse.")
    return weights


def _refuse_rows(argument: str, wrong: NDArray[np.bool_], what: str, advice: str) -> None:
    if wrong.any():
        raise InputError(
            f"{argument} has {what} in {wrong.sum():,} of {len(wrong):,} rows, "
            f"first at position {wrong.argmax()}. {advice}"
        )
