"""The typed settings of one run. Their defaults are in `conf/`, and nowhere else."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from fl_fair.errors import InputError
from fl_fair.settings.budget import FAMILIES, NOTIONS, Budget, Family, Notion
from fl_fair.settings.checks import check_choice, check_flag, check_keys, check_whole
from fl_fair.settings.component import Component
from fl_fair.settings.participation import Participation
from fl_fair.settings.postprocess import PRICING_BINS, Postprocess
from fl_fair.settings.split import Split
from fl_fair.settings.training import Training

_COMPONENTS = ("data", "partition", "model", "regularizer", "strategy", "runtime")


@dataclass(frozen=True, kw_only=True)
class Settings:
    data: Component
    partition: Component
    model: Component
    regularizer: Component
    strategy: Component
    postprocess: Postprocess | None
    runtime: Component
    reweighing: str
    rounds: int
    seed: int
    output_dir: str | None
    resume: bool
    evaluate_on: str
    notion: Notion
    split: Split
    training: Training
    federation: Participation
    budget: Budget
    family: Family
    # The resolved config that all of this was read from: what is stored, and sent to clients.
    config: Mapping[str, Any] = field(repr=False)

    def __post_init__(self) -> None:
        check_choice("reweighing", self.reweighing, ("none", "local", "global"))
        check_whole("rounds", self.rounds, least=1)
        check_whole("seed", self.seed, least=0)
        check_flag("resume", self.resume)
        check_choice("evaluate_on", self.evaluate_on, ("test", "validation", "all"))
        if self.evaluate_on == "validation" and not self.split.validation:
            raise InputError("evaluate_on=validation needs split.validation above 0.")
        check_choice("bound.family", self.family, FAMILIES)
        if self.resume and self.output_dir is None:
            raise InputError("resume=true needs output_dir, the directory of the run to continue.")
        fit_on = self.postprocess and self.postprocess.fit_on
        if fit_on == "validation" and (self.evaluate_on == fit_on or not self.split.validation):
            raise InputError(
                "postprocess.fit_on=validation needs validation rows of its own: "
                "split.validation must be above 0, and evaluate_on must not be validation."
            )

    @property
    def score_bins(self) -> int:
        return PRICING_BINS if self.postprocess is None else self.postprocess.bins

    @property
    def simulated(self) -> bool:
        """Whether one user holds all clients' rows, so that nothing really leaves a client."""
        return self.runtime.name in ("inprocess", "ray")

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Settings":
        """Validate a resolved config, given as plain data."""
        values = copy.deepcopy(dict(config))
        keys = {entry.name for entry in fields(cls)} - {"budget", "family", "config"} | {"bound"}
        check_keys("", values, sorted(keys))
        # First, because the budget's notions copy it and would take the blame.
        check_choice("notion", values["notion"], NOTIONS)
        for group in _COMPONENTS:
            values[group] = Component.from_config(group, values[group])
        values["postprocess"] = Postprocess.from_config(values["postprocess"])
        values["reweighing"] = check_keys("reweighing", values["reweighing"], ["name"])["name"]
        for key, schema in (
            ("split", Split),
            ("training", Training),
            ("federation", Participation),
        ):
            values[key] = schema(**check_keys(key, values[key], _names(schema)))
        limits = check_keys("bound", values.pop("bound"), [*_names(Budget), "family"])
        values["family"] = limits.pop("family")
        try:
            values["budget"] = Budget(**limits)
        except InputError as error:
            raise InputError(f"bound.{error}") from None
        if values["output_dir"] is not None:
            values["output_dir"] = str(values["output_dir"])
        return cls(**values, config=config)


def _names(schema: Any) -> list[str]:
    return [entry.name for entry in fields(schema)]
