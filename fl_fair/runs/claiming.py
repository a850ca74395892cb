"""Decides whether a run may write to a directory."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fl_fair.core import migrations
from fl_fair.core.errors import InputError
from fl_fair.runs import layout
from fl_fair.runs.reading import read_config, read_summary

# These say where and how patiently a run works, and cannot change a finished round's numbers.
_FREE_ON_RESUME = {
    "output_dir",
    "resume",
    "rounds",
    "data.as_group",  # It only answers a question before the first round.
    "data.date_order",  # Each client's digest shows whether it reads its dates as before.
    "data.encoding",  # Likewise for its text.
    "federation.min_clients",
    "federation.nodes",
    "federation.node_timeout",
    "federation.round_timeout",
    "runtime.address",
    "runtime.folder",
    "runtime.port",
    "runtime.tls",
}


def has_begun(path: Path) -> bool:
    """Whether the directory holds a run with a complete round."""
    return (path / layout.SUMMARY).exists() and bool(read_summary(path)["rounds"])


def as_begun(path: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    """The config to resume with. A run goes on under the defaults with which it began."""
    if not has_begun(path):
        return dict(config)
    return migrations.resumed_config(config, read_config(path))


def check_claim(path: Path, config: Mapping[str, Any], *, resume: bool) -> dict[str, Any] | None:
    """Refuse a directory that the run must not touch. Return the summary of a run to continue."""
    if not path.exists():
        return None
    if not path.is_dir():
        raise InputError(f"output_dir {path} is a file. Choose another output_dir.")
    if not (path / layout.SUMMARY).exists():
        if any(not _is_ours(entry) for entry in path.iterdir()):
            raise InputError(f"{path} already holds other files. Choose a new or empty output_dir.")
        return None
    if not resume:
        raise InputError(
            f"{path} already holds a run, which is never overwritten. "
            "Choose another output_dir, or add resume=true to continue it with the same settings."
        )
    summary = read_summary(path)
    if summary["rounds"]:
        _check_same_run(path, as_begun(path, config), summary["rounds"])
    return summary


def _is_ours(entry: Path) -> bool:
    return entry.name == layout.LOCK or (entry.name.startswith(".") and entry.suffix == ".part")


def _check_same_run(path: Path, config: Mapping[str, Any], done: int) -> None:
    before, now = dict(flatten(read_config(path))), dict(flatten(config))
    changes = [
        f"{key} was {before.get(key)!r} and is now {now.get(key)!r}"
        for key in sorted({*before, *now} - _FREE_ON_RESUME)
        if before.get(key) != now.get(key) and not key.startswith("tracker.")
    ]
    if now.get("training.schedule") == "cosine" and before["rounds"] != now["rounds"]:
        changes.append(f"rounds was {before['rounds']}, which the cosine schedule depends on")
    if now.get("privacy.name") == "dp" and before["rounds"] != now["rounds"]:
        changes.append(f"rounds was {before['rounds']}, among which the privacy budget is divided")
    if config["rounds"] != "auto" and config["rounds"] < done:
        changes.append(f"rounds is {config['rounds']}, and {done} are already done")
    if changes:
        raise InputError(
            f"Cannot resume {path} with a changed config: {'; '.join(changes)}. "
            "Repeat the first run's settings, or choose another output_dir."
        )


def flatten(config: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting under its dotted key."""
    for key, value in config.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
