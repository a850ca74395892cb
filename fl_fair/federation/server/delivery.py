"""Which round's model a run delivers, and the audit, rule and advice that go with it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from flwr.app import ArrayRecord

from fl_fair.analysis.auditing.findings import ModelFlaw
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name
from fl_fair.core.packing import Arrays
from fl_fair.counts.table import Counts
from fl_fair.federation.array_records import read_weights
from fl_fair.federation.server.method_strategy import MethodStrategy
from fl_fair.federation.server.postprocessing import Postprocessor
from fl_fair.report.words.assurance import add_assurance
from fl_fair.report.words.next_run import add_advice
from fl_fair.report.words.summed import add_summed_advice
from fl_fair.runs import layout
from fl_fair.runs.checkpoint import Checkpoint, pack
from fl_fair.runs.directory import RunDirectory
from fl_fair.runs.learning import model_flaw
from fl_fair.runs.personal import pack_personal
from fl_fair.runs.recorder import RoundAnalysis
from fl_fair.runs.round import Attendance
from fl_fair.runs.selection import Selection
from fl_fair.settings.run import Settings
from fl_fair.training.method import overrides


class Evaluation(NamedTuple):
    """What the clients have found of one round's model."""

    counts: Counts
    validation: Counts | None
    validation_loss: float | None
    attendance: Attendance


@dataclass(frozen=True, kw_only=True)
class _Kept:
    """The round to deliver, as far as it is known."""

    round: int
    weights: Arrays
    counts: Counts
    validation: Counts | None
    validation_loss: float | None = None
    attendance: dict[str, Any]
    # If it was picked, and is not simply the last: a method's merit, and its clients' states.
    picked: bool = False
    merit: float | None = None
    clients: dict[str, Any] | None = None


