"""Finds the finished runs under some folders, and groups those that differ only in their seed."""

import json
import math
import os
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl_fair.analysis import information
from fl_fair.analysis.decomposition import PARTS, TOTALS
from fl_fair.core.defaults import with_defaults
from fl_fair.core.errors import InputError, MissingFileError
from fl_fair.core.notions import NOTIONS
from fl_fair.runs import layout
from fl_fair.runs.claiming import flatten
from fl_fair.runs.reading import Run, load_run

_SIGNS_OF_A_RUN = {layout.SUMMARY, layout.COUNTS, layout.ROUNDS, layout.CHECKPOINT}


@dataclass(frozen=True)
class LeftOut:
    path: Path
    reason: str


def collect_runs(paths: Iterable[Path]) -> tuple[list[Run], list[LeftOut]]:
    runs, left_out, seen = [], [], set()
    for path in paths:
        if not path.is_dir():
            raise MissingFileError(f"There is no folder {path}. Name a sweep's folder, or runs.")
        for found in _search(path, frozenset()):
            if isinstance(found, LeftOut):
                left_out.append(found)
            elif found.resolve() not in seen:
                seen.add(found.resolve())
                try:
                    runs.append(_checked(load_run(found)))
                except InputError as error:
                    reason = str(error).replace(f"{found}{os.sep}", "").replace(f"{found} ", "It ")
                    left_out.append(LeftOut(found, reason.split("\n")[0]))
    return runs, left_out


def delivered(run: Run) -> Mapping[str, Any]:
    """The figures of the model that the run delivers: after post-processing, if it has any."""
    return run.summary.get("postprocessed", run.summary)


def _search(folder: Path, above: frozenset[Path]) -> Iterator[Path | LeftOut]:
    """The folders that look like runs, and the largest ones that hold none."""
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        yield LeftOut(folder, f"It cannot be read: {error.strerror}.")
        return
    above |= {folder.resolve()}
    inner = [entry for entry in entries if entry.is_dir() and entry.resolve() not in above]
    found = [each for entry in inner for each in _search(entry, above)]
    has_runs = any(isinstance(each, Path) for each in found)
    if _SIGNS_OF_A_RUN & {entry.name for entry in entries}:
        yield folder
    elif not has_runs:
        yield LeftOut(folder, "It holds no run.")
    if has_runs:
        yield from found


def _checked(run: Run) -> Run:
    if run.status != "completed":
        cause = f" {run.summary['error']}" if "error" in run.summary else ""
        raise InputError(f"Its status is {run.status}, after {len(run.counts)} rounds.{cause}")
    postprocess = run.config.get("postprocess")
    if not isinstance(run.config.get("seed"), int) or not isinstance(postprocess, Mapping):
        raise InputError("Its config is not from `fl-fair run`, so its settings are unknown.")
    if not run.counts or run.config.get("rounds") != len(run.counts):
        raise InputError(f"It has {len(run.counts)} rounds, which its config does not ask for.")
    if postprocess.get("name") != "none" and "postprocessed" not in run.summary:
        raise InputError("It asks for post-processing, and has no figures from it.")
    for figures in (run.summary, delivered(run)):
        if not isinstance(figures, Mapping) or not all(
            is_number(figures.get(key)) for key in ("accuracy", *TOTALS, *PARTS)
        ):
            raise InputError(f"{layout.SUMMARY} is damaged: it lacks some of its figures.")
    if not _matches_counts(run):
        raise InputError(f"{layout.SUMMARY} does not agree with {layout.COUNTS}.")
    return run


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _matches_counts(run: Run) -> bool:
    summary, counts = run.summary, run.counts[-1]
    if str(summary.get("notion")) not in NOTIONS or counts.accuracy is None:
        return False
    table = (counts.array, summary["notion"], counts.positive)
    pairs = (
        (summary["accuracy"], counts.accuracy),
        (summary["global_disparity"], information.global_disparity(*table)),
        (summary["local_disparity"], information.local_disparity(*table)),
        (summary["global_disparity"], summary["unique"] + summary["redundant"]),
        (summary["local_disparity"], summary["unique"] + summary["masked"]),
    )
    return all(abs(stored - expected) < 1e-6 for stored, expected in pairs)


_NOT_SETTINGS = ("seed", "output_dir", "resume")
# What a run turned out to be. These set rows apart and are shown, as settings are.
FIGURES_OF = "figures_of"
LAST_ROUND = "last_round"


@dataclass(frozen=True)
class Spread:
    """A figure over seeds."""

    mean: float
    deviation: float | None  # the sample standard deviation; None for one seed

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


