"""A decision rule, and its file. It gives each decision a chance, by group, client and signal."""

import json
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fl_fair.analysis.fitting.search import Flaw
from fl_fair.analysis.fitting.tidying import likeliest
from fl_fair.core import migrations
from fl_fair.core.arrays import Floats
from fl_fair.core.budget import Budget, budget_among, plain_budget
from fl_fair.core.errors import InputError, MissingFileError, warn
from fl_fair.core.goal import OPTIONS, Confidence, Goal
from fl_fair.core.names import Name, as_name
from fl_fair.core.validation import Flag, Share, Whole, validate
from fl_fair.counts.bins import Bins
from fl_fair.counts.cells import Cells
from fl_fair.counts.scores import signal_count, two_classes
from fl_fair.counts.table import Counts

FORMAT = "fl-fair rule"


class Notes(NamedTuple):
    """The fields of a `Rule` that hold sentences."""

    notes: tuple[str, ...] = ()
    warning: str | None = None
    lead: tuple[str, ...] = ()
    guarantee: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Rule:
    """A fitted rule.

    Attributes:
        bins: Those of the score, or of more than two classes those of the margin between the two
            likeliest. It is `None` for a rule that sees only the predicted class.
        chances: By `[group, client, signal, decision]`.
        rows: The rows that it was fitted on, by `[group, client]`.
        goal: The options that it was fitted with, beside the budget.
        uses_group: False only if the rule is group-blind and the scores are known to be so too.
        random_share: The share of the fitting rows whose decision is drawn at random.
        constant: On the fitting rows, no client's decision depends on the score or the group.
        notes: Plain sentences for whoever deploys it.
        warning: The first of the notes, if that speaks against deploying it.
        lead: The next notes, which say whether lots remain and what holds on new people.
        for_parts: The sentences without any client's name or figures. They are not stored.
        flaw: Whether it is nearly a constant or mostly a lottery.
        sensitive_columns: The columns that the groups were made of, if they had names.
        confidence: The share of samples for which its budgets hold in the population, or `None`.
        guarantee: With a `confidence`, the sentence that says what is guaranteed.
        deterministic: Whether it draws no lots, also for a client or group that it does not know.
        like_chances: The highest share of a client's fitting scores that lay from 0 to 1.
    """

    groups: tuple[Name, ...]
    clients: tuple[Name, ...]
    classes: tuple[Name, ...]
    pos_label: Name
    bins: Bins | None
    chances: Floats
    rows: NDArray[np.int64]
    budget: Budget
    goal: Goal
    uses_group: bool
    random_share: float
    constant: bool
    notes: tuple[str, ...]
    warning: str | None = None
    lead: tuple[str, ...] = ()
    for_parts: Notes = field(default_factory=Notes)
    flaw: Flaw | None = None
    sensitive_columns: tuple[Name, ...] | None = None
    confidence: float | None = None
    guarantee: str | None = None
    deterministic: bool = False
    like_chances: float | None = None

    @property
    def positive(self) -> int:
        return self.classes.index(self.pos_label)

    @property
    def ordered(self) -> bool:
        """Whether the signals are the bins of one score."""
        return self.bins is not None and len(self.classes) == 2

    @property
    def differs_by_client(self) -> bool:
        return bool((self.chances != self.chances[:, :1]).any())

    @property
    def further_notes(self) -> list[str]:
        """The notes that the `warning` has not given."""
        return [note for note in self.notes if note not in (self.warning or "")]

    def chances_for(
        self, groups: NDArray[Any], clients: NDArray[Any], signals: NDArray[Any]
    ) -> Floats:
        """`[row, decision]`, for positions along the axes. -1 takes the mean over that axis."""
        chances, weights = self.chances, self.rows[..., None, None] + 1e-9
        for axis, positions in enumerate((groups, clients)):
            if (positions < 0).any():
                behind = weights.sum(axis, keepdims=True)
                mean = (chances * weights).sum(axis, keepdims=True) / behind
                chances = np.concatenate([chances, mean], axis)
                weights = np.concatenate([weights, behind], axis)
        chances = chances[groups, clients, signals]
        return likeliest(chances) if self.deterministic else chances

    def expected(self, counts: Counts) -> Counts:
        """The decisions to expect on these rows, as weighted counts."""
        names = ("groups", "clients", "classes", "pos_label", "bins")
        if any(getattr(counts, name) != getattr(self, name) for name in names):
            raise InputError("These counts have other groups, clients, classes or bins.")
        noise = counts.cells.noise and counts.cells.noise.map(lambda draws: draws @ self.chances**2)
        axes = {axis: counts.axes[axis] for axis in ("group", "client", "label")}
        # To allow for privacy noise, a measure must also know how the rows vary without it.
        squares = counts.cells.sampling_variance @ self.chances if noise else None
        cells = Cells(counts.cells.count @ self.chances, squares=squares, noise=noise)
        return counts.replace(axes=axes | {"prediction": self.classes}, cells=cells, bins=None)

    def part(self, place: int) -> "Rule":
        """The rule of the client at that place, which shows no other client's name or figures."""
        own, name = slice(place, place + 1), self.clients[place]
        return replace(
            self,
            clients=(name,),
            chances=self.chances[:, own],
            rows=self.rows[:, own],
            budget=budget_among(self.budget, [name]),
            **self.for_parts._asdict(),
        )

    def about(self) -> dict[str, Any]:
        """What the summary of a run says of its rule."""
        keys = ("confidence", "guarantee", "deterministic", "flaw")
        optional = {key: getattr(self, key) for key in keys} | {"lead": list(self.lead)}
        return {
            "uses_group": self.uses_group,
            "random_share": self.random_share,
            "constant": self.constant,
            **{key: value for key, value in optional.items() if value},
            "notes": list(self.notes),
        }

    def to_dict(self) -> dict[str, Any]:
        """What a rule file holds, but for its format."""
        cells = [
            {"client": client, "group": group, "rows": int(self.rows[z, s])}
            | self._describe(self.chances[z, s])
            for (s, client), (z, group) in product(enumerate(self.clients), enumerate(self.groups))
        ]
        optional = {
            key: getattr(self, key) for key in ("warning", "sensitive_columns", "like_chances")
        }
        return {
            **self.about(),
            **{key: value for key, value in optional.items() if value},
            "budget": plain_budget(self.budget),
            "goal": {key: getattr(self.goal, key) for key in OPTIONS},
            **{key: getattr(self, key) for key in ("groups", "clients", "classes", "pos_label")},
            **(self.bins.to_dict() if self.bins else {"edges": None}),
            "cells": cells,
        }

    def _describe(self, chances: Floats) -> dict[str, Any]:
        if self.bins is None or not self.ordered:
            return {"chances": chances.tolist()}
        chance, (side, edges) = chances[:, self.positive].tolist(), _steps(self.bins)
        rises = np.flatnonzero(np.diff(chance))
        steps = [{side: edges[at], "chance": chance[at + 1]} for at in rises]
        return {"chance": chance[0], "steps": steps}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rule) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        return (
            f"Rule(groups={len(self.groups)}, clients={len(self.clients)}, "
            f"uses_group={self.uses_group}, random_share={self.random_share:.3g})"
        )


