"""The typed settings of one run. Their defaults are in `conf/`, and nowhere else."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from fl_fair.core.budget import FAMILIES, Budget, Family, budget_of
from fl_fair.core.checks import check_choice, check_flag, check_keys, check_number, check_whole
from fl_fair.core.errors import InputError
from fl_fair.core.goal import Confidence, Deterministic, Goal, Objective, check_confidence, goal_of
from fl_fair.core.notions import NOTIONS, NotionName, notion_named
from fl_fair.counts.scores import Edges, model_edges
from fl_fair.settings.component import Component


@dataclass(frozen=True, kw_only=True)
class Split:
    """The shares of a client's rows that are held out. The rest are its training rows."""

    validation: float
    test: float

    def __post_init__(self) -> None:
        check_number("split.validation", self.validation, most=1)
        check_number("split.test", self.test, most=1, above=True)
        if self.validation + self.test >= 1:
            raise InputError(
                "split.validation + split.test must be below 1, to leave rows to train on; "
                f"got {self.validation} + {self.test}."
            )


@dataclass(frozen=True, kw_only=True)
class Training:
    epochs: int
    batch_size: int
    learning_rate: float
    optimizer: str
    momentum: float
    weight_decay: float
    schedule: str
    decay: float
    class_weights: str | Mapping[Any, float] | None
    threshold: float
    validate: bool
    keep: str
    patience: int | None
    select_by: str
    device: str
    threads: int
    finetune_epochs: int
    send_finetuned: bool
    report_loss: bool

    def __post_init__(self) -> None:
        check_whole("training.epochs", self.epochs, least=1)
        check_whole("training.batch_size", self.batch_size, least=1)
        check_number("training.learning_rate", self.learning_rate, above=True)
        check_whole("training.threads", self.threads, least=1)
        check_whole("training.finetune_epochs", self.finetune_epochs, least=0)
        check_flag("training.send_finetuned", self.send_finetuned)
        check_flag("training.report_loss", self.report_loss)
        check_choice("training.optimizer", self.optimizer, ("adam", "adamw", "sgd"))
        check_number("training.momentum", self.momentum, most=1)
        check_number("training.weight_decay", self.weight_decay)
        check_choice("training.schedule", self.schedule, ("constant", "exponential", "cosine"))
        check_number("training.decay", self.decay, most=1, above=True)
        if isinstance(self.class_weights, Mapping):
            for name, weight in self.class_weights.items():
                check_number(f"training.class_weights.{name}", weight, above=True)
        elif self.class_weights not in (None, "balanced"):
            raise InputError(
                "training.class_weights must be null, balanced, or a weight for each class, as in "
                f"{{0:1,1:10}}; got {self.class_weights!r}."
            )
        check_number("training.threshold", self.threshold, most=1 - 1e-9, above=True)
        check_flag("training.validate", self.validate)
        check_choice("training.keep", self.keep, ("last", "best"))
        if self.patience is not None:
            check_whole("training.patience", self.patience, least=1)
        criteria = ("accuracy", "balanced_accuracy", "budget")
        check_choice("training.select_by", self.select_by, criteria)

    @property
    def validates(self) -> bool:
        """Whether every round needs counts of the validation rows."""
        return self.validate or self.keep == "best" or self.patience is not None

    def in_round(self, number: int, rounds: int) -> "Training":
        """These settings with the learning rate that the schedule gives a round, from 1 on."""
        factor = {
            "constant": 1.0,
            "exponential": self.decay ** (number - 1),
            "cosine": (1 + math.cos(math.pi * (number - 1) / rounds)) / 2,
        }[self.schedule]
        rate = max(self.learning_rate * factor, 1e-300)
        return self if factor == 1 else replace(self, learning_rate=rate)


@dataclass(frozen=True, kw_only=True)
class Participation:
    """The config's `federation` section."""

    fraction: float
    min_clients: int
    nodes: int | None
    node_timeout: float
    round_timeout: float

    def __post_init__(self) -> None:
        check_number("federation.fraction", self.fraction, most=1, above=True)
        check_whole("federation.min_clients", self.min_clients, least=1)
        if self.nodes is not None:
            check_whole("federation.nodes", self.nodes, least=self.min_clients)
        check_number("federation.node_timeout", self.node_timeout, above=True)
        check_number("federation.round_timeout", self.round_timeout, above=True)


