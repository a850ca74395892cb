"""A run's analysis under federation.secure=all, whose tables are pooled over the sites."""

from dataclasses import replace
from typing import Any

from fl_fair.analysis.audit import Audit
from fl_fair.analysis.auditing.concerns import find_concerns
from fl_fair.analysis.noise.significance import p_values
from fl_fair.analysis.rates import LEVEL
from fl_fair.analysis.summed import Pooled, measure_sums
from fl_fair.core.budget import Budget
from fl_fair.counts.table import Counts
from fl_fair.runs.recorder import RoundAnalysis


class SummedAnalysis(RoundAnalysis):
    """Its audit is that of the pooled table, and so only of the global budget."""

    def figures(self, counts: Counts) -> dict[str, Any]:
        assert isinstance(counts, Pooled)
        ceiling = replace(self.budget, group_blind=False)
        (best,) = self._best_accuracies(counts.stand_in, "any", ceiling)
        return {
            **self.measures(counts),
            **p_values(counts, notion=self.notion, seed=self.seed),
            "local_p_value": counts.sums.local.p_value,
            "local_noise_floor": counts.sums.local.floor,
            "ceiling_accuracy": best,
            "derived_accuracy": None,
            "derived_accuracy_at_own_disparity": None,
            "sites_summed": len(counts.sums.sizes.clients),
        }

    def measures(self, counts: Counts) -> dict[str, Any]:
        assert isinstance(counts, Pooled)
        return measure_sums(counts, self.notion).to_dict()

    def audit(self, counts: Counts, scores: Counts | None = None, **more: Any) -> Audit:
        """The pooled table has half of the false alarms, and the sites' own audits the rest."""
        audit = super().audit(counts, scores, **more)
        notions = [self.notion, *(check.notion for check in audit.checks.values())]
        return replace(audit, concerns=tuple(find_concerns(counts, notions, [], LEVEL / 2)))

    def budget_for(self, counts: Counts) -> Budget:
        return replace(self.budget, local_budget=None)
