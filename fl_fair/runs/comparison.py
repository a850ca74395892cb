"""Finds the finished runs under some folders, and groups those that differ only in their seed."""

import json
import os
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from scipy.special import stdtrit

from fl_fair.analysis import information
from fl_fair.analysis.measures import Measures
from fl_fair.core.errors import InputError, MissingFileError
from fl_fair.counts.table import Counts
from fl_fair.data.encoding import Encoding
from fl_fair.runs import layout
from fl_fair.runs.method_names import (
    NAMING,
    PLAIN,
    is_tunable,
    method_name,
    used_settings,
    written_settings,
)
from fl_fair.runs.reading import RunFiles, is_finished, kept_counts, read_file, read_run
from fl_fair.runs.summary import (
    counts_by_stage,
    delivered_figures,
    is_number,
    is_summed,
    stored_measures,
    summary_of,
)

_SIGNS_OF_A_RUN = {layout.SUMMARY, layout.COUNTS, layout.ROUNDS, layout.CHECKPOINT}
# Two facts about a run that are treated like settings: whether its figures are those of the
# trained or the post-processed model, and whether its last round was whole.
FIGURES_OF = "figures_of"
LAST_ROUND = "last_round"
# What makes one run's figures mean something else than another's of the same settings.
MARKS = ("personal", "shortfall", "lottery", "constant", "unlearnt", "uses_group")


@dataclass(frozen=True)
class LeftOut:
    """A folder that is not compared, with the reason as a sentence."""

    path: Path
    reason: str


@dataclass(frozen=True)
class Spread:
    """A figure over seeds."""

    mean: float
    deviation: float | None  # the sample standard deviation; None for one seed

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


@dataclass(frozen=True)
class Difference:
    """A figure less the baseline's, over the seeds that both have."""

    mean: float
    interval: tuple[float, float] | None  # Student's, at 95%; None without any spread

    @classmethod
    def of(cls, values: Sequence[float]) -> "Difference":
        spread, pairs = Spread.of(values), len(values)
        # Accuracy moves in steps, so a few seeds tie by chance, which is no certainty.
        if spread.deviation is None or spread.deviation < 1e-12:
            return cls(spread.mean, None)
        margin = float(stdtrit(pairs - 1, 0.975)) * spread.deviation / pairs**0.5
        return cls(spread.mean, (spread.mean - margin, spread.mean + margin))


@dataclass(frozen=True)
class SeedGroup:
    """Runs with the same settings and different seeds."""

    settings: Mapping[str, Any]
    runs: Sequence[RunFiles]
    method: str = PLAIN
    # How many of the seeds have each of `MARKS`. Marks are outcomes, so parting the seeds by them
    # would give a method a row of its lucky ones.
    marks: Counter[str] = field(default_factory=Counter)
    over_budget: bool = False  # It was picked although it is over budget on the validation rows.
    baseline: "SeedGroup | None" = None

    @cached_property
    def figures(self) -> list[dict[str, float]]:
        return [delivered_figures(run) | _of_test_clients(run) for run in self.runs]

    @property
    def by_seed(self) -> dict[int, dict[str, float]]:
        return {run.config["seed"]: own for run, own in zip(self.runs, self.figures, strict=True)}

    @property
    def paired_seeds(self) -> list[int]:
        return [seed for seed in self.by_seed if self.baseline and seed in self.baseline.by_seed]

    def figure(self, key: str) -> Spread | None:
        """The figure over seeds. It is `None` if a seed lacks it, as the rest would be biased."""
        values = [each[key] for each in self.figures if key in each]
        return Spread.of(values) if len(values) == len(self.runs) else None

    def difference(self, key: str) -> Difference | None:
        baseline, seeds = self.baseline, self.paired_seeds
        if not (baseline and seeds and self.figure(key) and baseline.figure(key)):
            return None
        return Difference.of([self.by_seed[at][key] - baseline.by_seed[at][key] for at in seeds])

    def shown(self, key: str) -> str:
        """A setting's value, as one would write it in an override."""
        if key not in self.settings:
            return ""
        value = self.settings[key]
        return (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        )


