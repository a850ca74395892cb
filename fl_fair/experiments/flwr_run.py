"""The ServerApp as `flwr run` starts it: its run config becomes Hydra overrides."""

import re
import shlex
import sys
import uuid
import warnings
from collections.abc import Mapping
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fl_fair.core.errors import FlFairWarning, InputError
from fl_fair.core.text import printable
from fl_fair.experiments.config import load_settings
from fl_fair.experiments.overrides import quoted
from fl_fair.experiments.run import check_start, claimed, finished_run
from fl_fair.experiments.server_app import Assignment, serve
from fl_fair.federation.flower_internals import is_simulation
from fl_fair.report.terminal import RoundProgress, print_closing_summary
from fl_fair.runs.reading import read_run
from fl_fair.settings.run import Settings

# The run config's keys that are not a setting's own name. TOML cannot hold both `partition` and
# `partition.clients`.
_RENAMED = {"clients": "partition.clients", "nodes": "federation.nodes"}
_REST = "overrides"
# The backslashes of a Windows path: the two before a server's name, and one before any other name.
_SEPARATORS = re.compile(r"(?<!\\)(?:\\\\(?=[\w.?-]+\\\w)|\\(?=\w|\.))")

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    simulation = is_simulation(grid)
    settings = read_run_config(context.run_config, simulation=simulation)
    if settings.split.test_clients:
        raise InputError("split.test_clients needs `fl-fair run`, which holds all clients' rows.")
    if settings.federation.nodes is None and not simulation:
        raise InputError(
            "Set `nodes` in the run config to the number of sites, so that none is left out unseen."
        )
    with warnings.catch_warnings():
        warnings.simplefilter("always", FlFairWarning)
        warnings.filterwarnings("ignore", category=FutureWarning, module="ray")
        warnings.showwarning = lambda message, *origin, **more: _warn(str(message))
        result = finished_run(settings, report=True)
        if result is None:
            check_start(settings)
            with claimed(settings) as path:
                _serve(grid, settings, path.absolute())
            result = read_run(path.absolute())
    print_closing_summary(result)


def read_run_config(run_config: Mapping[str, object], *, simulation: bool) -> Settings:
    """A key that is "" is not set, so the defaults stay in conf/ alone."""
    overrides = [
        f"{_RENAMED.get(key, key)}={_spelled(key, value)}"
        for key, value in run_config.items()
        if key != _REST and value != ""
    ]
    try:
        overrides += _words(str(run_config.get(_REST, "")))
    except ValueError as error:
        raise InputError(f"Cannot split the run config's {_REST}: {error}.") from None
    if chosen := [entry for entry in overrides if entry.lstrip("+~").startswith("runtime")]:
        raise InputError(f"Under `flwr run`, the SuperLink is the runtime. Leave out {chosen[0]}.")
    # The stored config names the runtime in which `fl-fair run` would repeat the run.
    return load_settings([*overrides, f"runtime={'ray' if simulation else 'processes'}"])


def _words(line: str) -> list[str]:
    """Split as a shell does, except that a Windows path keeps its backslashes."""
    hidden = _SEPARATORS.sub(lambda found: "\0" * len(found[0]), line)
    return [word.replace("\0", "\\") for word in shlex.split(hidden)]


def _warn(message: str) -> None:
    print(f"fl-fair: warning: {printable(message)}", file=sys.stderr)


def _spelled(key: str, value: object) -> str:
    if not isinstance(value, str):
        return str(value).lower()
    # Unquoted, rounds="3" is still a number, and resume="true" a flag.
    bare = key != "output_dir" and value.isascii() and value.isalnum()
    return value if bare else quoted(value)


def _serve(grid: Grid, settings: Settings, path: Path) -> None:
    # A relative path starts from the SuperLink's folder, which need not be the user's.
    print(f"Writing to {path}")
    with RoundProgress(settings.rounds) as progress:
        assignment = Assignment(
            settings=settings,
            path=path,
            token=uuid.uuid4().hex,
            nodes=settings.federation.nodes,
            report=True,
            on_round=progress.show,
        )
        serve(grid, assignment)
