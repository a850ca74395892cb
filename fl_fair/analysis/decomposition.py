"""Global and local disparity, split into unique, redundant and masked parts."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from fl_fair.analysis.contingency import sides_of
from fl_fair.analysis.information import information_mass
from fl_fair.analysis.unique import SOLVERS, Solver, unique_information
from fl_fair.core.arrays import Floats, Table, ratio, total
from fl_fair.core.errors import InputError, warn
from fl_fair.core.notions import DEFAULT_NOTION, NotionName
from fl_fair.core.validation import validate
from fl_fair.counts.table import Counts, check_counts

TOTALS = ("global_disparity", "local_disparity")
PARTS = ("unique", "redundant", "masked")

_CLIENTS_AT_ONCE = 8192
_MOST_HIDDEN = 0.1


@dataclass(frozen=True, kw_only=True)
class Decomposition:
    """What `decompose` returns: two totals and their three parts, in bits, none of them negative.

    Z is the group, Ŷ the prediction and S the client. The figures describe the counted rows, so
    sampling noise inflates them; `audit` tells it from real disparity.

    Attributes:
        notion: The notion of fairness that was measured.
        global_disparity: I(Z; Ŷ), which is `unique + redundant`. Zero means that, over all clients
            together, the predictions tell nothing about the group.
        local_disparity: I(Z; Ŷ | S), which is `unique + masked`. Zero means so at every client.
        unique: Disparity that counts in both totals.
        redundant: Global disparity that the clients' group mix could account for.
        masked: Local disparity that the pooled table does not show.
        solver_gap: A proven limit on each part's numerical error. It is not sampling noise.

    Example:
        >>> import fl_fair as ff
        >>> women, men = [[50, 0], [0, 0]], [[0, 0], [0, 50]]  # Only men are accepted.
        >>> counts = ff.Counts([[women], [men]])
        >>> parts = ff.decompose(counts)
        >>> parts.unique, parts.redundant, parts.masked
        (1.0, 0.0, 0.0)
    """

    notion: NotionName
    global_disparity: float
    local_disparity: float
    unique: float
    redundant: float
    masked: float
    solver_gap: float

    def to_dict(self) -> dict[str, Any]:
        """Return every field as plain data that JSON can hold."""
        return asdict(self)


def decompose(
    counts: Counts, *, notion: NotionName = DEFAULT_NOTION, solver: Solver = "auto"
) -> Decomposition:
    """Split global and local disparity into their parts (Hamman and Dutta 2024, Proposition 1).

    Args:
        counts: The table to measure. If it holds privacy noise, the figures estimate those of the
            exact table: what the noise adds to a fair model's is taken off. A warning says if the
            noise is too large for that.
        notion: Which rows are compared. `statistical_parity` compares all rows and needs no labels,
            `equalized_odds` averages the decompositions of each label's rows, and
            `equal_opportunity` takes the rows of `counts.pos_label` alone.
        solver: `auto` is exact for two groups, and proven to 1e-6 bits for more; a warning says if
            a table is too large for that. `dit` uses that library's cone method, and checks it.

    Returns:
        A `Decomposition`, with `global_disparity`, `local_disparity`, `unique`, `redundant` and
        `masked` in bits. A total of zero means that the predictions tell nothing about the group.

    Raises:
        SolverError: If no solver's answer passes the checks.

    Example:
        Client A accepts only women and client B only men, so the pooled rows look fair.

        >>> import fl_fair as ff
        >>> y, sex, site = [1, 0, 0, 1] * 50, ["f", "m"] * 100, ["A", "A", "B", "B"] * 50
        >>> counts = ff.Counts.from_predictions(y, y, sensitive_features=sex, clients=site)
        >>> parts = ff.decompose(counts)
        >>> parts.global_disparity, parts.local_disparity, parts.masked
        (0.0, 1.0, 1.0)
    """
    validate("solver", solver, Literal[*SOLVERS])
    parts = net_decomposition(counts, notion, solver)
    if counts.noise and (hidden := sides_of(counts, notion).local.hidden_share) > _MOST_HIDDEN:
        warn(
            f"Privacy noise hides the groups that hold {hidden:.0%} of the rows "
            "at their clients, so local disparity and the parts are rough and may be far too low. "
            "Use `audit`, whose intervals say how rough."
        )
    return parts


def net_decomposition(counts: Counts, notion: NotionName, solver: Solver = "auto") -> Decomposition:
    """`decompose`, for a caller that judges the noise itself."""
    parts = decompose_table(compared_slices(counts, notion), notion, solver)
    if counts.noise is None:
        return parts
    pooled, local = (float(tables.information[0]) for tables in sides_of(counts, notion))
    unique = min(max(pooled - parts.redundant, 0.0), local)
    parts = replace(parts, global_disparity=pooled, local_disparity=local)
    return replace(parts, unique=unique, redundant=pooled - unique, masked=local - unique)


def decompose_table(tables: Table, notion: NotionName, solver: Solver = "auto") -> Decomposition:
    """The figures of `[slice, group, client, prediction]` tables, taken as they are."""
    figures = decompose_slices(tables[None], solver=solver)
    return Decomposition(notion=notion, **{key: float(value[0]) for key, value in figures.items()})


def compared_slices(counts: Counts, notion: NotionName) -> Table:
    """The notion's `[slice, group, client, prediction]` tables, which must hold some rows.

    Those of noisy counts have no negative cell, but the noise is still in them.
    """
    check_counts(counts)
    tables = np.moveaxis(sides_of(counts, notion).local.estimated, 0, 2)
    if not tables.any():
        raise InputError(
            f"The notion {notion} compares rows with the label {counts.pos_label!r}, and there are "
            "none; choose another pos_label or notion."
        )
    return tables


def decompose_slices(
    samples: Table, *, solver: Solver = "auto", tolerance: float = 1e-9, rough: bool = False
) -> dict[str, Floats]:
    """The figures of `Decomposition` for each of the `[sample, slice, z, s, ŷ]` samples."""
    tables = samples.reshape(-1, *samples.shape[2:])
    masses = np.einsum("tzsp->t", tables)
    totals = information_mass(total(tables, 2)), _local_mass(tables)
    ceilings = ratio(np.minimum(*totals), masses, undefined=0)
    solved = unique_information(tables, ceilings, solver=solver, tolerance=tolerance, rough=rough)
    by_slice = np.array([masses, *totals, *(masses * figure for figure in solved)])
    sums = by_slice.reshape(-1, *samples.shape[:2]).sum(axis=2)
    pooled, local, unique, error = sums[1:] / sums[0]
    unique = np.minimum(unique, np.minimum(pooled, local))
    return {
        "global_disparity": pooled,
        "local_disparity": local,
        "unique": unique,
        "redundant": pooled - unique,
        "masked": local - unique,
        "solver_gap": error,
    }


def _local_mass(tables: Table) -> Floats:
    """In blocks, since fresh memory for all clients' interim arrays costs more than the sums."""
    blocks = np.split(tables, range(_CLIENTS_AT_ONCE, tables.shape[2], _CLIENTS_AT_ONCE), axis=2)
    return np.sum([information_mass(block.swapaxes(1, 2)).sum(axis=1) for block in blocks], axis=0)
