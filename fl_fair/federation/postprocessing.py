"""The server's side of all that follows the last round: personal models, and the rule."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message

from fl_fair.analysis.auditing.fixes import MOST_SCORE_CELLS
from fl_fair.core.cell_noise import joined_noise
from fl_fair.core.counts import Counts
from fl_fair.core.errors import FlFairError, InputError, RunError
from fl_fair.core.names import Name, named
from fl_fair.core.packing import Arrays
from fl_fair.core.score_counts import ScoreCounts, model_edges, signal_count
from fl_fair.core.settings import Settings
from fl_fair.data.encoding import Encoding
from fl_fair.federation import messages
from fl_fair.federation.messages import Instructions
from fl_fair.federation.screening import (
    Roster,
    Screening,
    check_weights,
    gather_counts,
    validation_counts,
)
from fl_fair.federation.tables import Cells
from fl_fair.rules.fitting import fit_rule
from fl_fair.rules.rule import Rule
from fl_fair.runs.reading import Postprocessing
from fl_fair.runs.recorder import RoundAnalysis
from fl_fair.runs.round import Attendance


@dataclass(frozen=True, kw_only=True)
class Postprocessor:
    exchange: Callable[[list[Message]], list[Message]]
    roster: Roster
    connected: Callable[[], list[int]]
    settings: Settings
    encoding: Encoding
    instructions: Instructions
    arrays: ArrayRecord

    def run(self, analysis: RoundAnalysis) -> tuple[Postprocessing, Any]:
        """The result, and its entry in the summary."""
        score_counts, unheard = self._gather("Fitting the rule")
        rule = self._fit(score_counts)
        counts, attendance, validation = self._judge(rule)
        rule = replace(rule, notes=(*rule.notes, *self._setting_notes(), *_unheard_note(unheard)))
        about = rule.about()
        about["notes"] += _missing_note(attendance.missing)
        about["notes"] += self._overfitting_note(rule.expected(score_counts), counts)
        summary = analysis.conclude(counts) | {
            "partial": bool(unheard or attendance.missing),
            "coverage": attendance.coverage,
            "clients_missing": list(attendance.missing),
            "clients_missing_in_fitting": unheard,
            "rule": about,
        }
        if validation is not None:
            summary["validation"] = analysis.measures(validation)
        return Postprocessing(rule=rule, score_counts=score_counts, counts=counts), summary

    def scores_of(self, counts: Counts) -> ScoreCounts | None:
        """The rows of `counts` by score bin, to price a fix in a simulation that fits no rule.

        Real sites are not asked, since they send score bins only under postprocess=budget.
        """
        cells = counts.array.size // 2 * self.settings.score_bins
        if self.settings.privacy:  # whose budget has no share for this
            return None
        if not self.settings.simulated or len(counts.classes) > 2 or cells > MOST_SCORE_CELLS:
            return None
        if counts.clients != tuple(self.roster.enrolled()):  # It is not worth another wait.
            return None
        try:
            scores, _ = self._gather("Pricing a fix")
        except FlFairError:  # The run is done, and its decisions give a price too.
            return None
        return scores if scores.rows == counts.rows else None

    def own_weights(self, like: Arrays) -> dict[Name, Arrays]:
        """What each client's preparing and fine-tuning change. `like` is the whole model."""

        def read(reply: Message) -> Arrays:
            record = messages.arrays_of(reply)
            check_weights(record, {name: like[name].shape for name in record})
            return messages.read_weights(record)

        nodes = self.connected()
        requests = messages.query(messages.OWN_WEIGHTS, nodes, self.instructions, self.arrays)
        screening = Screening(nodes, self.exchange(requests), read, self.roster)
        screening.conclude("Saving the personal models", minimum=0)
        answered = self.roster.in_order(screening.accepted)
        return {self.roster.label(node): screening.accepted[node] for node in answered}

    def _fit(self, counts: ScoreCounts) -> Rule:
        settings = self.settings
        assert settings.postprocess is not None
        try:
            return fit_rule(
                counts,
                settings.budget,
                confidence=settings.confidence,
                deterministic=settings.postprocess.deterministic,
                scores_use_group=self.encoding.uses_group,
                sensitive_columns=self.encoding.conventions.sensitive,
            )
        except InputError as error:
            if settings.confidence is None:
                raise
            share = settings.split.validation
            raise InputError(
                f"{error} The fitting rows are the validation rows, and split.validation is "
                f"{share}. To raise that or to change the budgets, start a new run."
            ) from None

    def _gather(self, stage: str) -> tuple[ScoreCounts, list[Name]]:
        """Every enrolled client's counts by score bin, and those whose counts are left at zero."""
        encoding = self.encoding
        classes = len(encoding.classes)
        edges = model_edges(bins=self.settings.score_bins, classes=classes)
        shape = (len(encoding.groups), classes, signal_count(edges, classes=classes))
        nodes = self.connected()
        requests = messages.query(messages.SCORE_COUNTS, nodes, self.instructions, self.arrays)
        read = partial(messages.read_score_counts, shape=shape)
        screening = Screening(nodes, self.exchange(requests), read, self.roster)
        screening.conclude(stage, minimum=self.settings.federation.min_clients)
        tables = {self.roster.label(node): table for node, table in screening.accepted.items()}
        if not any(table.noise or table.array.any() for table in tables.values()):
            raise RunError(
                f"{stage}: the clients that answered have no rows to fit it on. "
                "Raise split.validation, or set postprocess.fit_on=training_and_validation."
            )
        clients = tuple(self.roster.enrolled())
        nothing, stack = Cells(np.zeros(shape, dtype=np.int64)), partial(np.stack, axis=1)
        arrays, noises = zip(*(tables.get(name, nothing) for name in clients), strict=True)
        counts = ScoreCounts(
            array=stack(arrays),
            noise=joined_noise(noises, [shape] * len(clients), stack),
            groups=encoding.groups,
            clients=clients,
            classes=encoding.classes,
            pos_label=encoding.pos_label,
            edges=edges,
        )
        return counts, [name for name in clients if name not in tables]

    def _judge(self, rule: Rule) -> tuple[Counts, Attendance, Counts | None]:
        nodes, positions = self.connected(), {name: at for at, name in enumerate(rule.clients)}
        parts = {node: rule.chances[:, positions[self.roster.label(node)]] for node in nodes}
        replies = self.exchange(messages.rule_requests(parts, self.instructions, self.arrays))
        screening = Screening(nodes, replies, messages.take_test_table, self.roster)
        minimum = self.settings.federation.min_clients
        counts = gather_counts(screening, self.roster, "Judging the rule", minimum=minimum)
        attendance = self.roster.attendance(asked=nodes, answered=screening.accepted, untrained=())
        return counts, attendance, validation_counts(screening.sound_replies())

    def _setting_notes(self) -> list[str]:
        notes = []
        if self.settings.evaluate_on == "all":
            notes.append(
                "With evaluate_on=all, the rule is judged on the rows that it was fitted on, "
                "which flatters it."
            )
        if self.settings.training.finetune_epochs:
            notes.append(
                "The rule is for each client's own fine-tuned model, not for the shared one."
            )
        return notes

    def _overfitting_note(self, fitted: Counts, judged: Counts) -> list[str]:
        assert self.settings.postprocess is not None
        if judged.noise:  # which could pass for overfitting
            return []
        inside, outside = fitted.accuracy or 0, judged.accuracy or 0
        # Three times the most that the standard error can be, and enough to matter.
        noticeable = max(1.5 / math.sqrt(judged.array.sum()), 0.02)
        if self.settings.postprocess.fit_on == "validation" or inside - outside < noticeable:
            return []
        return [
            f"Accuracy is {inside:.1%} on the fitting rows and {outside:.1%} on the test rows, so "
            "the model may overfit its training rows. Consider postprocess.fit_on=validation."
        ]


def _unheard_note(clients: list[Name]) -> list[str]:
    return [f"The rule was fitted without the rows of {_silent(clients)}."] if clients else []


def _missing_note(clients: tuple[Name, ...]) -> list[str]:
    return [f"The figures after the rule leave out {_silent(list(clients))}."] if clients else []


def _silent(clients: list[Name]) -> str:
    return f"{named('client', clients)}, which gave no usable answer"
