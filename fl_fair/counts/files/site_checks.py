"""Checks that the sites of an audit were counted alike, so that they may be added up."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fl_fair.core.bands import band_codes, band_limits, band_names
from fl_fair.core.errors import InputError
from fl_fair.core.names import listed
from fl_fair.counts.bins import Bins
from fl_fair.counts.codes import different_codes
from fl_fair.counts.files.classes import class_key
from fl_fair.counts.files.lines import Header, names_in, renamed
from fl_fair.counts.files.meanings import Bands, by_role
from fl_fair.counts.files.reading import refuse_unknown_code
from fl_fair.tables.header import column_key
from fl_fair.tables.numbers import Numerals
from fl_fair.tables.periods import apart
from fl_fair.tables.source import InputFile, ReadOptions
from fl_fair.tables.spelling import evident_positive


def aligned(
    path: Path, header: Header, lines: pd.DataFrame, first: tuple[Path, Header], *, mixed: bool
) -> pd.DataFrame:
    """A file's lines with the `first` file's order of sensitive columns, if it was counted alike.

    With `mixed`, their thresholds may differ.
    """
    first_path, theirs = first
    order, keys = ([*map(column_key, each.sensitive)] for each in (theirs, header))
    if sorted(keys) != sorted(order):
        raise InputError(
            f"{first_path} is counted by {listed(theirs.sensitive)}, and {path} by "
            f'{listed(header.sensitive)}. If these mean the same, edit "sensitive" in the '
            "counts file; if not, count all sites by the same columns."
        )
    traits = dict.fromkeys(
        (_weighing, _controls, _second_model), "Count all sites in the same way."
    )
    # Rows that are taken for different people would narrow the intervals of the whole table.
    traits[_persons] = "Count all with --person. Where each row is another person, number the rows."
    if not mixed:
        traits[_rule] = "If each site does decide by its own, give --mixed-thresholds."
    for trait, way_out in traits.items():
        if trait(header) != trait(theirs):
            raise InputError(
                f"{first_path} is counted {trait(theirs)}, and {path} {trait(header)}. {way_out}"
            )
    roles = {column_key(column): role for role, column in theirs.keys.items()}
    return lines.rename(columns={role: roles[column_key(c)] for role, c in header.keys.items()})


def shared_bins(files: Mapping[Path, Header]) -> Bins | None:
    """The bins that all files have, or `None` if one has none. Bins that differ are refused."""
    binned = {path: header.bins for path, header in files.items() if header.bins is not None}
    if not binned:
        return None
    # Where each site has a threshold of its own, it is also an edge of its own.
    (first_path, first), *_ = binned.items()
    for path, bins in binned.items():
        odd = set(first.edges) - set(bins.edges) - {first.threshold}
        odd |= set(bins.edges) - set(first.edges) - {bins.threshold}
        if odd or bins.limits != first.limits:
            edge = f" Only one has the edge {min(odd):g}." if str(bins) == str(first) else ""
            raise InputError(
                f"Sites differ in their score bins: {first_path} has {first}, and {path} has "
                f"{bins}.{edge} Count all sites with the same --bins and --score-range."
            )
    if len(binned) < len(files):
        return None
    edges = set(first.edges).intersection(*(bins.edges for bins in binned.values()))
    one = all(bins.threshold == first.threshold for bins in binned.values())
    return replace(first, edges=tuple(sorted(edges)), threshold=first.threshold if one else None)


def banded(
    path: Path, header: Header, lines: pd.DataFrame, bands: Bands, options: ReadOptions
) -> pd.DataFrame:
    """A counts file's lines with the numbers among its groups put in bands."""
    columns = header.keys
    for role, edges in by_role("--bands", bands, columns).items():
        names, texts = band_names(edges), sorted(names_in(lines, role))
        numbers = _numbers(texts, InputFile(path, options))
        refuse_unknown_code(path, columns[role], numbers, edges)
        codes = band_codes(numbers, edges)
        moves = {t: names[code] if code >= 0 else t for t, code in zip(texts, codes, strict=True)}
        if others := set(moves.values()) - set(names):
            raise InputError(
                f"{path} has {listed(others)} in {columns[role]!r}, which cannot be put in the "
                f"bands {', '.join(names)}. Count that site again with the same --bands."
            )
        lines = renamed(lines, role, moves)
    return lines


def check_bands(files: Mapping[Path, pd.DataFrame], keys: Mapping[str, str]) -> None:
    """Refuse sites where one's band overlaps another's, or holds a number that it left as it is."""
    for role, column in keys.items():
        sites = {frozenset(lines[role]): path for path, lines in files.items()}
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
    files: Mapping[Path, pd.DataFrame], *, shards: Sequence[Path], note: Callable[[str], None]
) -> None:
    """Refuse a client that is in two files, unless it is there for different periods.

    It may also be in two `shards`, which are files of rows with a client column.
    """
    homes: dict[str, list[Path]] = defaultdict(list)
    periods = {path: names_in(lines, "period") for path, lines in files.items()}
    shared: dict[tuple[Path, Path], list[str]] = defaultdict(list)
    for path, lines in files.items():
        for client in lines["client"].unique():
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


def check_codes(names: Mapping[Path, frozenset[str]], *, as_written: bool) -> None:
    """Refuse files whose `names` of classes are in different codes, as a run does."""
    if not as_written and (clash := _clash(names)):
        refuse_codes(f"Sites name the classes differently: {clash}.")


def refuse_codes(found: str | None) -> None:
    if found:
        raise InputError(
            f"{found} Write all in one code. If they really are other classes, give "
            "--no-merge-spellings, which takes every name as it is written."
        )


def agreed_positive(
    files: Mapping[Path, Header], classes: Mapping[Path, frozenset[str]]
) -> str | None:
    """The favourable class that the sites named, if any did, and no site means another."""
    if not (named := {path: header.positive for path, header in files.items() if header.positive}):
        return None
    meant = {
        path: header.positive or evident_positive(sorted(classes[path]))
        for path, header in files.items()
        if header.positive or not header.unfavourable
    }
    homes = {class_key(name): (path, name) for path, name in meant.items() if name}
    if len(homes) > 1:
        found = ", and ".join(f"{name!r} in {path}" for path, name in homes.values())
        raise InputError(
            f"The positive class is {found}. If their columns mean opposite things, as approved "
            "and denied do, write them alike and count again. If not, choose one with --positive."
        )
    return next(iter(named.values()))


def _controls(header: Header) -> str:
    keys = sorted(map(column_key, header.controls))
    return f"with the controls {listed(keys, most=len(keys))}" if keys else "without --control"


def _weighing(header: Header) -> str:
    return "with weights" if "weight" in header.columns else "without weights"


def _persons(header: Header) -> str:
    return "with --person" if header.by_person else "without --person"


def _second_model(header: Header) -> str:
    if (bins := header.against_bins) is not None:
        return f"against scores in {bins}, with the edges {list(bins.edges)}"
    return "against predictions" if "against" in header.columns else "without --against"


def _rule(header: Header) -> str:
    if header.threshold is None:
        return "without a threshold" if header.scored else "from predictions"
    return f"at the threshold {header.threshold}"


def _clash(names: Mapping[Path, frozenset[str]]) -> str | None:
    sites = {seen: path for path, seen in names.items()}
    if pair := different_codes(sites, classes=True):
        return ", and ".join(f"{sites[seen]} has {listed(seen)}" for seen in pair)
    return None
