"""Checks that the sites of an audit were counted alike, so that they may be added up."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from operator import methodcaller
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fl_fair.core.bands import band_codes, band_limits, band_names
from fl_fair.core.errors import InputError
from fl_fair.core.names import listed
from fl_fair.counts.bins import Bins
from fl_fair.counts.files.cells import UNKNOWN, Tally, group_columns, names_in
from fl_fair.counts.files.classes import class_key, different_codes, evident_positive
from fl_fair.counts.files.tally import Bands, by_role, refuse_unknown_code
from fl_fair.tables.header import column_key
from fl_fair.tables.numbers import Numerals
from fl_fair.tables.periods import apart
from fl_fair.tables.source import InputFile, ReadOptions


def aligned(tallies: Mapping[Path, Tally], *, mixed_thresholds: bool) -> dict[Path, Tally]:
    """The tallies with their sensitive columns in one order, if all were counted alike."""
    (first_path, first), *_ = tallies.items()
    order = [column_key(column) for column in first.sensitive]
    groups = group_columns(len(order))
    again = "Count all sites in the same way."
    traits: list[tuple[Callable[[Tally], str], str]] = [
        (lambda tally: "with weights" if "weight" in tally.cells else "without weights", again),
    ]
    if not mixed_thresholds:
        traits.append((_rule, "If each site does decide by its own, give --mixed-thresholds."))
    labelled = any("label" in tally.cells for tally in tallies.values())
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
            tally = tally.changed(methodcaller("rename", columns=moves))
        if labelled and "label" not in tally.cells:
            tally = tally.changed(methodcaller("assign", label=UNKNOWN))
        result[path] = replace(tally, sensitive=first.sensitive)
    shared_bins(result)
    return result


def shared_bins(tallies: Mapping[Path, Tally]) -> Bins | None:
    """The bins that all files have, or `None` if one has none. Bins that differ are refused."""
    binned = {path: tally.bins for path, tally in tallies.items() if tally.bins is not None}
    if not binned:
        return None
    # Where each site has a threshold of its own, it is also an edge of its own.
    (first_path, first), *_ = binned.items()
    for path, bins in binned.items():
        odd = set(first.edges) - set(bins.edges) - {tallies[first_path].threshold}
        odd |= set(bins.edges) - set(first.edges) - {tallies[path].threshold}
        if odd or (bins.low, bins.high) != (first.low, first.high):
            edge = f" Only one has the edge {min(odd):g}." if str(bins) == str(first) else ""
            raise InputError(
                f"Sites differ in their score bins: {first_path} has {first}, and {path} has "
                f"{bins}.{edge} Count all sites with the same --bins and --score-range."
            )
    edges = set(first.edges).intersection(*(bins.edges for bins in binned.values()))
    return replace(first, edges=tuple(sorted(edges))) if len(binned) == len(tallies) else None


def banded(path: Path, tally: Tally, bands: Bands, options: ReadOptions) -> Tally:
    """A counts file with the numbers among its groups put in bands."""
    columns = dict(zip(group_columns(len(tally.sensitive)), tally.sensitive, strict=True))
    for role, edges in by_role("--bands", bands, tally.sensitive).items():
        seen = pd.concat([tally.cells, tally.unknown])[role].unique()
        names, texts = band_names(edges), [text for text in seen if text != UNKNOWN]
        numbers = _numbers(texts, InputFile(path, options))
        refuse_unknown_code(path, columns[role], numbers, edges)
        codes = band_codes(numbers, edges)
        moves = {t: names[code] if code >= 0 else t for t, code in zip(texts, codes, strict=True)}
        if others := set(moves.values()) - set(names):
            raise InputError(
                f"{path} has {listed(others)} in {columns[role]!r}, which cannot be put in the "
                f"bands {', '.join(names)}. Count that site again with the same --bands."
            )
        tally = tally.renamed(role, moves)
    return tally


def check_bands(tallies: Mapping[Path, Tally]) -> None:
    """Refuse sites where one's band overlaps another's, or holds a number that it left as it is."""
    sensitive = next(iter(tallies.values())).sensitive
    for role, column in zip(group_columns(len(sensitive)), sensitive, strict=True):
        sites = {frozenset(tally.cells[role]): path for path, tally in tallies.items()}
        in_bands = [names for names in sites if all(map(band_limits, names))]
        for own, other in product(in_bands, sites):
            theirs = _ranges(other - own, sites[other])
            for low, high in _ranges(own - other, sites[own]):
                if any(start < high and low < end for start, end in theirs):
                    raise InputError(
                        f"Sites differ in their bands of {column!r}: {sites[own]} has "
                        f"{listed(own)}, and {sites[other]} has {listed(other)}. Give the same "
                        "--bands for all sites."
                    )


def _ranges(names: frozenset[str], path: Path) -> list[tuple[float, float]]:
    """The numbers that each name stands for, from the first up to but without the second."""
    numbers = _numbers(list(names), InputFile(path, ReadOptions(decimal=".")))
    return [
        band_limits(name) or (number, np.nextafter(number, np.inf))
        for name, number in zip(names, numbers, strict=True)
    ]


def _numbers(texts: list[str], source: InputFile) -> np.ndarray:
    """Each text's number, or NaN if it is none or could be read in two ways."""
    numerals = Numerals(pa.array(texts, pa.string()), source.options.missing)
    values, unclear = numerals.convert(source, "group")
    return np.where(unclear, np.nan, values)


