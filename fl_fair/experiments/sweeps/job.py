"""One job of a sweep, in whichever process the launcher gives it."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from fl_fair.errors import FlFairError, FlFairWarning
from fl_fair.experiments.config import plain
from fl_fair.experiments.run import run
from fl_fair.settings.run import Settings


@dataclass(frozen=True, kw_only=True)
class Outcome:
    path: Path
    error: str | None = None
    skipped: bool = False  # it had finished before
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Task:
    """Hydra's task function. It returns a failure instead of raising it, so the others go on."""

    folder: Path
    names: tuple[str, ...]  # by Hydra's job number
    resume: bool
    report: bool
    on_job: Callable[[Outcome], None]

    def __call__(self, config: DictConfig) -> Outcome:
        path = self.folder / self.names[HydraConfig.get().job.num]
        cause = None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", FlFairWarning)
            try:
                own = plain(config) | {"output_dir": str(path), "resume": self.resume}
                # The sweep has checked the directory, and a cluster may start a job again.
                run(replace(Settings.from_config(own), resume=True), report=self.report)
            except (Exception, SystemExit) as error:  # A user's plug-in can raise anything.
                if isinstance(error, SystemExit) and "SUBMITIT_EXECUTOR" in os.environ:
                    raise  # how submitit ends a job that it has put back in the queue
                cause = str(error) if isinstance(error, FlFairError) else repr(error)
        messages = tuple(dict.fromkeys(str(warning.message) for warning in caught))
        outcome = Outcome(path=path, error=cause, warnings=messages)
        self.on_job(outcome)
        return outcome