class Delivery:
    """The last round is delivered, unless the validation rows or the method pick another."""

    def __init__(
        self, settings: Settings, analysis: RoundAnalysis, method: MethodStrategy | None
    ) -> None:
        self._settings, self._analysis, self._method = settings, analysis, method
        self.selection = Selection(settings.training)
        # A private run saves its budget for the last round's audit, so a method picks no other.
        free = settings.training.keep == "last" and not settings.privacy
        self.method_picks = free and method is not None and overrides(method.method, "assess_round")
        self._kept: _Kept | None = None

    def offer(self, number: int, found: Evaluation, arrays: ArrayRecord) -> None:
        """Keep this round in the place of the one so far, if it is the better to deliver."""
        training, kept = self._settings.training, self._kept
        # A round that lacks some clients is judged on other rows than the rest.
        whole = not found.attendance.missing
        best = self._judge(number, found, whole=whole)
        merit = self._method.merit if self._method and self.method_picks else None
        if merit is not None:
            best = kept is None or kept.merit is None or (whole and merit >= kept.merit)
        # Sites that are all too small to send a loss leave nothing to pick by.
        picked = merit is not None or (training.keep == "best" and self.selection.best_round > 0)
        if best or not picked:
            self._kept = _Kept(
                round=number,
                weights=read_weights(arrays),
                counts=found.counts,
                validation=found.validation,
                validation_loss=found.validation_loss,
                attendance=found.attendance.to_dict(),
                picked=picked,
                merit=merit,
                clients=self._method.clients_state() if picked and self._method else None,
            )

    def _judge(self, number: int, found: Evaluation, *, whole: bool) -> bool:
        """Whether the round does best so far on the validation rows, if they are to say."""
        training, selection, loss = self._settings.training, self.selection, found.validation_loss
        if training.validates and found.validation is None:
            raise InputError("The clients have no validation rows. Raise split.validation.")
        if whole:
            # A private client sends no loss. The share of errors stands in, and steers nothing.
            errors = 1 - (found.counts.accuracy or 0)
            selection.losses.append(errors if loss is None else loss)
        if not whole and selection.best_round:
            return False
        if training.select_by == "loss":
            return loss is not None and selection.offer_loss(number, loss)
        if found.validation is None or not training.selects:
            return False
        return selection.offer(
            number, found.validation, self._analysis.budget_for(found.validation)
        )

    def conclude(
        self,
        directory: RunDirectory,
        done: int,
        built: Arrays,
        ask_about: Callable[[int, Arrays], Postprocessor],
    ) -> None:
        """Store the delivered model with its audit and any rule, and complete the run.

        `done` rounds were run, and `built` are the weights of a newly built model.
        """
        settings, kept, conclusions = self._settings, self._kept, dict[str, Any]()
        assert kept is not None
        if self._method and kept.clients:
            self._method.load_clients_state(kept.clients)
        postprocessor = ask_about(kept.round, kept.weights)
        if settings.secure == "all":
            counts, validation = postprocessor.audit_at_sites()
            if settings.evaluate_on == "validation":
                validation = counts
            kept = replace(kept, counts=counts, validation=validation)
        if kept.picked:
            conclusions["kept_round"] = kept.round
            conclusions |= self._analysis.figures(kept.counts) | kept.attendance
            if kept.validation_loss is not None:
                conclusions["validation_loss"] = kept.validation_loss
        if self._method:
            conclusions |= self._method.remarks()
        if done < settings.rounds:
            conclusions["stopped_early"] = True
        if kept.validation is not None:
            conclusions["validation"] = self._analysis.measures(kept.validation)

        if kept.picked or built.keys() != kept.weights.keys():
            # Whole, so that the stored model does not depend on building its frozen part alike.
            directory.write(layout.MODEL, pack(built | kept.weights, round=kept.round))
        if own := self._personal_models(postprocessor, built):
            directory.write(layout.PERSONAL, pack_personal(own, round=kept.round))
            conclusions["personal_models"] = len(own)
        conclusions |= postprocessor.score_figures(kept.counts)
        audit = self._analysis.audit(
            kept.counts,
            None if settings.postprocess else postprocessor.scores_of(kept.counts),
            missing=kept.attendance["clients_missing"],
            dropped=postprocessor.dropped_rows,
            dealt=postprocessor.dealt,
            goal=postprocessor.goal(),
        )
        audit = replace(audit, model_flaw=self._flaw(kept, done))
        conclusions |= postprocessor.entry(audit, self._analysis)
        delivered = conclusions  # the entry that gets the advice
        if settings.postprocess is not None:
            result, delivered = postprocessor.run(self._analysis, audit.model_flaw)
            conclusions["postprocessed"] = delivered
            for name, text in result.files().items():
                directory.write(name, text)
        elif settings.trains_to_budget:
            add_assurance(conclusions["method"], audit, settings)
        advise = add_summed_advice if settings.secure == "all" else add_advice
        advise(delivered, kept.counts, settings)
        directory.complete(conclusions | postprocessor.encoding.remarks)

    def _flaw(self, kept: _Kept, done: int) -> ModelFlaw | None:
        settings, training = self._settings, self._settings.training
        settled = done < settings.rounds and training.select_by == "loss"
        has_costs = training.class_weights is not None or training.threshold != 0.5
        losses = [] if settled else self.selection.losses
        return model_flaw(kept.counts, losses, has_costs=has_costs)

    def state(self) -> dict[str, Any]:
        """The checkpoint holds the last round's weights already, and the directory all counts."""
        kept, best = self._kept, None
        assert kept is not None
        if kept.picked:
            keys = ("round", "merit", "weights", "clients", "attendance", "validation_loss")
            best = {key: getattr(kept, key) for key in keys}
        return {"selection": self.selection.state(), "validation": kept.validation, "best": best}

    def restore(self, state: dict[str, Any], last: Checkpoint, directory: RunDirectory) -> None:
        self.selection = Selection(self._settings.training, **state["selection"])
        best = state["best"]
        number = best["round"] if best else last.round
        self._kept = _Kept(
            round=number,
            weights=last.weights,
            counts=directory.counts_of(number),
            validation=state["validation"] and Counts.from_dict(state["validation"]),
            attendance={"clients_missing": last.state["summary"]["clients_missing"]},
        )
        if best:
            self._kept = replace(self._kept, picked=True, **best)

    def _personal_models(self, postprocessor: Postprocessor, built: Arrays) -> dict[Name, Arrays]:
        """By client, the weights in which its own model differs. It is empty if none is to save."""
        method, settings = self._method, self._settings
        if settings.withholds_finetuned:
            return {}
        apart = method.own_weights if method else {}
        if settings.training.finetune_epochs or (method and overrides(method.method, "prepare")):
            changed = postprocessor.own_weights(built)
        elif apart:
            changed = {name: {} for name in postprocessor.clients.roster.enrolled()}
        else:
            return {}
        return {name: apart.get(name, {}) | own for name, own in changed.items()}