@dataclass(frozen=True)
class Comparison:
    """A row for each setting, with the folders that were left out and notes for the reader."""

    varying: Sequence[str]  # the settings that tell the rows apart
    rows: Sequence[SeedGroup]
    left_out: Sequence[LeftOut]
    notes: Sequence[str]
    written: Sequence[str] = ()  # the settings in which the configs differ, with or without effect
    picked_by: str | None = None
    swept: Mapping[str, Sequence[str]] = field(default_factory=dict)  # `varying` within a method
    baseline: str | None = None  # the name of the rows that the others are compared with

    @property
    def shared_marks(self) -> list[str]:
        return [m for m in MARKS if all(row.marks[m] == len(row.runs) for row in self.rows)]

    def own_marks(self, row: SeedGroup) -> list[str]:
        """The row's marks that some run lacks."""
        return [mark for mark in MARKS if row.marks[mark] and mark not in self.shared_marks]

    @property
    def scenario(self) -> list[str]:
        """The varying settings that are not a method's own. Picking holds the budget fixed too."""
        return [
            key
            for key in self.varying
            if _is_scenario(key) or (self.picked_by and key.startswith("bound."))
        ]

    def options(self, row: SeedGroup) -> list[str]:
        """The settings that tell this row from others of its method."""
        return [key for key in self._choices(row) if key in self.swept[row.method]]

    def constants(self, row: SeedGroup) -> list[str]:
        """The settings that all rows of its method share, and another method has otherwise."""
        keys = (key for key in self._choices(row) if key not in self.swept[row.method])
        return [key for key in keys if not key.startswith("strategy.")]

    def _choices(self, row: SeedGroup) -> list[str]:
        others = (*NAMING, FIGURES_OF, *self.scenario)
        used = (key for key in self.varying if row.settings.get(key) is not None)
        return [key for key in used if key not in others]


def compare(paths: Iterable[Path], *, with_budget: bool = False) -> Comparison:
    """Compare the runs in or under these folders. It is an error if none has finished.

    `with_budget` keeps runs apart by `bound` even where it had no effect on the model.
    """
    runs, left_out = _collect_runs(paths)
    groups: dict[str, SeedGroup] = {}
    by_seed: dict[str, dict[int, RunFiles]] = {}
    for run, _ in runs:
        settings = used_settings(run.config, with_budget=with_budget) | _facts(run)
        key = identity({key: settings[key] for key in settings if not _is_label(key, settings)})
        groups.setdefault(key, SeedGroup(settings, [], method_name(settings)))
        first = by_seed.setdefault(key, {}).setdefault(run.config["seed"], run)
        if first is not run and not _is_idle_twin(run, first):
            left_out.append(LeftOut(run.path, f"It repeats {first.path}, with the same seed."))
    if not groups:
        reasons = "".join(f"\n  {each.path}: {each.reason}" for each in left_out)
        raise InputError(f"There is no finished run to compare.{reasons}")
    marked = {run.path: own for run, own in runs}
    rows = []
    for key, each in by_seed.items():
        seeds = [each[seed] for seed in sorted(each)]
        marks = Counter(mark for run in seeds for mark in marked[run.path])
        rows.append(replace(groups[key], runs=seeds, marks=marks))
    rows = _named_apart(rows)
    varying = _varying(rows)
    rows.sort(key=lambda row: [_order(row, key) for key in varying])
    written = [SeedGroup(written_settings(run.config) | _facts(run), []) for run, _ in runs]
    swept = {
        method: [
            key for key in varying if len({r.shown(key) for r in rows if r.method == method}) > 1
        ]
        for method in {row.method for row in rows}
    }
    return Comparison(varying, rows, left_out, _notes(rows), _varying(written), swept=swept)


def _is_label(key: str, settings: Mapping[str, Any]) -> bool:
    """Beside a `_target_`, a name says nothing more, unless it ends in the digest of a closure."""
    return f"{key}._target_" in settings and "#" not in str(settings[key])


def _marks(run: RunFiles) -> tuple[str, ...]:
    summary, rule = summary_of(run), run.postprocessing and run.postprocessing.rule
    uses_group = rule.uses_group if rule else None
    if not rule and (path := run.path / layout.ENCODING).exists():
        uses_group = Encoding.from_dict(read_file(path, json.loads)).uses_group
    # Real sites keep their fine-tuned models, so the run need not have saved any.
    finetuned = run.config.get("training", {}).get("finetune_epochs")
    found = {
        "personal": finetuned or (summary.method and summary.method.personal),
        "shortfall": summary.method and summary.method.shortfall,
        "lottery": rule and rule.random_share > 0,
        "constant": (summary.postprocessed or summary).is_constant,
        "unlearnt": (summary.postprocessed or summary).model_flaw,
        "uses_group": uses_group,
    }
    return tuple(mark for mark in MARKS if found[mark])


def _of_test_clients(run: RunFiles) -> dict[str, float]:
    stored = run.summary.get("test_clients", {})
    return {f"test_clients_{key}": value for key, value in stored.items() if is_number(value)}


