"""The typed settings of one run. Their defaults are in `conf/`, and nowhere else."""

import copy
import math
from collections.abc import Mapping
from dataclasses import field, fields, replace
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from fl_fair.core.budget import Budget, Family, budget_of
from fl_fair.core.errors import InputError
from fl_fair.core.goal import Confidence, Deterministic, Goal, Objective, goal_of
from fl_fair.core.notions import NOTIONS, NotionName, notion_named
from fl_fair.core.validation import (
    Count,
    Flag,
    NonNegative,
    Number,
    Positive,
    Share,
    Whole,
    convert,
    model,
    section_of,
    validate,
)
from fl_fair.counts.bins import MAX_BINS
from fl_fair.counts.scores import Edges, model_edges
from fl_fair.settings import auto
from fl_fair.settings.component import Component

BinCount = Annotated[Count, Field(ge=2, le=MAX_BINS)]
# A simulation that fits no rule counts its test rows in so many bins, to say what one would cost.
PRICING_BINS = 64
Secure = Literal["none", "weights", "all"]
SECURE: tuple[Secure, ...] = get_args(Secure)  # each hides more than the one before


@model("split")
class Split:
    """The shares of a client's rows that are held out. The rest are its training rows."""

    validation: Share
    test: Annotated[Positive, Field(le=1)]
    test_clients: Annotated[NonNegative, Field(lt=1)] = 0

    def __post_init__(self) -> None:
        if self.validation + self.test >= 1:
            raise InputError(
                "split.validation + split.test must be below 1, to leave rows to train on; "
                f"got {self.validation} + {self.test}."
            )


@model("training")
class Training:
    """The config's section, without `auto`. `Settings.training_for` gives a client's steps."""

    epochs: Count
    batch_size: Count
    learning_rate: Positive
    optimizer: Literal["adam", "adamw", "sgd"]
    momentum: Share
    adam_epsilon: Positive
    weight_decay: NonNegative
    schedule: Literal["constant", "exponential", "cosine"]
    decay: Annotated[Positive, Field(le=1)]
    class_weights: Literal["balanced"] | Mapping[Any, Positive] | None
    threshold: Annotated[Positive, Field(lt=1)]
    validate: Flag
    keep: Literal["last", "best"]
    patience: Count | None
    select_by: Literal["loss", "accuracy", "balanced_accuracy", "budget"]
    label_skew: Literal["adjust", "ignore"]
    device: str
    threads: Count
    finetune_epochs: Whole
    send_finetuned: Flag
    report_loss: Flag

    @property
    def selects(self) -> bool:
        """Whether the validation rows pick a round, or end the run."""
        return self.keep == "best" or self.patience is not None

    @property
    def validates(self) -> bool:
        """Whether every round needs counts of the validation rows."""
        return self.validate or (self.selects and self.select_by != "loss")


@model("federation")
class Participation:
    """The config's `federation` section."""

    fraction: Annotated[Positive, Field(le=1)]
    reports: Literal["all", "sampled"]
    min_clients: Count
    nodes: Count | None
    node_timeout: Positive
    round_timeout: Positive
    secure: Literal["auto", Secure]

    def __post_init__(self) -> None:
        if self.nodes is not None and self.nodes < self.min_clients:
            raise InputError(
                f"federation.nodes must be at least federation.min_clients, {self.min_clients}; "
                f"got {self.nodes}."
            )


@model("postprocess")
class Postprocess:
    """The config's section for `postprocess=budget`."""

    bins: BinCount
    fit_on: Literal["auto", "training_and_validation", "validation"]
    objective: Objective | None
    volume: Number | None
    cost_ratio: Number | None
    deterministic: Deterministic

    def __post_init__(self) -> None:
        try:
            self.goal(None)
        except InputError as error:
            raise InputError(f"In postprocess, {error}") from None

    @property
    def names_its_aim(self) -> bool:
        return (self.objective, self.volume, self.cost_ratio) != (None, None, None)

    @property
    def has_costs(self) -> bool:
        """Whether it names an aim other than plain accuracy."""
        priced = (self.volume, self.cost_ratio) != (None, None)
        return priced or self.objective not in (None, "accuracy")

    def goal(self, confidence: Confidence) -> Goal:
        return goal_of(self.objective, self.volume, self.cost_ratio, confidence, self.deterministic)


@model("privacy")
class Privacy:
    """The config's section for `privacy=dp`."""

    epsilon: Annotated[Number, Field(ge=0.05, le=1000)]
    delta: Annotated[Number, Field(ge=1e-15, le=0.01)]
    clip: Annotated[Positive, Field(le=1e6)]
    seeded: Flag


_COMPONENTS = ("data", "partition", "model", "regularizer", "strategy", "runtime", "tracker")
_DERIVED = {"budget", "family", "confidence", "numbers", "adapted", "config"}


