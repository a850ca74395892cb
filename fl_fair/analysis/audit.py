"""The whole analysis of one table, with a diagnosis in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import Any

from fl_fair.analysis.auditing import breakdown, diagnosis
from fl_fair.analysis.auditing.breakdown import find_flags, has_flag
from fl_fair.analysis.auditing.budget_checks import check_budget, limited_sides, notion_of
from fl_fair.analysis.auditing.concerns import find_concerns
from fl_fair.analysis.auditing.diagnosis import amount
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.fixes import find_fixes
from fl_fair.analysis.decomposition import PARTS, TOTALS, compared_slices, decompose
from fl_fair.analysis.measures import measure
from fl_fair.analysis.noise.assessment import Noise, assess_noise
from fl_fair.analysis.noise.significance import stream
from fl_fair.core.budget import DEFAULT_BUDGET, Budget, Unit, budget_of, plain_budget
from fl_fair.core.checks import check_whole
from fl_fair.core.counts import Counts, check_counts
from fl_fair.core.errors import InputError
from fl_fair.core.names import as_name
from fl_fair.core.notions import DEFAULT_NOTION, NOTIONS, NotionName
from fl_fair.core.score_counts import ScoreCounts
from fl_fair.core.text import printable


@dataclass(frozen=True, kw_only=True, repr=False)
class Audit(Findings):
    """The findings and their diagnosis. Print it, or read the fields of `Findings`."""

    @property
    def verdict(self) -> str:
        """The headline, led by the outcome. It holds users' names, so escape it for the medium."""
        return diagnosis.verdict(self)

    @property
    def diagnosis(self) -> tuple[str, ...]:
        """The sentences that explain the verdict. Cautions are in `flags`."""
        return diagnosis.diagnosis(self)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the counts, as plain data that strict JSON can hold."""
        names = [field.name for field in fields(self) if field.name != "counts"]
        plain = {"rows": self.rows, "accuracy": self.accuracy}
        for name in ("outcome", "verdict", "diagnosis", *names):
            plain[name] = _plain(getattr(self, name))
        return plain | {"pos_label": _plain(self.counts.pos_label)}

    def __repr__(self) -> str:
        figures = ", ".join(f"{key}={getattr(self, key):.3g}" for key in (*TOTALS, *PARTS))
        return f"Audit({self.verdict!r}, rows={self.rows}, {figures})"

    def __str__(self) -> str:
        lines = [self.verdict, "", f"{NOTIONS[self.notion].words:<20}{'measured':<16}"]
        lines[-1] += "true value (95%)" if self.intervals else ""
        keys = ("accuracy", *TOTALS, *PARTS, "global_gap", "worst_client_gap")
        titles = {key: key.replace("_", " ") for key in keys}
        if has_flag(self.flags, "one_client"):
            titles = {"accuracy": "accuracy", "global_disparity": "disparity", "global_gap": "gap"}
        for key, title in titles.items():
            if (value := getattr(self, key)) is None:
                continue
            lines.append(f"  {title:<18}{_shown(key, value):<16}")
            if interval := self.intervals.get(key):
                start = "within noise, up" if interval.within_noise else _shown(key, interval.low)
                lines[-1] += f"{start} to {_shown(key, interval.high)}"
        lines += ["", *(f"- {sentence}" for sentence in self.diagnosis)]
        lines += [f"! {flag.message}" for flag in self.flags]
        return "\n".join(printable(line.rstrip()) for line in lines)


def audit(
    counts: Counts,
    *,
    notion: NotionName = DEFAULT_NOTION,
    global_budget: float | None = DEFAULT_BUDGET,
    local_budget: float | Mapping[Any, float | None] | None = DEFAULT_BUDGET,
    global_notion: NotionName | None = None,
    local_notion: NotionName | None = None,
    unit: Unit = "bits",
    worst_client: bool = False,
    group_blind: bool = False,
    seed: int = 0,
) -> Audit:
    """Measure and decompose disparity, tell it from noise, and price the ways to fix it.

    Args:
        notion: The notion that is measured and decomposed, and by default the budgets' too.
        global_budget, local_budget, global_notion, local_notion, unit, worst_client, group_blind:
            As in `bound`.
        seed: Fixes the random draws behind the p-values, the intervals and the cross-fitting.
    """
    compared_slices(counts, notion)
    budget = budget_of(
        global_budget=global_budget,
        local_budget=local_budget,
        global_notion=notion if global_notion is None else global_notion,
        local_notion=notion if local_notion is None else local_notion,
        unit=unit,
        worst_client=worst_client,
        group_blind=group_blind,
    )
    return audit_within(counts, budget, notion=notion, seed=seed)


def audit_within(
    counts: Counts,
    budget: Budget,
    *,
    notion: NotionName = DEFAULT_NOTION,
    seed: int = 0,
    scores: ScoreCounts | None = None,
) -> Audit:
    """`audit` for a `Budget`. Any `scores` are the same rows by score bin, to price the fixes."""
    check_counts(counts)
    check_whole("seed", seed, least=0)
    if len(counts.groups) < 2:
        raise InputError(
            f"There is only one group, {counts.groups[0]!r}, and an audit compares at least two. "
            "Check the sensitive column."
        )
    sides = limited_sides(budget, counts)
    for side in sides:
        compared_slices(counts, notion_of(budget, side))
    measures = measure(counts, notion=notion)

    @cache
    def noise_under(chosen: NotionName) -> Noise | None:
        if counts.weighted:
            return None
        parts = measures if chosen == notion else decompose(counts, notion=chosen)
        return assess_noise(counts, parts, seed)

    noise = noise_under(notion)
    intervals = noise.intervals if noise else {}
    real = [part for part in PARTS if noise and not intervals[part].within_noise]
    clients = breakdown.client_figures(counts, notion, noise)
    drivers = sorted((c for c in clients if c.significant), key=lambda c: -(c.share or 0))
    unconstrained, fixes = find_fixes(counts, budget, stream(seed, "folds"), scores)
    notions = {"global": [notion], "local": [notion]}
    for side in sides:
        notions[side].append(notion_of(budget, side))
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
        checks={
            side: check_budget(
                counts.array, counts, budget, side, noise_under(notion_of(budget, side))
            )
            for side in sides
        },
        concerns=tuple(find_concerns(counts, notions["global"], notions["local"])),
        dominant_part=max(real, key=lambda part: intervals[part].low, default=None),
        driving_clients=tuple(client.name for client in drivers),
        unusual_clients=breakdown.unusual_clients(counts, notion) if "redundant" in real else (),
        opposite_gaps=noise is not None and noise.client_gaps.opposite,
        unconstrained_accuracy=unconstrained,
        fixes=fixes,
        flags=tuple(find_flags(counts, notion)),
        groups=breakdown.group_figures(counts),
        clients=clients,
    )


def _shown(key: str, value: float) -> str:
    if key == "accuracy":
        return f"{value:.1%}"
    return amount(value, "gap" if key.endswith("gap") else "bits")


def _plain(value: Any) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Budget):
        return plain_budget(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return _plain(vars(value)) if is_dataclass(value) else as_name(value)
