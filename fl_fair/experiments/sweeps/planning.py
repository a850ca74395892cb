"""Turns a sweep's overrides into its jobs, each with a checked config and a name."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, RangeSweep
from omegaconf import OmegaConf

from fl_fair.errors import InputError
from fl_fair.experiments.config import ConfigSource, explained_errors, plain
from fl_fair.experiments.overrides import as_typed, is_hydra, key_of, refuse_unused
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
        named = set(map(key_of, given))
        others = [text for text in configured(*choices) if key_of(text) not in named]
        yield from _expand([*others, *given], source)


def _expand(overrides: Sequence[str], source: ConfigSource) -> list[list[str]]:
    refuse_unused(overrides, sweep=True)
    with explained_errors(overrides, source):
        typed = as_typed(overrides, sweep=True)
        parsed = OverridesParser.create(source.loader).parse_overrides(typed)
        _refuse_repeated_mappings(parsed)
        size = 1
        for text, override in zip(overrides, parsed, strict=True):
            if override.is_sweep_override() and _is_bookkeeping(text):
                raise InputError(f"{key_of(text)} has one value for the whole sweep; got {text}.")
            if isinstance(steps := override.value(), RangeSweep):
                _count_in_decimals(steps)
            if override.is_discrete_sweep():
                values = zip(range(_MOST_JOBS + 1), override.sweep_iterator(), strict=False)
                size *= len(list(values))
        if size > _MOST_JOBS:
            raise InputError(f"This sweep has more than {_MOST_JOBS:,} jobs. Split it up.")
        return BasicSweeper.split_arguments(parsed, None)[0]


def _refuse_repeated_mappings(overrides: Sequence[Override]) -> None:
    """A single run merges them, but Hydra's sweeper keeps only the last."""
    keys = [each.get_key_element() for each in overrides if isinstance(each.value(), dict)]
    for key in keys:
        if keys.count(key) > 1:
            raise InputError(f"{key} is given twice. In a sweep, put all its entries in one.")


def _count_in_decimals(steps: RangeSweep) -> None:
    """In binary fractions, range(0.1,0.4,0.1) holds 0.30000000000000004, and 0.4 too."""
    limits = {name: getattr(steps, name) for name in ("start", "stop", "step")}
    if any(isinstance(value, float) for value in limits.values()):
        vars(steps).update({name: Decimal(str(value)) for name, value in limits.items()})
