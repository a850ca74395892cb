"""A stored run as its user meets it: its figures, its model, and its decisions for new rows."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.errors import InputError
from fl_fair.core.installation import require_full
from fl_fair.core.names import as_name, display
from fl_fair.core.validation import Flag, Whole, validate
from fl_fair.counts.table import Counts
from fl_fair.runs.reading import RunFiles, kept_counts, read_run

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import nn

    from fl_fair.experiments.prediction import Predictor


@dataclass(frozen=True, repr=False)
class Run(RunFiles):
    """A stored run, up to its last complete round. `run` gives one, and `load_run` opens one.

    Attributes:
        path: The run's directory.
        config: The settings in `config.yaml`, as a plain dictionary.
        summary: `summary.json`, as a plain dictionary. It has the status and the figures of the
            last round (or of `kept_round`, if the run kept its best one), and once the run is
            completed, the keys of `Audit.to_dict()` too. After
            post-processing, `summary["postprocessed"]` is the audit of the model with its rule.
            A figure that is `None` is undefined, as a gap is where only one group has rows.
        counts: The `Counts` of each round, so `counts[-1]` is the last. It is empty until the
            first round has ended.
        postprocessing: `None` unless the run has fitted a decision rule. Otherwise it has that
            `rule`, the `score_counts` that the rule was fitted on, and the `counts` of the rule's
            decisions on the rows that the run is evaluated on.

    Example:
        >>> import fl_fair as ff
        >>> run = ff.run("data=synthetic", "data.rows=400", "rounds=2")
        >>> run.rounds["round"].tolist()
        [1, 2]
        >>> run.summary["accuracy"] == run.counts[-1].accuracy
        True
    """

    _make_model: Callable[..., Any] | None = field(default=None, compare=False)
    _trusted: bool = field(default=False, compare=False)

    @property
    def kept_counts(self) -> Counts:
        """The `Counts` of the round whose model the run delivers, which need not be the last."""
        return kept_counts(self)

    @cached_property
    def model(self) -> "nn.Module":
        """The trained torch module, on the CPU and in evaluation mode.

        It gives logits, and knows nothing of the run's encoding, threshold or rule, which
        `predict` applies. If the run kept its best round, these are that round's weights.

        Raises:
            InputError: If the run is unfinished, or its clients have personal models.
        """
        from fl_fair.experiments.prediction import OWN_MODELS

        if self._finished().is_personal:
            raise InputError(
                f"{OWN_MODELS}, which run.model_for(client) gives. run.shared_model is the shared "
                "one, to which those figures do not apply."
            )
        return self.shared_model

    @property
    def shared_model(self) -> "nn.Module":
        """The module that all clients share, as it stands. Any run that has a round gives it.

        It is `model`, unless the run is unfinished or its figures are those of personal models.
        """
        return self._without_rule.model

    def model_for(self, client: Any) -> "nn.Module":
        """The torch module that decides for one client, as a new copy that is like `model`.

        Args:
            client: The client's name. If the run has no personal models, every name gives the
                shared one.

        Raises:
            InputError: If the run is unfinished, or has personal models and none for this client.

        Example:
            >>> import fl_fair as ff
            >>> run = ff.run("data=synthetic", "rounds=2", "training.finetune_epochs=1")
            >>> first, second = map(run.model_for, run.counts[-1].clients)
            >>> first[-1].bias.item() == second[-1].bias.item()
            False
        """
        return self._finished().model_for(display(as_name(client)))

    def predict(
        self,
        data: Any,
        *,
        client: Any = None,
        handle_unknown: str = "error",
        seed: int | None = None,
        shared_model: bool = False,
        unfinished: bool = False,
        allow_flawed: bool = False,
    ) -> NDArray[Any]:
        """The class that the run decides for each row, with its rule if it has one.

        Classes that read as whole numbers or as True and False come as such, and others as text.

        Args:
            data: A data frame with the model's input columns, or a Dataset like the run's own.
                The labels are not used. A rule also needs each row's group.
            client: The client whose rule and personal model decide all rows. With `None`, each
                row's client is in the run's own client column. Only personal models and a rule
                for several clients need either.
            handle_unknown: With `average`, a client or group that the rule does not know gets
                the mean rule of the known ones, and a client without a personal model gets the
                shared one. By default it is an error, as is an input column that is plainly in
                other codes or units than in training.
            seed: Makes a rule's random decisions repeatable, as in `BudgetClassifier`.
            shared_model: Decide with the shared model in place of the clients' personal ones. The
                run's figures do not hold for it.
            unfinished: Decide with the latest model of a run that has not ended. By default that
                is an error.
            allow_flawed: Decide although the run found that its model has not learnt, or that it
                is over a budget which it was asked to meet. By default that is an error.
        """
        validate("allow_flawed", allow_flawed, Flag)
        if seed is not None:
            validate("seed", seed, Whole)
        predictor = self._deciding
        if not allow_flawed:
            predictor.refuse_flawed()
        request = _request(client, handle_unknown, shared_model, unfinished)
        found = predictor.predict(
            predictor.encode(data, by_row=client is None), seed=seed, **request
        )
        return _as_values([str(name) for name in predictor.encoding.classes])[found]

    def predict_proba(
        self,
        data: Any,
        *,
        client: Any = None,
        handle_unknown: str = "error",
        shared_model: bool = False,
        unfinished: bool = False,
    ) -> NDArray[np.float64]:
        """The model's probabilities as `[rows, classes]`, before any threshold or rule.

        The columns are in the order of `counts[-1].classes`, so of two classes the favourable one
        is last.

        Args:
            data: As for `predict`. The groups are not needed, unless they are inputs.
            client: The client whose personal model scores all rows, as for `predict`.
            handle_unknown: As for `predict`.
            shared_model: As for `predict`.
            unfinished: As for `predict`.

        Example:
            >>> import fl_fair as ff
            >>> import pandas as pd
            >>> frame = pd.DataFrame({"age": [20, 30, 50, 60] * 50, "sex": ["f", "m"] * 100})
            >>> frame["y"] = (frame["age"] > 40).astype(int)
            >>> run = ff.run("rounds=1", data=frame, label="y", sensitive="sex")
            >>> run.predict_proba(frame[:3]).shape
            (3, 2)
        """
        predictor = self._without_rule
        request = _request(client, handle_unknown, shared_model, unfinished)
        return predictor.probabilities(predictor.encode(data, by_row=client is None), **request)

    def plot(self) -> "Figure":
        """Draw the accuracy and both disparities of each round, with their parts.

        Validation figures and the kept round are drawn if the run has them. The matplotlib figure
        shows as a notebook cell's last value, and its `savefig` writes a file.

        Raises:
            InputError: If no round has ended.
        """
        from fl_fair.report.notebook import plot_run

        return plot_run(self)

    def _repr_html_(self) -> str:
        from fl_fair.report.notebook import run_html

        return run_html(self)

    @cached_property
    def _deciding(self) -> "Predictor":
        return self._predictor(use_rule=True)

    @cached_property
    def _without_rule(self) -> "Predictor":
        return self._predictor(use_rule=False)

    def _finished(self) -> "Predictor":
        if problem := self._without_rule.unfinished:
            raise InputError(f"{problem} Wait or resume it, or take run.shared_model.")
        return self._without_rule

    def _predictor(self, *, use_rule: bool) -> "Predictor":
        require_full("A run's model")
        from fl_fair.experiments.prediction import IN_PYTHON, Predictor

        return Predictor(
            self.path,
            use_rule=use_rule,
            trust=self._trusted,
            given=self._make_model,
            says=IN_PYTHON,
        )


def load_run(path: str | os.PathLike[str], *, model: Callable[..., Any] | None = None) -> Run:
    """Open a run directory. The run may be unfinished, or still going.

    Args:
        path: A directory that `fl-fair run` or a `FairnessMonitor` has written.
        model: The function that builds the run's model, if that is not built in. Only `run.model`
            and `run.predict` need it. Code that a stored config names is never imported.

    Returns:
        The `Run` up to its last complete round. Call this again to see later rounds.

    Raises:
        InputError: If there is no run at `path`, or if one of its files is damaged or was written
            by a newer release.

    Example:
        >>> import fl_fair as ff
        >>> _ = ff.run("data=synthetic", "data.rows=400", "rounds=2", output_dir="demo")
        >>> ff.load_run("demo")
        Run('demo', status='completed', rounds=2)
    """
    return as_run(read_run(path), model=model)


def as_run(files: RunFiles, *, model: Callable[..., Any] | None, trusted: bool = False) -> Run:
    """`trusted` lets the run import a `model._target_`, which is right only for its own caller."""
    stored = {each.name: getattr(files, each.name) for each in fields(files)}
    return Run(**stored, _make_model=model, _trusted=trusted)


def _request(
    client: Any, handle_unknown: str, shared_model: bool, unfinished: bool
) -> dict[str, Any]:
    """The arguments that `predict` and `predict_proba` share, as a `Predictor` takes them."""
    validate("handle_unknown", handle_unknown, Literal["error", "average"])
    validate("shared_model", shared_model, Flag)
    validate("unfinished", unfinished, Flag)
    return {
        "client": None if client is None else display(as_name(client)),
        "average": handle_unknown == "average",
        "shared": shared_model,
        "unfinished": unfinished,
    }


def _as_values(names: list[str]) -> NDArray[Any]:
    """A table holds its classes as text, but a caller compares them with a column of labels."""
    if set(names) <= {"True", "False"}:
        return np.array(names) == "True"
    if all(name.removeprefix("-").isdecimal() and name == str(int(name)) for name in names):
        return np.array([int(name) for name in names])
    return np.array(names, dtype=object)
