"""A stored run's encoding, model and rule, applied to a file of new rows."""

import json
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats
from fl_fair.core.component import Component
from fl_fair.core.errors import FlFairWarning, InputError
from fl_fair.core.score_counts import model_scores, model_signals
from fl_fair.data.encoding import Encoding
from fl_fair.data.inputs import Features
from fl_fair.data.new_rows import NewRows
from fl_fair.rules.arguments import find
from fl_fair.rules.rule import DEFAULT_SEED, Rule, decide, read_rule, warn_of_stored
from fl_fair.runs import layout
from fl_fair.runs.checkpoint import unpack
from fl_fair.runs.reading import read_config, read_file, read_summary

_AVERAGE = "Or give --unknown average for the mean rule of the known ones."


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictions:
    """For each row: its class's position, the model's score, and the chance of a positive decision.

    `scores` needs two classes, and `chances` a rule.
    """

    decisions: NDArray[np.int64]
    scores: Floats | None
    chances: Floats | None


class Predictor:
    """Decides new rows with the model of the run at `path`, and with its rule if `use_rule`.

    It reads only data from the run. Code that the run's config names is imported only with `trust`.
    """

    def __init__(self, path: Path, *, use_rule: bool = True, trust: bool = False) -> None:
        summary, config = read_summary(path), read_config(path)
        if not (path / layout.MODEL).is_file():
            raise InputError(
                f"{path} holds no model. Only `fl-fair run` saves one, after its first round."
            )
        if not trust and (target := next(_targets(config.get("model")), None)):
            raise InputError(
                f"This run's model is built by the code {target!r}, named in its {layout.CONFIG}. "
                "If you trust that file, give --trust-code to import and run it."
            )
        self._path, self._model = path, Component.from_config("model", config.get("model"))
        self.encoding = Encoding.from_dict(read_file(path / layout.ENCODING, json.loads))
        self.rule: Rule | None = None
        personal = _setting(config, "training", "finetune_epochs")
        if use_rule and _setting(config, "postprocess", "name") == "budget":
            self.rule = self._read_rule(finished="postprocessed" in summary, personal=personal)
        elif personal:
            _warn(
                "The run's figures are for each client's fine-tuned model, which is not saved. "
                "These predictions come from the shared model."
            )
        if summary["status"] != "completed":
            _warn(f"The run is unfinished, so this is the model after round {summary['rounds']}.")

    def predict(
        self,
        rows: NewRows,
        *,
        client: str | None = None,
        average: bool = False,
        seed: int | None = None,
    ) -> Predictions:
        """Decide each row. `client` names the client of all rows, if they name none themselves.

        With `average`, an unknown client or group gets the mean rule of the known ones.
        """
        rule, features = self.rule, rows.features
        groups, clients = self._positions(rule, rows, client, average) if rule else (None, None)
        logits = self.logits(features)
        binary = logits.shape[1] == 1
        scores = model_scores(logits) if binary else None
        if rule is None or groups is None or clients is None:
            decisions = (logits[:, 0] > 0).astype(np.int64) if binary else logits.argmax(axis=1)
            return Predictions(decisions=decisions, scores=scores, chances=None)
        chances = rule.chances_for(groups, clients, model_signals(logits, rule.edges))
        seed = DEFAULT_SEED if seed is None else seed
        decisions = decide(chances, seed, features.numbers, features.ones)
        return Predictions(decisions=decisions, scores=scores, chances=chances[:, rule.positive])

    def logits(self, features: Features) -> NDArray[np.float32]:
        """The shared model's outputs."""
        import torch

        from fl_fair.training.models import build_model
        from fl_fair.training.prediction import predict_logits
        from fl_fair.training.weights import set_weights

        path, classes = self._path / layout.MODEL, len(self.encoding.classes)
        model = build_model(self._model, inputs=self.encoding.width, classes=classes, seed=0)
        try:
            set_weights(model, unpack(path)[0])
        except RuntimeError as error:
            raise InputError(f"{path} does not fit the run's model and encoding: {error}") from None
        return predict_logits(model, features, torch.device("cpu")).numpy()

    def _read_rule(self, *, finished: bool, personal: bool) -> Rule:
        alone = "Give --no-rule for the shared model alone, which is held to no budget."
        if personal:
            raise InputError(
                "This run's rule is for each client's own fine-tuned model, and those are not "
                f"saved (training.finetune_epochs). {alone}"
            )
        if not finished:
            raise InputError(f"The run has not fitted its rule yet; resume it. {alone}")
        rule, encoding = read_rule(self._path / layout.RULE), self.encoding
        if (rule.classes, rule.groups) != (encoding.classes, encoding.groups):
            raise InputError(
                f"{self._path / layout.RULE} has other groups or classes than the run."
            )
        warn_of_stored(rule)
        return rule

    def _positions(
        self, rule: Rule, rows: NewRows, client: str | None, average: bool
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        groups = clients = np.zeros(len(rows), dtype=np.intp)
        conventions = self.encoding.conventions
        if not rule.budget.group_blind:
            columns = " and ".join(map(repr, conventions.sensitive))
            if rows.groups is None:
                raise InputError(f"The rule decides by group, so the file needs {columns}.")
            advice = f"Correct {columns}. {_AVERAGE}"
            groups = find("group", rows.groups, rule.groups, average=average, advice=advice)
        if rows.clients is not None or client is not None or len(rule.clients) > 1:
            names = rows.clients or [client] * len(rows)
            known = {conventions.key(name): name for name in rule.clients}
            spelled = {
                name: known.get(conventions.key(name), name)
                for name in set(names).difference(rule.clients)
                if name is not None
            }
            each = [None if name is None else spelled.get(name, name) for name in names]
            advice = f"Name one with --client or --client-column. {_AVERAGE}"
            clients = find("client", each, rule.clients, average=average, advice=advice)
        return groups, clients


def _targets(section: Any) -> Iterator[Any]:
    """Every `_target_` in a section, since a built-in's options may hold one too."""
    if isinstance(section, Mapping):
        if section.get("_target_") is not None:
            yield str(section["_target_"]) or "(empty)"
        for value in section.values():
            yield from _targets(value)


def _setting(config: Mapping[str, Any], section: str, key: str) -> Any:
    values = config.get(section)
    return values.get(key) if isinstance(values, Mapping) else None


def _warn(message: str) -> None:
    warnings.warn(message, FlFairWarning, stacklevel=3)
