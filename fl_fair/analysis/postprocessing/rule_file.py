"""A rule as JSON, with a line for each client and group."""

import json
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from fl_fair.analysis.information import Floats
from fl_fair.analysis.postprocessing.rule import Rule, two_classes
from fl_fair.analysis.postprocessing.score_counts import Axes
from fl_fair.errors import InputError, MissingFileError
from fl_fair.settings.budget import Budget
from fl_fair.settings.checks import check_flag, check_number, check_whole
from fl_fair.settings.names import as_name
from fl_fair.settings.versions import check_format

FORMAT, FORMAT_VERSION = "fl-fair rule", 1


def rule_text(rule: Rule) -> str:
    plain = {"format": FORMAT, "format_version": FORMAT_VERSION, **rule.to_dict()}
    cells = plain.pop("cells")
    lines = [f'  "{key}": {_json(value)},' for key, value in plain.items()]
    body = ",\n".join(f"    {_json(cell)}" for cell in cells)
    return "\n".join(["{", *lines, '  "cells": [', body, "  ]", "}", ""])


def read_rule(path: Path) -> Rule:
    try:
        plain = json.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise MissingFileError(f"There is no rule file {path}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON, so it is not a rule: {error}") from None
    if not isinstance(plain, dict) or plain.get("format") != FORMAT:
        raise InputError(f"{path} is not an fl-fair rule. A run keeps its rule in rule.json.")
    check_format(path, plain, newest=FORMAT_VERSION)
    try:
        return _rule(plain)
    except KeyError as error:
        raise InputError(f"{path} is damaged: it lacks {error}.") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _rule(plain: dict[str, Any]) -> Rule:
    axes = Axes(**Axes.read_axes(plain))
    cells = {(as_name(cell["group"]), as_name(cell["client"])): cell for cell in plain["cells"]}
    shape = (len(axes.groups), len(axes.clients))
    if not len(plain["cells"]) == len(cells) == shape[0] * shape[1]:
        raise ValueError("it needs exactly one cell for each client and group.")
    ordered = [cells[key] for key in product(axes.groups, axes.clients)]
    for cell in ordered:
        check_whole("rows", cell["rows"], least=0)
    chances = np.array([_chances(axes, cell) for cell in ordered])
    chances = chances.reshape(*shape, *chances.shape[1:])
    budget = Budget(**plain["budget"])
    if budget.group_blind and (chances != chances[0]).any():
        raise ValueError("it is marked as group_blind, but treats the groups differently.")
    check_flag("uses_group", plain["uses_group"])
    check_flag("constant", plain["constant"])
    check_number("random_share", plain["random_share"], most=1)
    warning, columns = plain.get("warning"), plain.get("sensitive_columns")
    if columns is not None and not isinstance(columns, list):
        raise ValueError("sensitive_columns must be a list of names.")
    return Rule(
        **axes.axes(),
        chances=chances,
        rows=np.array([cell["rows"] for cell in ordered], dtype=np.int64).reshape(shape),
        budget=budget,
        uses_group=plain["uses_group"],
        random_share=plain["random_share"],
        constant=plain["constant"],
        notes=tuple(map(str, plain["notes"])),
        warning=str(warning) if warning else None,
        sensitive_columns=tuple(map(as_name, columns)) if columns else None,
    )


def _chances(axes: Axes, cell: dict[str, Any]) -> Floats:
    where = f"at client {cell['client']!r} and group {cell['group']!r}"
    if axes.edges is None:
        chances = np.array(cell["chances"], dtype=np.float64)
    else:
        chance = np.full(axes.signals, cell["chance"], dtype=np.float64)
        for step in sorted(cell["steps"], key=lambda step: step["above"]):
            if step["above"] not in axes.edges:
                raise ValueError(f"{where}, {step['above']!r} is not one of the edges.")
            chance[axes.edges.index(step["above"]) + 1 :] = step["chance"]
        if (np.diff(chance) < 0).any():
            raise ValueError(f"{where}, a higher score gets a lower chance.")
        chances = two_classes(chance, axes.positive)
    if not (
        chances.shape == (axes.signals, len(axes.classes))
        and (chances >= 0).all()
        and np.allclose(chances.sum(axis=1), 1, rtol=0, atol=1e-6)
    ):
        raise ValueError(f"{where}, the chances must lie from 0 to 1 and add up to 1.")
    return chances