@model()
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
    reweighing: Literal["none", "local", "global"]
    rounds: Count
    seed: Whole
    output_dir: str | None
    resume: Flag
    evaluate_on: Literal["test", "validation", "all"]
    notion: NotionName
    split: Split
    training: Training
    federation: Participation
    budget: Budget
    family: Family
    confidence: Confidence
    numbers: Literal["bins", "standard"]
    adapted: frozenset[str]  # the keys of `training` that are left to each client's size
    # The resolved config that all of this was read from: what is stored, and sent to clients.
    config: Mapping[str, Any] = field(repr=False)

    def __post_init__(self) -> None:
        if self.evaluate_on == "validation" and not self.split.validation:
            raise InputError("evaluate_on=validation needs split.validation above 0.")
        needs_rows = self.training.validate or self.training.selects
        if needs_rows and (self.evaluate_on == "all" or not self.split.validation):
            raise InputError(
                "training.validate, training.keep=best and training.patience need validation rows: "
                "split.validation must be above 0, and evaluate_on must not be all."
            )
        if self.privacy:
            self._check_private()
        if self.data.options.get("control") not in (None, []):
            self._check_controls()
        if self.split.test_clients and (self.privacy or self.runtime.name == "sites"):
            raise InputError(
                "split.test_clients needs a simulation without privacy=dp, since their rows are "
                "counted exactly and in one place. A site can use `fl-fair predict` and `audit`."
            )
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

    def _check_controls(self) -> None:
        if self.postprocess is not None or self.strategy.name == "budget":
            raise InputError(
                "postprocess=budget and strategy=budget even out the raw rates, and data.control "
                "asks another question. Leave one of them out."
            )
        if self.privacy:
            raise InputError(
                "privacy=dp does not cover data.control. Each site can count its predictions with "
                "`fl-fair count --control --epsilon`."
            )

    def _check_private(self) -> None:
        if self.numbers == "bins":
            raise InputError(
                "privacy=dp cannot cover data.numbers=bins, whose edges come from exact counts. "
                "Use data.numbers=standard."
            )
        if self.training.selects and self.training.select_by == "loss":
            raise InputError(
                "privacy=dp cannot cover training.select_by=loss, an exact sum over the rows. "
                "Use training.select_by=accuracy."
            )

    def _check_guarantee(self) -> None:
        needs = {"exact counts, and privacy=dp adds noise to them": self.privacy is not None}
        if self.postprocess is None:
            needs |= {
                "something to guarantee: add postprocess=budget or strategy=budget": (
                    not self.trains_to_budget
                ),
                "rows on which nothing is chosen: evaluate_on must be test": (
                    self.evaluate_on != "test"
                ),
            }
        else:
            unseen = "validation rows that play no part in making the model"
            needs |= {
                f"{unseen}: split.validation must be above 0, and evaluate_on must be test": (
                    self.evaluate_on != "test" or not self.split.validation
                ),
                f"{unseen}, and training.keep=best and training.patience pick a round by them": (
                    self.training.selects
                ),
            }
        for what, lacking in needs.items():
            if lacking:
                raise InputError(f"bound.confidence needs {what}.")

    def training_for(self, number: int, rows: int | None = None) -> Training:
        """The settings of a round, from 1 on, for a client with so many training rows."""
        training = self.training
        steps: dict[str, Any] = {}
        own = {key: value for key, value in vars(training).items() if key not in self.adapted}
        factor = {
            "constant": 1.0,
            "exponential": training.decay ** (number - 1),
            "cosine": (1 + math.cos(math.pi * (number - 1) / self.rounds)) / 2,
        }[training.schedule]
        # A rate that the user gives was chosen for the plain steps.
        if rows is not None and "learning_rate" in self.adapted:
            if self.model.target or getattr(self.data.given, "items", None):
                steps = auto.steps_for_any_model(rows, own)
            else:
                steps = auto.steps_for_table(rows, own, self.model.options.get("hidden", []))
                if "schedule" in self.adapted:
                    factor = auto.falling_rate(number)
        steps = {key: value for key, value in steps.items() if key in self.adapted}
        rate = steps.get("learning_rate", training.learning_rate) * factor
        steps["learning_rate"] = max(rate, 1e-300)
        return replace(training, **steps)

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
    def trains_to_budget(self) -> bool:
        return self.strategy.name == "budget" and self.strategy.target is None

    @property
    def simulated(self) -> bool:
        """Whether one user holds all clients' rows, so that nothing really leaves a client."""
        return self.runtime.name in ("inprocess", "ray")

    @property
    def secure(self) -> Secure:
        """What the coordinator gets only as a sum over the sites."""
        if self.federation.secure != "auto":
            return self.federation.secure
        return "none" if self.simulated else "weights"

    @property
    def withholds_finetuned(self) -> bool:
        """Whether clients fine-tune models that must stay with them."""
        training = self.training
        is_open = self.simulated and self.secure == "none"
        return bool(training.finetune_epochs) and not (is_open or training.send_finetuned)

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
        keys = sorted({*_names(cls), "bound"} - _DERIVED)
        values = section_of("", copy.deepcopy(dict(config)), keys)
        # First, because the budget's notions copy it and would take the blame.
        notion_named(values.get("notion")).check_enforceable()
        for group in _COMPONENTS:
            values[group] = Component.from_config(group, values.get(group))
        sections = {"split": Split, "federation": Participation}
        for key, schema in sections.items():
            values[key] = convert(schema, values.get(key), key=key)
        values["postprocess"] = _switch("postprocess", values, "budget", Postprocess)
        values["privacy"] = _switch("privacy", values, "dp", Privacy)
        reweighing = section_of("reweighing", values.get("reweighing"), ["name"])
        values["reweighing"] = reweighing.get("name")
        values |= _bound(values.pop("bound", None))
        values |= _without_auto(values)
        if values["postprocess"] is not None:
            values["postprocess"] = replace(values["postprocess"], fit_on=_fitting_rows(values))
        if values.get("output_dir") is not None:
            values["output_dir"] = str(values["output_dir"])
        # What is stored and sent names the unit.
        bound = {**config["bound"], "unit": values["budget"].unit}
        return cls(**values, config={**config, "bound": bound})


