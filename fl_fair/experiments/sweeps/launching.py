"""Hands a sweep's jobs to one of Hydra's launchers."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.core.utils import env_override
from hydra.types import HydraContext
from omegaconf import DictConfig

from fl_fair.errors import InputError, RunError
from fl_fair.experiments.config import ConfigSource, explained_errors
from fl_fair.experiments.overrides import is_hydra, quoted
from fl_fair.experiments.sweeps.job import Outcome, Task
from fl_fair.experiments.sweeps.planning import Job
from fl_fair.runs import layout
from fl_fair.runs.claiming import check_claim
from fl_fair.runs.directory import mark_interrupted
from fl_fair.runs.folders import fresh_path, make_folder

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
    jobs: Sequence[Job]
    folder: Path
    source: ConfigSource
    resume: bool
    report: bool = True  # whether each job writes its HTML report
    # Called as each job ends, in the job's process.
    on_job: Callable[[Outcome], None] = lambda outcome: None

    @classmethod
    def of(cls, jobs: Sequence[Job], source: ConfigSource) -> "Sweep":
        """In the folder that the jobs' `output_dir` names, or else in a new one."""
        folder = jobs[0].config["output_dir"]
        if any(job.config["output_dir"] != folder for job in jobs):
            raise InputError(
                "output_dir is the sweep's folder, so it must be the same for all jobs."
            )
        return cls(
            jobs=jobs,
            folder=fresh_path(Path("outputs"))
            if folder is None
            else Path(str(folder)).expanduser(),
            source=source,
            resume=jobs[0].config["resume"],
        )

    def pending(self) -> list[Job]:
        """The jobs that have not finished. Refuses a folder that the sweep must not write to."""
        if (self.folder / layout.SUMMARY).exists():
            raise InputError(f"{self.folder} holds a single run. Choose another output_dir.")
        return [job for job in self.jobs if not self._has_finished(job)]

    def run(self) -> list[Outcome]:
        """An outcome for each job, in their order."""
        ended = {outcome.path: outcome for outcome in self._run(self.pending())}
        paths = [self.folder / job.name for job in self.jobs]
        return [ended.get(path, Outcome(path=path, skipped=True)) for path in paths]

    def _has_finished(self, job: Job) -> bool:
        path = self.folder / job.name
        found = check_claim(path, job.config, resume=self.resume) or {}
        trained = found.get("status") == "completed" and found["rounds"] == job.config["rounds"]
        return trained and (not self.report or (path / layout.REPORT).exists())

    def _run(self, jobs: list[Job]) -> Iterator[Outcome]:
        if not jobs:
            return
        try:
            yield from self._launch(jobs)
        except BrokenExecutor:
            if len(jobs) == 1:
                self.on_job(outcome := Outcome(path=self.folder / jobs[0].name, error=_KILLED))
                yield outcome
                return
            # One dead process takes joblib's whole pool with it. Halving finds the job to blame.
            again = replace(self, jobs=jobs, resume=True)
            left = again.pending()
            yield from (Outcome(path=self.folder / job.name) for job in jobs if job not in left)
            yield from again._run(left[: len(left) // 2])
            yield from again._run(left[len(left) // 2 :])

    def _launch(self, jobs: list[Job]) -> list[Outcome]:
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
            make_folder(self.folder)
            callbacks.on_multirun_start(config=config, config_name=self.source.config_name)
            try:
                results = launcher.launch(batch, initial_job_idx=0)
            except KeyboardInterrupt:
                # joblib has killed its processes, which had no time to say how their runs ended.
                for job in jobs if "n_jobs" in config.hydra.launcher else ():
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
def _shared_cores(launcher: DictConfig, jobs: list[Job]) -> Iterator[None]:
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
        for name in _THREAD_LIMITS if launcher.n_jobs > 1 else ():
            given = os.environ.get(name, "")
            limits[name] = str(min(share, int(given) or share) if given.isdecimal() else share)
    with env_override(limits):
        yield
