"""Copies a run's config and figures to TensorBoard, MLflow or Weights & Biases.

The run directory is the record, and a tracker only a copy. So a tracker that fails is given up
with one warning, and one that is behind when a run resumes gets the rounds that it lacks.
"""

import hashlib
import json
import math
import os
import re
import textwrap
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import filelock
import yaml

from fl_fair.core.errors import InputError, warn
from fl_fair.core.installation import require_extra
from fl_fair.core.migrations import check_format
from fl_fair.core.storage import to_json, write_atomically
from fl_fair.core.validation import validate
from fl_fair.runs.claiming import flatten
from fl_fair.runs.reading import read_run, read_summary
from fl_fair.runs.round import Round
from fl_fair.settings.component import Component
from fl_fair.settings.run import Settings

# In the run directory: the ID of each tracker's run, and the last round that it has.
_PROGRESS = "trackers.json"
_FORMAT_VERSION = 1


class _Log(NamedTuple):
    """An open run of a tracker."""

    id: str
    write: Callable[[dict[str, float], int], object]  # figures, at a step
    conclude: Callable[[dict[str, float], int], object]  # the final figures, at the last step
    close: Callable[[bool], object]  # is told whether the run succeeded
    buffered: bool = False  # whether a killed process loses what it has written


@dataclass(kw_only=True)
class _TensorBoard:
    def open(self, path: Path, config: Mapping[str, Any], run_id: str | None, done: int) -> _Log:
        from torch.utils.tensorboard import SummaryWriter

        writer = SummaryWriter(str(path / "tensorboard"))
        # Indented, so that Markdown shows it as it is.
        text = yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True)
        writer.add_text("config", textwrap.indent(text, "    "), done)

        def write(figures: dict[str, float], step: int) -> None:
            for name, value in figures.items():
                writer.add_scalar(name, value, step)
            writer.flush()

        return _Log("", write, write, lambda succeeded: writer.close())


@dataclass(kw_only=True)
class _MLflow:
    uri: str | None
    experiment: str | None

    def __post_init__(self) -> None:
        self.uri = self.uri or os.environ.get("MLFLOW_TRACKING_URI") or self._local_uri()
        self.experiment = self.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "fl-fair"

    @staticmethod
    def _local_uri() -> str:
        return f"sqlite:///{Path('mlflow.db').absolute().as_posix()}"

    def open(self, path: Path, config: Mapping[str, Any], run_id: str | None, done: int) -> _Log:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        # By default, a server that is down would hold up the run for minutes.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
        # These are about its own use of SQLAlchemy, and would be printed as fl-fair's.
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="mlflow")
        from mlflow import MlflowClient
        from mlflow.entities import Metric, Param, RunTag
        from sqlalchemy import URL

        uri = str(self.uri)
        if uri == self._local_uri():  # In an address, the %20 of a folder's name would be a space.
            uri = URL.create("sqlite", database=uri.removeprefix("sqlite:///")).render_as_string()
        # The parallel jobs of a sweep must not all create the database and the experiment.
        with filelock.FileLock(path.parent / ".mlflow.lock"):
            client, name = MlflowClient(uri), str(self.experiment)
            found = client.get_experiment_by_name(name)
            experiment = found.experiment_id if found else client.create_experiment(name)
        run = (
            client.get_run(run_id) if run_id else client.create_run(experiment, run_name=path.name)
        )
        key, stored = run.info.run_id, run.data.params
        client.update_run(key, status="RUNNING")
        # MLflow refuses other characters in a name, and any change of a parameter.
        values = {re.sub(r"[^\w.\- ]", "_", name): str(value) for name, value in flatten(config)}
        client.log_batch(
            key,
            params=[Param(name, value) for name, value in values.items() if name not in stored],
            tags=[RunTag(f"resumed.{n}", v) for n, v in values.items() if stored.get(n, v) != v],
        )

        def write(figures: dict[str, float], step: int) -> None:
            now = int(time.time() * 1000)
            client.log_batch(key, [Metric(*figure, now, step) for figure in figures.items()])

        return _Log(
            key, write, write, lambda ok: client.set_terminated(key, "FINISHED" if ok else "FAILED")
        )


