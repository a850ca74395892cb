"""A sweep on standard error: a line a job, and the failures at the end."""

import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from fl_fair.core.errors import FlFairWarning
from fl_fair.core.text import printable
from fl_fair.experiments.sweeps import JobResult, Sweep


def run_with_progress(sweep: Sweep) -> list[JobResult]:
    total, left = len(sweep.jobs), len(sweep.pending())
    _say(f"Jobs: {total}, of which {total - left} finished before. Folder: {sweep.folder}")
    outcomes = replace(sweep, on_job=_show).run()
    warned: dict[str, list[str]] = {}
    for outcome in outcomes:
        for message in outcome.warnings:
            warned.setdefault(message, []).append(outcome.path.name)
    for message, (first, *others) in warned.items():
        more = f" and {len(others)} more" if others else ""
        warnings.warn(f"{first}{more}: {message}", FlFairWarning, 2)
    return outcomes


def closing_status(outcomes: Sequence[JobResult]) -> int:
    """List the failed jobs, and return the exit status."""
    failed = [outcome for outcome in outcomes if outcome.error is not None]
    if failed:
        _say(f"fl-fair: error: {len(failed)} of {len(outcomes)} jobs failed:")
    for outcome in failed:
        _say(f"  {outcome.path.name}: {outcome.error}")
    return 1 if failed else 0


def _show(outcome: JobResult) -> None:
    _say(f"{'finished' if outcome.error is None else 'FAILED':<8}  {outcome.path.name}")


def _say(line: str) -> None:
    # In a job's own process, a full log must not end the sweep.
    with suppress(OSError):
        # One write, so that the lines of parallel jobs stay whole.
        print(f"{printable(line)}\n", end="", file=sys.stderr, flush=True)
