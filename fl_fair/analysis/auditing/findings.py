"""An audit's figures, from which the diagnosis and every report are drawn."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from fl_fair.analysis.auditing.absent import LeftOut
from fl_fair.analysis.auditing.breakdown import ClientFigures, Flag, GroupFigures, has_flag
from fl_fair.analysis.auditing.budget_checks import BudgetCheck, Side
from fl_fair.analysis.auditing.concerns import Behind, Concern, group_behind
from fl_fair.analysis.auditing.error_rates import ErrorRates, find_error_rates
from fl_fair.analysis.auditing.fixes import Fix
from fl_fair.analysis.auditing.impact import Impact, find_impact
from fl_fair.analysis.auditing.labels import with_labels
from fl_fair.analysis.auditing.wording import plural
from fl_fair.analysis.fitting.search import Flaw
from fl_fair.analysis.measures import Measures
from fl_fair.analysis.noise.intervals import Interval
from fl_fair.core.budget import Budget
from fl_fair.core.goal import Goal
from fl_fair.core.names import Name
from fl_fair.counts.table import Counts

Outcome = Literal["over", "concern", "unproven", "within"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)  # from worst to best


@dataclass(frozen=True, kw_only=True, repr=False)
class Findings(Measures):
    """The fields of an `Audit`, which describes each of them. The diagnosis is drawn from these."""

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
    flags: tuple[Flag, ...]
    groups: tuple[GroupFigures, ...]
    clients: tuple[ClientFigures, ...]
    reference: Name | None = None
    clients_missing: tuple[Name, ...] = ()
    groups_missing: tuple[Name, ...] = ()
    left_out: LeftOut | None = None
    goal: Goal | None = None
    site: str = "client"
    rule_flaw: Flaw | None = None
    outcome_with_hidden: Outcome | None = None

    @property
    def sites(self) -> str:
        """The plural of `site`."""
        return plural(self.site)

    @cached_property
    def labelled(self) -> Counts | None:
        """The rows behind accuracy and error rates, or `None` if those cannot be known."""
        return with_labels(self.counts)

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
          under four fifths as often, overall or at a client, and chance does not explain it.
        - `unproven`: the rows cannot show that the budgets hold, or there is no budget, or the
          model predicts one class for everybody, or its rule is nearly a constant or a lottery, or
          a client is missing, or rows that were left out could overturn the result, or a group of
          30 rows or more is measured far behind.
        - `within`: the upper limits are within the budgets.
        """
        return self.outcome_with_hidden or self.outcome_as_shown

    @property
    def outcome_as_shown(self) -> Outcome:
        """The outcome of `counts` alone. It is `outcome`, unless a report hides small groups."""
        checks = self.checks.values()
        if any(check.status == "exceeded" for check in checks):
            return "over"
        if self.concerns:
            return "concern"
        if not checks or not all(check.proven for check in checks):
            return "unproven"
        missing = self.clients_missing or self.groups_missing
        if missing or (self.left_out and self.left_out.could_overturn):
            return "unproven"
        useless = self.rule_flaw or has_flag(self.flags, "constant_model")
        return "unproven" if useless or self.behind else "within"

    def is_real(self, figure: str) -> bool:
        """Whether a figure is known to be beyond noise. It never is for weighted counts.

        Args:
            figure: The name of a disparity, a part or a gap, such as `masked` or `global_gap`.
        """
        return figure in self.intervals and not self.intervals[figure].within_noise
