"""`fl-fair run`: train a federation, and analyse every round."""

import argparse
from pathlib import Path


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)

    from fl_fair.experiments.config import ConfigSource, load_settings

    flags = ("config_path", "config_name", "config_dir")
    source = ConfigSource(**{flag: vars(options)[flag] for flag in flags if vars(options)[flag]})
    settings = load_settings(options.overrides, source)
    if options.cfg:
        import yaml

        print(yaml.safe_dump(settings.config, sort_keys=False, allow_unicode=True), end="")
        return 0

    from fl_fair.experiments.run import run
    from fl_fair.report.progress import RoundProgress, print_closing_summary

    with RoundProgress(settings.rounds) as progress:
        result = run(settings, on_round=progress.show)
    print_closing_summary(result)
    return 0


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