MAX_BINS = 1_000
# A simulation that fits no rule counts its test rows in so many bins, to say what one would cost.
PRICING_BINS = 64


@dataclass(frozen=True, kw_only=True)
class Postprocess:
    """The config's section for `postprocess=budget`."""

    bins: int
    fit_on: str
    objective: Objective | None
    volume: float | None
    cost_ratio: float | None
    deterministic: Deterministic

    def __post_init__(self) -> None:
        check_bins("postprocess.bins", self.bins)
        rows = ("auto", "training_and_validation", "validation")
        check_choice("postprocess.fit_on", self.fit_on, rows)
        try:
            self.goal(None)
        except InputError as error:
            raise InputError(f"In postprocess, {error}") from None

    @property
    def names_its_aim(self) -> bool:
        return (self.objective, self.volume, self.cost_ratio) != (None, None, None)

    def goal(self, confidence: Confidence) -> Goal:
        return goal_of(self.objective, self.volume, self.cost_ratio, confidence, self.deterministic)

    @classmethod
    def from_config(cls, section: object) -> "Postprocess | None":
        name = section.get("name") if isinstance(section, Mapping) else section
        check_choice("postprocess", name, ("none", "budget"))
        if name == "none":
            check_keys("postprocess", section, ["name"])
            return None
        values = check_keys("postprocess", section, ["name", *_names(cls)])
        return cls(**{key: values[key] for key in _names(cls)})


@dataclass(frozen=True, kw_only=True)
class Privacy:
    """The config's section for `privacy=dp`."""

    epsilon: float
    delta: float
    clip: float
    seeded: bool

    def __post_init__(self) -> None:
        check_number("privacy.epsilon", self.epsilon, least=0.05, most=1000)
        check_number("privacy.delta", self.delta, least=1e-15, most=0.01)
        check_number("privacy.clip", self.clip, most=1e6, above=True)
        check_flag("privacy.seeded", self.seeded)

    @classmethod
    def from_config(cls, section: object) -> "Privacy | None":
        name = section.get("name") if isinstance(section, Mapping) else section
        check_choice("privacy", name, ("none", "dp"))
        values = check_keys("privacy", section, ["name", *(_names(cls) if name == "dp" else ())])
        return None if values.pop("name") == "none" else cls(**values)


def check_bins(name: str, bins: int) -> None:
    check_whole(name, bins, least=2)
    if bins > MAX_BINS:
        raise InputError(f"{name} must be at most {MAX_BINS:,}; got {bins:,}.")


_COMPONENTS = ("data", "partition", "model", "regularizer", "strategy", "runtime", "tracker")


