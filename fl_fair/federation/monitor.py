"""The strategy that adds the fairness analysis to any other."""

import inspect
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypedDict, Unpack

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.server.strategy import Strategy as LegacyStrategy
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fl_fair.core.budget import Family, Unit, budget_among, budget_of, client_limits
from fl_fair.core.errors import FlFairError, InputError, InputTypeError, RunError, warn
from fl_fair.core.goal import Confidence, Deterministic, Goal, Objective, goal_of
from fl_fair.core.names import Name, name_order, named
from fl_fair.core.notions import DEFAULT_NOTION, NOTIONS, NotionName
from fl_fair.core.validation import Count, Whole, validate
from fl_fair.counts.table import Counts
from fl_fair.federation.link import kept_alive
from fl_fair.federation.record import Record, check_codes, merge_records, take_record
from fl_fair.federation.screening import (
    Roster,
    Screening,
    WeightShapes,
    check_aggregate,
    check_weights,
    shapes_of,
)
from fl_fair.privacy.left_out import judge_record
from fl_fair.rules.classifier import BudgetClassifier, classifier_of
from fl_fair.rules.fitting import fit_rule
from fl_fair.rules.rule import rule_text
from fl_fair.runs import layout
from fl_fair.runs.directory import RunDirectory
from fl_fair.runs.recorder import Recorder, RoundAnalysis, summary_entry
from fl_fair.runs.round import Round


class _Variant(TypedDict, total=False):
    family: Family
    global_notion: NotionName
    local_notion: NotionName
    unit: Unit
    worst_client: bool
    group_blind: bool


