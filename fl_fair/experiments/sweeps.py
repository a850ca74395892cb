"""Hydra's multirun: a plan of jobs, checked whole, and then handed to a launcher."""

import hashlib
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, RangeSweep
from hydra.core.plugins import Plugins
from hydra.core.utils import env_override
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from fl_fair.core import migrations
from fl_fair.core.errors import FlFairError, FlFairWarning, InputError, RunError
from fl_fair.core.names import suggest
from fl_fair.core.storage import fresh_path, make_folder
from fl_fair.data import questions
from fl_fair.experiments.config import ConfigSource, explained_errors, plain, settings_of
from fl_fair.experiments.overrides import as_typed, is_hydra, key_of, quoted, refuse_unused
from fl_fair.experiments.run import run
from fl_fair.experiments.trackers import build_tracker
from fl_fair.runs import layout
from fl_fair.runs.claiming import check_claim
from fl_fair.runs.directory import mark_interrupted
from fl_fair.runs.reading import is_finished
from fl_fair.settings.run import Settings

_MOST_JOBS = 100_000
_LONGEST_NAME = 160  # leaves room within a file system's 255 bytes for a draft's suffix


@dataclass(frozen=True, kw_only=True)
class SweepJob:
    """One run of a sweep, as planned."""

    name: str  # of its directory, within the sweep's folder
    overrides: tuple[str, ...]
    config: dict[str, Any]  # resolved; its output_dir is still the sweep's folder


def plan(overrides: Sequence[str], source: ConfigSource) -> list[SweepJob]:
    """Every job of the sweep. Bad settings are refused here, before any job starts."""
    jobs: dict[str, SweepJob] = {}
    clock = OmegaConf.create()  # so that ${now:...} is one time for the whole sweep
    for combination in _combinations(overrides, source):
        with explained_errors(combination, source):
            config = plain(source.compose(combination), cache=clock)
        build_tracker(Settings.from_config(config).tracker)
        name = job_name(text for text in combination if not _is_bookkeeping(text))
        jobs.setdefault(name, SweepJob(name=name, overrides=tuple(combination), config=config))
    if not jobs:
        raise InputError("This sweep has no jobs: one of its ranges or patterns is empty.")
    return list(jobs.values())


def job_name(overrides: Iterable[str]) -> str:
    """A folder's name, valid on any system. If it cannot spell the overrides, it has a hash."""
    text = ",".join(sorted(map(_as_named, overrides))) or "default"
    safe = re.sub(r"[^A-Za-z0-9_.,=+-]+", "_", text).rstrip(".")[:_LONGEST_NAME]
    # Some file systems ignore case.
    if safe.lower() == text:
        return safe
    return f"{safe}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:10]}"


def _as_named(override: str) -> str:
    return re.sub(r"=(True|False)\b", lambda flag: flag[0].lower(), override.lstrip("+"))


def _is_bookkeeping(override: str) -> bool:
    return is_hydra(override) or key_of(override) in ("output_dir", "resume")


def _combinations(overrides: Sequence[str], source: ConfigSource) -> Iterator[list[str]]:
    """The command line's sweep, times the one in `hydra.sweeper.params`, which it overrides.

    An override such as `fairfed:strategy.beta=0.1,1` is only for the jobs that have that choice.
    """

    @cache
    def configured(*choices: str) -> list[str]:
        with explained_errors(choices, source):
            sweeper = source.compose(choices).hydra.sweeper
            if not sweeper._target_.endswith(".BasicSweeper"):
                raise InputError("Only Hydra's basic sweeper can be used: a run has no one score.")
            return [f"{key}={values}" for key, values in (sweeper.params or {}).items()]

    general, scoped = _by_scope(overrides)
    met: set[str] = set()
    for given in _expand(general, source):
        # Other settings may belong to a choice that only the configured sweep makes.
        choices = [text for text in given if is_hydra(text) or source.choices([text])]
        named = set(map(key_of, given))
        others, stored = _by_scope(configured(*choices))
        others = [text for text in others if key_of(text) not in named]
        stored = [(scope, text) for scope, text in stored if key_of(text) not in named]
        for job in _expand([*others, *given], source):
            met |= (values := {text.partition("=")[2] for text in job})
            own = {key_of(text): text for scope, text in (*stored, *scoped) if scope in values}
            shared = [text for text in job if key_of(text) not in own]
            yield from _expand([*shared, *own.values()], source) if own else [job]
    if unmet := [scope for scope, _ in scoped if scope not in met]:
        raise InputError(
            f"No job of this sweep has the choice {unmet[0]}, so the overrides for it would do "
            f"nothing.{suggest(unmet[0], met)} List it too, as in strategy=fedavg,{unmet[0]}."
        )


