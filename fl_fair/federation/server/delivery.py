"""Which round's model a run delivers, and the audit, rule and advice that go with it."""

from collections.abc import Callable
from typing import Any

from flwr.app import ArrayRecord

from fl_fair.core.errors import InputError
from fl_fair.core.names import Name
from fl_fair.core.packing import Arrays
from fl_fair.counts.table import Counts
from fl_fair.federation import messages
from fl_fair.federation.method_strategy import MethodStrategy
from fl_fair.federation.server.postprocessing import Postprocessor
from fl_fair.federation.supervisor import Evaluation
from fl_fair.methods._method import overrides
from fl_fair.report.words.next_run import add_advice
from fl_fair.runs import layout
from fl_fair.runs.checkpoint import pack
from fl_fair.runs.directory import RunDirectory
from fl_fair.runs.personal import pack_personal
from fl_fair.runs.reading import read_run
from fl_fair.runs.recorder import RoundAnalysis, summary_entry
from fl_fair.runs.selection import Selection
from fl_fair.settings.run import Settings


class Delivery:
    """The last round is delivered, unless the validation rows or the method pick another."""

    def __init__(
        self, settings: Settings, analysis: RoundAnalysis, method: MethodStrategy | None
    ) -> None:
        self._settings, self._analysis, self._method = settings, analysis, method
        self.selection = Selection(settings.training)
        self._validation: Counts | None = None  # of the model to deliver, as far as it is known
        self._best: dict[str, Any] | None = None  # what it takes to go back to the best round

    def state(self) -> dict[str, Any]:
        selection = self.selection.state()
        return {"selection": selection, "validation": self._validation, "best": self._best}

    def restore(self, state: dict[str, Any]) -> None:
        self.selection = Selection(self._settings.training, **state["selection"])
        self._validation = state["validation"] and Counts.from_dict(state["validation"])
        self._best = state["best"]

    def offer(self, number: int, found: Evaluation, arrays: ArrayRecord) -> None:
        """Note whether this round is the best so far, and keep its model if that is wanted."""
        training, validation, better = self._settings.training, found.validation, False
        if training.validates:
            if validation is None:
                raise InputError("The clients have no validation rows. Raise split.validation.")
            # A round that lacks some clients is judged on other rows than the rest.
            comparable = not found.attendance.missing or not self.selection.best_round
            budget = self._analysis.budget_for(validation)
            better = comparable and self.selection.offer(number, validation, budget)
        # A private run saves its budget for the last round's audit, so a method picks no other.
        picks = training.keep == "last" and not self._settings.privacy
        merit = self._method.merit if self._method and picks else None
        if merit is not None:
            whole = not found.attendance.missing
            better = self._best is None or (whole and merit >= self._best["merit"])
        elif training.keep == "last":
            self._validation, self._best = validation, None
            return
        if better:
            self._validation = validation
            self._best = {
                "round": number,
                "merit": merit,
                "weights": messages.read_weights(arrays),
                "clients": self._method and self._method.clients_state(),
                "attendance": found.attendance.to_dict(),
            }

    def conclude(
        self,
        directory: RunDirectory,
        done: int,
        arrays: ArrayRecord,
        *,
        built: Arrays,
        postprocessor_for: Callable[[int, ArrayRecord], Postprocessor],
    ) -> None:
        """Store the delivered model with its audit and any rule, and complete the run.

        `arrays` are the weights after round `done`, and `built` those of a newly built model.
        """
        settings, kept = self._settings, done
        stored = read_run(directory.path)
        all_counts, conclusions = stored.counts, dict[str, Any]()
        if self._best is not None:
            kept = conclusions["kept_round"] = self._best.get("round", self.selection.best_round)
            conclusions |= self._analysis.figures(all_counts[kept - 1]) | self._best["attendance"]
            arrays = messages.weights_record(self._best["weights"])
            if self._method:
                self._method.load_clients_state(self._best["clients"])
        if self._method:
            conclusions["method"] = self._method.about()
        if done < settings.rounds:
            conclusions["stopped_early"] = True
        if self._validation is not None:
            conclusions["validation"] = self._analysis.measures(self._validation)

        counts, postprocessor = all_counts[kept - 1], postprocessor_for(kept, arrays)
        if self._best is not None or postprocessor.instructions.frozen:
            # Whole, so that the stored model does not depend on building its frozen part alike.
            directory.write(layout.MODEL, pack(built | messages.read_weights(arrays), round=kept))
        if own := self._personal_models(postprocessor, built):
            directory.write(layout.PERSONAL, pack_personal(own, round=kept))
            conclusions["personal_models"] = len(own)
        scores = None if settings.postprocess else postprocessor.scores_of(counts)
        missing = conclusions.get("clients_missing", stored.summary["clients_missing"])
        dropped, goal = postprocessor.dropped_rows, postprocessor.goal()
        audit = self._analysis.audit(counts, scores, missing=missing, dropped=dropped, goal=goal)
        delivered = conclusions = conclusions | summary_entry(audit)
        if settings.postprocess is not None:
            result, delivered = postprocessor.run(self._analysis)
            conclusions["postprocessed"] = delivered
            for name, text in result.files().items():
                directory.write(name, text)
        add_advice(delivered, counts, settings)
        directory.complete(conclusions | postprocessor.encoding.remarks)

    def _personal_models(self, postprocessor: Postprocessor, built: Arrays) -> dict[Name, Arrays]:
        """By client, the weights in which its own model differs. It is empty if none is to save."""
        method, settings = self._method, self._settings
        if settings.withholds_finetuned:
            return {}
        apart = method.own_weights if method else {}
        if settings.training.finetune_epochs or (method and overrides(method.method, "prepare")):
            changed = postprocessor.own_weights(built)
        else:
            changed = {name: {} for name in postprocessor.roster.enrolled() if apart}
        return {name: apart.get(name, {}) | own for name, own in changed.items()}
