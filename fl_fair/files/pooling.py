"""Adds up the files that were read: into one site's tally, or the counts of an audit."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from fl_fair.core.counts import Counts
from fl_fair.core.errors import InputError
from fl_fair.core.names import listed
from fl_fair.core.score_counts import ScoreCounts
from fl_fair.files import classes as naming
from fl_fair.files import sites
from fl_fair.files.classes import evident_positive
from fl_fair.files.counts_file import HIGH, LOW, Tally, counts_of, group_columns, merge_cells
from fl_fair.files.inputs import Inputs
from fl_fair.files.spelling import unify


def one_site(inputs: Inputs) -> Tally:
    """What a site sends. It may hold one group or one class, since other sites can add more."""
    first = next(iter(inputs.tallies.values()))
    cells = merge_cells([tally.cells for tally in inputs.tallies.values()])
    site = replace(first, cells=cells, dropped_rows=inputs.dropped_rows)
    classes = sorted(sites.class_names(site))
    if len(classes) > 2:
        _check_classes(inputs, classes)
    # Among more than two classes, the named one may be seen only at other sites.
    if len(classes) == 2:
        for option, wanted in (("--positive", site.positive), ("--score-for", site.score_for)):
            if wanted is not None:
                naming.find_class(option, wanted, classes)
    _note_direction(inputs)
    return site


def pool(inputs: Inputs, *, positive: str | None = None, needs_positive: bool = False) -> Counts:
    """The counts of all rows.

    Args:
        positive: The favourable class, in any spelling. It overrides the sites' choice.
        needs_positive: Whether to refuse to guess it, since the figures depend on it.
    """
    tallies = list(inputs.tallies.values())
    groups = group_columns(len(inputs.sensitive))
    sensitive = [_ordered(inputs.values(role)) for role in groups]
    if all(len(names) == 1 for names in sensitive):
        raise InputError(
            f"There is only one group, {listed(names[0] for names in sensitive)} in "
            f"{listed(inputs.sensitive)}, and fairness compares at least two. Check "
            "--sensitive, or add the other sites' files."
        )
    positive = sites.agreed_positive(inputs.tallies) if positive is None else positive
    seen = sorted(frozenset().union(*map(sites.class_names, tallies)))
    _check_classes(inputs, seen)
    named = [name for name in (positive, *(tally.score_for for tally in tallies)) if name]
    classes = sorted(naming.complete(_ordered(set(seen)), named), key=_class_order)
    chosen = (
        evident_positive(classes)
        if positive is None
        else naming.find_class("--positive", positive, classes)
    )
    cells = merge_cells(_decided(inputs, classes, chosen))
    if chosen is None:
        which = f"Which of {listed(classes)} is the favourable class? Give --positive."
        if needs_positive:
            raise InputError(which)
        chosen = classes[-1]
        inputs.note(f"{which} Rates and their ratios are those of {chosen!r}.")
    clients = _ordered(inputs.values("client"))
    counts = counts_of(
        cells, sensitive=sensitive, clients=clients, classes=classes, pos_label=chosen
    )
    if len(classes) == 2 and counts.accuracy is not None and counts.accuracy < 0.4:
        scored = any(tally.threshold is not None for tally in tallies)
        hint = "Does a high score mean the other class (--score-for)?" if scored else ""
        inputs.note(
            f"Only {counts.accuracy:.0%} of the predictions are right. "
            f"{hint or 'Are the two classes swapped?'}"
        )
    return counts


def score_counts(inputs: Inputs, counts: Counts) -> ScoreCounts | None:
    """The rows of the pooled `counts` by bins of their score, from which a fix can be priced.

    It is `None` unless all files held scores and labels without weights and were read with
    `bin_scores`, and it is `None` where the table would be too large.
    """
    if inputs.by_score is None:
        return None
    tally, classes = next(iter(inputs.tallies.values())), list(map(str, counts.classes))
    high = _high_class(tally, classes, str(counts.pos_label))
    return inputs.by_score.binned(counts, high_is_positive=high == counts.pos_label)


def _ordered(names: set[str]) -> tuple[str, ...]:
    return unify(names, merge=False).names


def _class_order(name: str) -> tuple[float, str]:
    key = naming.class_key(name)
    return (int(key), name) if key.removeprefix("-").isdecimal() else (float("inf"), key)


def _check_classes(inputs: Inputs, classes: Sequence[str]) -> None:
    tallies = inputs.tallies.values()
    if len(classes) > 2 and any(tally.threshold is not None for tally in tallies):
        raise InputError(
            f"A threshold decides between two classes, but there are {listed(classes)}. "
            "Give --prediction instead, or mark a value as missing with --missing."
        )
    labels, predictions = inputs.values("label"), inputs.values("prediction")
    if labels and all(tally.threshold is None for tally in tallies):
        naming.check_agreement(labels, predictions, inputs.note)


def _decided(inputs: Inputs, classes: Sequence[str], positive: str | None) -> list[pd.DataFrame]:
    """Each file's cells, with the classes that its high and low scores stand for."""
    _note_direction(inputs)
    parts, highs = [], {}
    for path, tally in inputs.tallies.items():
        cells = tally.cells
        if tally.threshold is not None:
            high = _high_class(tally, classes, positive)
            (low,) = set(classes) - {high}
            highs[high] = path
            cells = cells.assign(prediction=cells["prediction"].map({HIGH: high, LOW: low}))
        parts.append(cells)
    if len(highs) > 1:
        found = ", and ".join(f"{high!r} in {path}" for high, path in highs.items())
        inputs.note(f"A high score predicts {found}. Do the sites' scores really differ so?")
    return parts


def _high_class(tally: Tally, classes: Sequence[str], positive: str | None) -> str:
    # An audit's own --positive must not turn round what a site counted with the default.
    high = tally.score_for or tally.positive or evident_positive(classes) or positive
    if high is None:
        raise InputError(
            f"Which of {listed(classes)} does a high score predict? Give it as "
            "--positive, or as --score-for if it is not the favourable class."
        )
    return naming.find_class("--score-for", high, classes)


def _note_direction(inputs: Inputs) -> None:
    """A score is nearly always the chance of 1, also where 0 is the favourable class."""
    for tally in inputs.tallies.values():
        assumed = tally.positive if tally.threshold is not None and not tally.score_for else None
        if assumed and naming.class_key(assumed) in ("0", "-1"):
            inputs.note(
                f"A high score is taken to predict the positive class, {assumed!r}. If it is the "
                "chance of the other class, read the rows again with --score-for 1."
            )
            return
