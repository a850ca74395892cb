"""An audit's figures, from which the diagnosis and every report are drawn."""

from dataclasses import dataclass
from typing import Literal

from fl_fair.analysis.auditing.breakdown import ClientFigures, Flag, GroupFigures, has_flag
from fl_fair.analysis.auditing.budget_checks import BudgetCheck, Side
from fl_fair.analysis.auditing.concerns import Concern
from fl_fair.analysis.auditing.fixes import Fix
from fl_fair.analysis.measures import Measures
from fl_fair.analysis.noise.intervals import Interval
from fl_fair.core.budget import Budget
from fl_fair.core.counts import Counts
from fl_fair.core.names import Name

Outcome = Literal["over", "concern", "unproven", "within"]


@dataclass(frozen=True, kw_only=True, repr=False)
class Findings(Measures):
    """`Measures`, with their noise, the budgets and the fixes.

    Weighted counts have no p-values, floors or intervals, and name no part or client.

    Attributes:
        global_noise_floor, local_noise_floor: What a fair model would show on average.
        global_noise_ceiling, local_noise_ceiling: What it would exceed one time in twenty.
        intervals: By the name of the figure.
        checks: By side, for each budget that is set.
        concerns: Where groups' rates are far apart: overall first, and then the gravest clients.
        dominant_part: The part with the most disparity that noise cannot explain, if any.
        driving_clients: Those with a disparity beyond noise, by their share of the local total.
        unusual_clients: If redundant disparity is real, those whose group mix and predictions both
            differ from the others'.
        opposite_gaps: Whether clients favour opposite groups, beyond noise.
        unconstrained_accuracy: The cross-fitted accuracy from which the fixes' costs are counted.
        clients: Worst first.
    """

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

    @property
    def outcome(self) -> Outcome:
        """The first of these that applies.

        - `over`: a budget is exceeded beyond noise.
        - `concern`: beyond noise, some group is 10 points behind another, or gets one of the
          predictions under four fifths as often, overall or at a client.
        - `unproven`: the rows cannot show that the budgets hold, or there is no budget, or the
          model predicts one class for everybody.
        - `within`: the upper limits are within the budgets.
        """
        checks = self.checks.values()
        if any(check.status == "exceeded" for check in checks):
            return "over"
        if self.concerns:
            return "concern"
        proven = checks and all(check.proven for check in checks)
        return "within" if proven and not has_flag(self.flags, "constant_model") else "unproven"

    def is_real(self, figure: str) -> bool:
        """Whether that disparity, part or gap is known to be beyond noise."""
        return figure in self.intervals and not self.intervals[figure].within_noise
