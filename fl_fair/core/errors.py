"""The exceptions. The command line exits with 2 for an `InputError`, and with 1 for the others."""


class FlFairError(Exception):
    """The base of every error that fl-fair raises on purpose."""


class InputError(FlFairError, ValueError):
    """An argument, a setting or a file cannot be used as given."""


class InputTypeError(InputError, TypeError):
    """An argument is of the wrong kind."""


class MissingFileError(InputError, FileNotFoundError):
    """A file or folder that was named is not there."""


class SolverError(FlFairError, RuntimeError):
    """No solver gave an answer that passed the checks."""


class RunError(FlFairError, RuntimeError):
    """A run started and could not finish."""


class FlFairWarning(UserWarning):
    """The work goes on, but its result should be read with this in mind."""
