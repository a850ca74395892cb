"""What a run under federation.secure=all says across its sites, beside the pooled table's audit."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from fl_fair.analysis.audit import Audit, as_plain
from fl_fair.analysis.decomposition import PARTS
from fl_fair.analysis.summed import Across, Pooled, conclude_across, local_limit
from fl_fair.core.budget import DEFAULT_BUDGET, plain_budget
from fl_fair.counts.table import Counts
from fl_fair.report.formats import SIDES, amount, bits, p_value, percent
from fl_fair.report.outline import Block, Paragraph, Row, TextTable
from fl_fair.report.words import action, verdict, who
from fl_fair.report.words.next_run import add_advice
from fl_fair.runs.recorder import RoundAnalysis, summary_entry
from fl_fair.runs.summary import Advice
from fl_fair.settings.run import Settings

# Of the pooled table's audit, these hold for the federation too.
_AS_POOLED = (
    *("groups", "concerns", "error_rates", "goal", "left_out", "pos_label", "seed"),
    *("rule_flaw", "model_flaw", "global_noise_ceiling"),
)
UNSAID = ("one_client", "small_clients")  # cautions that mistake the pooled table for one site's
ASK_THE_SITES = (
    "Ask each site to read its own report. One rule or model for all sites, which is all that sums "
    "can fit, may not mend a disparity within sites."
)
# On a site's own report, which knows neither the pooled table nor how training went.
NO_OWN_BUDGET = "The run sets no budget for single sites, so judge the rates and their intervals."
TELL_THE_COORDINATOR = "The coordinator does not get this page, so tell it if you want this mended."
SEE_THE_WHOLE = (
    "This page judges one site's rows. The coordinator's report says whether the model has learnt, "
    "and whether it is fair over all sites."
)
PRIVACY = (
    "The coordinator got each site's numbers of people by group and label. It got the weights, the "
    "predictions and the losses only as sums over all sites."
)
_STATUSES = {"exceeded": "exceeded", "unclear": "exceeded, but by no more than noise could explain"}


def summed_entry(pooled: Audit, analysis: RoundAnalysis) -> dict[str, Any]:
    """In the place of `summary_entry`. The audit of the pooled table is under `pooled`."""
    counts, whole = pooled.counts, summary_entry(pooled)
    assert isinstance(counts, Pooled)
    figures = analysis.figures(counts) | conclude_across(pooled, counts, analysis.budget)
    across = Across(**{key: figures[key] for key in Across.__dataclass_fields__})
    return {
        **as_plain(figures),
        "verdict": summed_verdict(across, pooled),
        "diagnosis": [*who.who(pooled), *findings(across), *summed_action(across, pooled)],
        "budget": plain_budget(analysis.budget),
        "flags": [flag for flag in whole["flags"] if flag["kind"] not in UNSAID],
        "fixes": [fix | {"local_disparity": None} for fix in whole["fixes"]],
        **{key: whole[key] for key in _AS_POOLED},
        "pooled": whole,
    }


def summed_verdict(across: Across, pooled: Audit, scope: str = "") -> str:
    outcome, local = across.outcome_beside(pooled), across.checks.get("local")
    if outcome == "within":
        cause = "the model meets every budget, allowing for noise, and no site has a concern."
    elif outcome == pooled.outcome and (outcome != "unproven" or pooled.checks or not local):
        return verdict.verdict(pooled, scope)
    elif across.outcome is None:
        cause = "the sites have not yet audited the model."
    elif outcome == "concern":
        cause = (
            f"at {across.sites_with_concern} of the {across.sites_summed} sites, one group is "
            "treated very differently from another."
        )
    elif outcome == "over":
        cause = "the model is over the local budget, which limits disparity within the sites."
    elif local and not local.proven:
        cause = "the sums cannot show that the model meets the local budget."
    else:
        cause = "the model meets the local budget, but the cautions below leave doubt."
    return f"{outcome.capitalize()}: {f'{scope}, ' if scope else ''}{cause}"


def findings(across: Across) -> Iterator[str]:
    if (concerned := across.sites_with_concern) is None:
        return
    sites = across.sites_summed
    if concerned == sites:
        yield f"Each of the {sites} sites has a concern, which its own report shows."
    elif concerned:
        yield (
            f"{concerned} of the {sites} sites {'has' if concerned == 1 else 'have'} a concern. "
            "Each site has its own report, and the sums do not name any."
        )
    else:
        yield f"None of the {sites} sites has a concern."
    if check := across.checks.get("local"):
        where = " at each site" if check.measured is None else ""
        status = _STATUSES.get(check.status, "met" if check.proven else "not proven to be met")
        yield f"The local budget of {amount(check.limit, check.unit)}{where} is {status}."


def summed_action(across: Across, pooled: Audit) -> list[str]:
    steps = []
    if across.outcome_beside(pooled) == pooled.outcome or pooled.outcome in ("over", "concern"):
        steps = list(action.action(pooled))
    if across.has_trouble_at_sites:
        return [*steps, ASK_THE_SITES]
    if across.outcome == "within":
        return steps
    return steps or ["Do not call the model fair within the sites yet. Their own reports say more."]


def own_action(audit: Audit) -> list[str]:
    """For a site, which cannot set a budget or fit the federation's rule."""
    steps = [
        NO_OWN_BUDGET if step == action.SET_A_BUDGET else step for step in action.action(audit)
    ]
    if audit.outcome in ("over", "concern"):
        steps.append(TELL_THE_COORDINATOR)
    return [*steps, SEE_THE_WHOLE]


