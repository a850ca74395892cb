"""Logistic regression and boosted trees on a federation's pooled rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from fl_fair.data.rows import ClientRows, Rows

PARTS = ("train", "validation", "test")


@dataclass(frozen=True)
class Pooled:
    """One part of all clients' rows. `table` has the `numeric` columns first, and then codes."""

    table: NDArray[np.float64]
    numeric: int
    labels: NDArray[Any]
    groups: NDArray[Any]
    clients: NDArray[Any]


def pooled(clients: Sequence[ClientRows], part: str) -> Pooled:
    parts: list[Rows] = [getattr(client, part) for client in clients]
    tables, labels, groups = [], [], []
    # Sites with files of their own number their categories differently.
    numbering: dict[str, int] = {}
    codes_of = {}
    for rows in parts:
        data = rows.dataset
        if data not in codes_of:
            names = [f"{c}={n}" for c, v in data.layout.categorical.items() for n in ("", *v.names)]
            codes_of[data] = np.array([numbering.setdefault(n, len(numbering)) for n in names], int)
        tables.append(np.hstack([data.numbers[rows.index], codes_of[data][data.codes[rows.index]]]))
        labels.append(np.array(data.class_names)[data.labels[rows.index]])
        groups.append(np.array(list(map(str, data.group_names)))[data.groups[rows.index]])
    return Pooled(
        np.vstack(tables),
        parts[0].dataset.numbers.shape[1],
        np.concatenate(labels),
        np.concatenate(groups),
        np.repeat([client.name for client in clients], list(map(len, parts))),
    )


def logistic(train: Pooled) -> Any:
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    codes = OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=10)
    inputs = _by_kind(train, numbers, codes)
    return make_pipeline(inputs, LogisticRegression(max_iter=300)).fit(train.table, train.labels)


def trees(train: Pooled, seed: int) -> Any:
    """They stop on a tenth of the training rows, which may lack the rarest classes."""
    codes = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=250
    )
    inputs = _by_kind(train, "passthrough", codes)
    table = inputs.fit_transform(train.table)
    fit, held, fit_labels, held_labels = train_test_split(
        table, train.labels, test_size=0.1, random_state=seed
    )
    model = HistGradientBoostingClassifier(
        max_iter=500,
        categorical_features=np.arange(table.shape[1]) >= train.numeric,
        early_stopping=True,
        random_state=seed,
    )
    return make_pipeline(inputs, model.fit(fit, fit_labels, X_val=held, y_val=held_labels))


def score(
    measure: str, chances: NDArray[Any], classes: Sequence[Any], labels: NDArray[Any]
) -> float:
    """The accuracy or the AUC of probabilities, `[rows, classes]`."""
    if measure == "auc":
        return float(roc_auc_score(labels == classes[1], chances[:, 1]))
    return float(np.mean(np.array(classes)[chances.argmax(axis=1)] == labels))


def baselines(clients: Sequence[ClientRows], measure: str, seed: int) -> dict[str, float]:
    """How well a constant and the two central models do on the clients' test rows."""
    train, test = pooled(clients, "train"), pooled(clients, "test")
    classes, rows = np.unique(train.labels, return_counts=True)
    found = {"constant": score(measure, np.tile(rows, (len(test.labels), 1)), classes, test.labels)}
    for name, model in {"logistic": logistic(train), "trees": trees(train, seed)}.items():
        found[name] = score(measure, model.predict_proba(test.table), classes, test.labels)
    return found


def _by_kind(train: Pooled, numbers: Any, codes: Any) -> ColumnTransformer:
    columns = list(range(train.table.shape[1]))
    return ColumnTransformer(
        [("numbers", numbers, columns[: train.numeric]), ("codes", codes, columns[train.numeric :])]
    )
