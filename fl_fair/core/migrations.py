"""Brings what an earlier release stored to today's form, so that no other code knows the old ones.

Each function takes a file's plain content as it was read, and returns it in the newest format,
which is the only one that is written. A file from a later release is refused, which also keeps
a release that knows no privacy noise from taking noisy counts for exact ones.
"""

import copy
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fl_fair.core.errors import InputError

RUN_FORMAT = 3
ENCODING_FORMAT = 3
RULE_FORMAT = 3
COUNTS_FORMAT = 4

# Every key that the first release's configs lack, with the value that does what its absence did.
# This is history, so it does not follow a default in `conf/`.
_ADDED_KEYS: dict[str, dict[str, Any]] = {
    "training": {
        "optimizer": "adam",
        "momentum": 0.0,
        "adam_epsilon": 1e-8,
        "weight_decay": 0.0,
        "schedule": "constant",
        "decay": 0.99,
        "class_weights": None,
        "threshold": 0.5,
        "validate": False,
        "keep": "last",
        "patience": None,
        "select_by": "accuracy",
        "label_skew": "ignore",
        "send_finetuned": False,
    },
    "split": {"test_clients": 0},
    "federation": {"secure": "none", "reports": "all"},
    "bound": {"confidence": None},
    "privacy": {"name": "none"},
    "tracker": {"name": "none"},
    "data": {"numbers": "standard", "control": None},
    "data=acs_income": {"bands": None},
    "data=adult": {"bands": None},
    "data=table": {
        "bands": None,
        "as_group": None,
        "date_order": None,
        "person": None,
        "split_column": None,
        "control": None,
        "numbers": "standard",
    },
    "partition=dirichlet": {"by": None, "balanced": None, "min_group_rows": None},
    "postprocess=budget": {
        "objective": "accuracy",
        "volume": None,
        "cost_ratio": None,
        "deterministic": False,
    },
}
_STEPS = ("epochs", "batch_size", "learning_rate", "adam_epsilon", "schedule")
_ENDING = ("keep", "patience", "select_by", "label_skew")
# Settings whose default has changed, each with the default that it has now.
_NEW_DEFAULTS = {
    ("data", "use_sensitive"): None,
    ("data", "numbers"): "auto",
    **{("training", key): "auto" for key in (*_STEPS, *_ENDING)},
    ("federation", "secure"): "auto",
    ("bound", "unit"): None,
    ("bound", "confidence"): "auto",
    ("postprocess", "deterministic"): "auto",
    ("postprocess", "fit_on"): "auto",
    ("postprocess", "objective"): None,
}


def check_format(source: object, header: object, *, newest: int) -> None:
    """Refuse a file without a `format_version`, or with one that this release does not know."""
    version = header.get("format_version") if isinstance(header, Mapping) else None
    if type(version) is not int or version < 1:
        raise InputError(
            f"{source} is damaged or not from fl-fair: its format_version is {version!r}."
        )
    if version > newest:
        raise InputError(
            f"{source} has format {version}, and this fl-fair reads up to format {newest}. "
            "Upgrade fl-fair to open it."
        )


def run_file(path: Path, stored: Any) -> dict[str, Any]:
    """A run's summary, its rule's counts, or the notes of a file of weights."""
    check_format(path, stored, newest=RUN_FORMAT)
    if stored["format_version"] < RUN_FORMAT and "score_counts" in stored:
        stored = stored | {"score_counts": _edges_from_below(stored["score_counts"])}
    return stored | {"format_version": RUN_FORMAT}


def _edges_from_below(stored: Any) -> Any:
    """A rule or its counts, from when a score on an edge was in the bin below it.

    The next number up is then the lowest score of the bin above, so every score keeps its bin. A
    rule for which a low score is favourable had its edges that way already.
    """

    def up(edge: float) -> float:
        return math.nextafter(edge, math.inf)

    # Whoever reads a damaged file says what is wrong with it.
    with suppress(AttributeError, KeyError, TypeError):
        if stored["edges"] is None or stored.get("low_is_favourable"):
            return stored
        result = copy.deepcopy(stored) | {"edges": list(map(up, stored["edges"]))}
        for step in (step for cell in result.get("cells", ()) for step in cell.get("steps", ())):
            step["at_least"] = up(step.pop("above"))
        return result
    return stored


def checkpoint(path: Path, notes: Any) -> dict[str, Any]:
    """The notes of a checkpoint, with the state of the server."""
    newest = run_file(path, notes)
    if notes["format_version"] == RUN_FORMAT:
        return newest
    state = {"class_shares": [], **notes["state"]}
    if state["clients"].get("encoding_format", 1) == 1:
        raise InputError(
            f"Cannot resume {path.parent}: the release that began it described the clients' data "
            "in another way, so this one cannot tell whether they have changed. The run still "
            f"opens, predicts and reports. To train it anew, run `fl-fair run --config-path "
            f"{path.parent}` with another output_dir."
        )
    # Format 1 froze these parts as one dict, which is a list of pairs of frozen values.
    parts = {key: value for (_, key), value in state.pop("more")[1]}
    state["frozen"] = parts.pop("frozen")[1]
    state["method_clients"] = parts.pop("clients")
    state["delivery"] = ["dict", [[["value", key], value] for key, value in parts.items()]]
    state["summary"] = run_file(path, state["summary"])
    if state["summary"].get("method", {}).get("name") == "BudgetTraining":
        state["strategy"] = _budget_state(state["strategy"], notes["round"])
    return newest | {"state": state}


