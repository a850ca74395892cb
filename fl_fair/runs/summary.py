"""A run's `summary.json` as typed objects. Reports and comparisons read it only through these."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypeAliasType

from fl_fair.analysis.audit import Audit, Flag
from fl_fair.analysis.auditing.concerns import find_concerns
from fl_fair.analysis.auditing.findings import ModelFlaw
from fl_fair.analysis.measures import Measures, balanced_accuracy
from fl_fair.analysis.summed import Across
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name
from fl_fair.counts.table import Counts
from fl_fair.runs import layout
from fl_fair.runs.reading import RunFiles, kept_counts

T = TypeVar("T")

# They need more than counts of decisions, so only a simulation without privacy records them.
SCORE_FIGURES = ("auc", "loss")


@dataclass(frozen=True)
class Advice:
    """The step to take next: a `sentence` that leads up to a `command`, or to a run's overrides."""

    sentence: str
    command: str


@dataclass(frozen=True, kw_only=True)
class Stage:
    """Which clients are behind the figures of a model, and the cautions of its audit.

    `coverage` is their share of all clients' rows, or `None` if that is not known.
    """

    partial: bool = False
    coverage: float | None = None
    clients_missing: tuple[Name, ...] = ()
    flags: tuple[Flag, ...] = ()
    rule_flaw: str | None = None
    model_flaw: ModelFlaw | None = None
    advice: Advice | None = None

    @property
    def is_constant(self) -> bool:
        """Whether nearly everybody gets the same decision."""
        flagged = any(flag.kind == "constant_model" for flag in self.flags)
        return flagged or self.rule_flaw == "constant"

    @property
    def is_useless(self) -> bool:
        """Whether the model has not learnt, or decides nearly by a constant or a lottery."""
        return self.is_constant or bool(self.rule_flaw or self.model_flaw)


@dataclass(frozen=True)
class AboutRule:
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class RuleStage(Stage):
    """The test of the model with a decision rule on top of it."""

    rule: AboutRule


@dataclass(frozen=True)
class Certificate:
    """So many test `rows` show with this `confidence` that the model keeps its budgets."""

    confidence: float
    rows: int


@dataclass(frozen=True, kw_only=True)
class AboutMethod:
    """A `Method`: whether it gives each client a model of its own, and what its clients sent.

    `shortfall` says what the delivered model lacks.
    """

    name: str
    personal: bool = False
    sent: tuple[str, ...] = ()
    shortfall: str = ""
    certificate: Certificate | None = None


@dataclass(frozen=True, kw_only=True)
class Spent:
    """The most that any client of a private run has spent. With `seeded`, it protects nobody."""

    epsilon: float
    delta: float
    seeded: bool


@dataclass(frozen=True, kw_only=True)
class Summary(Stage):
    """How a run went. The fields of `Stage` are those of its last round.

    Attributes:
        error: Why the run failed, if it did.
        versions: The version of each library that it used.
        partial_rounds: The numbers of the rounds that lacked a client.
        data_fingerprint: Of the user's files, in a simulation that is not private.
        dropped_rows, dealt, notes: What was done to the data.
        kept_round: The round whose model is delivered, or `None` if none was chosen.
        postprocessed: `None` unless the run has fitted and tested a rule.
        privacy: `None` unless the run is under `privacy=dp`.
    """

    error: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    partial_rounds: tuple[int, ...] = ()
    data_fingerprint: str | None = None
    dropped_rows: int = 0
    dealt: bool = False
    notes: tuple[str, ...] = ()
    kept_round: int | None = None
    stopped_early: bool = False
    method: AboutMethod | None = None
    postprocessed: RuleStage | None = None
    privacy: Spent | None = None


def summary_of(run: RunFiles) -> Summary:
    """How the run went. Like each function here, it raises `InputError` for a damaged file."""
    return _typed(Summary, run.summary, run)


def stored_measures(run: RunFiles) -> list[Measures]:
    """The measures of the trained model, followed by those with its rule if it has one."""
    return [_typed(Measures, stage, run) for stage in _stages(run)]


def is_summed(run: RunFiles) -> bool:
    """Whether the run's tables are pooled over sites that have kept their own."""
    return run.config.get("federation", {}).get("secure") == "all"


