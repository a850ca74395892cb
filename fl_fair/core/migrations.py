"""Brings what an earlier release stored to today's form, so that no other code knows the old ones.

Each function takes a file's plain content as it was read, and returns it in the newest format,
which is the only one that is written. A file from a later release is refused.
"""

from pathlib import Path
from typing import Any

from fl_fair.core.checks import check_format
from fl_fair.core.errors import InputError

# Releases that know only run format 1 would take noisy counts for exact ones, and refuse this.
RUN_FORMAT = 3


def run_file(path: Path, stored: Any) -> dict[str, Any]:
    """A run's summary, its rule's counts, or the notes of a file of weights."""
    check_format(path, stored, newest=RUN_FORMAT)
    return stored | {"format_version": RUN_FORMAT}


def checkpoint(path: Path, notes: Any) -> dict[str, Any]:
    """The notes of a checkpoint, with the state of the server."""
    newest = run_file(path, notes)
    if notes["format_version"] == RUN_FORMAT:
        return newest
    state = dict(notes["state"])
    if state["clients"].get("encoding_format", 1) == 1:
        raise InputError(
            f"Cannot resume {path.parent}: the release that began it described the clients' data "
            "in another way, so this one cannot tell whether they have changed. The run still "
            f"opens, predicts and reports. To train it anew, run `fl-fair run --config-path "
            f"{path.parent}` with another output_dir."
        )
    # Format 1 froze these parts as one dict, which is a list of pairs of frozen values.
    parts = {key: value for (_, key), value in state.pop("more")[1]}
    state["frozen"] = parts.pop("frozen")[1]
    state["method_clients"] = parts.pop("clients")
    state["delivery"] = ["dict", [[["value", key], value] for key, value in parts.items()]]
    state["summary"] = run_file(path, state["summary"])
    return newest | {"state": state}
