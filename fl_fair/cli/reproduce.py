"""`fl-fair reproduce`: repeat the paper's experiments, and compare with what it reports."""

import argparse
import sys
from pathlib import Path

from fl_fair.cli.arguments import new_parser
from fl_fair.cli.run import closing_status, run_with_progress
from fl_fair.core.errors import InputError
from fl_fair.core.names import suggest
from fl_fair.core.storage import make_folder
from fl_fair.core.text import printable
from fl_fair.paper import EXPERIMENTS, QUICK


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)

    from fl_fair.experiments.run import sigterm_interrupts

    with sigterm_interrupts():
        return _reproduce(options)


def _reproduce(options: argparse.Namespace) -> int:
    from fl_fair.experiments.config import ConfigSource
    from fl_fair.experiments.overrides import is_hydra, key_of
    from fl_fair.experiments.sweeps import Sweep
    from fl_fair.paper.experiments import plan_experiments

    overrides = [word for word in options.words if "=" in word]
    names = _experiments([word for word in options.words if "=" not in word])
    if any(key_of(text) in ("output_dir", "resume") for text in overrides):
        raise InputError("Name the folder with --output-dir. Its runs are always continued.")
    folder = options.output_dir or Path("outputs", "paper-quick" if options.quick else "paper")
    parallel = ["hydra/launcher=joblib", f"hydra.launcher.n_jobs={options.jobs}"]
    source = ConfigSource(config_dir=options.config_dir)
    given = [*QUICK * options.quick, *parallel * (options.jobs != 1), *overrides]
    planned = plan_experiments(names, given, source)
    jobs = list({job.name: job for each in planned.values() for job in each}.values())
    sweep = Sweep(jobs=jobs, folder=folder / "runs", source=source, resume=True, report=False)
    make_folder(folder)
    outcomes = run_with_progress(sweep) if jobs else []

    from fl_fair.paper.page import Reproduction
    from fl_fair.paper.sections import section

    runs = {config: [sweep.folder / job.name for job in each] for config, each in planned.items()}
    changes = [text for text in overrides if not is_hydra(text)]
    changes += [f"--config-dir {options.config_dir}"] if options.config_dir else []
    reproduction = Reproduction(
        sections=[section(name, runs, quick=options.quick) for name in names],
        quick=options.quick,
        changes=changes,
    )
    print(reproduction.text(options.format), end="", flush=True)
    print(f"Wrote {printable(str(reproduction.write(folder)))}", file=sys.stderr)
    return closing_status(outcomes) or int(any(each.problems for each in reproduction.sections))


def _experiments(names: list[str]) -> list[str]:
    for name in names:
        if name not in EXPERIMENTS:
            raise InputError(
                f"There is no experiment {name!r}.{suggest(name, list(EXPERIMENTS))} "
                f"Choose from: {', '.join(EXPERIMENTS)}."
            )
    return [name for name in EXPERIMENTS if name in names or not names]


def _parser() -> argparse.ArgumentParser:
    parser = new_parser(
        "reproduce",
        "Repeat the experiments of Hamman and Dutta (2024). After an interruption, "
        "the same command continues.",
        example="table2 figure4 --jobs 4",
    )
    add = parser.add_argument
    add(
        "words",
        nargs="*",
        metavar="EXPERIMENT",
        help=f"{', '.join(EXPERIMENTS)} (default: all); a KEY=VALUE changes every run",
    )
    add("--quick", action="store_true", help="one round and one seed: a trial, not a result")
    add("-j", "--jobs", type=int, default=1, metavar="N", help="runs at once; -1 for every core")
    add(
        "-o",
        "--output-dir",
        type=Path,
        metavar="DIR",
        help="for the page, figures and runs (default: outputs/paper, or outputs/paper-quick)",
    )
    add("--format", choices=["text", "markdown", "latex"], default="text", help="of the tables")
    add(
        "-cd", "--config-dir", type=Path, metavar="DIR", help="a folder with your experiment/ files"
    )
    return parser
