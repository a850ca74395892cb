"""Finds the sound, finished runs under some folders, and says why any other is left out."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl_fair.analysis import information
from fl_fair.analysis.decomposition import PARTS, TOTALS
from fl_fair.errors import InputError, MissingFileError
from fl_fair.runs import layout
from fl_fair.runs.reading import Run, load_run
from fl_fair.settings.budget import NOTIONS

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
    if summary.get("notion") not in NOTIONS or counts.accuracy is None:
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
