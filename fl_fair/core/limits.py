"""The largest table that fl-fair builds, and the smallest group that it shows."""

from fl_fair.core.errors import InputError

MAX_GROUPS = 1_000
MAX_CLIENTS = 1_000_000
MAX_CLASSES = 200
MAX_STRATA = 10_000
MAX_CELLS = 50_000_000
# What is sent or published shows no outcome of a smaller group.
FEWEST_PEOPLE = 5
_MANY_GROUPS = "Is a sensitive column an ID, or a number that needs --bands (data.bands in a run)?"


def check_size(*, groups: int = 1, clients: int = 1, classes: int = 2, strata: int = 1) -> None:
    """Refuse a table beyond the limits. Leave out the sizes that are not known yet."""
    for name, size, limit, cause in (
        ("groups", groups, MAX_GROUPS, _MANY_GROUPS),
        ("clients", clients, MAX_CLIENTS, "Is the client column an ID of rows?"),
        ("classes", classes, MAX_CLASSES, "Are the labels or predictions scores, or IDs?"),
        ("strata", strata, MAX_STRATA, "Is a control an ID, or a number that needs --bands?"),
    ):
        if size > limit:
            raise InputError(f"There are {size:,} {name}, and the limit is {limit:,}. {cause}")
    cells = groups * clients * classes**2
    if cells > MAX_CELLS:
        raise InputError(
            f"{groups:,} groups, {clients:,} clients and {classes:,} classes make a table of "
            f"{cells:,} cells, and the limit is {MAX_CELLS:,}. Merge small groups or clients."
        )


def check_cells(cells: int, cause: str, way_out: str) -> None:
    """Refuse a table that a further axis, named as the `cause`, makes too large."""
    if cells > MAX_CELLS:
        raise InputError(
            f"The {cause} make {cells:,} cells, and the limit is {MAX_CELLS:,}. {way_out}"
        )
