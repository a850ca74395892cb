"""What the user has said of a file's columns, and which combinations of that make sense."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from fl_fair.core.errors import InputError
from fl_fair.core.names import listed
from fl_fair.core.words import sounds_unfavourable
from fl_fair.counts.bins import Bins
from fl_fair.counts.files.lines import key_columns
from fl_fair.tables.header import column_key
from fl_fair.tables.spelling import truth
from fl_fair.tables.table import FileTable

# What --positive may be for a score without a threshold, beside a class.
ENDS = ("high", "low")

T = TypeVar("T")

# The edges of the bands of each sensitive column that has some.
Bands = Mapping[str, Sequence[float]]
# For private counts, the names that each column of the lines may have.
Declared = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True, kw_only=True)
class Meanings:
    """What the columns of a file of predictions mean. The fields are the command line's options.

    `chosen_bins` is no option. It stands in for `bins` where those were chosen to suit the rows.
    """

    sensitive: tuple[str, ...]
    control: Sequence[str] | None = None
    label: str | None = None
    prediction: str | None = None
    score: str | None = None
    threshold: float | None = None
    score_for: str | None = None
    positive: str | None = None
    client: str | None = None
    weight: str | None = None
    count: str | None = None
    person: str | None = None
    drop_missing: bool = False
    period: str | None = None
    date_order: str | None = None
    bins: int | tuple[float, ...] | None = None
    score_range: Sequence[float] | None = None
    against: str | None = None
    chosen_bins: Bins | None = None

    def __post_init__(self) -> None:
        if not self.sensitive:
            raise InputError("Name the column that holds the groups with --sensitive.")
        if (self.prediction is None) == (self.score is None):
            raise InputError("Give either --prediction, or --score with any --threshold.")
        if any(name is not None and not name.strip() for name in (self.positive, self.score_for)):
            raise InputError("--positive and --score-for must name a class, and not be empty.")
        if self.score is None and (self.threshold, self.score_for) != (None, None):
            raise InputError("--threshold and --score-for go with --score, not with --prediction.")
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise InputError("--threshold must be a finite number, such as 0.5.")
        if self.against is not None and self.lacks_threshold:
            raise InputError(
                "--against compares two models at the first one's volume, so give its --threshold."
            )
        if self.against is not None and self.control:
            raise InputError("--against compares the raw rates, so it cannot go with --control.")
        if self.bins is not None and self.score is None and self.against is None:
            raise InputError("--bins counts by score, so give --score and not --prediction.")
        if self.score_range is not None and self.bins is None:
            raise InputError("--score-range is the range of the bins, so give --bins too.")
        if self.date_order is not None and self.period is None:
            raise InputError("--date-order goes with --period.")
        names_class = not self.lacks_threshold or self.positive not in (None, *ENDS)
        if self.score is not None and self.score_for is None and names_class:
            turned = self.positive is not None and truth(self.positive) is False
            suspects = [self.score, self.label] if turned else [self.score]
            if name := next(filter(sounds_unfavourable, suspects), None):
                raise InputError(
                    f"Which class does a high {self.score!r} predict? The name {name!r} suggests "
                    "the unfavourable one. If 1 is the bad outcome and a high score predicts it, "
                    "give --score-for 1 --positive 0. Otherwise name that class with --score-for."
                )
        self.score_bins()
        self.against_bins()

    @property
    def is_plain(self) -> bool:
        """Whether each row counts once, and by itself."""
        return self.weight is None and self.person is None

    @property
    def lacks_threshold(self) -> bool:
        return self.score is not None and self.threshold is None

    def unfavourable(self) -> str | None:
        """Without --positive, any column whose name suggests that the class 1 is a bad outcome."""
        of_one = self.score_for is not None and truth(self.score_for) is True
        names = [self.prediction, self.label, self.score if of_one else None]
        return None if self.positive else next(filter(sounds_unfavourable, names), None)

    def required(self) -> list[str]:
        """All the columns that are named."""
        others = (self.score, self.against, self.weight, self.period, self.count, self.person)
        return [*dict.fromkeys([*self.of_names().values(), *filter(None, others)])]

    def check_distinct(self, table: FileTable) -> None:
        """Refuse a column that has two roles. Only the file tells which names mean one column."""
        sensitive = list(map(table.find, self.sensitive))
        if len(set(sensitive)) < len(sensitive):
            raise InputError(f"--sensitive names a column twice: {', '.join(self.sensitive)}.")
        decision = table.find(str(self.score if self.prediction is None else self.prediction))
        label = table.find(self.label) if self.label else None
        if label == decision:
            raise InputError(
                f"{self.label!r} cannot be both the label and what the model gave. To audit "
                "the outcomes themselves, give it as --prediction and leave out --label."
            )
        if self.against and table.find(self.against) in (label, decision):
            raise InputError(f"--against must name a second model's column; got {self.against!r}.")
        controls = list(map(table.find, self.control or ()))
        if len(set(controls)) < len(controls) or set(controls) & {*sensitive, decision}:
            raise InputError(
                "A control must be neither a sensitive column nor what the model gave, and be "
                f"named once; got {listed(controls)}."
            )

    def score_bins(self) -> Bins | None:
        """Those of the score, with any threshold among their edges."""
        if self.against is not None or (bins := self._bins()) is None:
            return None
        return bins if self.threshold is None else bins.cut_at(self.threshold)

    def against_bins(self) -> Bins | None:
        """With a second model, the bins are those of its score. Without any, it gives classes."""
        return None if self.against is None else self._bins()

    def _bins(self) -> Bins | None:
        return self.chosen_bins if self.bins is None else Bins.declared(self.bins, self.score_range)

    def keys(self) -> dict[str, str]:
        return key_columns(self.sensitive, self.control or ())

    def of_names(self) -> dict[str, str]:
        """The file's column for each column of the lines that is read as names."""
        roles = {"client": self.client, **self.keys(), "label": self.label}
        roles["prediction"] = self.prediction
        roles["against"] = None if self.against_bins() else self.against
        return {role: column for role, column in roles.items() if column is not None}


def by_role(option: str, given: Mapping[str, T], keys: Mapping[str, str]) -> dict[str, T]:
    """What an option gives for some of the `key_columns`, by their columns of the lines."""
    exact = {column: role for role, column in keys.items()}
    alike = {column_key(column): role for role, column in keys.items()}
    result = {}
    for column, value in given.items():
        if (role := exact.get(column) or alike.get(column_key(column))) is None:
            raise InputError(
                f"{option} names {column!r}, but the sensitive columns and controls are "
                f"{listed(keys.values())}."
            )
        result[role] = value
    return result
