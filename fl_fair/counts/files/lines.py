"""The rows of files until they are counted: a data frame with a line for all rows that are alike.

A file may spell a name in its own way, or have seen one group or one class. So the names are
cleaned on these lines, and only then do all files' lines make one table. A counts file holds them
as they are.

A line has its names (group_0, group_1, ..., control_0, ..., and one for each other axis), its
`fate`, and amounts such as `rows`, any `weight`, and the further layers of `Cells`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fl_fair.core.names import Name, natural_order
from fl_fair.counts.bins import Bins
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import AXES, Counts, count_rows

# Stand in for predictions made from scores: a site may not have seen both classes' names.
HIGH, LOW = "high score", "low score"
SCORED = "any score"  # where there is no threshold
# Stands in for a name that a row lacks. In a counted line, only the label and the period can.
UNKNOWN = ""
# A line's fate. Rows are dropped for lack of a value. Of unlisted ones, only the number is known.
COUNTED, DROPPED, UNLISTED = "counted", "dropped", "unlisted"
SCORE_SUMS = ("score_sum", "score_squares")
MAX_ROWS = 10**12


@dataclass(frozen=True, kw_only=True)
class Header:
    """How the rows of one file were counted.

    Attributes:
        sensitive: The names of the sensitive columns.
        controls: Those of the controls.
        columns: The columns that the file's lines have.
        threshold: If set, each prediction is `HIGH` (a score at least this) or `LOW`.
        score_for: The class that a high score predicts, if the site named it.
        positive: The favourable class, if the site named it.
        unfavourable: If the site named no favourable class, any column whose name suggests that it
            is not the class 1.
        bins: If set, each line has the place of its score among these bins.
        against_bins: Likewise for the score of a second model.
        lists_dropped: Whether the file says which values its dropped rows lack.
        epsilon: If set, the lines hold privacy noise.
        by_person: Whether it was known which rows are one person's.
    """

    sensitive: tuple[str, ...]
    controls: tuple[str, ...] = ()
    columns: frozenset[str]
    threshold: float | None = None
    score_for: str | None = None
    positive: str | None = None
    unfavourable: str | None = None
    bins: Bins | None = None
    against_bins: Bins | None = None
    lists_dropped: bool = True
    epsilon: float | None = None
    by_person: bool = False

    @property
    def scored(self) -> bool:
        return self.threshold is not None or self.bins is not None

    @property
    def keys(self) -> dict[str, str]:
        return key_columns(self.sensitive, self.controls)

    @property
    def lacks_threshold(self) -> bool:
        """Whether the file holds a score or an amount by which nobody is decided on."""
        return self.scored and self.threshold is None


def predictions_of(bins: Bins) -> list[str]:
    """The prediction that goes with each bin."""
    if bins.threshold is None:
        return [SCORED] * len(bins)
    return [HIGH if start >= bins.threshold else LOW for start in bins.starts]


def key_columns(sensitive: Sequence[str], controls: Sequence[str] = ()) -> dict[str, str]:
    """The names of the sensitive columns and of the controls, by their columns of the lines."""
    groups = {f"group_{at}": column for at, column in enumerate(sensitive)}
    return groups | {f"control_{at}": column for at, column in enumerate(controls)}


def columns_of(lines: pd.DataFrame, axis: str) -> list[str]:
    """The columns that hold the names along an axis. Groups and strata may take several."""
    return [column for column in lines.columns if column.partition("_")[0] == axis]


def name_columns(lines: pd.DataFrame) -> list[str]:
    """All columns but the amounts."""
    amounts = ("weight", *SCORE_SUMS, "people")
    return [column for column in lines.columns if not (column in amounts or Cells.is_layer(column))]


def merged(*parts: pd.DataFrame, without: Iterable[str] = ()) -> pd.DataFrame:
    """Add up the lines that have the same names, apart from those in the columns `without`."""
    lines = pd.concat(parts, ignore_index=True).drop(columns=list(without), errors="ignore")
    names = name_columns(lines)
    if any(len(part.columns) < len(lines.columns) for part in parts):
        lines[names] = lines[names].astype(object).fillna(UNKNOWN)
        lines = lines.fillna(0).astype(dict.fromkeys(lines.filter(like="noise at "), np.int64))
    sums = lines.groupby(names, observed=True, sort=False, as_index=False).sum()
    return sums.astype(dict.fromkeys(names, object))


def renamed(lines: pd.DataFrame, role: str, names: Mapping[Any, Any]) -> pd.DataFrame:
    """The lines with new names in one column. Those that are not listed stay."""
    if not names:
        return lines
    return merged(lines.assign(**{role: [names.get(name, name) for name in lines[role]]}))


def counted(lines: pd.DataFrame) -> pd.DataFrame:
    return lines[lines["fate"] == COUNTED]


def with_fate(lines: pd.DataFrame, which: Any, fate: str) -> pd.DataFrame:
    """The lines, of which some get another fate. Unlisted ones lose their names."""
    changes = {"fate": fate}
    if fate == UNLISTED:
        changes |= dict.fromkeys({*name_columns(lines)} - {"fate", "file"}, UNKNOWN)
    return lines.assign(**{key: lines[key].mask(which, new) for key, new in changes.items()})


def regainable(lines: pd.DataFrame) -> pd.Series:
    """The dropped lines that lack nothing, as after they got a site or lost a sensitive column."""
    needed = [c for axis in AXES.keys() - {"label", "period"} for c in columns_of(lines, axis)]
    whole = (lines["fate"] == DROPPED) & (lines[needed] != UNKNOWN).all(axis="columns")
    return whole & (lines["weight"] > 0) if "weight" in lines else whole


def people_in(lines: pd.DataFrame) -> pd.Series:
    """What each line adds to the number of people of its group, site and period."""
    return lines["people" if "people" in lines else "rows"]


def names_in(lines: pd.DataFrame, role: str) -> set[str]:
    """The names that occur in one column of the lines."""
    return set(lines[role].unique()) - {UNKNOWN} if role in lines else set()


def noise_columns(epsilon: float) -> dict[str, int]:
    """The amounts that say of a line that it holds one draw of privacy noise."""
    layers = Cells(np.zeros(1, np.int64)).with_noise(epsilon).layers()
    return {name: 1 for name in layers if name != "count"}


def shows_through_noise(lines: pd.DataFrame) -> bool:
    """Whether the lines hold any rows, beyond what their privacy noise could make up."""
    return Cells.from_layers(_layers(lines)).shows_through_noise


def combinations_of(lines: pd.DataFrame, axis: str, values: Sequence[Sequence[str]]) -> list[Name]:
    """The groups or the strata that occur, in the order of each of their columns' `values`."""
    places = [_places(names, lines[f"{axis}_{at}"]) for at, names in enumerate(values)]
    seen = pd.DataFrame(np.column_stack(places)).drop_duplicates().to_numpy().tolist()
    found = [
        tuple(names[at] for names, at in zip(values, row, strict=True)) for row in sorted(seen)
    ]
    return [each if len(each) > 1 else each[0] for each in found]


