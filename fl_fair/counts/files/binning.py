"""The files' rows by bins of their score: the table that a fix is priced or fitted on."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fl_fair.core.errors import InputError
from fl_fair.core.names import listed
from fl_fair.counts.bins import Bins
from fl_fair.counts.files import site_checks
from fl_fair.counts.files.histograms import FEWEST_BINS, MAX_SCORE_CELLS, MOST_BINS
from fl_fair.counts.files.inputs import Inputs
from fl_fair.counts.files.lines import count_lines, places_of
from fl_fair.counts.files.pooling import turned
from fl_fair.counts.table import Counts, count_rows


def score_counts(inputs: Inputs, counts: Counts) -> Counts | None:
    """The rows of the pooled `counts` by bins of their score, from which a fix can be priced.

    It is `None` without scores, where the table would be too large, and where the bins were
    chosen from rows that are now hidden.
    """
    most = MAX_SCORE_CELLS // (len(counts.groups) * len(counts.clients))
    if len(directions := turned(inputs, counts)) != 1:
        return None
    if (bins := site_checks.shared_bins(inputs.files)) is not None:
        bins = replace(bins, low_is_favourable=directions.pop())
        tells_of_hidden = inputs.suppressed and bins.limits is None
        return None if tells_of_hidden or len(bins) > most else _in_bins(inputs, counts, bins)
    if inputs.histograms is None or most < FEWEST_BINS:
        return None
    lines = inputs.counted.drop_duplicates("histogram")
    places = places_of(lines, {axis: counts.axes[axis] for axis in ("group", "client", "label")})
    found = inputs.histograms.binned(
        lines["histogram"].to_numpy(int),
        places["group"],
        min(most, MOST_BINS),
        turned=directions.pop(),
        private=inputs.suppressed,
    )
    if found is None:
        return None
    bins, rows = found
    line, code = np.nonzero(rows)
    places = {axis: at[line] for axis, at in places.items()} | {"bin": code}
    return count_rows(
        _axes(counts, bins), places, {"count": rows[line, code]}, **_about(counts, bins)
    )


def fitting_counts(inputs: Inputs, counts: Counts) -> Counts | None:
    """The table to fit a rule on, or an error that says what lacks.

    It is `None` if the files hold only predicted classes.
    """
    if not counts.totals.shows_through_noise:
        raise InputError(
            "The privacy noise hides even the number of rows, so a rule would be fitted to noise. "
            "It takes more rows, fewer cells or a higher --epsilon."
        )
    if not (directions := turned(inputs, counts)):
        return None
    if len(directions) > 1:
        raise InputError(
            "A high score means one class at some sites and the other elsewhere, so no rule fits "
            "all. Count every site with the same --score-for and --positive."
        )
    if (bins := site_checks.shared_bins(inputs.files)) is not None:
        return _in_bins(inputs, counts, replace(bins, low_is_favourable=directions.pop()))
    if (scores := score_counts(inputs, counts)) is None:
        lacking = [str(path) for path, header in inputs.files.items() if header.bins is None]
        raise InputError(
            f"A fix needs score bins, and there are none for {listed(lacking)}. Give the same "
            "--bins at every site, such as --bins 32, and also --score-range LOW HIGH unless the "
            "scores run from 0 to 1."
        )
    return scores


def _in_bins(inputs: Inputs, counts: Counts, bins: Bins) -> Counts:
    parts = []
    for path, lines in inputs.by_file().items():
        # A site's own threshold may cut one of the shared bins in two.
        shared = bins.codes((inputs.files[path].bins or bins).starts)
        parts.append(lines.assign(bin=shared[lines["bin"].to_numpy(int)]))
    table = count_lines(pd.concat(parts), _axes(counts, bins), **_about(counts, bins))
    return table.with_unit_weights()


def _axes(counts: Counts, bins: Bins) -> dict[str, Any]:
    return {axis: counts.axes[axis] for axis in ("group", "client", "label")} | {
        "bin": range(len(bins))
    }


def _about(counts: Counts, bins: Bins) -> dict[str, Any]:
    return {"classes": counts.classes, "favourable": counts.pos_label, "bins": bins}