def check_clients(
    tallies: Mapping[Path, Tally], *, shards: Sequence[Path], note: Callable[[str], None]
) -> None:
    """Refuse a client that is in two files, unless it is there for different periods.

    It may also be in two `shards`, which are files of rows with a client column.
    """
    homes: dict[str, list[Path]] = defaultdict(list)
    periods = {path: names_in(tally.cells, "period") for path, tally in tallies.items()}
    shared: dict[tuple[Path, Path], list[str]] = defaultdict(list)
    for path, tally in tallies.items():
        for client in tally.cells["client"].unique():
            overlapping = (
                home for home in homes[client] if not apart(periods[home], periods[path])
            )
            if home := next(overlapping, None):
                shared[home, path].append(client)
            homes[client].append(path)
    for (home, path), clients in shared.items():
        if home not in shards or path not in shards:
            raise InputError(
                f"The same site is given twice: both {home} and {path} have {listed(clients)}. "
                "Leave one out. If they are two sites, rename a file of rows, count with --name, "
                'or replace the name after each "client" in a counts file.'
            )
    if shared:
        clients = list({client for clients in shared.values() for client in clients})
        note(f"Added up the rows of sites that are in several files: {listed(clients)}.")


def check_codes(tallies: Mapping[Path, Tally], note: Callable[[str], None]) -> None:
    """Notice sites that write the classes in different codes."""
    names = {path: class_names(tally) for path, tally in tallies.items()}
    if clash := _clash(names):
        # Sites may each see a few of many classes, but these are not numbers here and words there.
        numeric = {
            any(class_key(name).isdecimal() for name in seen) for seen in names.values() if seen
        }
        if len(numeric) > 1:
            raise InputError(f"Sites name the classes differently: {clash}. Write all in one code.")
        note(f"Sites differ in their classes: {clash}. If these mean the same, write them alike.")


def class_names(tally: Tally) -> frozenset[str]:
    """The classes that occur among a file's labels and predictions."""
    return frozenset().union(*(names_in(tally.cells, role) for role in class_roles(tally)))


def class_roles(tally: Tally) -> list[str]:
    """The columns of the cells that hold names of classes."""
    roles = ["label"] if "label" in tally.cells else []
    return roles if tally.threshold is not None else [*roles, "prediction"]


def agreed_positive(tallies: Mapping[Path, Tally]) -> str | None:
    """The favourable class that the sites named, if any did, and no site means another."""
    if not (named := {path: t.positive for path, t in tallies.items() if t.positive}):
        return None
    meant = {
        path: tally.positive or evident_positive(sorted(class_names(tally)))
        for path, tally in tallies.items()
        if tally.positive or not tally.unfavourable
    }
    homes = {class_key(name): (path, name) for path, name in meant.items() if name}
    if len(homes) > 1:
        found = ", and ".join(f"{name!r} in {path}" for path, name in homes.values())
        raise InputError(
            f"The positive class is {found}. If their columns mean opposite things, as approved "
            "and denied do, write them alike and count again. If not, choose one with --positive."
        )
    return next(iter(named.values()))


def _rule(tally: Tally) -> str:
    return "from predictions" if tally.threshold is None else f"at the threshold {tally.threshold}"


def _clash(names: Mapping[Path, frozenset[str]]) -> str | None:
    sites = {seen: path for path, seen in names.items()}
    if pair := different_codes(sites, classes=True):
        return ", and ".join(f"{sites[seen]} has {listed(seen)}" for seen in pair)
    return None
