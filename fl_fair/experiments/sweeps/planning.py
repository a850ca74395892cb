"""Turns a sweep's overrides into its jobs, each with a checked config and a name."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from fl_fair.errors import InputError
from fl_fair.experiments.config import ConfigSource, explained_errors, key_of, plain
from fl_fair.settings.run import Settings

_MOST_JOBS = 100_000
_LONGEST_NAME = 160  # leaves room within a file system's 255 bytes for a draft's suffix


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str  # of its directory, within the sweep's folder
    overrides: tuple[str, ...]
    config: dict[str, Any]  # resolved; its output_dir is still the sweep's folder


def plan(overrides: Sequence[str], source: ConfigSource) -> list[Job]:
    """Every job of the sweep. Bad settings are refused here, before any job starts."""
    jobs: dict[str, Job] = {}
    clock = OmegaConf.create()  # so that ${now:...} is one time for the whole sweep
    for combination in _combinations(overrides, source):
        with explained_errors(combination, source):
            config = plain(source.compose(combination), cache=clock)
        Settings.from_config(config)
        name = job_name(text for text in combination if not _is_bookkeeping(text))
        jobs.setdefault(name, Job(name=name, overrides=tuple(combination), config=config))
    if not jobs:
        raise InputError("This sweep has no jobs: one of its ranges or patterns is empty.")
    return list(jobs.values())


def job_name(overrides: Iterable[str]) -> str:
    """A file name on any system. Where it cannot spell the overrides, a hash tells jobs apart."""
    text = ",".join(sorted(override.lstrip("+") for override in overrides)) or "default"
    text = re.sub(r"=(True|False)\b", lambda flag: flag[0].lower(), text)  # as it was typed
    safe = re.sub(r"[^A-Za-z0-9_.,=+-]+", "_", text).rstrip(".")[:_LONGEST_NAME]
    # Some file systems ignore case.
    if safe.lower() == text:
        return safe
    return f"{safe}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:10]}"


def is_hydra(override: str) -> bool:
    return key_of(override).startswith(("hydra.", "hydra/"))


def _is_bookkeeping(override: str) -> bool:
    return is_hydra(override) or key_of(override) in ("output_dir", "resume")


def _combinations(overrides: Sequence[str], source: ConfigSource) -> Iterator[list[str]]:
    """The command line's sweep, times the one in `hydra.sweeper.params`, which it overrides."""

    @cache
    def configured(*choices: str) -> list[str]:
        with explained_errors(choices, source):
            sweeper = source.compose(choices).hydra.sweeper
            if not sweeper._target_.endswith(".BasicSweeper"):
                raise InputError("Only Hydra's basic sweeper can be used: a run has no one score.")
            return [f"{key}={values}" for key, values in (sweeper.params or {}).items()]

    for given in _expand(overrides, source):
        # Other settings may belong to a choice that only the configured sweep makes.
        choices = [text for text in given if is_hydra(text) or source.choices([text])]
        yield from _expand([*configured(*choices), *given], source)


def _expand(overrides: Sequence[str], source: ConfigSource) -> list[list[str]]:
    with explained_errors(overrides, source):
        parsed = OverridesParser.create(source.loader).parse_overrides(list(overrides))
        size = 1
        for text, override in zip(overrides, parsed, strict=True):
            if override.is_sweep_override() and _is_bookkeeping(text):
                raise InputError(f"{key_of(text)} has one value for the whole sweep; got {text}.")
            if key_of(text).startswith(("hydra.sweep.", "hydra.run.", "hydra.job.chdir")):
                raise InputError(f"{key_of(text)} is not used. Name the folder with output_dir.")
            if override.is_discrete_sweep():
                values = zip(range(_MOST_JOBS + 1), override.sweep_iterator(), strict=False)
                size *= len(list(values))
        if size > _MOST_JOBS:
            raise InputError(f"This sweep has more than {_MOST_JOBS:,} jobs. Split it up.")
        return BasicSweeper.split_arguments(parsed, None)[0]