def _budget_state(frozen: Any, rounds: int) -> Any:
    """Layers were personal for good once clients were `opposed`, and no rounds were counted."""
    kind, values = frozen
    personal = values["opposed"][1] and values["personal_layers"][1] > 0
    kept = {key: value for key, value in values.items() if key != "opposed"}
    return [kind, kept | {"personal": ["value", personal], "rounds": ["value", rounds]}]


def config(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A run's config with the keys that were added since. A monitor's config stays as it is."""
    result = copy.deepcopy(dict(stored))
    if not all(isinstance(result.get(key), dict) for key in ("data", "model")):
        return result
    for place, added in _ADDED_KEYS.items():
        group, _, choice = place.partition("=")
        section = result.get(group) if choice else result.setdefault(group, {})
        if not isinstance(section, dict) or (choice and section.get("name") != choice):
            continue
        # The user's own function would refuse an option that it does not know. A table's
        # options are not passed to it.
        if section.get("_target_") is None or place == "data=table":
            result[group] = section | {key: added[key] for key in added if key not in section}
    return result


def resumed_config(given: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """The `given` config, with the `stored` run's value wherever a default has changed since."""
    result = dict(given)
    if given.get("rounds") == "auto":
        result["rounds"] = stored.get("rounds", "auto")
    for (section, key), default in _NEW_DEFAULTS.items():
        now, before = result.get(section), stored.get(section) or {}
        if isinstance(now, dict) and key in now and key in before and now[key] == default:
            result[section] = now | {key: before[key]}
    return result


def round_line(header: str, row: Mapping[str, Any]) -> list[Any]:
    """A round's cells in `rounds.csv`. A run that an earlier release began keeps its columns."""
    return [row.get(column) for column in header.split(",")]


def job_folders(names: Sequence[str], sweep: Path) -> list[str]:
    """The folder of each job of a sweep, which is its name unless it was begun under another.

    One release shortened names of over 160 characters in another way, but to the same final hash.
    """
    begun = {path.name.rpartition("-")[2]: path.name for path in sweep.glob("[!.]*/")}
    return [begun.get(name.rpartition("-")[2], name) if len(name) > 160 else name for name in names]


def encoding(stored: Any) -> dict[str, Any]:
    """An encoding. Format 2 had no bins, and format 1 no notes and no order of its own either."""
    check_format("The encoding", stored, newest=ENCODING_FORMAT)
    if stored["format_version"] == ENCODING_FORMAT:
        return stored
    order = [column["name"] for column in (*stored["numeric"], *stored["categorical"])]
    numeric = [{"edges": [], "centres": [], **column} for column in stored["numeric"]]
    newer = {"numeric": numeric, "format_version": ENCODING_FORMAT}
    return {"notes": [], "ungrouped_rows": [0, 0], "order": order, **stored, **newer}


def rule(path: Path, stored: Any) -> dict[str, Any]:
    """A rule file. Before format 3, a rule had no goal, since it always maximised accuracy."""
    check_format(path, stored, newest=RULE_FORMAT)
    if stored["format_version"] == RULE_FORMAT:
        return stored
    goal = {
        "objective": "accuracy",
        "confidence": stored.get("confidence"),
        "deterministic": stored.get("deterministic", False),
    }
    result = {"goal": goal, **_edges_from_below(stored), "format_version": RULE_FORMAT}
    # The first release kept the names of a run's sensitive columns only in its encoding.
    if "sensitive_columns" not in stored and path.name == "rule.json":
        with suppress(OSError, ValueError, KeyError, TypeError):  # A rule needs no run around it.
            beside = json.loads(path.with_name("encoding.json").read_text(encoding="utf-8"))
            if beside["groups"] == stored["groups"]:
                result["sensitive_columns"] = beside["conventions"]["sensitive"]
    return result


def counts_file(path: Path, stored: Any) -> dict[str, Any]:
    """A counts file. Each format only added keys, but format 3 alone was for noisy counts."""
    check_format(path, stored, newest=COUNTS_FORMAT)
    version = stored["format_version"]
    if version < COUNTS_FORMAT and ("privacy" in stored) != (version == 3):
        raise InputError(
            f"{path} is a damaged counts file: format 3 and the key 'privacy' go together. "
            "Run `fl-fair count` again."
        )
    return stored | {"format_version": COUNTS_FORMAT}


def sent_log(path: Path) -> None:
    """Make a site's log its owner's alone. An earlier release left it readable by all."""
    path.chmod(0o600)
