"""The server's side of all that follows the last round: personal models, and the rule."""

import json
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from flwr.app import Message

from fl_fair.analysis.audit import Audit
from fl_fair.analysis.auditing.findings import ModelFlaw
from fl_fair.analysis.auditing.fixes import MOST_SCORE_CELLS
from fl_fair.analysis.fitting.objective import present_rule
from fl_fair.analysis.ranking import RANK_BINS, auc
from fl_fair.core.errors import FlFairError, InputError, RunError
from fl_fair.core.goal import Goal
from fl_fair.core.names import Name, named
from fl_fair.core.packing import Arrays
from fl_fair.counts.bins import Bins
from fl_fair.counts.scores import signal_count
from fl_fair.counts.table import Counts, merge, named_cells
from fl_fair.data.encoding import Encoding
from fl_fair.federation import messages
from fl_fair.federation.messages import Reply, Request
from fl_fair.federation.screening import check_shapes
from fl_fair.federation.server.clients import Clients
from fl_fair.federation.server.method_strategy import MethodStrategy
from fl_fair.federation.server.summed import for_each_site
from fl_fair.report.words.summed import summed_entry
from fl_fair.rules.fitting import fit_rule
from fl_fair.rules.rule import Rule
from fl_fair.runs.learning import model_flaw
from fl_fair.runs.reading import Postprocessing
from fl_fair.runs.recorder import RoundAnalysis, dropped_from_evaluation, summary_entry
from fl_fair.runs.round import Attendance
from fl_fair.settings.run import Settings
from fl_fair.training.trainer import class_weights

# The accuracy by which the training rows must lead, beyond noise, for the model to have overfitted.
_OVERFITTED, _STANDARD_ERRORS = 0.015, 2.5
_MOST_RANK_CELLS = 25_000_000


