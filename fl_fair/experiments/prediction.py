"""A stored run's encoding, model and rule, applied to a file of new rows."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats
from fl_fair.core.errors import InputError, InputTypeError, warn
from fl_fair.core.names import Name, listed
from fl_fair.core.packing import Arrays
from fl_fair.counts.scores import model_scores, most_likely, softmax
from fl_fair.data.columns import ArrayColumns, code_texts, frame_columns
from fl_fair.data.encoding import Encoding
from fl_fair.data.given import as_frame, client_column, item_keys
from fl_fair.data.inputs import Features
from fl_fair.data.items import LazyInputs, ScannedDataset, check_alike
from fl_fair.data.new_rows import NewRows, encode_new_rows
from fl_fair.report.words.phrases import FLAWS, MODEL_FLAWS
from fl_fair.rules.decider import AVERAGE, NAME_CLIENT, Advice, Decider, Piece, decide, places_among
from fl_fair.rules.rule import Rule, load_rule, warn_of_stored
from fl_fair.runs import layout
from fl_fair.runs.checkpoint import unpack
from fl_fair.runs.learning import is_near_chance
from fl_fair.runs.personal import read_personal
from fl_fair.runs.reading import read_config, read_file, read_summary
from fl_fair.settings.component import Component

if TYPE_CHECKING:
    from torch import nn


OWN_MODELS = "The run's figures are for each client's own fine-tuned or personal model"
_UNSAVED = (
    "which this run has not saved. A run saves them when it ends, and at real sites, "
    "training.finetune_epochs needs training.send_finetuned=true for that"
)


class Wording(NamedTuple):
    """The ways out of an error, which differ between the command line and Python."""

    trust: str
    alone: str
    average: str
    client: str
    flawed: str
    shared: str
    unfinished: str
    without: str


ON_COMMAND_LINE = Wording(
    trust="If you trust that file, give --trust-code to import and run it.",
    alone="Give {} for the model alone, which is held to no budget.",
    average=AVERAGE,
    client=NAME_CLIENT,
    flawed="To use it all the same, give --allow-flawed.",
    shared="Give --shared-model for the shared one, to which those figures do not apply.",
    unfinished="To decide with its model all the same, give --unfinished.",
    without="Or give --unknown average to decide all the same.",
)
IN_PYTHON = Wording(
    trust="Hand over that function yourself: load_run(path, model=...).",
    alone="run.shared_model is the model alone, which is held to no budget.",
    average='Or give handle_unknown="average" for the mean rule of the known ones.',
    client="Name one with client=, or keep the run's client column in the data.",
    flawed="To use it all the same, give allow_flawed=True.",
    shared="Give shared_model=True for the shared one, to which those figures do not apply.",
    unfinished="To decide with its model all the same, give unfinished=True.",
    without='Or give handle_unknown="average" to decide all the same.',
)


class Predictor:
    """Decides new rows with the model of the run at `path`, and with its rule if `use_rule`.

    If the run has `personal` models, each row is decided by that of its client.

    It reads only data from the run. Code that the run's config names is imported only with `trust`,
    and not at all if the model's function is `given`.
    """

    def __init__(
        self,
        path: Path,
        *,
        use_rule: bool = True,
        trust: bool = False,
        given: Any = None,
        says: Wording = ON_COMMAND_LINE,
    ) -> None:
        summary, config = read_summary(path), read_config(path)
        if not (path / layout.MODEL).is_file():
            raise InputError(
                f"{path} holds no model. Only `fl-fair run` saves one, after its first round."
            )
        if not (trust or given) and (target := next(_targets(config.get("model")), None)):
            raise InputError(
                f"This run's model is built by the code {target!r}, named in its {layout.CONFIG}. "
                + says.trust
            )
        self._path, self._config, self._says = path, config, says
        self._model = replace(Component.from_config("model", config.get("model")), given=given)
        self.encoding = Encoding.from_dict(read_file(path / layout.ENCODING, json.loads))
        self.threshold = _setting(config, "training", "threshold") or 0.5
        self.client_column = client_column(config)
        self.rule: Rule | None = None
        personal = bool(
            _setting(config, "training", "finetune_epochs")
            or _setting(summary, "method", "personal")
        )
        # By client, the weights in which its model differs from the shared one.
        self.personal: dict[Name, Arrays] = {}
        if summary.get("personal_models"):
            self.personal = read_personal(path / layout.PERSONAL)
        self._unsaved = personal and not self.personal
        # What stands in the way of deciding with this run's model, if it is not the final one.
        self.unfinished = ""
        if summary["status"] != "completed":
            # A run that failed at its rule has already gone back to its best round.
            number = unpack(path / layout.MODEL)[1].get("round", summary["rounds"])
            self.unfinished = f"The run is unfinished, and its model is that after round {number}."
        if use_rule and _setting(config, "postprocess", "name") == "budget":
            self.rule = self._read_rule(summary)
        stage = summary["postprocessed"] if self.rule else summary
        # Any run is compared with a budget, but only these two were asked to meet it.
        held = self.rule is not None or _setting(config, "strategy", "name") == "budget"
        self._flaws = [*_flaws(stage, len(self.encoding.classes), held_to_budget=held)]
        # What the run said against its decisions, for one who never saw its report.
        self.cautions = [*self._flaws, *_doubts(stage)]

    @property
    def is_personal(self) -> bool:
        """Whether the run's figures are for each client's own model, saved or not."""
        return bool(self.personal) or self._unsaved

    def predict(
        self, rows: NewRows, *, seed: int | None = None, **request: Any
    ) -> NDArray[np.int64]:
        """The place of each row's class. The `request` is as for `pieces`."""
        ((_, piece),) = self.pieces([rows], **request)
        return decide(piece.chances, "auto" if seed is None else seed, *piece.inputs)

    def pieces(
        self,
        table: Iterable[NewRows],
        *,
        client: str | None = None,
        average: bool = False,
        shared: bool = False,
        unfinished: bool = False,
    ) -> Iterator[tuple[NewRows, Piece]]:
        """The chances of each piece of a table, which hold only if no error follows the last.

        `client` names the client of all rows, if they name none themselves. With `average`, an
        unknown client or group gets the mean rule of the known ones, and an unknown client gets the
        shared model. Nothing but the model of the run's figures decides, unless the caller asks for
        the `shared` one or accepts an `unfinished` run.
        """
        self.check(shared=shared, unfinished=unfinished)
        decider = self._decider(self.rule, average) if self.rule else None
        strangers: dict[Name | None, None] = {}
        for rows in table:
            if self.rule and rows.groups is None and not self.rule.budget.group_blind:
                raise InputError(f"The rule decides by group, so the rows need {self._sensitive}.")
            features = rows.features
            logits = self.logits(features) if shared else self._own_logits(rows, client, strangers)
            scores = model_scores(logits) if logits.shape[1] == 1 else None
            if decider is None:
                certain = np.eye(len(self.encoding.classes))[most_likely(logits, self.threshold)]
                yield rows, Piece(scores, certain, ())
                continue
            clients = rows.clients if rows.clients or client is None else [client] * len(rows)
            signals = softmax(logits) if scores is None else scores
            inputs = (
                (features.numbers, features.ones) if isinstance(features, Features) else (logits,)
            )
            yield rows, Piece(scores, decider.chances(signals, rows.groups, clients), inputs)
        self._check_rows(rows, average=average)
        for caution in self.cautions:
            warn(caution)
        self._check_clients(list(strangers), average=average)
        if decider:
            decider.check()

    def probabilities(
        self,
        rows: NewRows,
        *,
        client: str | None = None,
        average: bool = False,
        shared: bool = False,
        unfinished: bool = False,
    ) -> Floats:
        """The model's probabilities as `[row, class]`, before any threshold or rule."""
        self.check(shared=shared, unfinished=unfinished)
        self._check_rows(rows, average=average)
        strangers: dict[Name | None, None] = {}
        logits = self.logits(rows.features) if shared else self._own_logits(rows, client, strangers)
        self._check_clients(list(strangers), average=average)
        if logits.shape[1] > 1:
            return softmax(logits)
        return np.column_stack([model_scores(-logits), model_scores(logits)])

    def check(self, *, shared: bool, unfinished: bool) -> None:
        """Refuse to use another model than that of the run's figures, unless it is asked for."""
        says = self._says
        if self.unfinished and not unfinished:
            raise InputError(f"{self.unfinished} Wait for it, or resume it. {says.unfinished}")
        if shared and self.personal and self.rule:
            alone = says.alone.format("--no-rule too")
            raise InputError(f"This run's rule is for each client's own model. {alone}")
        if self._unsaved and not shared:
            raise InputError(f"{OWN_MODELS}, {_UNSAVED}. {says.shared}")

    def refuse_flawed(self) -> None:
        """Refuse decisions that the run itself found useless, or over the budget that it had."""
        if self._flaws:
            advice = f"The run's report says what to try next. {self._says.flawed}"
            raise InputError(" ".join([*self._flaws, advice]))

    def _check_rows(self, rows: NewRows, *, average: bool) -> None:
        if rows.mismatches and not average:
            advice = f"Write the values as in the training data. {self._says.without}"
            raise InputError(" ".join([*rows.mismatches, advice]))

    def _check_clients(self, strangers: Sequence[Name | None], *, average: bool) -> None:
        if strangers and not average:
            raise InputError(f"{self._no_model_for(strangers)} {self._says.client}")
        if strangers:
            warn(
                f"{self._no_model_for(strangers)} The shared model takes its place, with no "
                "promise of fairness."
            )

    def encode(self, data: Any, *, by_row: bool) -> NewRows:
        """A data frame's or a Dataset's rows. With `by_row`, the run's client column is read."""
        keys = item_keys(self._config)
        frame, shapes = as_frame(data, keys), self.encoding.shapes
        if (frame is not None) == bool(shapes):
            kind = "a Dataset" if shapes else "a data frame"
            raise InputTypeError(f"This model needs {kind}; got a {type(data).__name__}.")
        inputs = None
        if shapes:
            unlabelled = replace(keys, label=None, exclude=[*keys.exclude, str(keys.label)])
            dataset = ScannedDataset(data, "data", unlabelled)
            check_alike(dataset.shapes, shapes, "data", "the run's data")
            if dataset.changes:
                warn("The data gives another input each time, so its decisions are random too.")
            inputs = LazyInputs.of([dataset])
            texts = {name: code_texts(values) for name, values in dataset.columns.items()}
            columns = ArrayColumns("the data", {"(row)": inputs.rows, **texts})
        else:
            columns = frame_columns(frame, "the data")
        client = self.client_column
        if not (by_row and (self.rule or self.personal) and client in columns.names):
            client = None
        (rows,) = encode_new_rows([columns], self.encoding, client)
        return rows if inputs is None else replace(rows, features=inputs)

    @cached_property
    def model(self) -> "nn.Module":
        """The shared model, with the run's weights."""
        from fl_fair.training.models import build_model

        encoding = self.encoding
        # The run's seed gives the frozen weights, which an unfinished run has not stored.
        model = build_model(
            self._model,
            inputs=encoding.model_inputs,
            classes=len(encoding.classes),
            seed=self._config.get("seed", 0),
        )
        return _loaded(model, unpack(self._path / layout.MODEL)[0], self._path / layout.MODEL)

    def model_for(self, client: Name) -> "nn.Module":
        """A copy of the model, with the personal weights of that client if the run has any."""
        from fl_fair.training.weights import get_weights

        if self._unsaved:
            raise InputError(f"{OWN_MODELS}, {_UNSAVED}. run.shared_model is the shared one.")
        own: Arrays = {}
        if self.personal:
            (name,) = self._spelled([client], list(self.personal))
            if name not in self.personal:
                raise InputError(self._no_model_for([name]))
            own = self.personal[name]
        weights = get_weights(self.model) | own
        return _loaded(deepcopy(self.model), weights, self._path / layout.PERSONAL)

    def logits(
        self,
        features: Features | LazyInputs,
        client: Name | None = None,
        rows: list[int] | None = None,
    ) -> NDArray[np.float32]:
        """The outputs of that client's model, or of the shared one, for some or all rows."""
        import torch

        from fl_fair.training.prediction import predict_logits

        model = self.model if client is None else self.model_for(client)
        return predict_logits(model, features, torch.device("cpu"), rows=rows).numpy()

    def _own_logits(
        self, rows: NewRows, client: str | None, strangers: dict[Name | None, None]
    ) -> NDArray[np.float32]:
        """Each row's outputs from the model of its client. One without is added to `strangers`."""
        if not self.personal or not len(rows):
            return self.logits(rows.features)
        if rows.clients is None and client is None and self.rule is None:
            says = self._says
            raise InputError(f"{OWN_MODELS}, and no client is named. {says.client} {says.shared}")
        places: dict[Name | None, list[int]] = {}
        names = self._spelled(rows.clients or [client] * len(rows), list(self.personal))
        for place, name in enumerate(names):
            places.setdefault(name, []).append(place)
        strangers |= dict.fromkeys(name for name in places if name not in self.personal)
        parts = [
            self.logits(rows.features, name if name in self.personal else None, at)
            for name, at in places.items()
        ]
        return np.concatenate(parts)[np.argsort(np.concatenate(list(places.values())))]

    def _no_model_for(self, names: Sequence[Name | None]) -> str:
        shown = listed(["(none given)" if name is None else name for name in names])
        return f"The run has no personal model for {shown}, only for {listed(list(self.personal))}."

    def _spelled(self, names: Sequence[Any], clients: Sequence[Name]) -> list[Any]:
        """The names as the run spells its `clients`, where they differ only in spelling."""
        places = places_among(clients, names, self.encoding.conventions.key).tolist()
        return [name if at < 0 else clients[at] for name, at in zip(names, places, strict=True)]

    def _read_rule(self, summary: Mapping[str, Any]) -> Rule:
        needs = {"--unfinished": self.unfinished, "--shared-model": self._unsaved}
        options = ["--no-rule", *(option for option, needed in needs.items() if needed)]
        alone = self._says.alone.format(" ".join(options))
        if "postprocessed" not in summary:
            if summary.get("error_kind") == "input":  # A resume would fail in the same way.
                raise InputError(f"The run failed, and has no rule: {summary.get('error')} {alone}")
            raise InputError(f"The run has not fitted its rule yet; resume it. {alone}")
        if self._unsaved:
            raise InputError(f"This run's rule is for each client's own model, {_UNSAVED}. {alone}")
        rule, encoding = load_rule(self._path / layout.RULE), self.encoding
        if (rule.classes, rule.groups) != (encoding.classes, encoding.groups):
            raise InputError(
                f"{self._path / layout.RULE} has other groups or classes than the run."
            )
        warn_of_stored(rule)
        return rule

    @property
    def _sensitive(self) -> str:
        return " and ".join(map(repr, self.encoding.conventions.sensitive))

    def _decider(self, rule: Rule, average: bool) -> Decider:
        conventions, says = self.encoding.conventions, self._says
        advice = Advice(
            f"Correct {self._sensitive}. {says.average}", f"{says.client} {says.average}"
        )
        return Decider(rule=rule, advice=advice, average=average, spelling=conventions.key)


