"""Adds up the files that were read: into what one site sends, or the counts of an audit."""

import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fl_fair.core.errors import InputError, InputTypeError, MissingFileError, without_warnings
from fl_fair.core.names import listed
from fl_fair.core.words import sounds_unfavourable
from fl_fair.counts.codes import classes_apart
from fl_fair.counts.files import classes as naming
from fl_fair.counts.files import site_checks
from fl_fair.counts.files.counts_file import is_counts_file
from fl_fair.counts.files.groups import Grouping
from fl_fair.counts.files.inputs import Inputs, read_inputs
from fl_fair.counts.files.lines import (
    COUNTED,
    HIGH,
    LOW,
    SCORE_SUMS,
    UNKNOWN,
    Header,
    columns_of,
    combinations_of,
    count_lines,
    counted,
    key_columns,
    merged,
    names_in,
)
from fl_fair.counts.files.meanings import ENDS
from fl_fair.counts.table import Counts, LeftOutRows
from fl_fair.counts.values import Scores
from fl_fair.tables.periods import in_order
from fl_fair.tables.source import ReadOptions
from fl_fair.tables.spelling import evident_positive, truth, unify


def one_site(inputs: Inputs) -> tuple[Header, pd.DataFrame]:
    """What a site sends. It may hold one group or one class, since other sites can add more."""
    site = next(iter(inputs.files.values()))
    classes = sorted(frozenset().union(*inputs.classes().values()))
    if len(classes) > 2:
        _check_classes(inputs, classes)
    # Among more than two classes, the named one may be seen only at other sites.
    if len(classes) == 2:
        for option, wanted in (("--positive", site.positive), ("--score-for", site.score_for)):
            if wanted is not None and not (site.lacks_threshold and wanted.lower() in ENDS):
                naming.find_class(option, wanted, classes)
    _note_direction(inputs, confirmed=False)
    return site, merged(inputs.lines, without=["file"])


def pool(inputs: Inputs, *, positive: str | None = None, needs_positive: bool = False) -> Counts:
    """The counts of all rows.

    Args:
        positive: The favourable class, in any spelling. It overrides the sites' choice.
        needs_positive: Whether to refuse to guess it among many classes too.
    """
    headers, seen_in = list(inputs.files.values()), inputs.classes()
    for path, header in inputs.files.items():
        if header.lacks_threshold:
            raise InputError(
                f"{path} has scores without a threshold, and so no decisions. Give --threshold, at "
                "each site too. Only `fl-fair audit` does without one, if no file has one."
            )
    sensitive = _sensitive(inputs)
    positive = site_checks.agreed_positive(inputs.files, seen_in) if positive is None else positive
    seen = sorted(frozenset().union(*seen_in.values()))
    _check_classes(inputs, seen)
    named = [name for name in (positive, *(header.score_for for header in headers)) if name]
    classes = sorted(naming.complete(_ordered(set(seen)), named), key=_class_order)
    chosen = (
        evident_positive(classes)
        if positive is None
        else naming.find_class("--positive", positive, classes)
    )
    if positive is None:
        _refuse_guess(inputs, classes, chosen)
    highs = _high_classes(inputs, classes, chosen)
    if len(homes := {high: path for path, high in highs.items()}) > 1:
        found = ", and ".join(f"{high!r} in {path}" for high, path in homes.items())
        inputs.note(f"A high score predicts {found}. Do the sites' scores really differ so?")
    if chosen is None:
        which = f"Which of {listed(classes)} is the favourable class? Give --positive."
        if needs_positive:
            raise InputError(which)
        chosen = classes[-1]
        inputs.note(f"{which} Rates and their ratios are those of {chosen!r}.", doubt=True)
    lines = _decided(inputs, classes, highs)
    kept = counted(lines)
    axes = _axes(kept, sensitive, classes) | {"prediction": classes}
    left_out = _left_out(inputs, lines, chosen)
    about = {"classes": classes, "favourable": chosen, "controls": inputs.controls}
    counts = count_lines(kept, axes, left_out=left_out, **about)
    if inputs.merges_spellings and counts.noise is None:
        by_site = counts.totals.einsum("zsyp->syp").sizes
        site_checks.refuse_codes(classes_apart(by_site, counts.clients, counts.classes))
    accuracy = (counts.labelled or counts).accuracy
    _note_direction(inputs, confirmed=(accuracy or 0) > 0.6)
    if len(classes) == 2 and accuracy is not None and accuracy < 0.4:
        scored = any(header.threshold is not None for header in headers)
        hint = "Does a high score mean the other class (--score-for)?" if scored else ""
        inputs.note(
            f"Only {accuracy:.0%} of the predictions are right. "
            f"{hint or 'Are the two classes swapped?'}",
            doubt=True,
        )
    return counts


