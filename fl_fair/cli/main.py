"""The entry point: picks the command, and turns errors into messages and exit statuses."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import TextIO

from fl_fair import __version__
from fl_fair.errors import FlFairError, FlFairWarning, InputError
from fl_fair.settings.text import printable

# Each is a module of this package with `main(arguments: list[str]) -> int`.
COMMANDS = {
    "run": "train a federation, and analyse every round",
    "audit": "audit files of predictions, or counts files",
    "count": "write one site's count table",
    "frontier": "write the accuracy that each pair of budgets allows",
    "report": "rebuild a run's HTML report",
    "compare": "compare the runs of a sweep",
    "predict": "apply a run's model and rule to new rows",
    "reproduce": "repeat the paper's experiments",
}


def main(argv: Sequence[str] | None = None) -> int:
    command, *arguments = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help"):
        print(_usage())
        return 0
    if command == "--version":
        print(f"fl-fair {__version__}")
        return 0
    if command not in COMMANDS:
        _say("error", f"there is no command {command!r}.\n\n{_usage()}")
        return 2
    if argv is None:
        _collect_less()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A client's name may hold characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("always", FlFairWarning)
        warnings.showwarning = _show_warning
        return _dispatch(command, arguments)


def _collect_less() -> None:
    """Python would search torch's many objects for cycles while importing, and again at exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _dispatch(command: str, arguments: list[str]) -> int:
    try:
        return import_module(f"fl_fair.cli.{command}").main(arguments)
    except FlFairError as error:
        _say("error", str(error))
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        _say("error", "interrupted.")
        return 130
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _usage() -> str:
    commands = "\n".join(f"  {name:<10} {purpose}" for name, purpose in COMMANDS.items())
    return (
        "usage: fl-fair COMMAND [ARGUMENT ...]\n\n"
        "Global and local fairness in federated learning.\n\n"
        f"{commands}\n\n"
        "See `fl-fair COMMAND --help` for a command's arguments."
    )


def _show_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: TextIO | None = None,
    line: str | None = None,
) -> None:
    _say("warning", str(message))


def _say(kind: str, message: str) -> None:
    lines = "\n".join(printable(line) for line in message.split("\n"))
    print(f"fl-fair: {kind}: {lines}", file=sys.stderr)
