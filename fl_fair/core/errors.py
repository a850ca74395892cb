"""Errors and warnings. The command line exits with 2 for an `InputError`, and with 1 for others."""

import inspect
import traceback
import warnings
from contextlib import AbstractContextManager


class FlFairError(Exception):
    """The base of every error that fl-fair raises on purpose. Catch it to catch them all.

    Example:
        >>> import fl_fair as ff
        >>> try:
        ...     ff.load_run("no-such-run")
        ... except ff.FlFairError as error:
        ...     print(error)
        There is no run directory no-such-run.
    """


class InputError(FlFairError, ValueError):
    """An argument, a setting or a file cannot be used as given. The message names the cause.

    It is a `ValueError`, and where that fits, a `TypeError` or a `FileNotFoundError` too.

    Example:
        >>> import fl_fair as ff
        >>> ff.Counts([[[[4, -1], [2, 3]]]])
        Traceback (most recent call last):
        fl_fair.core.errors.InputError: counts must not be negative; cell [0, 0, 0, 1] is -1.
    """


class InputTypeError(InputError, TypeError):
    """An argument is of the wrong kind."""


class MissingFileError(InputError, FileNotFoundError):
    """A file or folder that was named is not there."""


class SolverError(FlFairError, RuntimeError):
    """No solver's answer passed the checks, or the problem is too large to try.

    It is raised in place of a number that is not proven. The message says what was tried.

    Example:
        >>> import numpy as np
        >>> import fl_fair as ff
        >>> ff.bound(ff.Counts(np.ones((2, 2, 150, 150))), global_budget=0.1)  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        fl_fair.core.errors.SolverError: ...150 classes...
    """


class RunError(FlFairError, RuntimeError):
    """Work started and could not finish, as when too few clients answer or a write fails.

    Example:
        >>> import fl_fair as ff
        >>> scores, labels, groups = [0.2, 0.8] * 100, [0, 1] * 100, ["f", "f", "m", "m"] * 50
        >>> fair = ff.BudgetClassifier().fit(scores, labels, sensitive_features=groups)
        >>> fair.save("no-such-folder/rule.json")  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        fl_fair.core.errors.RunError: Cannot write no-such-folder...
    """


class FlFairWarning(UserWarning):
    """The work goes on, but its result should be read with this in mind.

    Example:
        To stop at any such doubt, turn the warning into an error.

        >>> import warnings
        >>> import fl_fair as ff
        >>> decisions = ["hired", "waiting"]
        >>> with warnings.catch_warnings():  # doctest: +ELLIPSIS
        ...     warnings.simplefilter("error", ff.FlFairWarning)
        ...     ff.Counts.from_predictions(None, decisions, sensitive_features=["f", "m"])
        Traceback (most recent call last):
        fl_fair.core.errors.FlFairWarning: 'waiting' is taken as the favourable class...
    """


def warn(message: str) -> None:
    """Give an `FlFairWarning`, at the line from which the user called the package."""
    frames = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    outermost = max(at for at, name in enumerate(modules, 1) if name.startswith("fl_fair."))
    warnings.warn(message, FlFairWarning, stacklevel=outermost + 1)


def without_warnings() -> AbstractContextManager[object]:
    """A block that gives no `FlFairWarning`, as for work that has given them once already."""
    return warnings.catch_warnings(action="ignore", category=FlFairWarning)