class FairnessMonitor(Strategy):
    """Wraps a Flower strategy, and analyses the clients' counts after every round.

    Clients put a `counts_record` in their evaluate reply. A client that fails, stays silent or
    sends a malformed reply is left out with a warning, and the round is marked as partial. If
    their records have scores in the last round, `start` then fits a rule within the budgets.

    Under Flower's own aggregation, a reply whose layers differ from most is malformed. A server
    optimiser steps all that it is sent, so keep batch norm's statistics from it. A privacy wrapper
    of Flower's adds noise to the weights only, and the counts stay outside its guarantee.

    Args:
        strategy: Does the sampling and the aggregation. It never sees the counts of test rows.
        global_budget: The most global disparity that you accept, or `None` for no limit.
        local_budget: The most local disparity, or `None`, or a mapping from client to its limit.
        notion: The notion of fairness that is measured and decomposed.
        output_dir: Where `start` writes a run directory. With `None`, nothing is written.
        min_clients: The run fails when fewer clients give a usable answer.
        seed: Fixes the draws behind the noise floors and p-values.
        objective: What the rule keeps or maximises. By default, it keeps the `volume` of the
            model's favourable decisions. The others are `accuracy` and `balanced_accuracy`.
        volume: Another share of favourable decisions.
        cost_ratio: A wrongly unfavourable decision costs so many wrongly favourable ones.
        confidence: With 0.95, the rule keeps its budgets in the population for 95% of samples.
            `auto` is that, or as much as the rows can carry. With `None`, there is no margin.
        deterministic: Whether the rule must do without random decisions. With `auto`, it does
            unless that costs over half a point of accuracy.
        **variant: Any of `global_notion` and `local_notion`, which default to `notion`; `unit`
            (`bits`, `gap` or `ratio`); `worst_client`, to hold each client to the local budget;
            `group_blind`, to allow only rules that ignore the group; and the ceiling's `family`.

    Attributes:
        rounds: So far, each round's `counts`, and its figures from `to_dict()`. The figures that
            are numbers are also added to the strategy's evaluation metrics.
        rule: After `start`, a fitted `BudgetClassifier`, which is also in the run directory as
            `rule.json`. It is `None` if the clients sent no scores, or if no rule could be fitted.

    Example:
        >>> from flwr.serverapp.strategy import FedAvg
        >>> monitor = FairnessMonitor(FedAvg(), global_budget=0.001, local_budget=0.002)
        >>> monitor.rounds  # filled by monitor.start(grid, arrays), as for any strategy
        []
    """

    def __init__(
        self,
        strategy: Strategy,
        *,
        global_budget: float | None = 0.001,
        local_budget: float | Mapping[Any, float | None] | None = 0.001,
        notion: NotionName = DEFAULT_NOTION,
        output_dir: str | os.PathLike[str] | None = None,
        min_clients: int = 1,
        seed: int = 0,
        objective: Objective | None = None,
        volume: float | None = None,
        cost_ratio: float | None = None,
        confidence: Confidence = "auto",
        deterministic: Deterministic = "auto",
        **variant: Unpack[_Variant],
    ) -> None:
        if isinstance(strategy, LegacyStrategy):
            raise InputTypeError(
                f"This {type(strategy).__name__} is a legacy strategy, from flwr.server.strategy. "
                "The monitor needs Flower's Message API, on the server and in the clients. "
                "See 'An app on the legacy API' in fl-fair's docs/monitor.md."
            )
        if not isinstance(strategy, Strategy):
            raise InputTypeError(
                f"strategy must be a flwr.serverapp.strategy.Strategy; got {strategy!r}."
            )
        if unknown := variant.keys() - _Variant.__annotations__.keys():
            raise InputTypeError(f"FairnessMonitor has no option {min(unknown)!r}.")
        options: dict[str, Any] = {"global_notion": notion, "local_notion": notion}
        options |= {"unit": None, **variant}
        family = options.pop("family", "any")
        validate("notion", notion, NotionName)
        validate("family", family, Family)
        validate("min_clients", min_clients, Count)
        validate("seed", seed, Whole)
        self._goal = goal_of(objective, volume, cost_ratio, confidence, deterministic)
        budget = budget_of(global_budget=global_budget, local_budget=local_budget, **options)
        for name in (notion, budget.global_notion, budget.local_notion):
            NOTIONS[name].check_enforceable()
        analysis = RoundAnalysis(notion=notion, budget=budget, family=family, seed=seed)
        self.rounds: list[Round] = []
        self.rule: BudgetClassifier | None = None
        self._wants_rule = self._goal != Goal()
        self._scores: Counts | None = None
        self._first_records: dict[Name, Record] = {}
        self._spent: dict[Name, float] = {}
        self._notes: list[str] = []
        self._recorder = Recorder(analysis)
        self._output_dir = None if output_dir is None else Path(output_dir)
        self.strategy, self._roster, self._min_clients = strategy, Roster(), min_clients
        self._timeout: float | None = 0  # seconds that the server waits, or None for no end
        self._shapes: WeightShapes | None = None  # what the round's updates must look like
        # The nodes of the last requests, all that were connected, and those not in the last model.
        self._asked: list[int] = []
        self._connected: list[int] = []
        self._untrained: list[int] = []

    def start(self, *args: Any, **kwargs: Any) -> Result:
        """`Strategy.start`, which also writes the run directory if there is to be one."""
        if self._output_dir is None:
            return self._play(*args, **kwargs)
        analysis = self._recorder.analysis
        config = {
            "strategy": {"name": type(self.strategy).__name__},
            "seed": analysis.seed,
            "notion": analysis.notion,
            "bound": asdict(analysis.budget) | {"family": analysis.family},
        }
        with RunDirectory(self._output_dir, config) as directory:
            self._recorder.directory = directory
            result = self._play(*args, **kwargs)
            if self.rule is not None:
                directory.write(layout.RULE, rule_text(self.rule.rule_))
            directory.complete(self._conclusions() if self.rounds else {})
        return result

    def summary(self) -> None:
        """Log the strategy's own settings, as Flower does at the start."""
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """The strategy's requests for training."""
        self._shapes, self._untrained = shapes_of(arrays), []
        return self._asking(self.strategy.configure_train(server_round, arrays, config, grid))

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """The strategy's aggregate of the sound replies. `None` means that it gives none."""
        if not self._asked:
            return self.strategy.aggregate_train(server_round, replies)
        stage = f"Training in round {server_round}"
        replies = list(replies)
        # Only Flower's own aggregation is known to need replies that are alike.
        alike = _innermost(self.strategy).aggregate_train.__module__.startswith("flwr.")
        self._shapes = _usual_shapes(replies, self._shapes or {}) if alike else None
        screening = Screening(self._asked, replies, self._check_update, self._roster)
        screening.conclude(stage, minimum=min(self._min_clients, len(self._asked)))
        self._untrained = list(screening.problems)
        # Flower's differential privacy must see the errors: its noise is for the whole sample.
        replies = screening.sound_replies() + screening.error_replies()
        arrays, metrics = self.strategy.aggregate_train(server_round, replies)
        check_aggregate(arrays, self._shapes, stage, type(self.strategy).__name__)
        if arrays is None:
            self._untrained = self._asked
        return arrays, metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """The strategy's requests for evaluation."""
        requests = self.strategy.configure_evaluate(server_round, arrays, config, grid)
        requests = self._asking(requests)
        # A node that the strategy did not sample is missing from the counts too.
        self._connected = list(grid.get_node_ids())
        return requests

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Analyse the clients' counts, and give the figures with the strategy's own metrics."""
        if not self._asked:
            return self.strategy.aggregate_evaluate(server_round, replies)
        stage = f"Evaluation in round {server_round}"
        screening = self._take_records(stage, replies)
        records = sorted(screening.accepted.values(), key=lambda record: name_order(record.client))
        # A client's codes are judged once, so that no turn of the model stops a long run.
        if new := {r.client: r for r in records if r.client not in self._first_records}:
            self._first_records |= new
            check_codes(self._first_records.values())
        counts, self._scores = merge_records(records)
        try:
            client_limits(self._recorder.analysis.budget, list(self._roster.rows))
        except InputError as unknown:
            warn(f"{stage}: {unknown} That limit is left out.")
        self._wants_rule |= any(record.scores for record in records)
        for record in records:
            if record.epsilon:
                self._spent[record.client] = self._spent.get(record.client, 0) + record.epsilon
                judge_record(record.client, record.left_out, record.rows, record.epsilon)
        attendance = self._roster.attendance(
            asked=self._connected, answered=screening.accepted, untrained=self._untrained
        )
        result = self._recorder.record(server_round, counts, attendance)
        self.rounds.append(result)
        metrics = self.strategy.aggregate_evaluate(server_round, screening.sound_replies())
        numbers = {key: value for key, value in result.to_dict().items() if type(value) is float}
        return MetricRecord({**numbers, **(metrics or {})})

    def _asking(self, outgoing: Iterable[Message]) -> list[Message]:
        requests = kept_alive(outgoing, self._timeout)
        self._asked = [request.metadata.dst_node_id for request in requests]
        return requests

    def _check_update(self, reply: Message) -> None:
        _check_metrics(reply, self.strategy)
        records = list(reply.content.array_records.values())
        if self._shapes is not None and len(records) != 1:
            raise ValueError(f"it holds {len(records)} ArrayRecords instead of one")
        for record in records:
            check_weights(record, self._shapes)

    def _take_records(self, stage: str, replies: Iterable[Message]) -> Screening[Record]:
        """The sound replies lose their records, so that no strategy can steer by test rows."""

        def read(reply: Message) -> Record:
            _check_metrics(reply, self.strategy)
            return take_record(reply)

        screening = Screening(self._asked, replies, read, self._roster)
        claims = {node: record.client for node, record in screening.accepted.items()}
        screening.reject(self._roster.conflicts(claims))
        screening.conclude(stage, minimum=self._min_clients)
        if not any(record.rows for record in screening.accepted.values()):
            raise RunError(f"{stage}: the clients that answered have no rows to count.")
        for node, record in screening.accepted.items():
            self._roster.enrol(node, record.client, record.rows)
        return screening

    def _play(self, *args: Any, **kwargs: Any) -> Result:
        if type(self.strategy).start is not Strategy.start:
            warn(
                f"{type(self.strategy).__name__}.start is not called, since the monitor runs the "
                "rounds. Move that method to a subclass of FairnessMonitor."
            )
        call = inspect.signature(super().start).bind(*args, **kwargs)
        call.apply_defaults()
        self._timeout = call.arguments["timeout"]
        result = super().start(*args, **kwargs)
        if not self.rounds:
            warn("The strategy evaluated on no client, so there is nothing to analyse.")
            return result
        if self._spent:
            self._note(
                f"Over all rounds, the counts spent epsilon {max(self._spent.values()):g} at the "
                "client that spent most, since each round on the same rows spends again. That "
                "covers nothing else in the replies, such as the weights or num-examples."
            )
        if self._wants_rule:
            self._fit_rule()
        return result

    def _fit_rule(self) -> None:
        """The training is done, so a rule that cannot be fitted is no reason to fail."""
        if self._scores is None:
            self._note("No rule was fitted, since not every client sent scores in the last round.")
            return
        scores = self._scores
        budget = budget_among(self._recorder.analysis.budget, scores.clients)
        try:
            rule, _ = fit_rule(scores, budget, self._goal, decided=self.rounds[-1].counts)
        except FlFairError as error:
            self._note(f"No rule was fitted. {error}")
            return
        self.rule = classifier_of(rule, BudgetClassifier)
        if missing := self.rounds[-1].attendance.missing:
            self._note(f"The rule lacks {named('client', missing)}, which the last round lacked.")

    def _conclusions(self) -> dict[str, Any]:
        analysis, counts = self._recorder.analysis, self.rounds[-1].counts
        scores = self._scores
        missing = self.rounds[-1].attendance.missing
        # Under noise the two tables have draws of their own, and so do not add up alike.
        priced = None if counts.noise else scores
        summary = summary_entry(analysis.audit(counts, priced, missing=missing, goal=self._goal))
        notes = list(self._notes)
        if self.rule is not None and scores is not None:
            rule = self.rule.rule_
            summary["rule"] = rule.about() | {"expected": analysis.measures(rule.expected(scores))}
            notes.append(
                f"A rule was fitted on the last round's rows, and is in {layout.RULE}. The figures "
                "here are those of the model without it."
            )
        return summary | ({"notes": notes} if notes else {})

    def _note(self, message: str) -> None:
        self._notes.append(message)
        warn(message)


def _innermost(strategy: Strategy) -> Strategy:
    inner = getattr(strategy, "strategy", None)
    return _innermost(inner) if isinstance(inner, Strategy) else strategy


def _usual_shapes(replies: Iterable[Message], sent: WeightShapes) -> WeightShapes:
    """Those that most replies have, since clients may keep some layers. A tie goes to `sent`."""
    votes = Counter(
        frozenset(shapes_of(record).items())
        for reply in replies
        if not reply.has_error()
        for record in reply.content.array_records.values()
    )
    usual = max([frozenset(sent.items()), *votes], key=votes.__getitem__)
    return dict(usual)


def _check_metrics(reply: Message, strategy: Strategy) -> None:
    """Flower would fail the whole round on a missing weight, and accept a negative one."""
    if (weighted_by := getattr(_innermost(strategy), "weighted_by_key", None)) is None:
        return
    records = list(reply.content.metric_records.values())
    weight = records[0].get(weighted_by) if len(records) == 1 else None
    if not isinstance(weight, int | float) or not 0 <= weight < math.inf:
        raise ValueError(f"it needs one MetricRecord, with a number of rows under {weighted_by!r}")
