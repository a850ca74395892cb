"""The overrides to try after a run."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from fl_fair.analysis.auditing.concerns import closing_gap
from fl_fair.analysis.measures import balanced_accuracy
from fl_fair.core.names import brief
from fl_fair.core.notions import NOTIONS
from fl_fair.counts.table import Counts
from fl_fair.data.given import GROUP
from fl_fair.runs.summary import Advice
from fl_fair.settings.auto import FIXED_ROUNDS
from fl_fair.settings.run import Settings

_WITHOUT_GROUP = "strategy=budget data.use_sensitive=false"
_UNEVEN = 1.5  # the ratio of two classes' rows from which class weights change much


def add_advice(audit: dict[str, Any], counts: Counts, settings: Settings) -> None:
    """Give the summary's entry for the delivered model its `advice`, which ends its diagnosis."""
    advice = _for_rare_label(counts, settings) or _to_learn(audit, counts, settings)
    advice = advice or next_step(audit, settings, classes=len(counts.classes))
    audit["advice"] = asdict(advice)
    audit["diagnosis"].append(f"{advice.sentence} {advice.command}")


def _try(purpose: str, overrides: str) -> Advice:
    return Advice(f"{purpose}, try next:", overrides)


def next_step(audit: Mapping[str, Any], settings: Settings, *, classes: int = 2) -> Advice:
    """`audit` is the summary's entry for the delivered model."""
    if audit.get("adjusted"):  # A rule or a method would even out the raw rates.
        return _try("To see whether this holds with another seed", f"seed={settings.seed + 1}")
    checks, has_rule = audit["checks"], settings.postprocess is not None
    exceeded = {side: check for side, check in checks.items() if check["status"] == "exceeded"}
    steered = settings.trains_to_budget
    priced = audit["fixes"][-1] if audit["fixes"] and (exceeded or audit["concerns"]) else {}
    if flaw := audit["rule_flaw"] or priced.get("flaw"):
        return _in_place_of_the_rule(flaw, audit, settings, steered=steered)
    if exceeded and has_rule:
        return _after_the_rule(exceeded, settings)
    if steered and not has_rule:
        missed = "missed_in_training" in audit.get("method", {})
        if missed or exceeded:
            return _after_steering(settings, missed=missed, classes=classes)
        if isinstance(settings.confidence, float) and "certificate" not in audit.get("method", {}):
            # Not another seed, since a certificate does not cover trying until one passes.
            if settings.split.test < 0.4:
                return _try("To give the certificate more rows", "split.test=0.4")
            return _try("To train to these budgets without a certificate", "bound.confidence=auto")
    caution, fix = _fix(settings, steered=steered)
    # Under the default budgets, a rule also ends a concern.
    ends_concern = audit["concerns"] and settings.budget.is_default and not (has_rule or steered)
    if exceeded or ends_concern:
        return _try(f"{caution}To get a model within the budgets", fix)
    if concerns := audit["concerns"]:
        gap = closing_gap((concern["rate"], concern["other_rate"]) for concern in concerns)
        return _try(
            f"{caution}To bring the groups' rates together",
            f"{fix} bound.unit=gap bound.global_budget={gap} bound.local_budget={gap}",
        )
    if settings.evaluate_on != "test":
        return _try("To check this on held-out rows", "evaluate_on=test")
    return _try("To see whether this holds with another seed", f"seed={settings.seed + 1}")


def _to_learn(audit: Mapping[str, Any], counts: Counts, settings: Settings) -> Advice | None:
    """What to try if the model has not learnt. No fix is worth its cost until it has."""
    flaw, training = audit["model_flaw"], settings.training
    if flaw is None or audit["rule_flaw"] or "missed_in_training" in audit.get("method", {}):
        return None
    if flaw == "improving":
        more = f"rounds={3 * settings.rounds}"
        if settings.rounds < FIXED_ROUNDS and not settings.privacy:
            more = "rounds=auto"
        if training.patience is not None and training.select_by != "loss":
            more += " training.patience=null"
        return _try("To let the model finish learning", more)
    if settings.privacy or settings.strategy.name == "budget":
        return None  # The noise or the budget may be the cause.
    if "learning_rate" not in settings.adapted:
        return _try("To let each client choose its steps", "training.learning_rate=auto")
    rows = counts.totals.einsum("zsyp->y").count
    if rows.max() > _UNEVEN * rows.min() and not _has_own_aim(settings):
        purpose = "The inputs may say little of the label. To see whether they tell classes apart"
        return _try(purpose, "training.class_weights=balanced")
    if settings.model.name == "logistic" and settings.model.target is None:
        return _try("To let the model learn how the inputs act together", "model=mlp")
    purpose = "The inputs seem to say little of the label, so look for better ones."
    return _try(f"{purpose} To rule out an unlucky start", f"seed={settings.seed + 1}")


def _has_own_aim(settings: Settings) -> bool:
    """Whether the user has said what the errors cost. A rule's aim wins over class weights."""
    training, rule = settings.training, settings.postprocess
    has_costs = training.class_weights is not None or training.threshold != 0.5
    return has_costs or (rule is not None and rule.names_its_aim)


