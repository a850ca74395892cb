"""What post-processing leaves in a run directory."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fl_fair.analysis.counts import Counts
from fl_fair.analysis.postprocessing import Rule, ScoreCounts
from fl_fair.analysis.postprocessing.rule import warn_of_stored
from fl_fair.analysis.postprocessing.rule_file import read_rule, rule_text
from fl_fair.errors import InputError
from fl_fair.runs import layout
from fl_fair.runs.reading import read_file
from fl_fair.settings.names import as_name
from fl_fair.settings.versions import check_format


@dataclass(frozen=True, kw_only=True)
class Postprocessing:
    """A run's rule, the `score_counts` that it was fitted on, and its `counts` on test rows."""

    rule: Rule
    score_counts: ScoreCounts
    counts: Counts

    def to_dict(self) -> dict[str, Any]:
        return {"counts": self.counts.to_dict(), "score_counts": self.score_counts.to_dict()}

    def files(self) -> dict[str, str]:
        tables = {"format_version": layout.FORMAT_VERSION, **self.to_dict()}
        text = json.dumps(tables, separators=(",", ":"), ensure_ascii=False) + "\n"
        return {layout.RULE: rule_text(self.rule), layout.RULE_COUNTS: text}

    @classmethod
    def read(cls, folder: Path) -> "Postprocessing":
        rule, path = load_rule(folder / layout.RULE), folder / layout.RULE_COUNTS
        if rule.warning is None:  # or else the run's notes hold it
            warn_of_stored(rule)
        tables = read_file(path, json.loads)
        check_format(path, tables, newest=layout.FORMAT_VERSION)
        try:
            score_counts = ScoreCounts.from_dict(tables["score_counts"])
            counts = Counts.from_dict(tables["counts"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
        return cls(rule=rule, score_counts=score_counts, counts=counts)


def load_rule(path: Path) -> Rule:
    """A rule file. If a run's rule lacks the names of its columns, the run's encoding has them."""
    rule = read_rule(path)
    if rule.sensitive_columns is None and path.name == layout.RULE:
        with suppress(InputError, KeyError, TypeError):  # a rule needs no run around it
            encoding = read_file(path.with_name(layout.ENCODING), json.loads)
            if as_name(encoding["groups"]) == rule.groups:
                return replace(rule, sensitive_columns=tuple(encoding["conventions"]["sensitive"]))
    return rule
