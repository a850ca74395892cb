"""The classes of an audit: which there are, which is favourable, and which a score predicts."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence

from fl_fair.core.errors import InputError
from fl_fair.core.names import listed
from fl_fair.tables.spelling import OPPOSITES, merge_key

_FRACTION = re.compile(r"[+-]?[0-9]*([.,][0-9]*[1-9][0-9]*(e[+-]?[0-9]+)?|e-[0-9]+) ?%?")
_USE_SCORE = "Give it as --score, with a --threshold."


def class_key(name: str) -> str:
    """What two spellings of one class share, such as 1 and yes."""
    return merge_key(name, label=True)


def refuse_scores(predictions: Iterable[str], labels: Iterable[str], *, where: str) -> None:
    """Refuse a prediction with a fraction, unless a label has it too."""
    known = set(map(class_key, labels))
    for text in predictions:
        if _FRACTION.fullmatch(key := class_key(text)) and key not in known:
            raise InputError(f"{where} holds scores such as {text!r}, not classes. {_USE_SCORE}")


def check_agreement(
    labels: Collection[str], predictions: Collection[str], note: Callable[[str], None]
) -> None:
    """Refuse labels and predictions that are written in two different codes."""
    found = f"The labels are {listed(labels)}, and the predictions are {listed(predictions)}."
    unlabelled, unpredicted = set(predictions) - set(labels), set(labels) - set(predictions)
    if len(unlabelled) > 2 >= len(labels) and all(name.isdigit() for name in unlabelled):
        raise InputError(f"The prediction column seems to hold scores. {found} {_USE_SCORE}")
    if len(unlabelled) == len(predictions):
        raise InputError(f"Labels and predictions share no value. {found} Write both in one code.")
    if unlabelled and unpredicted and len(labels) == len(predictions) == 2:
        raise InputError(f"Labels and predictions name the classes differently. {found} Use one.")
    if unlabelled and len(labels) > 1:
        note(f"No label is {listed(unlabelled)}, so these predictions all count as wrong.")
    if unpredicted and len(labels) > 2:
        note(f"No prediction is {listed(unpredicted)}. If that is no class, give it as --missing.")


def find_class(option: str, wanted: str, classes: Sequence[str]) -> str:
    """The class that `wanted` means, in any spelling. `option` is the flag that gave it."""
    matches = [name for name in classes if name == wanted]
    matches = matches or [name for name in classes if class_key(name) == class_key(wanted)]
    if len(matches) != 1:
        raise InputError(f"{option} must be one of the classes {listed(classes)}; got {wanted!r}.")
    return matches[0]


def complete(classes: Sequence[str], named: Iterable[str]) -> list[str]:
    """The classes, filled up to two where the rows show one or none.

    The classes `named` in the options are added first, and then the opposite of the one there is.
    """
    result = list(classes)
    for name in named:
        binary = result and class_key(result[0]) in ("0", "1")
        fits = not binary or class_key(name) in ("0", "1")
        if len(result) < 2 and fits and class_key(name) not in map(class_key, result):
            result.append(name)
    result = result or ["1"]
    if len(result) == 1:
        result.append(OPPOSITES.get(result[0].casefold(), f"not {result[0]}"))
    return result