def warn_of_stored(rule: Rule) -> None:
    """Repeat the warning of the fit. A file without one may still hold a mostly random rule."""
    message = rule.warning
    if message is None and rule.random_share > 0.5:
        message = (
            f"This rule is a lottery, with {rule.random_share:.1%} of its decisions drawn by "
            "chance. Fit it again before you deploy it."
        )
    if message:
        warn(message)


def draw(chances: Floats, seed: np.random.Generator | int | None) -> NDArray[np.int64]:
    """A decision for each row of `[row, decision]`."""
    cumulative = chances.cumsum(axis=1)
    luck = np.random.default_rng(seed).random((len(chances), 1)) * cumulative[:, -1:]
    return (luck >= cumulative[:, :-1]).sum(axis=1)


def rule_text(rule: Rule) -> str:
    """The content of a rule file, which is JSON with a line for each client and group."""
    plain = {"format": FORMAT, "format_version": migrations.RULE_FORMAT, **rule.to_dict()}
    cells = plain.pop("cells")
    lines = [f'  "{key}": {_json(value)},' for key, value in plain.items()]
    body = ",\n".join(f"    {_json(cell)}" for cell in cells)
    return "\n".join(["{", *lines, '  "cells": [', body, "  ]", "}", ""])


def load_rule(path: Path) -> Rule:
    """Read and check a rule file."""
    try:
        plain = json.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise MissingFileError(f"There is no rule file {path}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON, so it is not a rule: {error}") from None
    if not isinstance(plain, dict) or plain.get("format") != FORMAT:
        raise InputError(
            f"{path} is not an fl-fair rule, as from `fl-fair fix` or a run's rule.json."
        )
    plain = migrations.rule(path, plain)
    try:
        return _rule(plain)
    except KeyError as error:
        raise InputError(f"{path} is damaged: it lacks {error}.") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _steps(bins: Bins) -> tuple[str, tuple[float, ...]]:
    """On which side of an edge the chance rises, and the edges from the least favourable on."""
    return ("below", bins.edges[::-1]) if bins.low_is_favourable else ("at_least", bins.edges)