def _by_scope(overrides: Sequence[str]) -> tuple[list[str], list[tuple[str, str]]]:
    """The overrides for all jobs, and the others, each with the choice that it is for."""
    matches = [(text, re.fullmatch(r"([\w.-]+):([+~]*[\w./]+=.*)", text)) for text in overrides]
    general = [text for text, match in matches if not match]
    return general, [(match[1], match[2]) for _, match in matches if match]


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


@dataclass(frozen=True, kw_only=True)
class JobResult:
    """How a job ended. `error` is `None` if it succeeded."""

    path: Path
    error: str | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Task:
    """Hydra's task function. It returns a failure instead of raising it, so the others go on."""

    folder: Path
    names: tuple[str, ...]  # by Hydra's job number
    resume: bool
    report: bool
    on_job: Callable[[JobResult], None]

    def __call__(self, config: DictConfig) -> JobResult:
        path = self.folder / self.names[HydraConfig.get().job.num]
        cause = None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", FlFairWarning)
            try:
                own = plain(config) | {"output_dir": str(path), "resume": self.resume}
                # The sweep has checked the directory, and a cluster may start a job again.
                run(replace(settings_of(own), resume=True), report=self.report)
            except (Exception, SystemExit) as error:  # A user's plug-in can raise anything.
                if isinstance(error, SystemExit) and "SUBMITIT_EXECUTOR" in os.environ:
                    raise  # how submitit ends a job that it has put back in the queue
                cause = str(error) if isinstance(error, FlFairError) else repr(error)
        messages = tuple(dict.fromkeys(str(warning.message) for warning in caught))
        outcome = JobResult(path=path, error=cause, warnings=messages)
        self.on_job(outcome)
        return outcome