def section(stages: Sequence[Across]) -> Iterator[Block]:
    """`stages` are the trained model, and then that with its rule if there is one."""
    yield Paragraph(
        "Global disparity, over all sites together, is unique plus redundant. Local disparity, "
        "within sites, is unique plus masked. All five come from sums over the sites. Each site "
        "has rounded its share of local disparity, and so of masked, by less than chance moves it.",
        "lead",
    )
    last = stages[-1]
    rows = [Row("Accuracy", [*(percent(each.accuracy) for each in stages), "", ""])]
    for side in SIDES:
        cells = [bits(getattr(each, f"{side}_disparity")) for each in stages]
        cells.append(bits(getattr(last, f"{side}_noise_floor")))
        cells.append(p_value(getattr(last, f"{side}_p_value")))
        rows.append(Row(f"{side.capitalize()} disparity (bits)", cells, key=side))
    for part in PARTS:
        cells = [bits(getattr(each, part)) for each in stages]
        rows.append(Row(part.capitalize(), [*cells, "", ""], key=part))
    measured = ["Measured"] if len(stages) == 1 else ["Before the rule", "With the rule"]
    yield TextTable(["", *measured, "Noise floor", "p-value"], rows)


def add_summed_advice(entry: dict[str, Any], counts: Counts, settings: Settings) -> None:
    """As `add_advice`, but never a run that the sums would refuse."""
    exceeded = {side for side, check in entry["checks"].items() if check["status"] == "exceeded"}
    # A fix for the pooled table often mends the sites too, and needs none of their tables.
    has_fix = settings.postprocess is not None or settings.trains_to_budget
    sums_can_help = not has_fix and ("global" in exceeded or entry["concerns"])
    if (entry["sites_with_concern"] or "local" in exceeded) and not sums_can_help:
        command = "federation.secure=weights postprocess=budget"
        if local_limit(settings.budget) is None:
            command += f" bound.local_budget={settings.budget.global_budget or DEFAULT_BUDGET}"
        advice = Advice("If the sites agree to show their tables, try next:", command)
    else:
        add_advice(entry, counts, settings)
        entry["diagnosis"].pop()
        advice = Advice(**entry["advice"])
        if "=budget" in advice.command:
            command = re.sub(r" bound\.local_budget=\S+", "", advice.command)
            sentence = advice.sentence.replace("the budgets", "the global budget")
            advice = Advice(sentence, f"{command} bound.local_budget=null")
    entry["advice"] = asdict(advice)
    entry["diagnosis"].append(f"{advice.sentence} {advice.command}")