def pool_scores(inputs: Inputs, positive: str | None = None) -> Scores:
    """The counts of a score or an amount that has no threshold.

    `positive` is the favourable end or class. It overrides the sites' choice.
    """
    sensitive, bins = _sensitive(inputs), site_checks.shared_bins(inputs.files)
    assert bins is not None
    seen = sorted(frozenset().union(*inputs.classes().values()))
    _check_classes(inputs, seen)
    positive, score_for = positive or _agreed(inputs, "positive"), _agreed(inputs, "score_for")
    end = (
        positive.lower() if positive and positive.lower() in ENDS and positive not in seen else None
    )
    if positive and not (end or seen or score_for or naming.class_key(positive) in ("0", "1")):
        raise InputError(f"For an amount, --positive must be high or low; got {positive!r}.")
    named = [name for name in (None if end else positive, score_for) if name]
    classes = sorted(naming.complete(_ordered(set(seen)), named), key=_class_order)
    good = naming.find_class("--positive", positive, classes) if positive and not end else None
    outcome = evident_positive(classes) or good
    if score_for is not None:
        outcome = naming.find_class("--score-for", score_for, classes)
    if seen and outcome is None:
        raise InputError(f"Which of {listed(classes)} does a high score predict? Give --score-for.")
    high = None if end is None else end == "high"
    # Where 0 is the favourable class, only labels can confirm that the score is the chance of 1.
    if good is not None and (good == outcome or score_for or seen):
        high = good == outcome

    kept = inputs.counted
    axes = _axes(kept, sensitive, classes) | {"bin": range(len(bins))}
    left_out = _left_out(inputs, inputs.lines.assign(prediction=UNKNOWN), classes[-1])
    counts = count_lines(
        kept, axes, classes=classes, bins=bins, left_out=left_out, controls=inputs.controls
    )
    sums = {
        key: count_lines(
            kept.assign(weight=kept[column]), axes, classes=classes
        ).by_stratum.count.sum(2)
        for key, column in zip(("sums", "squares"), SCORE_SUMS, strict=True)
        if column in kept
    }
    outcome = outcome if seen else None
    return Scores(counts=counts, bins=bins, high_is_favourable=high, outcome=outcome, **sums)


def _agreed(inputs: Inputs, option: str) -> str | None:
    named = {name for header in inputs.files.values() if (name := getattr(header, option))}
    if len(set(map(naming.class_key, named))) > 1:
        raise InputError(
            f"The sites differ in --{option.replace('_', '-')}: {listed(named)}. Count them alike."
        )
    return min(named, default=None)


def _sensitive(inputs: Inputs) -> list[tuple[str, ...]]:
    """The names in each sensitive column, which must make at least two groups."""
    groups = key_columns(inputs.sensitive)
    sensitive = [_ordered(inputs.values(role)) for role in groups]
    if not all(sensitive):
        raise InputError(f"No row has a known group in {listed(inputs.sensitive)}.")
    if all(len(names) == 1 for names in sensitive):
        raise InputError(
            f"There is only one group, {listed(names[0] for names in sensitive)} in "
            f"{listed(inputs.sensitive)}, and fairness compares at least two. Check "
            "--sensitive, or add the other sites' files."
        )
    return sensitive


