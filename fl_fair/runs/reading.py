"""Opens a run directory, finished or not."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import yaml

from fl_fair.core import migrations
from fl_fair.core.errors import InputError, MissingFileError
from fl_fair.core.names import as_name
from fl_fair.counts.table import Counts
from fl_fair.rules.rule import Rule, load_rule, rule_text, warn_of_stored
from fl_fair.runs import layout

if TYPE_CHECKING:
    import pandas as pd


T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class RunFiles:
    """What a run's directory holds. The public `Run` builds on this, and explains the fields."""

    path: Path
    config: dict[str, Any]
    summary: dict[str, Any]
    counts: tuple[Counts, ...]
    _rounds_csv: str
    postprocessing: "Postprocessing | None" = None

    @property
    def status(self) -> str:
        """One of `completed`, `failed`, `interrupted` and `running`, as of when it was loaded.

        A run that was killed stays `running`. For one that failed, `summary["error"]` says why.
        """
        return self.summary["status"]

    @cached_property
    def rounds(self) -> "pd.DataFrame":
        """`rounds.csv` as a data frame, with a row for each complete round.

        The columns are the round's number, its measures, its three bounds on accuracy, and lists
        of the clients that answered or were missing. An undefined figure is NaN. The frame is
        empty until the first round has ended.
        """
        import pandas as pd

        if not self.counts:
            return pd.DataFrame()
        return pd.read_csv(
            StringIO(self._rounds_csv),
            converters=dict.fromkeys(layout.NAME_COLUMNS, _parse_names),
        )

    def to_dict(self) -> dict[str, Any]:
        """The `config`, the `summary` and each round's `counts`, as plain data for JSON.

        If the run has a rule, the key `postprocessing` holds its `counts` and `score_counts`.
        """
        counts = [table.to_dict() for table in self.counts]
        after = self.postprocessing and self.postprocessing.to_dict()
        plain = {"config": self.config, "summary": self.summary, "counts": counts}
        return plain | ({"postprocessing": after} if after else {})

    def __repr__(self) -> str:
        facts = f"status={self.status!r}, rounds={len(self.counts)}"
        if "personal_models" in self.summary:
            facts += f", personal_models={self.summary['personal_models']}"
        return f"Run({str(self.path)!r}, {facts})"


def read_run(path: str | os.PathLike[str]) -> RunFiles:
    """Open a run directory. The run may be unfinished, or still going."""
    folder = Path(path)
    summary = read_summary(folder)
    done = summary["rounds"]
    lines = read_lines(folder / layout.COUNTS, done)
    with parsing(folder / layout.COUNTS):
        counts = tuple(Counts.from_dict(json.loads(line)) for line in lines)
    table = "\n".join(read_lines(folder / layout.ROUNDS, done + 1 if done else 0))
    postprocessing = None
    if "postprocessed" in summary:
        postprocessing = Postprocessing.read(folder)
    return RunFiles(folder, read_config(folder), summary, counts, table, postprocessing)


def read_summary(folder: Path) -> dict[str, Any]:
    """A run's summary as plain data, which is sure to have `status` and `rounds`."""
    path = folder / layout.SUMMARY
    if not folder.exists():
        raise MissingFileError(f"There is no run directory {folder}.")
    if not path.is_file():
        raise MissingFileError(f"{folder} is not a run directory: it has no {layout.SUMMARY}.")
    summary = migrations.run_file(path, read_file(path, json.loads))
    if not isinstance(summary.get("rounds"), int) or not isinstance(summary.get("status"), str):
        raise InputError(f"{path} is damaged: it lacks `rounds` or `status`.")
    return summary


def is_finished(summary: Mapping[str, Any], rounds: int | str) -> bool:
    """Whether a run that is to have so many rounds has nothing left to do."""
    return summary.get("status") == "completed" and (
        rounds in (summary["rounds"], "auto") or bool(summary.get("stopped_early"))
    )


def kept_counts(run: RunFiles) -> Counts:
    """The counts of the round whose model the run delivers: the last, or else the best."""
    kept = run.summary.get("kept_round", len(run.counts))
    if not isinstance(kept, int) or not 1 <= kept <= len(run.counts):
        raise InputError(f"{run.path / layout.SUMMARY} is damaged: its kept_round is {kept!r}.")
    return run.counts[kept - 1]


def read_config(folder: Path) -> dict[str, Any]:
    config = read_file(path := folder / layout.CONFIG, yaml.safe_load)
    if not config or not isinstance(config, dict):
        cause = "it holds no settings" if config else "it is empty"
        raise InputError(f"{path} is damaged: {cause}.")
    return migrations.config(config)


def read_lines(path: Path, count: int) -> list[str]:
    """The first lines of a file. Any others belong to a round that is not complete."""
    if not count:
        return []
    lines = read_file(path, lambda text: text.split("\n")[:-1])
    if len(lines) < count:
        raise InputError(f"{path} is damaged: it has {len(lines)} whole lines, not {count}.")
    return lines[:count]


def read_file(path: Path, parse: Callable[[str], T]) -> T:
    with parsing(path):
        return parse(path.read_text(encoding="utf-8"))


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """A block that reads a run's file. Any failure is an `InputError` that names the file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (LookupError, ValueError, TypeError, yaml.YAMLError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def _parse_names(cell: str) -> list[Any]:
    return [as_name(name) for name in json.loads(cell)]


@dataclass(frozen=True, kw_only=True)
class Postprocessing:
    """A run's rule, the `score_counts` that it was fitted on, and its `counts` on test rows."""

    rule: Rule
    score_counts: Counts
    counts: Counts

    def to_dict(self) -> dict[str, Any]:
        return {"counts": self.counts.to_dict(), "score_counts": self.score_counts.to_dict()}

    def files(self) -> dict[str, str]:
        """The text of each file that stores this in a run directory, by its name."""
        tables = {"format_version": migrations.RUN_FORMAT, **self.to_dict()}
        text = json.dumps(tables, separators=(",", ":"), ensure_ascii=False) + "\n"
        return {layout.RULE: rule_text(self.rule), layout.RULE_COUNTS: text}

    @classmethod
    def read(cls, folder: Path) -> "Postprocessing":
        rule, path = load_rule(folder / layout.RULE), folder / layout.RULE_COUNTS
        if rule.warning is None:  # or else the run's notes hold it
            warn_of_stored(rule)
        tables = migrations.run_file(path, read_file(path, json.loads))
        with parsing(path):
            score_counts = Counts.from_dict(tables["score_counts"])
            counts = Counts.from_dict(tables["counts"])
        return cls(rule=rule, score_counts=score_counts, counts=counts)
