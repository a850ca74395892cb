"""The overrides to try after a run, as the last sentence of its diagnosis."""

from collections.abc import Mapping
from typing import Any

from fl_fair.settings.run import Settings


def next_step(audit: Mapping[str, Any], settings: Settings) -> str:
    """`audit` is the summary's entry for the delivered model."""
    checks = audit["checks"]
    exceeded = {side: check for side, check in checks.items() if check["status"] == "exceeded"}
    if not exceeded:
        if settings.evaluate_on != "test":
            return "To check this on held-out rows, try next: evaluate_on=test"
        return f"To see whether this holds on another split, try next: seed={settings.seed + 1}"
    if settings.postprocess is not None:
        # The rule aims at the budget itself, so on new rows it lands on either side of it.
        tighter = " ".join(
            f"bound.{side}_budget={_with_margin(check['limit'], check['measured']):.2g}"
            for side, check in exceeded.items()
            if check["limit"]
            and not isinstance(getattr(settings.budget, f"{side}_budget"), Mapping)
        )
        if tighter:
            return f"To fit the rule with a margin for new rows, try next: {tighter}"
        return "To fit the rule on held-out rows only, try next: postprocess.fit_on=validation"
    advice = "To get a model within the budgets, try next: postprocess=budget"
    if settings.budget.group_blind:
        return advice
    return (
        f"{advice} (or, for decisions that do not use the group: "
        "postprocess=budget bound.group_blind=true data.use_sensitive=false)"
    )


def _with_margin(limit: float, measured: float) -> float:
    """Lower the limit by the factor that it was missed by."""
    return limit * limit / measured