def _axes(
    kept: pd.DataFrame, sensitive: Sequence[Sequence[str]], classes: Sequence[str]
) -> dict[str, Sequence[Any]]:
    """The first three axes of a table of these lines, and that of any controls."""
    labels: Sequence[str | None] = [None]
    if names_in(kept, "label"):
        labels = [*classes, None] if (kept["label"] == UNKNOWN).any() else classes
    clients = _ordered(names_in(kept, "client"))
    axes = {"group": combinations_of(kept, "group", sensitive), "client": clients, "label": labels}
    if controls := len(columns_of(kept, "control")):
        values = [_ordered(names_in(kept, f"control_{at}")) for at in range(controls)]
        axes["control"] = combinations_of(kept, "control", values)
    return axes


def with_second_model(inputs: Inputs, counts: Counts) -> Counts:
    """The pooled `counts` with one more axis: the second model's class, or the bin of its score."""
    classes, positive = list(map(str, counts.classes)), str(counts.pos_label)
    if len(classes) > 2:
        raise InputError(f"--against compares models of two classes; these are {listed(classes)}.")
    lines = counted(_decided(inputs, classes, _high_classes(inputs, classes, positive)))
    bins = next(iter(inputs.files.values())).against_bins
    if bins is None:
        option = "Each prediction of --against"
        names = {
            name: naming.find_class(option, name, classes) for name in names_in(lines, "against")
        }
        lines = lines.assign(against=lines["against"].map(names))
    axes = {**counts.axes, "against": classes if bins is None else range(len(bins))}
    return count_lines(lines, axes, classes=classes, favourable=positive, left_out=counts.left_out)


def by_period(inputs: Inputs, counts: Counts) -> dict[str, Counts]:
    """The pooled `counts` split by period, from first to last, each along the same axes.

    It is empty unless every file has periods. A period without rows is left out.
    """
    if not inputs.all_have("period") or not (periods := in_order(inputs.values("period"))):
        return {}
    classes, positive = list(map(str, counts.classes)), str(counts.pos_label)
    lines = _decided(inputs, classes, _high_classes(inputs, classes, positive))
    lines = lines[lines["period"] != UNKNOWN]
    axes = {**counts.axes, "period": periods}
    table = count_lines(
        counted(lines), axes, classes=classes, favourable=positive, controls=counts.controls
    )
    dropped = dict(iter(lines[lines["fate"] != COUNTED].groupby("period")))
    return {
        period: part.replace(left_out=_left_out(inputs, dropped.get(period, lines[:0]), positive))
        for period, part in table.split("period").items()
        if part.cells.may_have_rows.any()
    }


def _left_out(inputs: Inputs, lines: pd.DataFrame, positive: str) -> LeftOutRows:
    """The decisions of the lines that are not counted, as in `Counts.left_out`."""
    if (lines := lines[lines["fate"] != COUNTED]).empty:
        return {}
    key = naming.class_key if inputs.merges_spellings else str
    selected = lines["prediction"].map(key) == key(positive)
    decision = selected.astype(int).mask(lines["prediction"] == UNKNOWN, 2)
    names = ["client", *key_columns(inputs.sensitive)]
    rows = lines.groupby([*names, decision])["rows"].sum().unstack(fill_value=0)
    return {
        (client or None, tuple(group) if any(group) else None): tuple(map(int, amounts))
        for (client, *group), *amounts in rows.reindex(columns=range(3), fill_value=0).itertuples()
        if any(amounts)
    }


def unjudged_periods(inputs: Inputs, judged: Collection[str]) -> list[str]:
    """The other periods that have rows, also if all of them were left out."""
    if not inputs.all_have("period"):
        return []
    return sorted(names_in(inputs.lines, "period") - set(judged))


