"""What a rule aims at within its budget: the operating point, the margin, and the use of lots."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from fl_fair.core.errors import InputError
from fl_fair.core.validation import Flag, Number, model

Objective = Literal["volume", "accuracy", "balanced_accuracy"]
Confidence = Annotated[Number, Field(ge=0.5, lt=1)] | Literal["auto"] | None
Deterministic = Flag | Literal["auto"]

OBJECTIVES: tuple[Objective, ...] = get_args(Objective)
DEFAULT_CONFIDENCE = 0.95
# The fields of a goal that a user sets.
OPTIONS = ("objective", "volume", "cost_ratio", "confidence", "deterministic")


@model()
class Goal:
    """By default, today's share of favourable decisions, with a margin and without lots.

    Attributes:
        objective: What the rule keeps or maximises.
        volume: A share of favourable decisions in place of today's.
        cost_ratio: A wrongly unfavourable decision costs so many wrongly favourable ones.
        class_weights: What a right decision is worth, for each true class in order.
        implied: Whether the model already decides by these costs, so that it may stay as it is.
        confidence: The share of samples for which the budgets must hold in the population. `auto`
            is 95%, or as much as the rows can carry. With `None`, they hold on the fitting rows.
        deterministic: Whether the rule must do without lots. `auto` does so where that is cheap.
    """

    objective: Objective = "volume"
    volume: Number | None = None
    cost_ratio: Annotated[Number, Field(ge=1e-6, le=1e6)] | None = None
    class_weights: tuple[float, ...] | None = None
    implied: bool = False
    confidence: Confidence = "auto"
    deterministic: Deterministic = "auto"

    def __post_init__(self) -> None:
        if self.volume is not None and not 0 < self.volume < 1:
            raise InputError(
                "volume is the share of favourable decisions, above 0 and below 1, such as 0.1 "
                f"for a tenth; got {self.volume!r}."
            )
        if self.cost_ratio is not None:
            if self.objective == "balanced_accuracy":
                raise InputError("Balanced accuracy sets the costs itself, so give no cost ratio.")
            if self.holds_volume:
                raise InputError(
                    "At a fixed volume, the best rule is the same for every cost ratio. Give "
                    "either a volume or a cost ratio."
                )

    @property
    def holds_volume(self) -> bool:
        return self.objective == "volume" or self.volume is not None

    @property
    def keeps_model(self) -> bool:
        """Whether the model's own decisions are what is wanted, as far as they are fair."""
        return self.implied or (self.objective == "volume" and self.volume is None)

    @property
    def is_plain_accuracy(self) -> bool:
        even = self.cost_ratio in (None, 1) and len(set(self.class_weights or ())) <= 1
        return self.objective == "accuracy" and self.volume is None and even


def goal_of(
    objective: Objective | None,
    volume: float | None,
    cost_ratio: float | None,
    confidence: Confidence = "auto",
    deterministic: Deterministic = "auto",
) -> Goal:
    """A user's options. Without an objective, a cost ratio is the aim, and else the volume."""
    if objective is None:
        objective = "volume" if cost_ratio is None else "accuracy"
    return Goal(
        objective=objective,
        volume=volume,
        cost_ratio=cost_ratio,
        confidence=confidence,
        deterministic=deterministic,
    )