def _switch(key: str, config: Mapping[str, Any], on: str, schema: type[Any]) -> Any:
    """The section of a group that is either `none` or `on`."""
    options = section_of(key, config.get(key), ["name", *_names(schema)])
    if validate(key, options.get("name"), Literal["none", on]) == "none":
        section_of(key, options, ["name"])
        return None
    del options["name"]
    return convert(schema, options, key=key)


def _bound(section: object) -> dict[str, Any]:
    """The settings that the section `bound` holds."""
    keys = [*_names(Budget), "family", "confidence"]
    limits = section_of("bound", section, keys)
    if missing := [key for key in keys if key not in limits]:  # or a budget would have no limit
        raise InputError(f"bound.{missing[0]} must be set.")
    family = validate("bound.family", limits.pop("family"), Family)
    confidence = validate("bound.confidence", limits.pop("confidence"), Confidence)
    try:
        budget = budget_of(**limits)
    except InputError as error:
        raise InputError(f"bound.{error}") from None
    for notion in (budget.global_notion, budget.local_notion):
        NOTIONS[notion].check_enforceable()
    return {"budget": budget, "family": family, "confidence": confidence}


def _without_auto(values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that may be `auto`, given all the others."""
    training = section_of("training", values.get("training"), _names(Training))
    rounds = validate("rounds", values.get("rounds"), Count | Literal["auto"])
    private, ending = values["privacy"] is not None, auto.FIXED_LENGTH
    if rounds == "auto" and _stops_by_itself(values):
        rounds, ending = auto.MOST_ROUNDS, auto.ending(training, values["federation"].fraction)
    elif rounds == "auto":
        rounds = auto.PRIVATE_ROUNDS if private else auto.FIXED_ROUNDS
    chosen = auto.PLAIN_STEPS | ending
    chosen = {key: value for key, value in chosen.items() if training.get(key) == "auto"}
    resolved = convert(Training, training | chosen, key="training")
    stalls = resolved.patience and (resolved.keep, resolved.select_by) == ("best", "loss")
    if training.get("label_skew") == "adjust" and not stalls:
        raise InputError(
            "training.label_skew=adjust acts when the validation loss stalls, so it needs "
            "training.keep=best, training.select_by=loss and a training.patience."
        )
    numbers = values["data"].options.get("numbers", "standard")
    if validate("data.numbers", numbers, Literal["auto", "bins", "standard"]) == "auto":
        # A model of the user's own may count on one input for each number.
        numbers = "standard" if private or values["model"].target else "bins"
    return {
        "rounds": rounds,
        "training": resolved,
        "adapted": frozenset(() if private else chosen.keys() & auto.PLAIN_STEPS),
        "numbers": numbers,
    }


def _stops_by_itself(values: Mapping[str, Any]) -> bool:
    """Whether `rounds=auto` can go on for as long as the validation loss falls.

    A method for fairness gives up loss on purpose, so the lowest loss would pick its most unfair
    round. A guarantee needs validation rows on which nothing was chosen.
    """
    strategy, regularizer = values["strategy"], values["regularizer"]
    plain = (strategy.name, regularizer.name) == ("fedavg", "none")
    if not plain or strategy.target or regularizer.target or values["privacy"]:
        return False
    has_rows = values.get("evaluate_on") != "all" and values["split"].validation > 0
    return has_rows and values["confidence"] in (None, "auto")


def _fitting_rows(values: Mapping[str, Any]) -> str:
    """`postprocess.fit_on`, which stays `auto` only if the run has a choice."""
    if values["confidence"] not in (None, "auto"):
        # The model scores its own training rows better than those of the population.
        return "validation"
    spare = values.get("evaluate_on") == "test" and values["split"].validation
    if values["postprocess"].fit_on == "auto" and (values["privacy"] or not spare):
        return "training_and_validation"
    return values["postprocess"].fit_on


def _names(schema: Any) -> list[str]:
    return [entry.name for entry in fields(schema)]