@dataclass(frozen=True)
class SeedGroup:
    """Runs with the same settings and different seeds."""

    settings: Mapping[str, Any]
    runs: Sequence[Run]

    def figure(self, key: str) -> Spread | None:
        """None unless every seed has the figure, since a mean of the rest would be biased."""
        values: list[Any] = [delivered(run).get(key) for run in self.runs]
        return Spread.of(values) if all(map(is_number, values)) else None

    def shown(self, key: str) -> str:
        """A setting's value, as one would write it in an override."""
        if key not in self.settings:
            return ""
        value = self.settings[key]
        return (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        )


@dataclass(frozen=True)
class Comparison:
    varying: Sequence[str]  # the settings that tell the rows apart
    rows: Sequence[SeedGroup]
    left_out: Sequence[LeftOut]
    notes: Sequence[str]


def compare(paths: Iterable[Path]) -> Comparison:
    runs, left_out = collect_runs(paths)
    groups: dict[str, dict[int, Run]] = {}
    for run in runs:
        seed = run.config["seed"]
        first = groups.setdefault(_identity(_settings(run)), {}).setdefault(seed, run)
        if first is not run:
            left_out.append(LeftOut(run.path, f"It repeats {first.path}, with the same seed."))
    if not groups:
        reasons = "".join(f"\n  {each.path}: {each.reason}" for each in left_out)
        raise InputError(f"There is no finished run to compare.{reasons}")
    by_seed = ([group[seed] for seed in sorted(group)] for group in groups.values())
    rows = [SeedGroup(_settings(each[0]), each) for each in by_seed]
    varying = _varying(rows)
    rows.sort(key=lambda row: [_order(row, key) for key in varying])
    return Comparison(varying, rows, left_out, _notes(rows))


def _settings(run: Run) -> dict[str, Any]:
    settings = {
        key.removesuffix(".name") if key.count(".") == 1 else key: value
        for key, value in flatten(with_defaults(run.config, to_compare=True))
        if key not in _NOT_SETTINGS
    }
    versions = run.summary.get("versions")
    partial = run.summary.get("partial") or delivered(run).get("partial")
    return settings | {
        # A data file can change under the same name.
        "groups": list(run.counts[-1].groups),
        "classes": list(run.counts[-1].classes),
        "version": versions.get("fl-fair") if isinstance(versions, Mapping) else None,
        FIGURES_OF: "post-processed model" if "postprocessed" in run.summary else "trained model",
        LAST_ROUND: "partial" if partial else "whole",
    }


def _identity(value: Any) -> str:
    """The same for equal values, such as 1 and 1.0."""
    if isinstance(value, Mapping):
        return repr(sorted((str(key), _identity(inner)) for key, inner in value.items()))
    if isinstance(value, list):
        return repr([_identity(inner) for inner in value])
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _varying(rows: Sequence[SeedGroup]) -> list[str]:
    keys = list(dict.fromkeys(key for row in rows for key in row.settings))
    sections = [key.split(".")[0] for key in keys]
    keys.sort(key=lambda key: sections.index(key.split(".")[0]))

    def distinct(among: Iterable[SeedGroup], *chosen: str) -> int:
        parts = ({key: row.settings[key] for key in chosen if key in row.settings} for row in among)
        return len(set(map(_identity, parts)))

    # These usually follow from another setting, and are then not worth a column.
    followers = ("._target_", "_notion", "groups", "classes")
    shown = [
        key
        for key in keys
        if not key.endswith(followers)
        and distinct((row for row in rows if key in row.settings), key) > 1
    ]
    for key in keys:
        if distinct(rows, *shown, key) > distinct(rows, *shown):
            shown.append(key)
    if any(row.settings[FIGURES_OF] != "trained model" for row in rows):
        shown.append(FIGURES_OF)
    if any(row.settings[LAST_ROUND] != "whole" for row in rows):
        shown.append(LAST_ROUND)
    # Choices come before the options of any of them.
    last = (FIGURES_OF, LAST_ROUND)
    return sorted(set(shown), key=lambda key: (key in last, "." in key, keys.index(key)))


def _order(row: SeedGroup, key: str) -> tuple[int, float, str]:
    """Baselines first, then numbers by size, then the rest by name."""
    value = row.settings.get(key, "none")
    if is_number(value):
        return (1, value, "")
    return (0 if value in ("none", "fedavg", "whole") else 2, 0, row.shown(key))


def _notes(rows: Sequence[SeedGroup]) -> list[str]:
    runs = [run for row in rows for run in row.runs]
    notes = []
    if any(row.settings[LAST_ROUND] == "partial" for row in rows):
        notes.append("A partial last round lacks some clients. Such runs have rows of their own.")
    for run in runs:
        if run.summary.get("partial_rounds") and not run.summary.get("partial"):
            notes.append(f"{run.path} lacked some clients in earlier rounds.")
    if len({tuple(run.config["seed"] for run in row.runs) for row in rows}) > 1:
        notes.append("The rows do not all have the same seeds.")
    if len({_identity(run.summary.get("versions")) for run in runs}) > 1:
        notes.append("The runs used different library versions; each summary.json lists its own.")
    return notes
