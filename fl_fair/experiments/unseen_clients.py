"""The figures of a simulation's test clients, which meet its model only when the run has ended."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fl_fair.core.errors import without_warnings
from fl_fair.core.names import Name
from fl_fair.counts.table import count_rows
from fl_fair.counts.tabulation import amounts_of
from fl_fair.data.new_rows import NewRows
from fl_fair.data.rows import ClientRows
from fl_fair.experiments.prediction import Predictor
from fl_fair.runs.recorder import RoundAnalysis, summary_entry
from fl_fair.settings.run import Settings


def audit_test_clients(
    path: Path, settings: Settings, clients: Sequence[ClientRows]
) -> dict[str, Any]:
    """The summary's entry `test_clients`. Their rows are decided as `predict` decides new ones."""
    predictor = Predictor(path, trust=True, given=settings.model.given)
    encoding, key = predictor.encoding, predictor.encoding.conventions.key
    known_groups = {key(name): name for name in encoding.groups}
    known_classes = {key(name, label=True): name for name in encoding.classes}
    groups, labels, decisions, owners = list[Name](), list[Name](), list[Name](), list[Name]()
    for client in clients:
        data, index = client.test.dataset, client.test.index
        own_groups = [known_groups.get(key(name), name) for name in data.group_names]
        own_classes = [known_classes.get(key(name, label=True), name) for name in data.class_names]
        row_groups: list[Any] = [own_groups[code] for code in data.groups[index].tolist()]
        rows = NewRows(encoding.features(client.test), row_groups, None)
        with without_warnings():  # that it is new
            found = predictor.predict(rows, client=client.name, average=True, seed=settings.seed)
        groups += row_groups
        labels += [own_classes[code] for code in data.labels[index].tolist()]
        decisions += [encoding.classes[code] for code in found.tolist()]
        owners += [client.name] * len(index)

    # A test client may hold a group or a class that the others lack.
    classes = list(dict.fromkeys([*encoding.classes, *labels]))
    all_groups = list(dict.fromkeys([*encoding.groups, *groups]))
    axes: dict[str, Any] = {"group": all_groups, "client": [client.name for client in clients]}
    axes |= {"label": classes, "prediction": classes}
    places = {}
    for (axis, names), values in zip(
        axes.items(), (groups, owners, labels, decisions), strict=True
    ):
        positions = {name: place for place, name in enumerate(names)}
        places[axis] = np.array([positions[value] for value in values], dtype=np.intp)
    known = [client.test.persons for client in clients if client.test.persons is not None]
    amounts = amounts_of(places, None, np.concatenate(known) if known else None)
    counts = count_rows(axes, places, amounts, classes=classes, favourable=encoding.pos_label)
    analysis = RoundAnalysis(
        notion=settings.notion, budget=settings.budget, family=settings.family, seed=settings.seed
    )
    audit = analysis.audit(counts, dropped=sum(client.ungrouped_test_rows for client in clients))
    return summary_entry(audit) | {"counts": counts.to_dict()}