@dataclass(kw_only=True)
class _WandB:
    mode: str | None
    project: str | None

    def __post_init__(self) -> None:
        validate("tracker.mode", self.mode, Literal["offline", "online"] | None)
        self.mode = self.mode or os.environ.get("WANDB_MODE") or "offline"
        self.project = self.project or os.environ.get("WANDB_PROJECT") or "fl-fair"

    def open(self, path: Path, config: Mapping[str, Any], run_id: str | None, done: int) -> _Log:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        options: dict[str, Any] = {"mode": self.mode, "project": self.project}
        run = wandb.init(
            id=run_id or uuid.uuid4().hex,
            name=path.name,
            dir=os.environ.get("WANDB_DIR") or path,
            config=json.loads(json.dumps(config)),  # which makes every key text
            resume="allow" if run_id else None,
            reinit="create_new",  # leaves alone a run that the caller has open
            settings=wandb.Settings(console="off", silent=True),
            **options,
        )
        return _Log(
            run.id,
            # Given a step, it would hold the figures back until the next.
            lambda figures, step: run.log(figures, step=step, commit=True),
            lambda figures, step: run.summary.update(figures),  # A committed step is closed.
            lambda succeeded: run.finish(exit_code=0 if succeeded else 1),
            buffered=True,
        )


# Each has the name of its extra, and of the module that the extra installs.
_TRACKERS: dict[str, Callable[..., Any]] = {
    "none": lambda: None,
    "tensorboard": _TensorBoard,
    "mlflow": _MLflow,
    "wandb": _WandB,
}


def build_tracker(tracker: Component) -> Any:
    """The tracker, not yet started, or `None`. Refuses bad options and a missing extra."""
    if tracker.target is not None:
        raise InputError(f"A tracker has no _target_. Choose from: {', '.join(_TRACKERS)}.")
    built = tracker.build(_TRACKERS)
    if built is not None:
        require_extra(f"tracker={tracker.name}", tracker.name, tracker.name)
    return built


@contextmanager
def tracking(settings: Settings, path: Path) -> Iterator[Callable[[Round], None]]:
    """Give the function that logs a round. The final figures are logged when the block ends."""
    if (tracker := build_tracker(settings.tracker)) is None:
        yield lambda result: None
        return
    copy, succeeded = _Copy(settings.tracker.name, path.absolute()), False
    try:
        copy.attempt(copy.start, tracker, settings.config)
        yield lambda result: copy.attempt(copy.add_round, result.to_dict())
        copy.attempt(copy.add_final_figures)
        succeeded = True
    finally:
        copy.close(succeeded)


class _Copy:
    """Keeps a tracker's run in step with the run directory."""

    def __init__(self, name: str, path: Path) -> None:
        self._name, self._path, self._failed = name, path, False
        self._log: _Log

    def attempt(self, action: Callable[..., object], *arguments: object) -> None:
        if self._failed:
            return
        try:
            action(*arguments)
        except Exception as error:
            self._failed = True
            warn(
                f"tracker={self._name} failed, and gets nothing more from this run, whose own "
                f"files are not affected. {type(error).__name__}: {error}"
            )

    def start(self, tracker: Any, config: Mapping[str, Any]) -> None:
        file = self._path / _PROGRESS
        self._progress: dict[str, Any] = {"format_version": _FORMAT_VERSION}
        if file.exists():
            self._progress = json.loads(file.read_bytes())
            check_format(file, self._progress, newest=_FORMAT_VERSION)
        # Another store or project gets a run of its own. Its address may hold a password.
        place = hashlib.sha256(json.dumps(vars(tracker)).encode()).hexdigest()[:12]
        self._own = self._progress.setdefault(f"{self._name}-{place}", {"id": None, "round": 0})
        self._log = tracker.open(self._path, config, self._own["id"], self._own["round"])
        self._save(id=self._log.id)
        for row in read_run(self._path).rounds.to_dict("records")[self._own["round"] :]:
            self.add_round(row)

    def add_round(self, row: Mapping[Any, Any]) -> None:
        self._log.write(_numbers(row), row["round"])
        self._own["round"] = row["round"]
        if not self._log.buffered:
            self._save()

    def add_final_figures(self) -> None:
        summary = read_summary(self._path)
        figures = _numbers(summary, "final/")
        for part in ("validation", "postprocessed"):
            figures |= _numbers(summary.get(part, {}), f"final/{part}/")
        self._log.conclude(figures, summary["rounds"])

    def close(self, succeeded: bool) -> None:
        if self._failed or not succeeded:
            with suppress(Exception):  # it may never have opened
                self._finish(False)
        else:
            self.attempt(self._finish, True)

    def _finish(self, succeeded: bool) -> None:
        self._log.close(succeeded)
        self._save()

    def _save(self, **changes: object) -> None:
        self._own.update(changes)
        write_atomically(self._path / _PROGRESS, to_json(self._progress))


def _numbers(figures: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """The figures that a tracker can draw. One that is undefined is left out."""
    return {
        prefix + name: float(value)
        for name, value in figures.items()
        if isinstance(value, int | float)
        and math.isfinite(value)
        and name not in ("round", "format_version")
    }
