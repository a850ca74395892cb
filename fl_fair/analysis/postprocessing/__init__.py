"""From counts by score bin to a decision rule within a budget."""

from fl_fair.analysis.postprocessing.fitting import fit_rule, score_problem
from fl_fair.analysis.postprocessing.rule import Rule
from fl_fair.analysis.postprocessing.score_counts import ScoreCounts

__all__ = ["Rule", "ScoreCounts", "fit_rule", "score_problem"]