def each_alone(inputs: Inputs, counts: Counts) -> dict[str, tuple[Inputs, Counts]]:
    """For each sensitive column, the files as if read by it alone, and their pooled counts.

    A row that lacks only another column's value counts here, though not in the intersection.
    """
    unsaid = any(not (header.lists_dropped or header.epsilon) for header in inputs.files.values())
    if len(inputs.sensitive) > 1 and unsaid:
        inputs.note(
            "Rows that a site dropped for one sensitive column are missing from the others too, "
            "since its counts file does not list them."
        )
    result = {}
    for column in inputs.sensitive:
        alone = inputs.alone(column)
        if len(groups := alone.values("group_0")) == 1:
            inputs.note(f"The column {column!r} has only {listed(groups)}, so nothing to compare.")
            continue
        # Pooling the intersection has given the same warnings.
        with without_warnings():
            result[column] = alone, pool(alone, positive=str(counts.pos_label))
    return result


def read_counts(
    *paths: str | os.PathLike[str],
    pos_label: object = None,
    mixed_thresholds: bool = False,
    merge: Mapping[str, Mapping[str, str]] | None = None,
    as_group: Collection[str] = (),
    missing: Collection[str] = (),
    allow_overlap: bool = False,
    merge_spellings: bool = True,
) -> Counts:
    """Load files from `fl-fair count`, and merge them as `fl-fair audit` does.

    Spellings of one name are merged with a warning, and files that were not counted alike are
    refused. Score bins and periods are added up. Messages name the options as the command does, so
    `--no-merge-spellings` is `merge_spellings=False` here.

    Args:
        paths: One file for each site.
        pos_label: The favourable class. With `None`, it is the one that the sites named, or else
            1, TRUE or yes.
        mixed_thresholds: Whether to accept sites that decide by different thresholds.
        merge: For a sensitive column, the group that some values count as: `{"sex": {"W": "F"}}`.
        as_group: Values that are groups of their own. Without it, rows with a value such as
            `Unknown` are left out, and two values that no site has both of are an error.
        missing: More values that mean that the group is unknown.
        allow_overlap: Whether to accept two sites with the very same counts.
        merge_spellings: With `False`, every name is taken as it is written.

    Returns:
        The table of all sites. Its names are text, and it carries any site's privacy noise and the
        decisions of the rows that were left out.

    Example:
        >>> import subprocess, sys, pathlib, fl_fair as ff
        >>> _ = pathlib.Path("north.csv").write_text("sex,hired\\n" + "f,0\\nm,1\\n" * 10)
        >>> count = "-m fl_fair count north.csv --sensitive sex --prediction hired -o north.json"
        >>> _ = subprocess.run([sys.executable, *count.split()], check=True, capture_output=True)
        >>> ff.read_counts("north.json")
        Counts(rows=20, groups=2, clients=1, classes=['0', '1'])
    """
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputTypeError("read_counts takes one or more paths. For a list, write *paths.")
    files = [Path(path).expanduser() for path in paths]
    for path in files:
        if not path.exists():
            raise MissingFileError(f"There is no file {path}.")
        if not is_counts_file(path):
            raise InputError(
                f"{path} is not a file from `fl-fair count`. For rows, use Counts.from_predictions."
            )
    if isinstance(as_group, str) or isinstance(missing, str):
        raise InputTypeError("as_group and missing are lists of values.")
    inputs = read_inputs(
        files,
        options=ReadOptions(missing=tuple(missing), merge_spellings=merge_spellings),
        mixed_thresholds=mixed_thresholds,
        grouping=Grouping(merge or {}, as_group),
        allow_overlap=allow_overlap,
    )
    return pool(inputs, positive=None if pos_label is None else str(pos_label))


def turned(inputs: Inputs, counts: Counts) -> set[bool]:
    """Whether a high score speaks against the favourable class. Files may differ in this."""
    highs = _high_classes(inputs, list(map(str, counts.classes)), str(counts.pos_label))
    return {high != counts.pos_label for high in highs.values()}