def places_of(lines: pd.DataFrame, axes: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """Each line's place along those of the `axes` that it has columns for."""
    places = {}
    for axis, names in axes.items():
        if len(columns := sorted(columns_of(lines, axis), key=natural_order)) == 1:
            places[axis] = _places(names, lines[columns[0]])
        elif columns:
            own = pd.MultiIndex.from_frame(lines[columns])
            places[axis] = pd.MultiIndex.from_tuples(names).get_indexer(own)
    return places


def count_lines(lines: pd.DataFrame, axes: Mapping[str, Any], **about: Any) -> Counts:
    """The table of some lines, summed over the columns that are not among its `axes`."""
    return count_rows(axes, places_of(lines, axes), _layers(lines), **about)


def _layers(lines: pd.DataFrame) -> dict[str, Any]:
    layers = {name: lines[name].to_numpy() for name in lines.columns if Cells.is_layer(name)}
    if "weight" in lines:
        return layers | {"count": lines["weight"].to_numpy(np.float64)}
    layers["count"] = layers.pop("rows").astype(np.int64)
    return layers


def _places(axis: Sequence[Any], names: pd.Series) -> np.ndarray:
    known = [UNKNOWN if name is None else name for name in axis]
    return pd.Index(known, dtype=object).get_indexer(pd.Index(names))