def _for_rare_label(counts: Counts, settings: Settings) -> Advice | None:
    """What to try if the model all but ignores a rare class, which makes any model look fair."""
    confusion = counts.totals.sum((0, 1))
    rows = confusion.count.sum(axis=1).clip(0)
    rare = confusion.sum(1).has_rows & (rows < 0.3 * rows.sum() / len(rows))
    ignored = rare & (confusion.count.sum(axis=0) <= 0.1 * rows)
    if _has_own_aim(settings) or not ignored.any():
        return None
    at = int(ignored.argmax())
    share = rows[at] / rows.sum()
    threshold = share if at == counts.positive else 1 - share
    purpose = (
        f"The model hardly ever predicts {brief(counts.classes[at])}, which {share:.1%} of the "
        f"rows have, so its balanced accuracy is {balanced_accuracy(counts):.1%}. To make that "
        "class count"
    )
    by_threshold = f"training.threshold={threshold:.3g}"
    if settings.privacy:  # which refuses weights that come from the rows
        return _try(purpose, by_threshold) if len(rows) == 2 else None
    if len(rows) == 2:
        purpose += f" (or {by_threshold})"
    return _try(purpose, "training.class_weights=balanced")


def _fix(settings: Settings, *, steered: bool) -> tuple[str, str]:
    """What to say first, and the overrides that hold this run to its budgets."""
    if settings.postprocess is not None:
        return "", "postprocess=budget"
    if steered:
        return "", "strategy=budget"
    # A Dataset's group is never an input, so there the setting is no choice of the user's.
    data = settings.data.options
    left_out = data.get("use_sensitive") is False and data.get("sensitive") != GROUP
    if left_out or settings.budget.group_blind:
        return "A rule would have to use the group or draw lots. ", _WITHOUT_GROUP
    return (
        f"If decisions may not use the group, train with {_WITHOUT_GROUP}. ",
        "postprocess=budget",
    )


def _in_place_of_the_rule(
    flaw: str, audit: Mapping[str, Any], settings: Settings, *, steered: bool
) -> Advice:
    """If the run's rule, or the one that it priced, has a flaw."""
    if flaw == "coarse":
        return _try("To let the rule draw lots where it must", "postprocess.deterministic=auto")
    without_rule = "postprocess=none"
    if settings.confidence not in (None, "auto"):
        without_rule += " bound.confidence=auto"
    goal = audit["goal"]
    at_volume = goal["objective"] == "volume" or goal["volume"] is not None
    # Without the group, a volume would only turn the constant into a lottery.
    if flaw == "constant" and not at_volume and not settings.budget.group_blind:
        return _try(
            "To keep the model's share of favourable decisions",
            "postprocess=budget postprocess.objective=volume postprocess.cost_ratio=null",
        )
    if steered and settings.postprocess is None:
        more = f"rounds={2 * settings.rounds} training.decay=0.96"
        return _try("No rule would be of use here. To give the prices more time", more)
    if steered:
        return _try("To judge the trained model without a rule", f"{without_rule} rounds=60")
    if settings.budget.group_blind:
        return _try(
            "To decide without the group and without drawing lots",
            f"{_WITHOUT_GROUP} {without_rule}",
        )
    return _try("To meet the budgets in training", f"strategy=budget {without_rule}")


def _after_steering(settings: Settings, *, missed: bool, classes: int) -> Advice:
    """After strategy=budget, which `missed` a budget on the training rows, or only on new ones."""
    if settings.training.finetune_epochs:
        return _try(
            "Fine-tuning knows of no budget, and undoes what training reached. To do without it",
            "training.finetune_epochs=0",
        )
    margin, budget = settings.strategy.options["margin"], settings.budget
    # Prices steer how often a class is recognised, and not which other class it is taken for.
    by_label = any(
        NOTIONS[each].needs_labels for each in (budget.global_notion, budget.local_notion)
    )
    unsteered = by_label and classes > 2
    if missed and settings.rounds < 60 and settings.privacy is None and not unsteered:
        return _try("To give the prices more time", "rounds=60 training.decay=0.96")
    if not missed and margin < 0.5:
        return _try("To train with a margin for new rows", f"strategy.margin={margin + 0.3:.2g}")
    return _try(
        "Training alone does not reach these budgets. To let a rule close the rest, which "
        "may take the group or random decisions",
        "postprocess=budget",
    )


def _after_the_rule(exceeded: Mapping[str, Any], settings: Settings) -> Advice:
    """The rule is over a budget on new rows, so it had no margin or too small a one."""
    if settings.confidence is None:
        return _try("To fit the rule with a margin for new rows", "bound.confidence=auto")
    limits = {side: _with_margin(check) for side, check in exceeded.items()}
    per_client = "local" in exceeded and isinstance(settings.budget.local_budget, Mapping)
    if all(limits.values()) and not per_client:
        digits = 3 if settings.budget.unit == "ratio" else 2
        tighter = " ".join(
            f"bound.{side}_budget={limit:.{digits}g}" for side, limit in limits.items()
        )
        return _try("To fit the rule with a larger margin", tighter)
    return _try(
        "A tighter budget would not remove this excess. To fit a coarser rule, on held-out "
        "rows only",
        "postprocess.bins=8 postprocess.fit_on=validation split.validation=0.3",
    )


def _with_margin(check: Mapping[str, Any]) -> float:
    """The limit tightened by as much as it was missed by. Bits grow as the square of a gap."""
    if check["unit"] == "ratio":
        return min(2 * check["limit"] - check["measured"], 1)
    power = 2 if check["unit"] == "bits" else 1
    return max(2 * check["limit"] ** (1 / power) - check["measured"] ** (1 / power), 0) ** power