def _names(plain: dict[str, Any], key: str) -> tuple[Name, ...]:
    names = tuple(map(as_name, plain[key]))
    if not names or len(set(names)) < len(names):
        raise ValueError(f"{key} must be distinct names; got {list(names[:10])}.")
    return names


def _rule(plain: dict[str, Any]) -> Rule:
    groups, clients, classes = (_names(plain, key) for key in ("groups", "clients", "classes"))
    if (pos_label := as_name(plain["pos_label"])) not in classes:
        raise ValueError(f"pos_label must be one of {list(classes)}; got {pos_label!r}.")
    bins = None if plain["edges"] is None else Bins.from_dict(plain)
    cells = {(as_name(cell["group"]), as_name(cell["client"])): cell for cell in plain["cells"]}
    shape = (len(groups), len(clients))
    if not len(plain["cells"]) == len(cells) == shape[0] * shape[1]:
        raise ValueError("it needs exactly one cell for each client and group.")
    ordered = [cells[key] for key in product(groups, clients)]
    for cell in ordered:
        validate("rows", cell["rows"], Whole)
    positive = classes.index(pos_label)
    chances = np.array([_chances(cell, bins, len(classes), positive) for cell in ordered])
    chances = chances.reshape(*shape, *chances.shape[1:])
    budget = Budget(**plain["budget"])
    if budget.group_blind and (chances != chances[0]).any():
        raise ValueError("it is marked as group_blind, but treats the groups differently.")
    validate("uses_group", plain["uses_group"], Flag)
    validate("constant", plain["constant"], Flag)
    validate("random_share", plain["random_share"], Share)
    warning, columns = plain.get("warning"), plain.get("sensitive_columns")
    if columns is not None and not isinstance(columns, list):
        raise ValueError("sensitive_columns must be a list of names.")
    confidence, guarantee = plain.get("confidence"), plain.get("guarantee")
    validate("confidence", confidence, Confidence)
    if confidence == "auto":
        raise ValueError("its confidence must be a number.")
    validate("deterministic", deterministic := plain.get("deterministic", False), Flag)
    if deterministic and (chances % 1).any():
        raise ValueError("it is marked as deterministic, but has chances other than 0 and 1.")
    if (like_chances := plain.get("like_chances")) is not None:
        validate("like_chances", like_chances, Share)
    return Rule(
        groups=groups,
        clients=clients,
        classes=classes,
        pos_label=pos_label,
        bins=bins,
        chances=chances,
        rows=np.array([cell["rows"] for cell in ordered], dtype=np.int64).reshape(shape),
        budget=budget,
        goal=Goal(**plain["goal"]),
        uses_group=plain["uses_group"],
        random_share=plain["random_share"],
        constant=plain["constant"],
        notes=tuple(map(str, plain["notes"])),
        warning=str(warning) if warning else None,
        lead=tuple(map(str, plain.get("lead", ()))),
        flaw=plain.get("flaw"),
        sensitive_columns=tuple(map(as_name, columns)) if columns else None,
        confidence=confidence,
        guarantee=str(guarantee) if guarantee else None,
        deterministic=deterministic,
        like_chances=like_chances,
    )


def _chances(cell: dict[str, Any], bins: Bins | None, classes: int, positive: int) -> Floats:
    where = f"at client {cell['client']!r} and group {cell['group']!r}"
    if bins is None or classes > 2:
        chances = np.array(cell["chances"], dtype=np.float64)
    else:
        chance, (side, edges) = np.full(len(bins), cell["chance"], dtype=np.float64), _steps(bins)
        steps = sorted(cell["steps"], key=lambda step: step[side], reverse=bins.low_is_favourable)
        for step in steps:
            if step[side] not in edges:
                raise ValueError(f"{where}, {step[side]!r} is not one of the edges.")
            chance[edges.index(step[side]) + 1 :] = step["chance"]
        if (np.diff(chance) < 0).any():
            better = "lower" if bins.low_is_favourable else "higher"
            raise ValueError(f"{where}, a {better} score gets a lower chance.")
        chances = two_classes(chance, positive)
    if not (
        chances.shape == (signal_count(bins.edges if bins else None, classes=classes), classes)
        and (chances >= 0).all()
        and np.allclose(chances.sum(axis=1), 1, rtol=0, atol=1e-6)
    ):
        raise ValueError(f"{where}, the chances must lie from 0 to 1 and add up to 1.")
    return chances
