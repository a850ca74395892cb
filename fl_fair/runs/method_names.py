"""Reads from a run's config which method it trained, and which of its settings had any effect.

The code that a config names is never imported.
"""

import re
from collections.abc import Mapping
from typing import Any

from fl_fair.core.installation import CONF
from fl_fair.runs.claiming import flatten

PLAIN = "FedAvg"
# The settings that `method_name` spells out.
NAMING = (
    *("strategy", "strategy._target_", "regularizer", "regularizer._target_"),
    *("reweighing", "postprocess"),
)
_STRATEGIES = {
    "fedavg": PLAIN,
    "fairfed": "FairFed",
    "fairgrad": "FairGrad",
    "fedfb": "FedFB",
    "fedfact": "FedFACT",
    "qffl": "q-FFL",
    "afl": "AFL",
}
_ADDITIONS = {
    ("regularizer", "statistical_parity"): "parity penalty",
    ("regularizer", "equalized_odds"): "odds penalty",
    ("regularizer", "fairtorch"): "FairTorch",
    ("reweighing", "local"): "reweighing",
    ("reweighing", "global"): "global reweighing",
    ("postprocess", "budget"): "post-processing",
}
_BOOKKEEPING = ("seed", "output_dir", "resume")
_WITHOUT_EFFECT = re.compile(
    r"tracker(\..*)?|training\.(validate|report_loss|send_finetuned)"
    r"|runtime\.(address|folder|port|tls)|data\.as_group"
    r"|federation\.(min_clients|nodes|\w+_timeout)|strategy\.(min_available_nodes|\w+_aggr_fn)"
)
_FLOWER = "flwr.serverapp.strategy"
# What every strategy of Flower's holds unless it is told otherwise.
_FLOWER_DEFAULTS = {
    "fraction_train": 1.0,
    "fraction_evaluate": 1.0,
    "weighted_by_key": "num-examples",
    "arrayrecord_key": "arrays",
    "configrecord_key": "config",
}


def written_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting under the key of its override, whether or not the run used it."""
    return {
        key.removesuffix(".name") if key.count(".") == 1 else key: value
        for key, value in flatten(config)
        if key not in _BOOKKEEPING
    }


def used_settings(config: Mapping[str, Any], *, with_budget: bool) -> dict[str, Any]:
    """The settings that had an effect, spelled alike for runs from Python and the command line.

    `bound` counts only if it shaped the model, or `with_budget`.
    """
    own = {
        group: _canonical(group, section)
        for group in ("model", "regularizer", "strategy")
        if isinstance(section := config.get(group), Mapping)
    }
    settings = written_settings({**config, **own})
    get = settings.get
    selects = get("training.keep") == "best" or get("training.patience") not in (None, "auto")
    selects |= get("rounds") == "auto"
    with_budget |= (
        get("postprocess") != "none"
        or (selects and get("training.select_by") == "budget")
        # Any other built-in strategy may read it. A user's own is never given it.
        or (get("strategy", "fedavg") not in _STRATEGIES and not get("strategy._target_"))
    )
    idle = {
        "regularizer.beta": get("regularizer") == "none",
        "bound.confidence": get("postprocess") == "none",
        "training.momentum": get("training.optimizer") != "sgd",
        "training.decay": get("training.schedule") != "exponential",
        "training.select_by": not selects,
        "data.agreement": get("data") == "synthetic" and get("data.group_from") == "feature",
        "strategy.notion": get("strategy.notion") == get("notion"),
        "strategy.min_train_nodes": get("strategy.fraction_train", 1) == 1,
        "strategy.min_evaluate_nodes": get("strategy.fraction_evaluate", 1) == 1,
    }
    idle |= {
        f"strategy.{key}": get(f"strategy.{key}") == _FLOWER_DEFAULTS[key]
        for key in _FLOWER_DEFAULTS
    }
    return {
        key: value
        for key, value in settings.items()
        if not (idle.get(key) or _WITHOUT_EFFECT.fullmatch(key))
        and not (key.endswith("._target_") and value is None)
        and (with_budget or not key.startswith("bound."))
    }


def _canonical(group: str, section: Mapping[str, Any]) -> dict[str, Any]:
    """A section whose `_target_` is a built-in goes by that name, and any other by its own."""
    if not isinstance(target := section.get("_target_"), str):
        return dict(section)
    target = target.replace(":", ".")
    module, _, name = target.rpartition(".")
    if built_in := re.fullmatch(r"fl_fair\.methods\.([a-z]\w*)", module):
        return {**section, "name": built_in[1], "_target_": None}
    if module.startswith(_FLOWER) and name == PLAIN:
        return {**section, "name": "fedavg", "_target_": None}
    if f"{module}.".startswith(f"{_FLOWER}."):
        target = f"{_FLOWER}.{name}"
    # On the command line, a `_target_` leaves the name of the choice that it replaces.
    if (given := section.get("name")) and not (CONF / group / f"{given}.yaml").exists():
        name = given
    return {**section, "name": name, "_target_": target}


def method_name(settings: Mapping[str, Any], *, in_full: bool = False) -> str:
    """Such as "FedAvg + reweighing". `in_full` gives the user's own parts their modules too."""

    def name(group: str, default: str) -> str:
        chosen, target = str(settings.get(group, default)), settings.get(f"{group}._target_")
        if not target:
            return _ADDITIONS.get((group, chosen)) or _STRATEGIES.get(chosen, chosen)
        last = target.rpartition(".")[2]
        # A class is named for its method, whereas a function may just be called `build`.
        return target if in_full else last if last[:1].isupper() else chosen

    added = (name(group, "none") for group in ("regularizer", "reweighing", "postprocess"))
    return " + ".join([name("strategy", "fedavg"), *(each for each in added if each != "none")])


def averages_plainly(settings: Mapping[str, Any]) -> bool:
    """Whether the strategy is FedAvg, whatever the method adds to it."""
    return settings.get("strategy", "fedavg") == "fedavg" and not settings.get("strategy._target_")


def is_tunable(key: str) -> bool:
    """Whether a setting is a method's to choose. Every other one describes the scenario."""
    sections = ("strategy", "regularizer", "postprocess", "training", "model", "rounds")
    return key not in NAMING and key.split(".")[0] in sections
