"""Writes a run directory as the run goes.

Every file is replaced whole. A round's files are written in a fixed order, with the checkpoint
and then the summary last, so whatever those two call complete is in all the other files.
Only its owner can open the directory, since counts and weights tell of the people in the data.
"""

import contextlib
import csv
import json
import platform
import shutil
import uuid
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from io import StringIO
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import filelock
import yaml

from fl_fair.core.errors import FlFairError, InputError, RunError
from fl_fair.core.migrations import RUN_FORMAT, round_line
from fl_fair.core.storage import despite_readers, make_folder, to_json, write_atomically
from fl_fair.core.version import __version__
from fl_fair.counts.table import Counts
from fl_fair.runs import layout
from fl_fair.runs.checkpoint import Checkpoint, pack
from fl_fair.runs.claiming import check_claim
from fl_fair.runs.reading import parsing, read_lines, read_summary
from fl_fair.runs.round import Round


class RunDirectory:
    """The one writer of a directory. As a context manager, it records how the run ended."""

    def __init__(self, path: Path, config: Mapping[str, Any], *, resume: bool = False) -> None:
        self.path = path
        self.checkpoint: Checkpoint | None = None
        # Entries for every summary that is written from now on, that of a failure too.
        self.standing: dict[str, Any] = {}
        self._config = dict(config)
        self._resume = resume
        self._lock = filelock.FileLock(path / layout.LOCK, thread_local=False)
        self._counts: list[str] = []
        self._rounds: list[str] = []
        self._summary = _summary("running", rounds=0)

    def __enter__(self) -> Self:
        check_claim(self.path, self._config, resume=self._resume)
        created = not self.path.exists() and self._create()
        make_folder(self.path, private=True)  # which may have been there, and empty
        try:
            self._lock.acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(
                f"Another run is writing to {self.path}. Wait for it, or choose another output_dir."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            if not created:
                self._take_over()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        try:
            # A completed run stays completed when an attempt to extend it fails at once.
            if error is not None and self._summary["status"] != "completed":
                self._record_failure(error)
        finally:
            self._lock.release()

    def write(self, name: str, content: str | bytes) -> None:
        # A link here leads to another run's file, or to a cache, which must not change.
        write_atomically(self.path / name, content, follow_link=False)

    def add_round(
        self,
        result: Round,
        checkpoint: Checkpoint | None = None,
        remarks: Mapping[str, Any] | None = None,
    ) -> None:
        """Store a round. `remarks` are further entries of the summary."""
        row = result.to_dict()
        if not self._rounds:
            self._rounds.append(_csv_line(row))
        self._rounds.append(_csv_line(round_line(self._rounds[0], row)))
        line = {"round": result.number, **result.counts.to_dict()}
        self._counts.append(json.dumps(line, separators=(",", ":"), ensure_ascii=False))
        if self._summary["status"] == "completed":
            self._reopen()
        self.write(layout.COUNTS, "\n".join(self._counts) + "\n")
        self.write(layout.ROUNDS, "\n".join(self._rounds) + "\n")
        partial = list(self._summary.get("partial_rounds", []))
        if row["partial"]:
            partial.append(result.number)
        del row["round"], row["clients_answered"]
        summary = _summary("running", rounds=len(self._counts)) | row | {"partial_rounds": partial}
        summary |= {**(remarks or {}), **self.standing}
        if checkpoint is not None:
            self.write(layout.MODEL, pack(checkpoint.weights, round=checkpoint.round))
            # With the summary inside, a run killed between these two writes loses nothing.
            checkpoint.state["summary"] = summary
            self.write(layout.CHECKPOINT, checkpoint.to_bytes())
        self._write_summary(summary)

    def counts_of(self, number: int) -> Counts:
        """Those of a round that is stored, as a resumed run needs them."""
        with parsing(self.path / layout.COUNTS):
            return Counts.from_dict(json.loads(self._counts[number - 1]))

    def complete(self, conclusions: Mapping[str, Any]) -> None:
        self._write_summary({**self._summary, **conclusions, "status": "completed"})

    def _create(self) -> bool:
        """Make the directory appear with its first files in it. False if another run was first."""
        draft = self.path.with_name(f".{self.path.name}.{uuid.uuid4().hex[:8]}.part")
        try:
            draft.mkdir(mode=0o700, parents=True)
            write_atomically(draft / layout.CONFIG, self._config_text())
            write_atomically(draft / layout.SUMMARY, to_json(self._summary))
            despite_readers(draft.rename, self.path)
        except OSError as error:
            if self.path.exists():
                return False
            raise InputError(f"Cannot make output_dir {self.path}: {error.strerror}.") from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return True

    def _take_over(self) -> None:
        # Again, now that nobody else can be writing.
        summary = check_claim(self.path, self._config, resume=self._resume)
        for draft in self.path.glob(".*.part"):
            draft.unlink()
        if summary is not None and summary["rounds"]:
            self.checkpoint = Checkpoint.read(self.path / layout.CHECKPOINT)
            self._counts = read_lines(self.path / layout.COUNTS, self.checkpoint.round)
            self._rounds = read_lines(self.path / layout.ROUNDS, self.checkpoint.round + 1)
            if summary["status"] == "completed":
                self._summary = summary
                return
        self._reopen()

    def _reopen(self) -> None:
        self._write_summary(self.checkpoint.state["summary"] if self.checkpoint else self._summary)
        self.write(layout.CONFIG, self._config_text())
        # They would describe an earlier state of the run.
        for name in (layout.RULE, layout.RULE_COUNTS, layout.PERSONAL, layout.REPORT):
            despite_readers((self.path / name).unlink, missing_ok=True)

    def _record_failure(self, error: BaseException) -> None:
        if not isinstance(error, Exception):
            ending = {"status": "interrupted"}
        else:
            cause = str(error) if isinstance(error, FlFairError) else repr(error)
            kind = "input" if isinstance(error, InputError) else "run"
            ending = {"status": "failed", "error": cause, "error_kind": kind}
        # On a full disk this fails too, and must not hide the first error.
        with contextlib.suppress(RunError):
            self._write_summary(self._summary | ending)

    def _write_summary(self, summary: dict[str, Any]) -> None:
        summary = summary | self.standing
        self.write(layout.SUMMARY, to_json(summary))
        self._summary = summary

    def _config_text(self) -> str:
        return yaml.safe_dump(self._config, sort_keys=False, allow_unicode=True)


def mark_interrupted(path: Path) -> None:
    """Record the ending of a run whose process was killed. One that is being written is left."""
    if not (path / layout.SUMMARY).is_file():
        return
    with (
        contextlib.suppress(FlFairError, OSError),
        filelock.FileLock(path / layout.LOCK, timeout=0),
    ):
        if (summary := read_summary(path))["status"] == "running":
            write_atomically(
                path / layout.SUMMARY,
                to_json(summary | {"status": "interrupted"}),
                follow_link=False,
            )


def _summary(status: str, *, rounds: int) -> dict[str, Any]:
    return {
        "format_version": RUN_FORMAT,
        "status": status,
        "rounds": rounds,
        "versions": _versions(),
    }


@cache
def _versions() -> dict[str, str]:
    versions = {"fl-fair": __version__, "python": platform.python_version()}
    for library in ("flwr", "ray", "torch", "numpy", "scipy", "pandas", "cvxpy"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions


def _csv_line(values: Iterable[Any]) -> str:
    """Names go in as JSON lists: they keep their type, and no cell can start a formula."""
    cells = (json.dumps(v, ensure_ascii=False) if isinstance(v, list) else v for v in values)
    text = StringIO()
    csv.writer(text, lineterminator="").writerow(cells)
    return text.getvalue()
