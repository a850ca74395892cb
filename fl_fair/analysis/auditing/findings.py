"""An audit's figures, from which every report is drawn."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from fl_fair.analysis.auditing.absent import LeftOut
from fl_fair.analysis.auditing.breakdown import ClientFigures, GroupFigures, find_cautions
from fl_fair.analysis.auditing.budget_checks import BudgetCheck, Side
from fl_fair.analysis.auditing.concerns import Behind, Concern, group_behind
from fl_fair.analysis.auditing.controls import Adjusted, adjust_for_controls
from fl_fair.analysis.auditing.error_rates import ErrorRates, find_error_rates
from fl_fair.analysis.auditing.fixes import Fix
from fl_fair.analysis.auditing.impact import Impact, find_impact
from fl_fair.analysis.auditing.labels import with_labels
from fl_fair.analysis.fitting.search import Flaw
from fl_fair.analysis.measures import Measures
from fl_fair.analysis.noise.intervals import Interval
from fl_fair.core.budget import Budget
from fl_fair.core.goal import Goal
from fl_fair.core.names import Name, plural
from fl_fair.counts.table import Counts

Outcome = Literal["over", "concern", "unproven", "within"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)  # from worst to best
ModelFlaw = Literal["improving", "weak"]
# Advice may ask for ten times the rows at hand, or for as many as a large survey has.
_MOST_GROWTH, _FEASIBLE_ROWS = 10, 20_000


@dataclass(frozen=True, kw_only=True, repr=False)
class Findings(Measures):
    """The fields of an `Audit`, which describes each of them."""

    counts: Counts
    budget: Budget
    seed: int
    global_p_value: float | None
    local_p_value: float | None
    global_noise_floor: float | None
    local_noise_floor: float | None
    global_noise_ceiling: float | None
    local_noise_ceiling: float | None
    intervals: dict[str, Interval]
    checks: dict[Side, BudgetCheck]
    concerns: tuple[Concern, ...]
    dominant_part: str | None
    driving_clients: tuple[Name, ...]
    unusual_clients: tuple[Name, ...]
    opposite_gaps: bool
    unconstrained_accuracy: float | None
    fixes: tuple[Fix, ...]
    groups: tuple[GroupFigures, ...]
    clients: tuple[ClientFigures, ...]
    stratum_concerns: tuple[Concern, ...] = ()
    reference: Name | None = None
    clients_missing: tuple[Name, ...] = ()
    groups_missing: tuple[Name, ...] = ()
    left_out: LeftOut | None = None
    goal: Goal | None = None
    site: str = "client"
    rule_flaw: Flaw | None = None
    model_flaw: ModelFlaw | None = None
    dealt: bool = False
    doubts: tuple[str, ...] = ()
    hidden_below: int = 0
    outcome_with_hidden: Outcome | None = None

    @property
    def sites(self) -> str:
        """The plural of `site`."""
        return plural(self.site)

    @cached_property
    def cautions(self) -> dict[str, tuple[Name, ...]]:
        """The kinds of `flags` that the counts call for, each with the names that it is about."""
        return find_cautions(self.counts, self.notion)

    @property
    def one_client(self) -> bool:
        """Whether all rows are at one client, where global, local and unique are one figure."""
        return "one_client" in self.cautions

    @property
    def one_budget(self) -> bool:
        """Whether all budgets are the same limit on the same figure, as at a single client."""
        terms = {(check.notion, check.limit) for check in self.checks.values()}
        return self.one_client and len(terms) < 2

    @property
    def local_is_dealt(self) -> bool:
        """Whether there is a local budget, which the rows cannot prove since they were `dealt`."""
        return self.dealt and "local" in self.checks

    @property
    def rows_to_settle(self) -> int | None:
        """About how many rows would settle the open budgets, if anybody could collect that many."""
        needed = [check.rows_needed for check in self.checks.values() if not check.proven]
        if not needed or None in needed:
            return None
        most = max(filter(None, needed))
        return most if most <= max(_MOST_GROWTH * (self.rows or 0), _FEASIBLE_ROWS) else None

    @cached_property
    def labelled(self) -> Counts | None:
        """The rows behind accuracy and error rates, or `None` if those cannot be known."""
        return with_labels(self.counts)

    @cached_property
    def adjusted(self) -> Adjusted | None:
        """With controls, each group's adjusted and raw selection rate. Otherwise it is `None`."""
        return adjust_for_controls(self.counts)

    @cached_property
    def behind(self) -> Behind | None:
        """A group of 30 rows or more that is measured far behind overall, perhaps by chance."""
        return group_behind(self.counts, self.notion)

    @cached_property
    def impact(self) -> tuple[Impact, ...]:
        """Each group's selection rate and impact ratio with intervals: overall, then by client."""
        return find_impact(self.counts, self.reference)

    @cached_property
    def error_rates(self) -> tuple[ErrorRates, ...]:
        """Each group's error rates and precision with intervals. It is empty without labels."""
        return () if self.labelled is None else find_error_rates(self.labelled)

    @property
    def outcome(self) -> Outcome:
        """The audit in one word, which is the first of these that applies.

        - `over`: a budget is exceeded beyond noise.
        - `concern`: some group is measured 10 points behind another, or gets one of the predictions
          under four fifths as often, overall, at a client or in a stratum, beyond chance.
        - `unproven`: the rows cannot show that the budgets hold, or there is no budget, or the
          model predicts one class for everybody, or its rule is nearly a constant or a lottery, or
          a run's model is still improving or barely beats a constant, or
          a client is missing, or rows that were left out could overturn the result, or a group of
          30 rows or more is measured far behind, or the strata of the controls are too thin, or
          the controls stand in for the group, or a local budget is judged on `dealt` rows, or a
          client's predictions clearly go against its labels.
        - `within`: the upper limits are within the budgets.
        """
        return self.outcome_with_hidden or self.outcome_as_shown

    @property
    def outcome_as_shown(self) -> Outcome:
        """The outcome of `counts` alone. It is `outcome`, unless a report hides small groups."""
        checks = self.checks.values()
        if any(check.status == "exceeded" for check in checks):
            return "over"
        if self.concerns or self.stratum_concerns:
            return "concern"
        if not checks or not all(check.proven for check in checks):
            return "unproven"
        if self.local_is_dealt or self.cautions.keys() & {"thin_strata", "proxy", "backwards"}:
            return "unproven"
        missing = self.clients_missing or self.groups_missing
        if missing or (self.left_out and self.left_out.could_overturn):
            return "unproven"
        useless = self.rule_flaw or self.model_flaw or "constant_model" in self.cautions
        return "unproven" if useless or self.behind else "within"

    def is_real(self, figure: str) -> bool:
        """Whether a figure is known to be beyond noise. It never is for bare weights.

        Args:
            figure: The name of a disparity, a part or a gap, such as `masked` or `global_gap`.
        """
        return figure in self.intervals and not self.intervals[figure].within_noise
