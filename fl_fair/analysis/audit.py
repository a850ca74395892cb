"""The whole analysis of one table. It holds facts, and asks `report` for its words on demand."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from typing import Any

from fl_fair.analysis.auditing import breakdown
from fl_fair.analysis.auditing.absent import Absent, absent_from, assess_left_out
from fl_fair.analysis.auditing.adjusted import SiteAdjusted, adjust_for_sites
from fl_fair.analysis.auditing.budget_checks import (
    BudgetCheck,
    Side,
    check_budget,
    limited_sides,
    notion_of,
)
from fl_fair.analysis.auditing.concerns import find_concerns, stratum_concerns
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.fixes import find_fixes
from fl_fair.analysis.auditing.impact import find_reference
from fl_fair.analysis.auditing.labels import rows_for, with_labels
from fl_fair.analysis.auditing.noise_cost import NoiseCost, noise_cost
from fl_fair.analysis.decomposition import PARTS, TOTALS, compared_slices, net_decomposition
from fl_fair.analysis.measures import Measures, balanced_accuracy, measure, selection_ratio
from fl_fair.analysis.noise.assessment import Noise, assess_noise
from fl_fair.analysis.noise.significance import stream
from fl_fair.analysis.rates import LEVEL
from fl_fair.core.budget import DEFAULT_BUDGET, Budget, Unit, budget_of, plain_budget
from fl_fair.core.errors import InputError
from fl_fair.core.goal import Goal, Objective, goal_of
from fl_fair.core.names import Name, as_name, display
from fl_fair.core.notions import DEFAULT_NOTION, NotionName
from fl_fair.core.validation import Whole, validate
from fl_fair.counts.table import Counts, check_counts


@dataclass(frozen=True)
class Flag:
    """A caution, with a sentence for people and the clients or groups that it is about."""

    kind: str
    message: str
    names: tuple[Name, ...] = ()


@dataclass(frozen=True, kw_only=True, repr=False)
class Audit(Findings):
    """What `audit` returns: every figure with its noise, the budgets' status and the fixes.

    Print it for a summary. Z is the group, Ŷ the prediction and S the client. Disparities and
    information are in bits, and gaps are differences of rates; zero means no difference at all.
    A figure with no rows behind it is `None`. Bare sums of weights do not say how much evidence
    there is, so their p-values, floors and ceilings are `None`, and they name no part or client.
    With privacy noise, a rate is `None` where the noise hides its rows, and the bounds on gaps,
    the fixes' prices and `unusual_clients` are withheld. With controls, disparities are those
    within their strata, gaps and ratios are of the adjusted rates, and there are no fixes.

    Attributes:
        counts: The table that was audited.
        notion: The notion of fairness that was measured.
        budget: The limits and their options, as attributes named like the arguments of `audit`.
        seed: The seed of the random draws.
        rows: The number of rows, or `None` if only their weights are known.
        accuracy: The share of right predictions, or `None` without labels.
        balanced_accuracy: The mean over the labels of each label's share of right predictions, or
            `None` without labels. Predicting one of two classes for everybody gives 0.5.
        global_disparity: I(Z; Ŷ), the disparity over all clients together.
        local_disparity: I(Z; Ŷ | S), the clients' disparities averaged by their rows.
        unique: Disparity that counts in both totals.
        redundant: Global disparity that the clients' group mix could account for.
        masked: Local disparity that the pooled table does not show.
        solver_gap: A proven limit on each part's numerical error. It is not sampling noise.
        global_gap: The largest difference between two groups' rates of one prediction, or `None` if
            no two groups can be compared.
        worst_client_gap: The largest such difference at any one client, or `None` likewise.
        global_ratio, worst_client_ratio: The lowest group's rate of favourable predictions over the
            highest's, in the notion's worst slice: overall, and at the client where it is lowest.
            1 is parity. It is `None` unless two groups are compared and somebody is selected.
        global_gap_bound: The most that `global_gap` can be at this global disparity (the paper's
            Lemma 1). It is `None` unless exactly two groups are compared.
        selection_rate_ratio: The lowest group's rate of favourable predictions over the highest's,
            on all rows. The four-fifths rule asks for at least 0.8. It is `None` if nobody gets
            the favourable prediction, or only one group has rows.
        group_client_information: I(Z; S), how much the clients' group mixes differ.
        prediction_client_information: I(Ŷ; S), how much the clients' predictions differ.
        interaction_information: Global minus local disparity, which can be negative.
        global_p_value, local_p_value: The chance that a fair model shows that much disparity.
        global_noise_floor, local_noise_floor: What a fair model would show on average.
        global_noise_ceiling, local_noise_ceiling: What it would exceed one time in twenty.
        intervals: The 95% interval of each figure's true value, by the figure's name, with `low`,
            `high` and `within_noise`. It is empty for bare sums of weights.
        checks: Under `global` and `local`, for each budget that is set, its `status` (`met`,
            `unclear`, `exceeded` or `undefined`), its `limit` and what was `measured`.
        concerns: Where two groups' rates are measured far apart and differ beyond chance, whatever
            the budgets say: overall first, and then at the gravest clients.
        stratum_concerns: With controls, the same in single strata, each named as its `client`.
        dominant_part: The name of the part with the most disparity that noise cannot explain, or
            `None` if noise can explain all three.
        driving_clients: Those with a disparity beyond noise, by their share of the local total.
        unusual_clients: If redundant disparity is real, the clients whose group mix and predictions
            both differ from the others'.
        opposite_gaps: Whether clients favour opposite groups, beyond noise.
        unconstrained_accuracy: The cross-fitted accuracy from which the fixes' costs are counted.
            It is `None` without labels or budgets, and if it could not be computed.
        fixes: For each budget that is set and for both, the rule's `accuracy`, its `cost`, the
            disparity that it leaves, and its `changes` in people. It is empty without labels.
        goal: What the fixes keep or maximise.
        groups: Each group's `name`, `rows`, `accuracy` and rates.
        clients: Each client's `name`, `rows`, `disparity`, `gap`, `p_value` and rates, worst first.
        reference: The group that impact ratios are taken against, or `None` for the best-off one.
        clients_missing: Those that sent no counts, or have no row that the notion can use.
        groups_missing: Those that have no such row, since all of theirs lack a label.
        left_out: The rows that lack a needed value, with their `rate` and the range of ratios that
            they allow, from `ratio_low` to `ratio_high`. It is `None` if there are none.
        site: What the sentences call a client.
        rule_flaw: After a run's rule, whether that is nearly a `constant` or mostly a `lottery`.
        model_flaw: Whether a run's model is still `improving`, or so `weak` that it barely beats a
            constant.
        dealt: Whether some of a run's rows name no client, and were dealt to the clients by their
            mixes of groups and labels. They cannot prove a local budget.
        doubts: The warnings about the input that could reverse who is worse off.
        hidden_below: The size under which groups are hidden from these figures, or 0.
        outcome_with_hidden: If small groups are hidden from these figures, the outcome on all rows.
        impact: A row for each group over all clients (`client` is `None`), and then at each client.
            It has the `rows`, those `selected`, their `rate`, and its `ratio` to the `reference`
            group's, with `rate_low`, `rate_high`, `ratio_low` and `ratio_high` as 95% intervals.
        error_rates: Each group's `base_rate`, `false_positive_rate`, `false_negative_rate`,
            `precision` and `negative_predictive_value`, each with its `rows`, `rate`, `low` and
            `high`. It is empty without labels.

    Example:
        >>> import fl_fair as ff
        >>> women, men = [[50, 0], [0, 0]], [[0, 0], [0, 50]]  # Only men are accepted.
        >>> counts = ff.Counts([[women], [men]])
        >>> result = ff.audit(counts)
        >>> result.global_gap, result.checks["global"].status, result.is_real("global_disparity")
        (1.0, 'exceeded', True)
    """

    @property
    def verdict(self) -> str:
        """The headline, led by the outcome. It holds users' names, so escape it for the medium."""
        from fl_fair.report.words.verdict import verdict

        return verdict(self)

    @property
    def diagnosis(self) -> tuple[str, ...]:
        """Who is worse off and where, what explains it, and what to do. Cautions are in `flags`."""
        from fl_fair.report.words import action, explanation, who

        steps = (
            who.who,
            explanation.explanation,
            explanation.beyond_the_budget,
            action.remedies,
            action.action,
        )
        return tuple(sentence for step in steps for sentence in step(self))

    @property
    def flags(self) -> tuple[Flag, ...]:
        """Cautions, such as small groups, each with a `kind` and a `message`."""
        from fl_fair.report.words.cautions import flags

        return tuple(flags(self))

    @property
    def noise_cost(self) -> NoiseCost | None:
        """What privacy noise cost in precision, or `None` for exact counts."""
        return noise_cost(rows_for(self.counts, self.notion), self.notion)

    @property
    def site_adjusted(self) -> SiteAdjusted | None:
        """The two leading groups' rates as if they were spread alike over the clients.

        It is `None` unless the clients differ in their mix of those groups.
        """
        return adjust_for_sites(self)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the counts, as plain data that strict JSON can hold."""
        names = [field.name for field in fields(self) if field.name != "counts"]
        plain = {"rows": self.rows, "accuracy": self.accuracy}
        for name in (
            "outcome",
            "verdict",
            "diagnosis",
            *names,
            "flags",
            "impact",
            "error_rates",
            "noise_cost",
            "site_adjusted",
            "adjusted",
        ):
            plain[name] = as_plain(getattr(self, name))
        return plain | {"pos_label": as_plain(self.counts.pos_label)}

    def __repr__(self) -> str:
        figures = ", ".join(f"{key}={getattr(self, key):.3g}" for key in (*TOTALS, *PARTS))
        return f"Audit({self.verdict!r}, rows={self.rows}, {figures})"

    def _repr_html_(self) -> str:
        from fl_fair.report.notebook import audit_html

        return audit_html(self)

    def __str__(self) -> str:
        from fl_fair.report.terminal import audit_text

        return audit_text(self)


def audit(
    counts: Counts,
    *,
    notion: NotionName = DEFAULT_NOTION,
    global_budget: float | None = DEFAULT_BUDGET,
    local_budget: float | Mapping[Any, float | None] | None = DEFAULT_BUDGET,
    global_notion: NotionName | None = None,
    local_notion: NotionName | None = None,
    unit: Unit | None = None,
    worst_client: bool = False,
    group_blind: bool = False,
    objective: Objective | None = None,
    volume: float | None = None,
    cost_ratio: float | None = None,
    reference: Any = None,
    seed: int = 0,
) -> Audit:
    """Measure and decompose disparity, tell it from noise, and price the ways to fix it.

    Args:
        counts: The table, with at least two groups. Without labels, it gets no accuracy or fixes.
        notion: The notion that is measured and decomposed: `statistical_parity`, `equalized_odds`,
            `equal_opportunity` or `predictive_parity`. The last compares true outcomes among
            people with the same prediction, and its budgets get no fixes.
        global_budget: The most disparity over all clients together. 0 asks for exact fairness, and
            `None` sets no limit.
        local_budget: The most disparity within clients, with the same meaning of 0 and `None`. A
            mapping gives each client its own limit, and a client that it leaves out has none.
        global_notion: The notion that the global budget limits. With `None`, it is `notion`.
        local_notion: The notion that the local budget limits. With `None`, it is `notion`.
        unit: With `bits`, a budget limits mutual information. With `gap`, it limits the difference
            between two groups' rates (0.05 is 5 points), and the local one holds at every client.
            With `ratio`, it is the least that `global_ratio` or `worst_client_ratio` may be: 0.8 is
            the four-fifths rule, 1 asks for exact fairness, and 0 sets no limit. With `None`, it is
            bits, and a budget of 0.05 or more is an error, since it looks like a gap or a ratio.
        worst_client: Whether every client is held to the local budget, not their weighted mean.
        group_blind: Whether the rule of each fix must be the same for every group.
        objective: What each fix keeps or maximises. By default, it keeps the `volume` of the
            model's favourable decisions. The others are `accuracy` and `balanced_accuracy`.
        volume: Another share of favourable decisions.
        cost_ratio: A wrongly unfavourable decision costs so many wrongly favourable ones.
        reference: The group that the ratios of `Audit.impact` are taken against. With `None`, it is
            the best-off group of each place. It changes no budget.
        seed: Fixes the random draws behind the p-values, the intervals and the cross-fitting.

    Returns:
        An `Audit`. Print it, or start from its `outcome` and `verdict`.

    Example:
        Client A accepts only women and client B only men, so the pooled rows look fair.

        >>> import fl_fair as ff
        >>> y, sex, site = [1, 0, 0, 1] * 50, ["f", "m"] * 100, ["A", "A", "B", "B"] * 50
        >>> counts = ff.Counts.from_predictions(y, y, sensitive_features=sex, clients=site)
        >>> result = ff.audit(counts)
        >>> result.outcome, result.dominant_part, result.opposite_gaps
        ('over', 'masked', True)
    """
    check_counts(counts)
    compared_slices(rows_for(counts, notion), notion)
    budget = budget_of(
        global_budget=global_budget,
        local_budget=local_budget,
        global_notion=notion if global_notion is None else global_notion,
        local_notion=notion if local_notion is None else local_notion,
        unit=unit,
        worst_client=worst_client,
        group_blind=group_blind,
    )
    goal = goal_of(objective, volume, cost_ratio)
    return audit_within(counts, budget, notion=notion, seed=seed, goal=goal, reference=reference)


def audit_within(
    counts: Counts,
    budget: Budget,
    *,
    notion: NotionName = DEFAULT_NOTION,
    seed: int = 0,
    goal: Goal | None = None,
    scores: Counts | None = None,
    reference: Any = None,
    absent: Absent | None = None,
    site: str = "site",
    level: float = LEVEL,
) -> Audit:
    """`audit` for a `Budget`. It prices fixes if there is a `goal`, from any `scores` of the rows.

    One of many audits, such as those of periods, gets its share of the false alarms as `level`.
    """
    check_counts(counts)
    validate("seed", seed, Whole)
    if len(counts.groups) < 2:
        raise InputError(
            f"There is only one group, {counts.groups[0]!r}, and an audit compares at least two. "
            "Check the sensitive column."
        )
    reference = None if reference is None else find_reference(reference, counts)
    sides = limited_sides(budget, counts)
    for side in sides:
        compared_slices(rows_for(counts, notion_of(budget, side)), notion_of(budget, side))
    measures = _measure(counts, notion)
    absent = absent or absent_from(counts, [notion, *(notion_of(budget, side) for side in sides)])

    @cache
    def noise_under(chosen: NotionName) -> Noise | None:
        if not counts.totals.is_sample:
            return None
        rows = rows_for(counts, chosen)
        parts = measures if chosen == notion else net_decomposition(rows, chosen)
        return assess_noise(rows, parts, seed)

    def check(side: Side) -> BudgetCheck:
        rows = rows_for(counts, own := notion_of(budget, side))
        return check_budget(rows, budget, side, noise_under(own), level)

    noise = noise_under(notion)
    intervals = noise.intervals if noise else {}
    real = [part for part in PARTS if noise and not intervals[part].within_noise]
    clients = breakdown.client_figures(counts, notion, noise)
    drivers = sorted((c for c in clients if c.significant), key=lambda c: -(c.share or 0))
    unusual: tuple[Name, ...] = ()
    if "redundant" in real:
        unusual = breakdown.unusual_clients(rows_for(counts, notion), notion)
    if counts.controls:
        goal = None  # A rule evens out the raw rates, which is another question.
    unconstrained, fixes = (
        find_fixes(counts, budget, goal, stream(seed, "folds"), scores) if goal else (None, ())
    )
    notions = {"global": [notion], "local": [notion]}
    for side in sides:
        notions[side].append(notion_of(budget, side))
    searches = 2 if counts.controls else 1
    return Audit(
        **measures.to_dict(),
        counts=counts,
        budget=budget,
        seed=int(seed),
        global_p_value=noise.pooled.p_value if noise else None,
        local_p_value=noise.local.p_value if noise else None,
        global_noise_floor=noise.pooled.floor if noise else None,
        local_noise_floor=noise.local.floor if noise else None,
        global_noise_ceiling=noise.pooled.ceiling if noise else None,
        local_noise_ceiling=noise.local.ceiling if noise else None,
        intervals=intervals,
        checks={side: check(side) for side in sides},
        concerns=tuple(
            find_concerns(counts, notions["global"], notions["local"], level / searches)
        ),
        stratum_concerns=tuple(stratum_concerns(counts, notions["global"], level / searches)),
        dominant_part=max(real, key=lambda part: intervals[part].low, default=None),
        driving_clients=tuple(client.name for client in drivers),
        unusual_clients=unusual,
        opposite_gaps=noise is not None and noise.client_gaps.opposite,
        unconstrained_accuracy=unconstrained,
        fixes=fixes,
        goal=goal,
        groups=breakdown.group_figures(counts),
        clients=clients,
        reference=reference,
        clients_missing=absent.clients,
        groups_missing=absent.groups,
        left_out=assess_left_out(counts, absent, budget, notion),
        site=site,
    )


def _measure(counts: Counts, notion: NotionName) -> Measures:
    """Each figure from all the rows that it can use."""
    labelled = with_labels(counts) or counts
    return replace(
        measure(rows_for(counts, notion), notion=notion),
        rows=counts.rows,
        selection_rate_ratio=selection_ratio(counts),
        accuracy=labelled.accuracy,
        balanced_accuracy=balanced_accuracy(labelled),
    )


def as_plain(value: Any) -> Any:
    """A result, or any part of one, as plain data."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, tuple):
        return [as_plain(item) for item in value]
    if isinstance(value, Budget):
        return plain_budget(value)
    if isinstance(value, Mapping):
        return {display(key): as_plain(item) for key, item in value.items()}
    return as_plain(vars(value)) if is_dataclass(value) else as_name(value)
