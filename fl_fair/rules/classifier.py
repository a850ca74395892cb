"""Post-processing for any model's scores, in the manner of scikit-learn."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats
from fl_fair.core.budget import Budget, Unit, budget_of
from fl_fair.core.errors import InputError
from fl_fair.core.goal import OPTIONS, Confidence, Deterministic, Goal, Objective
from fl_fair.core.names import suggest
from fl_fair.core.notions import DEFAULT_NOTION, NotionName
from fl_fair.core.storage import write_atomically
from fl_fair.core.validation import Flag, Whole, validate
from fl_fair.counts.tabulation import check_order, warn_of_guess
from fl_fair.rules import arguments
from fl_fair.rules.decider import UNKNOWN_CHOICES, Advice, Decider, Seed, decide
from fl_fair.rules.fitting import fit_rule
from fl_fair.rules.rule import Rule, load_rule, rule_text, warn_of_stored
from fl_fair.rules.scale import check_one_scale
from fl_fair.settings.run import BinCount

_Classifier = TypeVar("_Classifier", bound="BudgetClassifier")
_ADVICE = Advice(
    group='Check sensitive_features, or set handle_unknown="average". No `scoring` of '
    "scikit-learn's passes them, so leave that out of a search.",
    client='Check clients, or set handle_unknown="average".',
    scale="any_scale=True",
)


@dataclass(kw_only=True, eq=False, repr=False)
class BudgetClassifier:
    """Turns a model's scores into the best decisions within a global and a local budget.

    By default, the rule leaves a margin for new people, and uses plain thresholds. Unless
    `group_blind` is set, a decision uses the person's group. `fit` refuses a rule that is nearly a
    constant or mostly a lottery, unless `deterministic` is `False`.

    Args:
        global_budget: The most disparity over all clients together. 0 asks for exact fairness, and
            `None` sets no limit.
        local_budget: The most disparity within clients, with the same meaning of 0 and `None`. A
            mapping gives each client its own limit, and a client that it leaves out has none.
        global_notion: The notion that the global budget limits: `statistical_parity`,
            `equalized_odds` or `equal_opportunity`.
        local_notion: The notion that the local budget limits.
        unit: With `bits`, a budget limits mutual information. With `gap`, it limits the difference
            between two groups' rates (0.05 is 5 points). With `ratio`, it is the least that the
            lowest group's rate of the favourable class may be, as a share of the highest group's:
            0.8 is the four-fifths rule, and here 1 is exact fairness and 0 no limit. A local gap
            or ratio holds at every client. `None` is bits, but refuses a budget of 0.05 or more.
        worst_client: Whether every client is held to the local budget, not their weighted mean.
        group_blind: Whether the rule must be the same for every group.
        objective: What the rule maximises: `accuracy` or `balanced_accuracy`. With `volume`, it
            keeps a share of favourable decisions, which two classes need to have given.
        volume: The share of the rows that get the favourable class, such as the share that your
            present threshold accepts. The rule then needs no labels.
        cost_ratio: A wrongly unfavourable decision costs so many wrongly favourable ones.
        confidence: With 0.95, both budgets hold in the population for at least 95% of samples, or
            `fit` says how many rows that takes. `auto` is 0.95, or as much as the rows can carry.
            The model must not have been trained on those rows. With `None`, there is no margin.
        deterministic: Whether each client and group gets one plain threshold, so that no decision
            is random. With `auto`, it does unless that costs over half a point of accuracy.
        bins: The most bins that the scores are counted in.
        pos_label: The class that a high score stands for. With `None`, it is the last in sorted
            order.
        handle_unknown: With `error`, a client or group that `fit` did not see is refused. With
            `average`, it gets the mean rule of the known ones, and a warning.
        any_scale: Whether to take scores that seem to be on another scale than the fitted ones, or
            than another client's.
        seed: With a seed that you give, the same rows get the same decisions, so give none to
            decide rows one at a time. With `auto`, a call of under 100 rows draws anew, and a
            larger one uses the seed 0. With `None`, every call draws anew.

    Attributes:
        classes_: The classes, in the order of the columns of `predict_proba`.
        rule_: The fitted rule, with `uses_group`, `random_share`, `constant`, the `confidence`
            that it reached, its `guarantee` (a sentence, or `None`) and `notes`.

    Example:
        One threshold would accept 40% of the women and 50% of the men. The rule evens that out.

        >>> import numpy as np
        >>> import fl_fair as ff
        >>> scores = np.repeat([0.1, 0.4, 0.9, 0.1, 0.9], [500, 100, 400, 500, 500])
        >>> labels, sex = scores > 0.5, np.repeat(["f", "m"], 1000)
        >>> fair = ff.BudgetClassifier(global_budget=0).fit(scores, labels, sensitive_features=sex)
        >>> chance = fair.predict_proba(scores, sensitive_features=sex)[:, 1]
        >>> bool(np.isclose(chance[sex == "f"].mean(), chance[sex == "m"].mean()))
        True
    """

    global_budget: float | None = 0.001
    local_budget: float | Mapping[Any, float | None] | None = 0.001
    global_notion: NotionName = DEFAULT_NOTION
    local_notion: NotionName = DEFAULT_NOTION
    unit: Unit | None = None
    worst_client: bool = False
    group_blind: bool = False
    objective: Objective = "accuracy"
    volume: float | None = None
    cost_ratio: float | None = None
    confidence: Confidence = "auto"
    deterministic: Deterministic = "auto"
    bins: int = 128
    pos_label: Any = None
    handle_unknown: Literal["error", "average"] = "error"
    any_scale: bool = False
    seed: Seed = "auto"

    if TYPE_CHECKING:  # They are no options, and exist only once it is fitted.
        rule_: Rule = field(init=False)
        classes_: NDArray[Any] = field(init=False)

    def fit(
        self,
        scores: Any,
        y: Any = None,
        *,
        sensitive_features: Any,
        clients: Any = None,
        sample_weight: Any = None,
        persons: Any = None,
    ) -> Self:
        """Fit the rule, best on rows that the model was not trained on, and return the classifier.

        Args:
            scores: A real number for each row that rises with the chance of `pos_label`, or a
                matrix as from `predict_proba`. With more than two classes, such a matrix or the
                predicted classes.
            y: Each row's true label. With a `volume`, some or all may be missing, and without any
                the classes are 0 and 1.
            sensitive_features: Each row's group. Several columns give their intersections.
            clients: Each row's client. With `None`, all rows belong to one client.
            sample_weight: Each row's weight, in the accuracy and in the budgets. Only their
                proportions matter, and 0 leaves a row out. With `None`, each row counts once.
            persons: An ID that is the same in all of one person's rows, so that the margin allows
                for those. With `None`, each row is another person's.

        Example:
            >>> import fl_fair as ff
            >>> scores, labels, groups = [0.2, 0.8] * 100, [0, 1] * 100, ["f", "f", "m", "m"] * 50
            >>> fair = ff.BudgetClassifier().fit(scores, labels, sensitive_features=groups)
            >>> fair.classes_.tolist(), fair.rule_.random_share
            ([0, 1], 0.0)
        """
        budget = budget_of(**{field.name: getattr(self, field.name) for field in fields(Budget)})
        goal = Goal(**{name: getattr(self, name) for name in OPTIONS})
        validate("bins", self.bins, BinCount)
        self._check_decision_options()
        check_order(
            scores=scores,
            y=y,
            sensitive_features=sensitive_features,
            clients=clients,
            sample_weight=sample_weight,
            persons=persons,
        )
        counts = arguments.count_scores(
            scores,
            y,
            sensitive_features,
            clients,
            sample_weight,
            persons,
            bins=self.bins,
            pos_label=self.pos_label,
            volume=goal.volume,
        )
        if not self.any_scale:
            check_one_scale(counts, _ADVICE.scale)
        if self.pos_label is None and (
            budget.needs_positive or goal.holds_volume or goal.cost_ratio
        ):
            warn_of_guess(counts.pos_label, y)
        columns = arguments.column_names(sensitive_features)
        # The likeliest of more than two classes is the model's own decision, and aims at accuracy.
        goal = replace(goal, implied=goal.is_plain_accuracy)
        rule, _ = fit_rule(counts, budget, goal, sensitive_columns=columns)
        return _adopt(self, rule)

    def predict_proba(
        self, scores: Any, *, sensitive_features: Any = None, clients: Any = None
    ) -> Floats:
        """Give each row's chance of each decision. It is not an estimate of the label.

        Args:
            scores: The model's scores, in the form that `fit` was given.
            sensitive_features: Each row's group. Columns that have names are matched by name. It
                may be `None` for a group-blind rule.
            clients: Each row's client. It may be `None` if the rule is the same at all.

        Returns:
            An array by `[row, class]`, in the order of `classes_`. A chance of 0 means never.

        Example:
            >>> import fl_fair as ff
            >>> scores, labels, groups = [0.2, 0.8] * 100, [0, 1] * 100, ["f", "f", "m", "m"] * 50
            >>> fair = ff.BudgetClassifier().fit(scores, labels, sensitive_features=groups)
            >>> fair.predict_proba([0.1, 0.9], sensitive_features=["f", "m"]).tolist()
            [[1.0, 0.0], [0.0, 1.0]]
        """
        check_order(scores=scores, sensitive_features=sensitive_features, clients=clients)
        return self._chances(scores, sensitive_features, clients)[0]

    def predict(
        self, scores: Any, *, sensitive_features: Any = None, clients: Any = None
    ) -> NDArray[Any]:
        """Decide each row, by a draw with the chances of `predict_proba`.

        Args:
            scores: The model's scores, in the form that `fit` was given.
            sensitive_features: Each row's group. Columns that have names are matched by name. It
                may be `None` for a group-blind rule.
            clients: Each row's client. It may be `None` if the rule is the same at all.

        Returns:
            An array with one of `classes_` for each row.

        Example:
            >>> import fl_fair as ff
            >>> scores, labels, groups = [0.2, 0.8] * 100, [0, 1] * 100, ["f", "f", "m", "m"] * 50
            >>> fair = ff.BudgetClassifier().fit(scores, labels, sensitive_features=groups)
            >>> fair.predict([0.1, 0.9], sensitive_features=["f", "m"]).tolist()
            [0, 1]
        """
        check_order(scores=scores, sensitive_features=sensitive_features, clients=clients)
        chances, values = self._chances(scores, sensitive_features, clients)
        return self.classes_[decide(chances, self.seed, values, chances)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted rule as JSON, which `load` reads back.

        Args:
            path: The file to write, in a folder that exists. A file that is there is replaced.

        Example:
            >>> import fl_fair as ff
            >>> scores, labels, groups = [0.2, 0.8] * 100, [0, 1] * 100, ["f", "f", "m", "m"] * 50
            >>> fair = ff.BudgetClassifier().fit(scores, labels, sensitive_features=groups)
            >>> fair.save("rule.json")
        """
        write_atomically(Path(path), rule_text(self._fitted()))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Return a fitted classifier with a stored rule, and the options that it was fitted with.

        `bins`, `seed`, `any_scale` and `handle_unknown` have their defaults.

        Args:
            path: A file that `save` or `fl-fair fix` wrote, or a run's `rule.json`.

        Example:
            >>> import fl_fair as ff
            >>> scores, labels, groups = [0.2, 0.8] * 100, [0, 1] * 100, ["f", "f", "m", "m"] * 50
            >>> fair = ff.BudgetClassifier().fit(scores, labels, sensitive_features=groups)
            >>> fair.save("rule.json")
            >>> ff.BudgetClassifier.load("rule.json").rule_ == fair.rule_
            True
        """
        rule = load_rule(Path(path))
        warn_of_stored(rule)
        return classifier_of(rule, cls)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the options by name, as scikit-learn's `clone` and searches need them.

        Args:
            deep: It has no effect, since no option holds another estimator.

        Example:
            >>> import fl_fair as ff
            >>> ff.BudgetClassifier(bins=16).get_params()["bins"]
            16
        """
        return {option.name: getattr(self, option.name) for option in fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change options, and return the classifier.

        `seed`, `any_scale` and `handle_unknown` apply at once, and the others at the next `fit`.

        Args:
            params: New values for any arguments of `BudgetClassifier`.

        Example:
            >>> import fl_fair as ff
            >>> ff.BudgetClassifier().set_params(local_budget=None)
            BudgetClassifier(local_budget=None)
        """
        known = self.get_params()
        for name in params:
            if name not in known:
                raise InputError(f"BudgetClassifier has no option {name!r}.{suggest(name, known)}")
        vars(self).update(params)
        return self

    def get_metadata_routing(self) -> Any:
        """Ask scikit-learn's pipelines and searches for the groups, the clients and the weights.

        Example:
            >>> import fl_fair as ff
            >>> sorted(ff.BudgetClassifier().get_metadata_routing().predict.requests)
            ['clients', 'sensitive_features']
        """
        routing = import_module("sklearn.utils.metadata_routing")
        request = routing.MetadataRequest(owner=type(self).__name__)
        for method in (request.fit, request.predict, request.predict_proba, request.score):
            for name in ("sensitive_features", "clients"):
                method.add_request(param=name, alias=True)
        for method in (request.fit, request.score):
            method.add_request(param="sample_weight", alias=True)
        return request

    @property
    def score(self) -> Callable[..., float]:
        """`score(scores, y, ...)` gives the expected accuracy, with the arguments of `fit`.

        It exists only under scikit-learn's metadata routing. Without that, a search would call it
        without the groups, get NaN for every candidate, and pick the first.

        Example:
            >>> import fl_fair as ff
            >>> import sklearn
            >>> scores, labels, groups = [0.2, 0.8] * 100, [0, 1] * 100, ["f", "f", "m", "m"] * 50
            >>> fair = ff.BudgetClassifier().fit(scores, labels, sensitive_features=groups)
            >>> with sklearn.config_context(enable_metadata_routing=True):
            ...     fair.score(scores, labels, sensitive_features=groups)
            1.0
        """
        sklearn = sys.modules.get("sklearn")
        if not (sklearn and sklearn.get_config()["enable_metadata_routing"]):
            raise AttributeError("score needs sklearn.set_config(enable_metadata_routing=True).")
        return self._score

    def _score(self, scores: Any, y: Any, *, sample_weight: Any = None, **who: Any) -> float:
        check_order(scores=scores, y=y, sample_weight=sample_weight, **who)
        chances = self.predict_proba(scores, **who)
        codes, labels = arguments.column("y", y, len(chances))
        classes = self._fitted().classes
        right = np.array([[label == name for name in classes] for label in labels])[codes]
        return float(np.average((chances * right).sum(axis=1), weights=sample_weight))

    def __repr__(self) -> str:
        defaults = {option.name: option.default for option in fields(self)}
        changed = (
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if (type(value), repr(value)) != (type(defaults[name]), repr(defaults[name]))
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "rule_")

    def __sklearn_tags__(self) -> Any:
        utils = import_module("sklearn.utils")  # only scikit-learn asks for its tags
        return utils.Tags(
            estimator_type="classifier",
            target_tags=utils.TargetTags(required=True),
            classifier_tags=utils.ClassifierTags(),
            input_tags=utils.InputTags(one_d_array=True),
            non_deterministic=self.deterministic is not True,
        )

    def _fitted(self) -> Rule:
        if not self.__sklearn_is_fitted__():
            error: Any = InputError
            if theirs := sys.modules.get("sklearn.exceptions"):  # its users catch this one
                error = type("NotFittedError", (InputError, theirs.NotFittedError), {})
            raise error("This BudgetClassifier has no rule yet. Call fit, or use load.")
        return self.rule_

    def _check_decision_options(self) -> None:
        validate("handle_unknown", self.handle_unknown, Literal[*UNKNOWN_CHOICES])
        validate("any_scale", self.any_scale, Flag)
        if self.seed not in (None, "auto"):
            validate("seed", self.seed, Whole)

    def _chances(self, scores: Any, features: Any, clients: Any) -> tuple[Floats, NDArray[Any]]:
        rule = self._fitted()
        self._check_decision_options()
        high = 1 - rule.positive if rule.bins and rule.bins.low_is_favourable else rule.positive
        values = arguments.read_scores(scores, rule.classes, high)
        groups = None
        if not rule.budget.group_blind:
            features = arguments.in_fitted_order(features, rule.sensitive_columns, rule.groups)
            groups = arguments.names_by_row("sensitive_features", features, len(values))
        sites = arguments.names_by_row("clients", clients, len(values))
        average = self.handle_unknown == "average"
        decider = Decider(rule=rule, advice=_ADVICE, average=average, any_scale=self.any_scale)
        chances = decider.chances(values, groups, sites)
        decider.check()
        return chances, values


def classifier_of(rule: Rule, kind: type[_Classifier]) -> _Classifier:
    """A fitted classifier with this rule, and the options that it was fitted with."""
    unfitted = kind(
        **vars(rule.budget),
        **{name: getattr(rule.goal, name) for name in OPTIONS},
        pos_label=rule.pos_label,
    )
    return _adopt(unfitted, rule)


def _adopt(classifier: _Classifier, rule: Rule) -> _Classifier:
    mixed = len({type(name) for name in rule.classes}) > 1
    classifier.rule_ = rule
    classifier.classes_ = np.array(rule.classes, dtype=object if mixed else None)
    return classifier