def _is_idle_twin(run: RunFiles, first: RunFiles) -> bool:
    """Whether a sweep ran it again for a setting that it does not use. That needs no warning."""
    ours, theirs = (written_settings(each.config) for each in (run, first))
    same = stored_measures(run) == stored_measures(first)
    return same and identity(ours) != identity(theirs)


def _named_apart(rows: Sequence[SeedGroup]) -> list[SeedGroup]:
    """Classes of one name from different modules are different methods."""
    full = [method_name(row.settings, in_full=True) for row in rows]
    meanings = {(row.method, name) for row, name in zip(rows, full, strict=True)}
    uses = Counter(method for method, _ in meanings)
    return [
        replace(row, method=name) if uses[row.method] > 1 else row
        for row, name in zip(rows, full, strict=True)
    ]


def _collect_runs(
    paths: Iterable[Path],
) -> tuple[list[tuple[RunFiles, tuple[str, ...]]], list[LeftOut]]:
    """The sound runs, each with its marks, and the other folders."""
    runs, left_out, seen = [], [], set()
    for path in paths:
        if not path.is_dir():
            raise MissingFileError(f"There is no folder {path}. Name a sweep's folder, or runs.")
        for found in _search(path, frozenset()):
            if isinstance(found, LeftOut):
                left_out.append(found)
            elif found.resolve() not in seen:
                seen.add(found.resolve())
                try:
                    run = _checked(read_run(found))
                    runs.append((run, _marks(run)))
                except InputError as error:
                    reason = str(error).replace(f"{found}{os.sep}", "").replace(f"{found} ", "It ")
                    left_out.append(LeftOut(found, reason.split("\n")[0]))
    return runs, left_out


def _search(folder: Path, above: frozenset[Path]) -> Iterator[Path | LeftOut]:
    """The folders that look like runs, and the largest ones that hold none."""
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        yield LeftOut(folder, f"It cannot be read: {error.strerror}.")
        return
    above |= {folder.resolve()}
    inner = [entry for entry in entries if entry.is_dir() and entry.resolve() not in above]
    found = [each for entry in inner for each in _search(entry, above)]
    has_runs = any(isinstance(each, Path) for each in found)
    if _SIGNS_OF_A_RUN & {entry.name for entry in entries}:
        yield folder
    elif not has_runs:
        yield LeftOut(folder, "It holds no run.")
    if has_runs:
        yield from found


def _checked(run: RunFiles) -> RunFiles:
    """The run, if it finished as its config asks and its figures agree with its counts."""
    summary = summary_of(run)
    if run.status != "completed":
        cause = f" {summary.error}" if summary.error else ""
        raise InputError(f"Its status is {run.status}, after {len(run.counts)} rounds.{cause}")
    postprocess = run.config.get("postprocess")
    if not isinstance(run.config.get("seed"), int) or not isinstance(postprocess, Mapping):
        raise InputError("Its config is not from `fl-fair run`, so its settings are unknown.")
    done = {**run.summary, "rounds": len(run.counts)}
    if not run.counts or not is_finished(done, run.config.get("rounds", 0)):
        raise InputError(f"It has {len(run.counts)} rounds, which its config does not ask for.")
    if postprocess.get("name") != "none" and not summary.postprocessed:
        raise InputError("It asks for post-processing, and has no figures from it.")
    if any(each.noise and each.accuracy is None for each in counts_by_stage(run)):
        raise InputError("Privacy noise hides all its rows, so its figures say nothing.")
    if not _agree(stored_measures(run)[0], kept_counts(run), summed=is_summed(run)):
        raise InputError(f"{layout.SUMMARY} does not agree with {layout.COUNTS}.")
    return run


def _agree(stored: Measures, counts: Counts, *, summed: bool) -> bool:
    if stored.accuracy is None or counts.accuracy is None:
        return False
    table = (counts.array, stored.notion, counts.positive)
    pairs = [
        (stored.accuracy, counts.accuracy),
        (stored.global_disparity, stored.unique + stored.redundant),
        (stored.local_disparity, stored.unique + stored.masked),
    ]
    if counts.noise is None:  # Those of noisy counts rest on draws that NumPy may change.
        pairs.append((stored.global_disparity, information.global_disparity(*table)))
        if not summed:
            pairs.append((stored.local_disparity, information.local_disparity(*table)))
    return all(abs(value - expected) < 1e-6 for value, expected in pairs)