def _refuse_guess(inputs: Inputs, classes: Sequence[str], evident: str | None) -> None:
    """Ask for the favourable class where a wrong guess would turn round who is worse off."""
    columns = [header.unfavourable for header in inputs.files.values() if header.unfavourable]
    which = f"Which of {listed(classes)} is the favourable class?"
    if evident is None and (len(classes) == 2 or columns or any(map(sounds_unfavourable, classes))):
        raise InputError(f"{which} Give --positive (pos_label in Python).")
    if columns:
        other = shlex.quote(next(name for name in classes if name != evident))
        scored = any(header.threshold is not None for header in inputs.files.values())
        direction = f", and for files of rows --score-for {evident}" if scored else ""
        raise InputError(
            f"{which} The name {columns[0]!r} suggests that {evident!r} is the bad outcome. If so, "
            f"give --positive {other}{direction}. If not, give --positive {evident} (pos_label in "
            "Python)."
        )


def _ordered(names: set[str]) -> tuple[str, ...]:
    return unify(names, merge=False).names


def _class_order(name: str) -> tuple[float, str]:
    key = naming.class_key(name)
    return (int(key), name) if key.removeprefix("-").isdecimal() else (float("inf"), key)


def _check_classes(inputs: Inputs, classes: Sequence[str]) -> None:
    headers = inputs.files.values()
    if len(classes) > 2 and any(header.lacks_threshold for header in headers):
        raise InputError(
            f"An AUC needs two classes, but the labels are {listed(classes)}. Leave out --label, "
            "or mark a value as missing with --missing."
        )
    if len(classes) > 2 and any(header.scored for header in headers):
        raise InputError(
            f"A threshold decides between two classes, but there are {listed(classes)}. "
            "Give --prediction instead, or mark a value as missing with --missing."
        )
    labels, predictions = inputs.values("label"), inputs.values("prediction")
    if labels and not any(header.scored for header in headers):
        naming.check_agreement(labels, predictions, inputs.note)


def _decided(inputs: Inputs, classes: Sequence[str], highs: dict[Path, str]) -> pd.DataFrame:
    """The lines, with the classes that each file's high and low scores stand for."""
    lines = inputs.lines
    for high in set(highs.values()):
        (low,) = set(classes) - {high}
        own = lines["file"].isin([str(path) for path in highs if highs[path] == high])
        decided = lines["prediction"].map({HIGH: high, LOW: low, UNKNOWN: UNKNOWN})
        lines = lines.assign(prediction=lines["prediction"].mask(own, decided))
    return lines


def _high_classes(inputs: Inputs, classes: Sequence[str], positive: str | None) -> dict[Path, str]:
    """The class that a high score predicts, in each file that was counted from scores."""
    scored = {path: header for path, header in inputs.files.items() if header.threshold is not None}
    return {path: _high_class(header, classes, positive) for path, header in scored.items()}


def _high_class(header: Header, classes: Sequence[str], positive: str | None) -> str:
    # An audit's own --positive must not turn round what a site counted with the default.
    high = header.score_for or header.positive or evident_positive(classes) or positive
    if high is None:
        raise InputError(
            f"Which of {listed(classes)} does a high score predict? Give it as "
            "--positive, or as --score-for if it is not the favourable class."
        )
    return naming.find_class("--score-for", high, classes)


def _note_direction(inputs: Inputs, *, confirmed: bool) -> None:
    """A score is nearly always the chance of 1, also where 0 is the favourable class."""
    for header in inputs.files.values():
        assumed = header.positive if header.threshold is not None and not header.score_for else None
        if assumed and truth(assumed) is False:
            inputs.note(
                f"A high score is taken to predict the positive class, {assumed!r}. If it is the "
                "chance of the other class, read the rows again with --score-for 1.",
                doubt=not confirmed,
            )
            return
