"""The files of an audit: what each is called, and whether they may be added up."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fl_fair.analysis.cells import group_columns
from fl_fair.data.reading import column_key, merge_key
from fl_fair.data.shared_names import different_codes
from fl_fair.errors import InputError
from fl_fair.experiments.auditing.classes import class_key, listed
from fl_fair.runs.counts_file import Tally

_EXTENSIONS = re.compile(r"(?i)(?<=.)(\.(csv|tsv|tab|txt|data?|parquet|pq|xls[xm]))?(\.gz)?$")


def client_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Each file's name without its extension, with as many folders as tell it from the others."""
    namesakes = defaultdict(list)
    for path in paths:
        stem = _EXTENSIONS.sub("", path.name, count=1)
        namesakes[merge_key(stem)].append((path, (*path.resolve().parent.parts, stem)))
    names: dict[Path, str] = {}
    for same in namesakes.values():
        depths = range(1, max(len(parts) for _, parts in same) + 1)
        tails = ([("/".join(parts[-depth:])) for _, parts in same] for depth in depths)
        distinct = (tail for tail in tails if len(set(map(merge_key, tail))) == len(same))
        chosen = next(distinct, [parts[-1] for _, parts in same])
        names |= {path: name for (path, _), name in zip(same, chosen, strict=True)}
    return names


def aligned(tallies: Mapping[Path, Tally], *, mixed_thresholds: bool) -> dict[Path, Tally]:
    """The tallies with their sensitive columns in one order, if all were counted alike."""
    (first_path, first), *_ = tallies.items()
    order = [column_key(column) for column in first.sensitive]
    groups = group_columns(len(order))
    again = "Count all sites in the same way."
    traits: list[tuple[Callable[[Tally], str], str]] = [
        (lambda tally: "with labels" if "label" in tally.cells else "without labels", again),
        (lambda tally: "with weights" if "weight" in tally.cells else "without weights", again),
    ]
    if not mixed_thresholds:
        traits.append((_rule, "If each site does decide by its own, give --mixed-thresholds."))
    result = {}
    for path, tally in tallies.items():
        keys = [column_key(column) for column in tally.sensitive]
        if sorted(keys) != sorted(order):
            raise InputError(
                f"{first_path} is counted by {listed(first.sensitive)}, and {path} by "
                f'{listed(tally.sensitive)}. If these mean the same, edit "sensitive" in the '
                "counts file; if not, count all sites by the same columns."
            )
        for trait, way_out in traits:
            if trait(tally) != trait(first):
                raise InputError(
                    f"{first_path} is counted {trait(first)}, and {path} {trait(tally)}. {way_out}"
                )
        if keys != order:
            moves = {old: groups[order.index(key)] for old, key in zip(groups, keys, strict=True)}
            tally = replace(tally, cells=tally.cells.rename(columns=moves))
        result[path] = replace(tally, sensitive=first.sensitive)
    return result


def check_clients(
    tallies: Mapping[Path, Tally], *, shards: Sequence[Path], note: Callable[[str], None]
) -> None:
    """Refuse a client that is in two files, unless both are `shards`: rows with a client column."""
    homes: dict[str, Path] = {}
    shared: dict[tuple[Path, Path], list[str]] = defaultdict(list)
    for path, tally in tallies.items():
        for client in tally.cells["client"].unique():
            if (home := homes.setdefault(client, path)) != path:
                shared[home, path].append(client)
    for (home, path), clients in shared.items():
        if home not in shards or path not in shards:
            raise InputError(
                f"The same site is given twice: {listed(clients)} is in {home} and in {path}. "
                "Leave one out. If they are two sites, rename a file of rows, count with --name, "
                'or replace the name after each "client" in a counts file.'
            )
        if _cell_set(tallies[home]) == _cell_set(tallies[path]):
            raise InputError(
                f"The same site is given twice: {home} and {path} have the same clients and the "
                "same counts. Leave one out."
            )
    if shared:
        clients = list({client for clients in shared.values() for client in clients})
        note(f"Added up the rows of clients that are in several files: {listed(clients)}.")
    twins: dict[frozenset[tuple[object, ...]], Path] = {}
    for path, tally in tallies.items():
        if (
            path not in shards
            and (twin := twins.setdefault(_cell_set(tally, "client"), path)) != path
        ):
            note(f"{twin} and {path} have the same counts. Is one site given under two names?")


def check_codes(tallies: Mapping[Path, Tally], note: Callable[[str], None]) -> None:
    """Notice sites that write the classes or the groups in different codes, as M and Male."""
    sensitive = next(iter(tallies.values())).sensitive
    for role, column in zip(group_columns(len(sensitive)), sensitive, strict=True):
        names = {path: frozenset(tally.cells[role]) for path, tally in tallies.items()}
        if clash := _clash(names):
            note(
                f"Sites share no value of {column!r}: {clash}. These count as separate groups. If "
                "they mean the same, write them alike; a counts file can be edited as text."
            )
    names = {path: class_names(tally) for path, tally in tallies.items()}
    if clash := _clash(names, classes=True):
        # Sites may each see a few of many classes, but these are not numbers here and words there.
        numeric = {
            any(class_key(name).isdecimal() for name in seen) for seen in names.values() if seen
        }
        if len(numeric) > 1:
            raise InputError(f"Sites name the classes differently: {clash}. Write all in one code.")
        note(f"Sites differ in their classes: {clash}. If these mean the same, write them alike.")


def class_names(tally: Tally) -> frozenset[str]:
    return frozenset().union(*(tally.cells[role].unique() for role in class_roles(tally)))


def class_roles(tally: Tally) -> list[str]:
    """The columns of the cells that hold names of classes."""
    roles = ["label"] if "label" in tally.cells else []
    return roles if tally.threshold is not None else [*roles, "prediction"]


def agreed_positive(tallies: Mapping[Path, Tally]) -> str | None:
    """The favourable class that the sites named, if any did."""
    named = {class_key(t.positive): (p, t.positive) for p, t in tallies.items() if t.positive}
    if len(named) > 1:
        found = ", and ".join(f"{name!r} in {path}" for path, name in named.values())
        raise InputError(f"The positive class is {found}. Choose one with --positive.")
    return next((name for _, name in named.values()), None)


def _rule(tally: Tally) -> str:
    return "from predictions" if tally.threshold is None else f"at the threshold {tally.threshold}"


def _cell_set(tally: Tally, *without: str) -> frozenset[tuple[object, ...]]:
    columns = sorted(set(tally.cells.columns) - {"weight", *without})
    return frozenset(tally.cells[columns].itertuples(index=False, name=None))


def _clash(names: Mapping[Path, frozenset[str]], *, classes: bool = False) -> str | None:
    sites = {seen: path for path, seen in names.items()}
    if pair := different_codes(sites, classes=classes):
        return ", and ".join(f"{sites[seen]} has {listed(seen)}" for seen in pair)
    return None
