"""The entry point: picks the command, and turns errors into messages and exit statuses."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, TextIO

from fl_fair.core.errors import FlFairError, FlFairWarning, InputError
from fl_fair.core.installation import require_full
from fl_fair.core.text import printable
from fl_fair.core.version import __version__

# Each is a module of this package with `main(arguments: list[str]) -> int`, and is imported only
# when it is chosen. They are not argparse's subparsers, which refuse options between file names.
COMMANDS = {
    "run": "train a federation, and analyse every round",
    "audit": "audit files of predictions, or counts files",
    "count": "write one site's count table",
    "fix": "fit a rule that makes any model's decisions fair",
    "apply": "decide a file of scores by such a rule",
    "frontier": "write the accuracy that each pair of budgets allows",
    "report": "rebuild a run's HTML report",
    "compare": "compare the runs of a sweep",
    "predict": "apply a run's model and rule to new rows",
    "export": "write a run as ONNX, or a rule as SQL",
    "site": "join a federation, under the site's own policy",
    "coordinator": "run the SuperLink that sites connect to, and admit them",
    "reproduce": "repeat the paper's experiments",
}
_NOT_IN_SKINNY = ("run", "predict", "site", "coordinator", "reproduce")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, by default that of `sys.argv`, and return its exit status."""
    if argv is None:
        # Python would search torch's many objects for cycles while importing, and again at exit.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal keeps its own encoding, which may lack characters of a client's name.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    output, messages = _Stream(sys.stdout, "standard output"), _Stream(sys.stderr, "standard error")
    with redirect_stdout(output), redirect_stderr(messages):
        try:
            status = _main(*(sys.argv[1:] if argv is None else argv))
        except SystemExit as ending:  # as after a command's --help
            output.flush()
            if ending.code or not output.failed:
                raise
            return 1
        output.flush()
    return status or int(output.failed)


class _Stream:
    """A standard stream whose failure is reported once, and does not stop the work."""

    def __init__(self, stream: TextIO | None, name: str) -> None:
        # A closed descriptor would go to the next file that is opened. Its stand-in refuses writes.
        self._stream = stream or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w", encoding="utf-8")
        self._name = name
        self.failed = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError as error:
            self._give_up(error)
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        if self.failed:
            return
        self.failed = True
        # Python flushes once more as it exits, and would complain again.
        with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), self._stream.fileno())
        _say(
            "error",
            f"Cannot write to {self._name}: {error.strerror or error}. "
            "The rest of that output is dropped, and any other work goes on.",
        )


def _main(command: str = "--help", *arguments: str) -> int:
    if command in ("-h", "--help"):
        print(_usage())
        return 0
    if command == "--version":
        print(f"fl-fair {__version__}")
        return 0
    if command not in COMMANDS:
        _say("error", f"there is no command {command!r}.\n\n{_usage()}")
        return 2
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.simplefilter("always", FlFairWarning)
        warnings.showwarning = _show_warning
        # A command that trains shows its rounds instead.
        if command not in ("run", "site", "coordinator", "reproduce") and sys.stderr.isatty():
            from fl_fair.report.waiting import show_progress

            stack.enter_context(show_progress())
        return _dispatch(command, list(arguments))


def _dispatch(command: str, arguments: list[str]) -> int:
    try:
        if command in _NOT_IN_SKINNY:
            require_full(f"`fl-fair {command}`")
        return import_module(f"fl_fair.cli.{command}").main(arguments)
    except FlFairError as error:
        _say("error", str(error))
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        _say("error", "interrupted.")
        return 130
    except OSError as error:  # Even to look for a file fails in a folder that is closed to us.
        if error.filename is None:
            raise
        _say("error", f"Cannot use {error.filename}: {error.strerror}.")
        return 1


def _usage() -> str:
    commands = "\n".join(f"  {name:<11} {purpose}" for name, purpose in COMMANDS.items())
    return (
        "usage: fl-fair COMMAND [ARGUMENT ...]\n\n"
        "Global and local fairness in federated learning.\n\n"
        f"{commands}\n\n"
        "See `fl-fair COMMAND --help` for a command's arguments."
    )


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    _say("warning", str(message))


def _say(kind: str, message: str) -> None:
    lines = "\n".join(printable(line) for line in message.split("\n"))
    print(f"fl-fair: {kind}: {lines}", file=sys.stderr, flush=True)