def _facts(run: RunFiles) -> dict[str, Any]:
    """What sets runs apart like a setting, although their configs do not say it."""
    summary = summary_of(run)
    partial = summary.partial or (summary.postprocessed and summary.postprocessed.partial)
    return {
        # A data file can change under the same name.
        "data.fingerprint": summary.data_fingerprint,
        "groups": list(run.counts[-1].groups),
        "classes": list(run.counts[-1].classes),
        "version": summary.versions.get("fl-fair"),
        FIGURES_OF: "post-processed model" if summary.postprocessed else "trained model",
        LAST_ROUND: "partial" if partial else "whole",
    }


def identity(value: Any) -> str:
    """The same for equal values, such as 1 and 1.0."""
    if isinstance(value, Mapping):
        return repr(sorted((str(key), identity(inner)) for key, inner in value.items()))
    if isinstance(value, list):
        return repr([identity(inner) for inner in value])
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _is_scenario(key: str) -> bool:
    return not (key in (*NAMING, FIGURES_OF) or is_tunable(key) or key.startswith("bound."))


def _varying(rows: Sequence[SeedGroup]) -> list[str]:
    keys = list(dict.fromkeys(key for row in rows for key in row.settings))
    sections = [key.split(".")[0] for key in keys]
    keys.sort(key=lambda key: sections.index(key.split(".")[0]))

    def distinct(among: Iterable[SeedGroup], *chosen: str) -> int:
        parts = ({key: row.settings[key] for key in chosen if key in row.settings} for row in among)
        return len(set(map(identity, parts)))

    # These usually follow from another setting, and are then not worth a column.
    followers = ("._target_", "_notion", "data.fingerprint", "groups", "classes")
    shown = [
        key
        for key in keys
        if not key.endswith(followers)
        and distinct((row for row in rows if key in row.settings), key) > 1
    ]
    for key in keys:
        causes, section = shown, key.split(".")[0]
        if _is_scenario(key) or section == "model":
            # Other data is no part of a method, even if only one method was run on it.
            causes = [each for each in shown if _is_scenario(each) or each.split(".")[0] == section]
        if distinct(rows, *causes, key) > distinct(rows, *causes):
            shown.append(key)
    if any(row.settings[FIGURES_OF] != "trained model" for row in rows):
        shown.append(FIGURES_OF)
    if any(row.settings[LAST_ROUND] != "whole" for row in rows):
        shown.append(LAST_ROUND)
    # Choices come before the options of any of them.
    last = (FIGURES_OF, LAST_ROUND)
    return sorted(set(shown), key=lambda key: (key in last, "." in key, keys.index(key)))


def _order(row: SeedGroup, key: str) -> tuple[int, float, str]:
    """Baselines first, then numbers by size, then the rest by name."""
    value = row.settings.get(key, "none")
    if is_number(value):
        return (1, value, "")
    return (0 if value in ("none", "fedavg", "whole") else 2, 0, row.shown(key))


def _notes(rows: Sequence[SeedGroup]) -> list[str]:
    runs = [run for row in rows for run in row.runs]
    notes = []
    if any(row.settings[LAST_ROUND] == "partial" for row in rows):
        notes.append("A partial last round lacks some clients. Such runs have rows of their own.")
    summaries = {str(run.path): summary_of(run) for run in runs}
    for path, summary in summaries.items():
        if summary.partial_rounds and not summary.partial:
            notes.append(f"{path} lacked some clients in earlier rounds.")
    if dropped := max(summary.dropped_rows for summary in summaries.values()):
        notes.append(
            f"Some runs leave out {dropped:,} rows that lack a group, a label or a client. A "
            "run's report says whether they could overturn its figures."
        )
    if useless := [
        path for path, own in summaries.items() if (own.postprocessed or own).is_useless
    ]:
        more = f" and {len(useless) - 1} more" if useless[1:] else ""
        notes.append(
            "A low disparity says little where the model has not learnt, or the decisions are "
            f"nearly a constant or mostly a lottery, as in {useless[0]}{more}."
        )
    private = [row.settings for row in rows if row.settings.get("privacy") == "dp"]
    if any(each.get("privacy.seeded") for each in private):
        notes.append("Runs with privacy.seeded=true only simulate privacy: they are not private.")
    if any("data.given" in each for each in private):
        notes.append(
            "A private run stores no fingerprint of a data frame, so such runs on different "
            "frames may share a row."
        )
    if len({tuple(run.config["seed"] for run in row.runs) for row in rows}) > 1:
        notes.append("The rows do not all have the same seeds.")
    if len({identity(summary.versions) for summary in summaries.values()}) > 1:
        notes.append("The runs used different library versions; each summary.json lists its own.")
    return notes
