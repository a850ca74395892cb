"""The names that sites must share: groups, classes and categories, however each spells them."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import TypeAlias, TypeVar

from fl_fair.core.bands import suggest_bands
from fl_fair.core.errors import InputError
from fl_fair.core.limits import check_size
from fl_fair.core.names import Name, display, listed, name_order
from fl_fair.data.roles import Conventions, is_positive, ordered_classes
from fl_fair.files.classes import different_codes, evident_positive
from fl_fair.files.source import CellError
from fl_fair.files.spelling import MISSING_MARKERS, merge_key

T = TypeVar("T")
# Notes go to every client with the encoding, so they do not say which site holds what.
Note: TypeAlias = Callable[[str], None]


def agree_groups(
    by_site: Sequence[Sequence[Name]], conventions: Conventions, note: Note
) -> list[Name]:
    groups = merged(by_site, conventions, "the groups", note)
    if clash := _clash(by_site, conventions, label=False):
        note(
            f"Sites share no group: {clash}. These count as separate groups. If they mean the "
            "same, write them alike."
        )
    values = {part for name in groups for part in (name if isinstance(name, tuple) else [name])}
    for value in sorted(map(str, values)):
        if merge_key(value) in MISSING_MARKERS:
            note(f"{value!r} counts as a group. If it marks a missing value, see data.missing.")
    for advice in band_advice(groups, conventions):
        note(advice)
    return groups


def band_advice(groups: Sequence[Name], conventions: Conventions) -> list[str]:
    """A suggestion of `data.bands` for each sensitive column that holds many numbers."""
    by_column = zip(*(n if isinstance(n, tuple) else (n,) for n in groups), strict=False)
    pairs = zip(conventions.sensitive, by_column, strict=False)
    return [text for name, values in pairs if (text := suggest_bands(name, values, run=True))]


def agree_classes(
    by_site: Sequence[Sequence[Name]], conventions: Conventions, note: Note
) -> list[Name]:
    classes = merged(by_site, conventions, "the labels", note, label=True)
    if clash := _clash(by_site, conventions, label=True):
        note(
            f"Sites differ in their labels: {clash}. The model has {len(classes)} classes. If they "
            "mean the same, write them alike."
        )
    return ordered_classes(classes, conventions)


def positive_class(classes: Sequence[Name], conventions: Conventions, note: Note) -> Name:
    """The class that the user named, or else the last. A guess is noted."""
    if conventions.positive is not None:
        return [name for name in classes if is_positive(name, conventions)][-1]
    if evident_positive(list(map(str, classes))) is None:
        note(
            f"Of the labels {listed(classes)}, {classes[-1]!r} is taken to be the favourable "
            "one. Say which is with data.positive."
        )
    return classes[-1]


def check_names(
    groups: Sequence[Name], classes: Sequence[Name], conventions: Conventions, *, clients: int
) -> None:
    """Refuse groups and classes of a whole federation that leave nothing to measure."""
    check_size(groups=len(groups), clients=clients, classes=len(classes))
    if len(groups) < 2:
        raise InputError(
            f"All rows are of one group in {listed(conventions.sensitive)}, so there is no "
            "disparity to measure. Check data.sensitive."
        )
    if len(classes) < 2:
        raise InputError(
            f"All rows have the same label in {conventions.label!r}, so there is nothing to "
            "learn. Check data.label."
        )
    if conventions.positive is not None and not any(is_positive(n, conventions) for n in classes):
        cause = f"data.positive={conventions.positive} is not among the labels"
        raise CellError(f"{cause}: {listed(classes)}.", f"{cause}.")


def merged(
    by_site: Iterable[Iterable[Name]],
    conventions: Conventions,
    where: str,
    note: Note,
    *,
    label: bool = False,
) -> list[Name]:
    """All sites' names in order, with one spelling for each."""
    spellings: dict[object, list[Name]] = {}
    for name in sorted(set(chain.from_iterable(by_site)), key=name_order):
        spellings.setdefault(conventions.key(name, label=label), []).append(name)
    merges = [" = ".join(repr(display(n)) for n in s) for s in spellings.values() if len(s) > 1]
    if merges:
        note(
            f"Sites spell values of {where} differently, and they were merged: "
            f"{'; '.join(merges[:5])}. Set data.merge_spellings=false to keep them apart."
        )
    return [same[0] for same in spellings.values()]


def _clash(
    by_site: Sequence[Sequence[Name]], conventions: Conventions, *, label: bool
) -> str | None:
    by_keys = {
        frozenset(conventions.key(name, label=label) for name in names): names
        for names in dict.fromkeys(map(tuple, by_site))
    }
    if pair := different_codes(by_keys, classes=label):
        return f"one has {listed(by_keys[pair[0]])}, and another {listed(by_keys[pair[1]])}"
    return None