@dataclass(frozen=True)
class Postprocessor:
    """Asks the clients about the delivered model, which `request` holds."""

    settings: Settings
    clients: Clients
    method: MethodStrategy | None
    request: Request

    @property
    def encoding(self) -> Encoding:
        return self.clients.encoding

    def run(self, analysis: RoundAnalysis, flaw: ModelFlaw | None) -> tuple[Postprocessing, Any]:
        """The result, and its entry in the summary. `flaw` is that of the model alone."""
        tables, unheard = self._gather("Fitting the rule")
        score_counts, held_out, choice = self._fitting_rows(tables)
        rule = self._fit(score_counts, held_out=held_out)
        if self.settings.secure == "all":
            rule = for_each_site(rule, tables[:1] if held_out else tables)
        counts, attendance, validation = self._judge(rule)
        notes = [*rule.notes, *choice, *self._setting_notes(), *_unheard_note(unheard)]
        rule = replace(rule, notes=tuple(notes))
        about = rule.about()
        about["notes"] += _missing_note(attendance.missing)
        audit = analysis.audit(
            counts, missing=attendance.missing, dropped=self.dropped_rows, dealt=self.dealt
        )
        if flaw == "weak" and self.settings.postprocess and self.settings.postprocess.has_costs:
            # Good scores for a rare label are a constant only at the model's own threshold.
            flaw = model_flaw(counts, [], has_costs=True)
        audit = replace(audit, goal=self.goal(), rule_flaw=rule.flaw, model_flaw=flaw)
        summary = self.entry(audit, analysis) | {
            "partial": bool(unheard or attendance.missing),
            "coverage": attendance.coverage,
            "clients_missing": list(attendance.missing),
            "clients_missing_in_fitting": unheard,
            "rule": about,
        }
        if validation is not None:
            summary["validation"] = analysis.measures(validation)
        return Postprocessing(rule=rule, score_counts=score_counts, counts=counts), summary

    def entry(self, audit: Audit, analysis: RoundAnalysis) -> dict[str, Any]:
        """An audit as the summary holds it."""
        if self.settings.secure == "all":
            return summed_entry(audit, analysis)
        return summary_entry(audit)

    def audit_at_sites(self) -> tuple[Counts, Counts | None]:
        """The test and validation counts, summed again with what each site's own audit finds."""
        stage, clients = "The sites' own audits", self.clients
        requests = self._requests(clients.connected(stage), messages.AUDIT, self.request)
        check = clients.with_counts(*self.request.instructions.counted_splits)
        return clients.take_held_out(stage, clients.ask(stage, requests, check).by_name())

    @property
    def _sees_all_rows(self) -> bool:
        """Whether the run may ask for more than real sites send. A private budget has no share."""
        settings = self.settings
        return settings.simulated and not settings.privacy and settings.secure != "all"

    @property
    def dropped_rows(self) -> int:
        dropped = dropped_from_evaluation(self.encoding.dropped_rows, self.settings.config)
        return dropped + self.encoding.ungrouped_rows[1]

    @property
    def dealt(self) -> bool:
        return "test" in self.encoding.dealt

    def goal(self) -> Goal:
        """What the config asks of a rule, or else the costs that the model was trained to."""
        settings, postprocess = self.settings, self.settings.postprocess
        if postprocess is not None and postprocess.names_its_aim:
            return postprocess.goal(settings.confidence)
        training, classes = settings.training, self.encoding.classes
        balanced = training.class_weights == "balanced"
        given = None if balanced else training.class_weights
        weights = class_weights(given, np.ones((1, len(classes)), dtype=np.int64), self.encoding)
        if len(classes) == 2:
            favourable = np.arange(2) == classes.index(self.encoding.pos_label)
            weights = weights * np.where(favourable, 1 - training.threshold, training.threshold)
        return Goal(
            objective="balanced_accuracy" if balanced else "accuracy",
            class_weights=tuple(weights.tolist()),
            implied=True,
            confidence=settings.confidence,
            deterministic=postprocess.deterministic if postprocess else "auto",
        )

    def scores_of(self, counts: Counts) -> Counts | None:
        """The rows of `counts` by score bin, to price a fix in a simulation that fits no rule.

        Real sites are not asked, since they send score bins only under postprocess=budget.
        """
        classes = len(counts.classes)
        signals = signal_count(self.settings.score_edges(classes), classes=classes)
        if not self._sees_all_rows or counts.array.size // classes * signals > MOST_SCORE_CELLS:
            return None
        if counts.clients != tuple(self.clients.roster.enrolled()):  # not worth another wait
            return None
        try:
            (scores,), _ = self._gather("Pricing a fix")
        except FlFairError:  # The run is done, and its decisions give a price too.
            return None
        return scores if scores.rows == counts.rows else None

    def score_figures(self, counts: Counts) -> dict[str, float | None]:
        """The AUC and the mean loss on the rows of `counts`, which only a simulation may tell."""
        clients, stage = self.clients, "Taking the AUC"
        outputs = 1 if len(counts.classes) == 2 else len(counts.classes)
        too_large = len(counts.clients) * outputs * 2 * RANK_BINS > _MOST_RANK_CELLS
        if not self._sees_all_rows or too_large:
            return {}
        if counts.clients != tuple(clients.roster.enrolled()):  # not worth another wait
            return {}
        requests = self._requests(clients.connected(stage), messages.RANKS, self.request)
        check = clients.with_counts("ranks", shape=(outputs, 2, RANK_BINS))
        replies = clients.ask(stage, requests, check, minimum=0).accepted.values()
        if len(replies) < len(requests):
            return {}
        ranks = sum(reply.counts["ranks"] for reply in replies)
        loss = float(sum(reply.test_loss or 0 for reply in replies) / np.sum(ranks) * outputs)
        return {"auc": auc(np.asarray(ranks)), "loss": loss if math.isfinite(loss) else None}

    def own_weights(self, like: Arrays) -> dict[Name, Arrays]:
        """What each client's preparing and fine-tuning change. `like` is the whole model."""

        def check(reply: Reply) -> None:
            shapes = {name: array.shape for name, array in (reply.weights or {}).items()}
            check_shapes(shapes, {name: like[name].shape for name in shapes})

        stage = "Saving the personal models"
        requests = self._requests(self.clients.connected(stage), messages.OWN_WEIGHTS, self.request)
        replies = self.clients.ask(stage, requests, check, minimum=0).by_name()
        return {name: reply.weights or {} for name, reply in replies.items()}

    def _requests(self, nodes: list[int], kind: str, request: Request) -> list[Message]:
        if self.method:
            return self.method.requests_for(nodes, kind, request)
        return messages.requests_for(nodes, kind, request)

    def _fitting_rows(self, tables: list[Counts]) -> tuple[Counts, bool, list[str]]:
        """The rows to fit on, whether the model never saw them, and a note on any choice."""
        if len(tables) == 1:
            unseen = self.settings.fitting_splits == [("validation",)]
            return tables[0], unseen and self.settings.evaluate_on != "all", []
        validation, training = tables
        if validation.rows and training.rows:
            inside, outside = _accuracy(training), _accuracy(validation)
            error = math.sqrt(outside * (1 - outside) / validation.rows)
            if inside - outside > max(_OVERFITTED, _STANDARD_ERRORS * error):
                note = (
                    f"The model is right for {inside:.1%} of its training rows and {outside:.1%} "
                    "of the validation rows, so the rule was fitted on the validation rows alone. "
                    "A larger split.validation gives it more."
                )
                return validation, True, [note]
        return merge(tables), False, []

    def _fit(self, counts: Counts, *, held_out: bool) -> Rule:
        settings, doubt = self.settings, None
        if not held_out:
            doubt = "the model was trained on the fitting rows"
        elif "validation" in self.encoding.dealt:
            doubt = "some of the fitting rows name no client"
        elif settings.training.selects:
            doubt = "the fitting rows also picked the model's round"
        try:
            rule, _ = fit_rule(
                counts,
                settings.budget,
                self.goal(),
                caller="run",
                doubt=doubt,
                scores_use_group=self.encoding.uses_group,
                sensitive_columns=self.encoding.conventions.sensitive,
            )
        except InputError as error:
            if settings.confidence in (None, "auto"):
                raise
            share = settings.split.validation
            raise InputError(
                f"{error} The fitting rows are the validation rows, and split.validation is "
                f"{share}. To raise that or to change the budgets, start a new run."
            ) from None
        return rule

    def _gather(self, stage: str) -> tuple[list[Counts], list[Name]]:
        """Every enrolled client's counts by score bin, and those whose counts are left at zero.

        There is a table for each of `Settings.fitting_splits`, which a reply holds end to end.
        """
        encoding, settings = self.encoding, self.settings
        classes, parts = len(encoding.classes), len(settings.fitting_splits)
        edges = settings.score_edges(classes)
        shape = (parts * len(encoding.groups), classes, signal_count(edges, classes=classes))
        requests = self._requests(
            self.clients.connected(stage), messages.SCORE_COUNTS, self.request
        )
        check = self.clients.with_counts("scores", shape=shape)
        replies = self.clients.ask(stage, requests, check).by_name()
        clients = tuple(self.clients.roster.enrolled())
        silent = Reply(counts={"scores": np.zeros(shape, dtype=np.int64)})
        everyone = [replies.get(name, silent) for name in clients]
        cells = self.clients.take_cells(everyone, "scores")
        if cells.is_empty:
            raise RunError(
                f"{stage}: the clients that answered have no rows to fit it on. "
                "Raise split.validation, or set postprocess.fit_on=training_and_validation."
            )
        bins = None if edges is None else Bins(edges, threshold=settings.training.threshold)
        names = {key: getattr(encoding, key) for key in ("groups", "classes", "pos_label")}
        by_part = cells.map(lambda table: table.reshape(parts, -1, *table.shape[1:]))
        counts = [
            named_cells(by_part[at], bins=bins, clients=clients, **names) for at in range(parts)
        ]
        counts = [self.clients.table("scores", table, at) for at, table in enumerate(counts)]
        return counts, [name for name in clients if name not in replies]

    def _judge(self, rule: Rule) -> tuple[Counts, Attendance, Counts | None]:
        """Each client is sent its own part of the rule, and no other."""
        stage, clients, instructions = "Judging the rule", self.clients, self.request.instructions
        nodes, requests = clients.connected(stage), []
        positions = {name: at for at, name in enumerate(rule.clients)}
        for node in nodes:
            chances = rule.chances[:, positions[clients.roster.label(node)]]
            own = replace(instructions, rule=json.dumps(chances.tolist()))
            request = self.request._replace(instructions=own)
            requests += self._requests([node], messages.APPLY_RULE, request)
        replies = clients.ask(stage, requests, clients.with_counts(*instructions.counted_splits))
        counts, validation = clients.take_held_out(stage, replies.by_name())
        return counts, clients.attendance(nodes, replies), validation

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


def _accuracy(counts: Counts) -> float:
    """That of the model's own decisions."""
    present = present_rule(counts, None)
    assert present is not None
    return float(np.einsum("zsyw,zswy->", counts.array, present) / counts.size)


def _unheard_note(clients: list[Name]) -> list[str]:
    return [f"The rule was fitted without the rows of {_silent(clients)}."] if clients else []


def _missing_note(clients: tuple[Name, ...]) -> list[str]:
    return [f"The figures after the rule leave out {_silent(list(clients))}."] if clients else []


def _silent(clients: list[Name]) -> str:
    return f"{named('client', clients)}, which gave no usable answer"