# A job writes its own directory, and Hydra nothing.
_NO_FILES = (
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
    "hydra.output_subdir=null",
    "hydra.job.chdir=false",
    "hydra.sweep.subdir=.",
)
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_KILLED = "Its process died. It may have run out of memory."


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """Runs planned jobs with Hydra's launcher, each in a directory of its own within `folder`."""

    jobs: Sequence[SweepJob]
    folder: Path
    source: ConfigSource
    resume: bool
    report: bool = True  # whether each job writes its HTML report
    # Called as each job ends, in the job's process.
    on_job: Callable[[JobResult], None] = lambda outcome: None

    @classmethod
    def of(cls, jobs: Sequence[SweepJob], source: ConfigSource) -> "Sweep":
        """A sweep in the folder that the jobs' `output_dir` names, or else in a new one."""
        folder = jobs[0].config["output_dir"]
        if any(job.config["output_dir"] != folder for job in jobs):
            raise InputError(
                "output_dir is the sweep's folder, so it must be the same for all jobs."
            )
        path = fresh_path(Path("outputs")) if folder is None else Path(str(folder)).expanduser()
        names = migrations.job_folders([job.name for job in jobs], path)
        return cls(
            jobs=[replace(job, name=name) for job, name in zip(jobs, names, strict=True)],
            folder=path,
            source=source,
            resume=jobs[0].config["resume"],
        )

    def pending(self) -> list[SweepJob]:
        """The jobs that have not finished. Refuses a folder that the sweep must not write to."""
        if (self.folder / layout.SUMMARY).exists():
            raise InputError(f"{self.folder} holds a single run. Choose another output_dir.")
        return [job for job in self.jobs if not self._has_finished(job)]

    def run(self) -> list[JobResult]:
        """Run the jobs that have not finished, and return a result for every job, in order."""
        ended = {outcome.path: outcome for outcome in self.run_jobs(self.pending())}
        paths = [self.folder / job.name for job in self.jobs]
        return [ended.get(path, JobResult(path=path)) for path in paths]

    def _has_finished(self, job: SweepJob) -> bool:
        path = self.folder / job.name
        found = check_claim(path, job.config, resume=self.resume) or {}
        if not found.get("rounds"):  # Ask once for the sweep, and not in every job.
            questions.check_config(Settings.from_config(job.config))
        trained = is_finished(found, job.config["rounds"])
        return trained and (not self.report or (path / layout.REPORT).exists())

    def run_jobs(self, jobs: list[SweepJob]) -> Iterator[JobResult]:
        """Run these jobs. If the process of one dies, the others are started again."""
        if not jobs:
            return
        try:
            yield from self._launch(jobs)
        except BrokenExecutor:
            if len(jobs) == 1:
                self.on_job(outcome := JobResult(path=self.folder / jobs[0].name, error=_KILLED))
                yield outcome
                return
            # One dead process takes joblib's whole pool with it. Halving finds the job to blame.
            again = replace(self, jobs=jobs, resume=True)
            left = again.pending()
            yield from (JobResult(path=self.folder / job.name) for job in jobs if job not in left)
            yield from again.run_jobs(left[: len(left) // 2])
            yield from again.run_jobs(left[len(left) // 2 :])

    def _launch(self, jobs: list[SweepJob]) -> list[JobResult]:
        task = Task(
            folder=self.folder,
            names=tuple(job.name for job in jobs),
            resume=self.resume,
            report=self.report,
            on_job=self.on_job,
        )
        overrides = [*_NO_FILES, f"hydra.sweep.dir={quoted(str(self.folder))}", *jobs[0].overrides]
        with explained_errors(overrides, self.source):
            config = self.source.compose(overrides)
            callbacks = Callbacks(config)
            launcher_context = HydraContext(config_loader=self.source.loader, callbacks=callbacks)
        batch = [[text for text in job.overrides if not is_hydra(text)] for job in jobs]
        with _shared_cores(config.hydra.launcher, jobs):
            with explained_errors(overrides, self.source):
                launcher = Plugins.instance().instantiate_launcher(launcher_context, task, config)
            make_folder(self.folder, private=True)
            callbacks.on_multirun_start(config=config, config_name=self.source.config_name)
            try:
                results = launcher.launch(batch, initial_job_idx=0)
            except KeyboardInterrupt:
                # joblib has killed its processes, which had no time to say how their runs ended.
                if "n_jobs" in config.hydra.launcher:
                    for job in jobs:
                        mark_interrupted(self.folder / job.name)
                raise
            except BrokenExecutor:
                raise
            except Exception as error:  # such as a cluster's time limit
                raise RunError(
                    f"The launcher failed: {error!r}. The runs so far are kept in {self.folder}, "
                    "and resume=true continues them."
                ) from error
            callbacks.on_multirun_end(config=config, config_name=self.source.config_name)
        return [result.return_value for result in results]


@contextmanager
def _shared_cores(launcher: DictConfig, jobs: list[SweepJob]) -> Iterator[None]:
    """Divide the cores among joblib's processes. A cluster's launcher reserves its own."""
    limits = {}
    if "n_jobs" in launcher:
        import joblib  # type: ignore[import-untyped]

        if launcher.n_jobs == 0:
            raise InputError("hydra.launcher.n_jobs cannot be 0. Use -1 for every core.")
        cores = joblib.cpu_count()
        if launcher.n_jobs < 0:
            threads = max(job.config["training"]["threads"] for job in jobs)
            launcher.n_jobs = max(1, (cores + 1 + launcher.n_jobs) // threads)
        share = max(1, cores // min(launcher.n_jobs, len(jobs)))
        # joblib would pass a larger limit from the environment to every process unchanged.
        if launcher.n_jobs > 1:
            for name in _THREAD_LIMITS:
                given = os.environ.get(name, "")
                limits[name] = str(min(share, int(given) or share) if given.isdecimal() else share)
    with env_override(limits):
        yield