@dataclass(frozen=True, kw_only=True)
class Settings:
    data: Component
    partition: Component
    model: Component
    regularizer: Component
    strategy: Component
    postprocess: Postprocess | None
    privacy: Privacy | None
    runtime: Component
    tracker: Component
    reweighing: str
    rounds: int
    seed: int
    output_dir: str | None
    resume: bool
    evaluate_on: str
    notion: NotionName
    split: Split
    training: Training
    federation: Participation
    budget: Budget
    family: Family
    confidence: Confidence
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
        if self.training.validates and (self.evaluate_on == "all" or not self.split.validation):
            raise InputError(
                "training.validate, training.keep=best and training.patience need validation rows: "
                "split.validation must be above 0, and evaluate_on must not be all."
            )
        check_choice("bound.family", self.family, FAMILIES)
        if self.resume and self.output_dir is None:
            raise InputError("resume=true needs output_dir, the directory of the run to continue.")
        if self.confidence not in (None, "auto"):
            self._check_guarantee()
        fit_on = self.postprocess and self.postprocess.fit_on
        if fit_on == "validation" and (self.evaluate_on == fit_on or not self.split.validation):
            raise InputError(
                "postprocess.fit_on=validation needs validation rows of its own: "
                "split.validation must be above 0, and evaluate_on must not be validation."
            )

    def _check_guarantee(self) -> None:
        check_confidence("bound.confidence", self.confidence)
        training, unseen = self.training, "validation rows that play no part in making the model"
        needs = {
            "a rule to guarantee: add postprocess=budget": self.postprocess is None,
            f"{unseen}: split.validation must be above 0, and evaluate_on must be test": (
                self.evaluate_on != "test" or not self.split.validation
            ),
            f"{unseen}, and training.keep=best and training.patience pick a round by them": (
                training.keep == "best" or training.patience is not None
            ),
            "exact counts, and privacy=dp adds noise to them": self.privacy is not None,
        }
        for what, lacking in needs.items():
            if lacking:
                raise InputError(f"bound.confidence needs {what}.")

    @property
    def score_bins(self) -> int:
        return PRICING_BINS if self.postprocess is None else self.postprocess.bins

    def score_edges(self, classes: int) -> Edges:
        """The bins in which clients count their scores."""
        if self.privacy and classes > 2:  # So many cells would hold little but noise.
            return None
        return model_edges(bins=self.score_bins, classes=classes, threshold=self.training.threshold)

    @property
    def fitting_splits(self) -> list[tuple[str, ...]]:
        """For each table of score counts that a client sends, the splits that it adds up."""
        if self.postprocess is None:
            return [("test",)]
        # Under evaluate_on=all, both splits are the same rows.
        if self.postprocess.fit_on == "validation" or self.evaluate_on == "all":
            return [("validation",)]
        if self.postprocess.fit_on == "auto":
            return [("validation",), ("train",)]
        return [("validation", "train")]

    @property
    def simulated(self) -> bool:
        """Whether one user holds all clients' rows, so that nothing really leaves a client."""
        return self.runtime.name in ("inprocess", "ray")

    @property
    def withholds_finetuned(self) -> bool:
        """Whether clients fine-tune models that must stay with them."""
        training = self.training
        return bool(training.finetune_epochs) and not (self.simulated or training.send_finetuned)

    def with_given(self, given: Mapping[str, Any]) -> "Settings":
        """These settings, with objects from Python in the place of the groups that they name."""
        parts = {group: replace(getattr(self, group), given=given[group]) for group in given}
        return replace(self, **parts)

    @property
    def given(self) -> dict[str, Any]:
        parts = {group: getattr(self, group).given for group in _COMPONENTS}
        return {group: value for group, value in parts.items() if value is not None}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Settings":
        """Validate a resolved config, given as plain data."""
        values = copy.deepcopy(dict(config))
        derived = {"budget", "family", "confidence", "config"}
        keys = {entry.name for entry in fields(cls)} - derived | {"bound"}
        check_keys("", values, sorted(keys))
        # First, because the budget's notions copy it and would take the blame.
        notion_named(values["notion"]).check_enforceable()
        for group in _COMPONENTS:
            values[group] = Component.from_config(group, values[group])
        values["postprocess"] = Postprocess.from_config(values["postprocess"])
        values["privacy"] = Privacy.from_config(values["privacy"])
        values["reweighing"] = check_keys("reweighing", values["reweighing"], ["name"])["name"]
        for key, schema in (
            ("split", Split),
            ("training", Training),
            ("federation", Participation),
        ):
            values[key] = schema(**check_keys(key, values[key], _names(schema)))
        limits = check_keys("bound", values.pop("bound"), [*_names(Budget), "family", "confidence"])
        values["family"], values["confidence"] = limits.pop("family"), limits.pop("confidence")
        if values["postprocess"] is not None:
            values["postprocess"] = replace(values["postprocess"], fit_on=_fitting_rows(values))
        try:
            values["budget"] = budget_of(**limits)
        except InputError as error:
            raise InputError(f"bound.{error}") from None
        for side in ("global", "local"):
            NOTIONS[limits[f"{side}_notion"]].check_enforceable()
        if values["output_dir"] is not None:
            values["output_dir"] = str(values["output_dir"])
        # What is stored and sent names the unit.
        bound = {**config["bound"], "unit": values["budget"].unit}
        return cls(**values, config={**config, "bound": bound})


def _fitting_rows(values: Mapping[str, Any]) -> str:
    """`postprocess.fit_on`, which stays `auto` only if the run has a choice."""
    if values["confidence"] not in (None, "auto"):
        # The model scores its own training rows better than those of the population.
        return "validation"
    spare = values["evaluate_on"] == "test" and values["split"].validation
    if values["postprocess"].fit_on == "auto" and (values["privacy"] or not spare):
        return "training_and_validation"
    return values["postprocess"].fit_on


def _names(schema: Any) -> list[str]:
    return [entry.name for entry in fields(schema)]
