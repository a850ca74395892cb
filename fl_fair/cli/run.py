"""`fl-fair run`: train a federation, or a sweep of them, and analyse every round."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fl_fair.core.errors import warn
from fl_fair.core.text import printable

if TYPE_CHECKING:
    from fl_fair.experiments.config import ConfigSource
    from fl_fair.experiments.sweeps import JobResult, Sweep


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)

    from fl_fair.experiments.config import ConfigSource, load_settings

    flags = ("config_path", "config_name", "config_dir")
    source = ConfigSource(**{flag: vars(options)[flag] for flag in flags if vars(options)[flag]})
    if options.multirun:
        return _sweep(options, source)
    settings = load_settings(options.overrides, source)
    if options.cfg:
        _print_configs([settings.config])
        return 0

    from fl_fair.experiments.run import run
    from fl_fair.report.terminal import RoundProgress, print_closing_summary

    with RoundProgress(settings.rounds) as progress:
        result = run(settings, on_round=progress.show)
    print_closing_summary(result)
    return 0


def _sweep(options: argparse.Namespace, source: "ConfigSource") -> int:
    from fl_fair.cli.compare import print_comparison
    from fl_fair.experiments.run import sigterm_interrupts
    from fl_fair.experiments.sweeps import Sweep, plan
    from fl_fair.runs.comparison import compare

    jobs = plan(options.overrides, source)
    if options.cfg:
        _print_configs([job.config for job in jobs])
        return 0
    with sigterm_interrupts():
        outcomes = run_with_progress(Sweep.of(jobs, source))
        if finished := [outcome.path for outcome in outcomes if outcome.error is None]:
            print_comparison(compare(finished))
    return closing_status(outcomes)


def _print_configs(configs: list[Mapping[str, Any]]) -> None:
    import yaml

    print(yaml.safe_dump_all(configs, sort_keys=False, allow_unicode=True), end="")


def run_with_progress(sweep: "Sweep") -> list["JobResult"]:
    """Run the sweep, with a line on standard error as each job ends, and each warning once."""
    total, left = len(sweep.jobs), len(sweep.pending())
    _say(f"Jobs: {total}, of which {total - left} finished before. Folder: {sweep.folder}")
    # A long folder name is cut, and may lose the very settings that tell the jobs apart.
    shared = set.intersection(*(set(job.overrides) for job in sweep.jobs))
    own = {job.name: [text for text in job.overrides if text not in shared] for job in sweep.jobs}
    outcomes = replace(sweep, on_job=partial(_show, own)).run()
    warned: dict[str, list[str]] = {}
    for outcome in outcomes:
        for message in outcome.warnings:
            warned.setdefault(message, []).append(outcome.path.name)
    for message, (first, *others) in warned.items():
        more = f" and {len(others)} more" if others else ""
        warn(f"{first}{more}: {message}")
    return outcomes


def closing_status(outcomes: Sequence["JobResult"]) -> int:
    """List the failed jobs, and return the exit status."""
    failed = [outcome for outcome in outcomes if outcome.error is not None]
    if failed:
        _say(f"fl-fair: error: {len(failed)} of {len(outcomes)} jobs failed:")
    for outcome in failed:
        _say(f"  {outcome.path.name}: {outcome.error}")
    return 1 if failed else 0


def _show(overrides: Mapping[str, Sequence[str]], outcome: "JobResult") -> None:
    name = outcome.path.name
    unnamed = [text for text in overrides[name] if text.lstrip("+") not in name.split(",")]
    status = "finished" if outcome.error is None else "FAILED"
    _say("  ".join([f"{status:<8}", *unnamed, name]))


def _say(line: str) -> None:
    # In a job's own process, a full log must not end the sweep.
    with suppress(OSError):
        # One write, so that the lines of parallel jobs stay whole.
        print(f"{printable(line)}\n", end="", file=sys.stderr, flush=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fl-fair run",
        description="Train a federation, and decompose and bound its disparity every round.",
        epilog="example: fl-fair run partition=segregated partition.alpha=0.9 rounds=5",
    )
    add = parser.add_argument
    add(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="Hydra overrides; --cfg job lists the keys",
    )
    add("-m", "--multirun", action="store_true", help="sweep over lists, as in seed=0,1,2")
    add("-c", "--cfg", choices=["job"], help="print the resolved config, and stop")
    add("--resolve", action="store_true", help=argparse.SUPPRESS)  # Hydra's; always on here
    add("-cd", "--config-dir", type=Path, metavar="DIR", help="a folder of your own config groups")
    add(
        "-cp",
        "--config-path",
        type=Path,
        metavar="DIR",
        help="the primary config's folder, such as a run directory",
    )
    add("-cn", "--config-name", metavar="NAME", help="the primary config (default: config)")
    return parser