def stored_across(run: RunFiles) -> list[Across]:
    """If it is summed, its figures across sites, in the stages of `stored_measures`."""
    return [_typed(Across, stage, run) for stage in _stages(run)] if is_summed(run) else []


def stored_audits(run: RunFiles) -> list[Audit] | None:
    """The audit of the trained model, followed by that with its rule if it has one.

    It is `None` if the counts must be audited again: an unfinished run has no audit, and an earlier
    release may have stored too calm a verdict.
    """
    audits = []
    for stage, counts in zip(_stages(run), counts_by_stage(run), strict=False):
        if "outcome" not in stage:
            return None
        stage = stage.get("pooled", stage)
        audit = _typed(Audit, {**stage, "counts": counts}, run)
        if "left_out" not in stage and _is_outdated(audit, stage["outcome"], run):
            return None
        audits.append(audit)
    return audits


def _is_outdated(audit: Audit, outcome: str, run: RunFiles) -> bool:
    """Whether an outcome that was stored under milder tests could be another today."""
    if outcome == "within" and run.summary.get("dropped_rows"):
        return True
    budget = audit.budget
    overall, local = ([audit.notion, own] for own in (budget.global_notion, budget.local_notion))
    concerns = tuple(find_concerns(audit.counts, overall, local))
    return replace(audit, concerns=concerns).outcome != outcome


def counts_by_stage(run: RunFiles) -> list[Counts]:
    """The counts of the last round, followed by those with the run's rule if it has one."""
    return [kept_counts(run), *([run.postprocessing.counts] if run.postprocessing else [])]


def delivered_figures(run: RunFiles) -> dict[str, float]:
    """Each number of the model that the run delivers, under the key by which a user asks for it.

    A rule gives decisions and no scores, so `auc` and `loss` are those of the model beneath it.
    """
    figures = {key: run.summary.get(key) for key in SCORE_FIGURES} | dict(_stages(run)[-1])
    if run.counts:
        counts = counts_by_stage(run)[-1]
        figures.setdefault("balanced_accuracy", balanced_accuracy(counts))
        figures |= _evenness(counts, by_client=not is_summed(run))
    return _numbers(figures)


def _evenness(counts: Counts, *, by_client: bool) -> dict[str, float]:
    """The lowest accuracy of a client and of a group, and the standard deviation among them."""
    if counts.noise is not None or not counts.has_labels:  # Noise would pass for unevenness.
        return {}
    figures = {}
    axes = {"client": "s", "group": "z"} if by_client else {"group": "z"}
    for name, axis in axes.items():
        right = np.einsum(f"zsyy->{axis}", counts.array)
        rows = np.einsum(f"zsyp->{axis}", counts.array)
        accuracies = right[rows > 0] / rows[rows > 0]
        figures[f"worst_{name}_accuracy"] = float(accuracies.min())
        figures[f"{name}_accuracy_spread"] = float(accuracies.std())
    return figures


def validation_figures(run: RunFiles) -> dict[str, float]:
    """The delivered model's numbers on the validation rows. It is empty if the run has none."""
    stored = _stages(run)[-1].get("validation")
    return _numbers(stored) if isinstance(stored, Mapping) else {}


def _numbers(stored: Mapping[str, Any]) -> dict[str, float]:
    return {key: value for key, value in stored.items() if is_number(value)}


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _stages(run: RunFiles) -> list[Mapping[str, Any]]:
    return [run.summary, *filter(None, [run.summary.get("postprocessed")])]


def _typed(schema: Callable[..., T], stored: Mapping[str, Any], run: RunFiles) -> T:
    try:
        return _adapter(schema).validate_python([stored])[0]
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][1:]))
        cause = f"it lacks {key}" if first["type"] == "missing" else f"{key}: {first['msg']}"
        raise InputError(f"{run.path / layout.SUMMARY} is damaged: {cause}.") from None


@cache
def _adapter(schema: Any) -> TypeAdapter[Any]:
    # A name may hold names. pydantic follows such an alias only if it is declared in this way,
    # and looks for it among its caller's variables first.
    Name = TypeAliasType("Name", "str | int | float | bool | tuple[Name, ...]")  # noqa: F841
    # pydantic takes a config for a list of dataclasses, though not for one of them alone.
    return TypeAdapter(
        list[schema], config={"arbitrary_types_allowed": True, "allow_inf_nan": False}
    )