def _flaws(stage: Mapping[str, Any], classes: int, *, held_to_budget: bool) -> Iterator[str]:
    # A model that is still improving is not called weak, however little it has learnt so far.
    balanced = stage.get("balanced_accuracy")
    guesses = balanced is not None and is_near_chance(balanced, classes)
    if flaw := FLAWS.get(stage.get("rule_flaw", "")):
        yield f"The run found that its rule's decisions are {flaw}."
    elif guesses or stage.get("model_flaw") == "weak":
        yield f"The run found that its model {MODEL_FLAWS['weak']}."
    if held_to_budget and stage.get("outcome") == "over":
        yield "The run fell short of its aim: it was over a budget when tested."


def _doubts(stage: Mapping[str, Any]) -> Iterator[str]:
    if stage.get("model_flaw") == "improving":
        flaw = MODEL_FLAWS["improving"]
        yield f"The run found that its model {flaw}. See its report before you rely on it."
    if shortfall := _setting(stage, "method", "shortfall"):
        yield f"The run fell short of its aim. {shortfall}"


def _loaded(model: "nn.Module", weights: Arrays, source: Path) -> "nn.Module":
    from fl_fair.training.weights import set_weights

    try:
        set_weights(model, weights)
    except RuntimeError as error:
        raise InputError(f"{source} does not fit the run's model and encoding: {error}") from None
    return model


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
