"""Which rows train, validate and test. The user may fix that, and the rest is drawn."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.errors import InputError, warn
from fl_fair.core.names import Name, listed
from fl_fair.core.seeds import derive_seed, generator
from fl_fair.data.columns import Coded
from fl_fair.data.rows import NO_GROUP, TEST, TRAIN, VALIDATION, ClientRows, Dataset, Rows
from fl_fair.settings.run import Split
from fl_fair.tables.header import column_key

_WORDS = {
    TRAIN: ("train", "training"),
    VALIDATION: ("validation", "valid", "val", "dev"),
    TEST: ("test", "testing"),
}
_PART_OF = {word: part for part, words in _WORDS.items() for word in words}
# A column seems recoded if each of two parts has this share of its rows in values of its own.
_RECODED = 0.1
_GROUPS = "the groups"
_SAMPLE_ROWS = 100_000  # of all sites together, among which shared ones are looked for
# The share of a part that may also be in another, as it is in published splits.
_HARMLESS_OVERLAP = 0.01
# No honest difference between two parts makes this share of their rows equal beyond chance.
_GROSS_OVERLAP = 0.2


def part_codes(column: Coded) -> NDArray[np.int64]:
    """The part that each cell of `data.split_column` names, or -1 if it names none."""
    parts = [_PART_OF.get(name.strip().casefold(), -1) for name in column.names]
    return np.array([*parts, -1])[column.codes]


def split_rows(
    name: str, rows: Rows, split: Split, *, seed: int, evaluate_on: str, secret: str | None = None
) -> ClientRows:
    """One client's parts. A part that the table does not fix is drawn from its training rows.

    A private run gives a `secret`, which may be empty. Held-out rows without a group are left out.
    """
    data, index = rows.dataset, rows.index
    if evaluate_on == "all":
        if data.parts is not None:
            raise InputError("evaluate_on=all would train on the rows that you have held out.")
        train = validation = test = index
    else:
        parts = np.full(len(index), TRAIN) if data.parts is None else data.parts[index]
        free = Rows(data, index[parts == TRAIN])
        shares = {TEST: split.test, VALIDATION: split.validation}
        shares = {part: share for part, share in shares.items() if part not in data.fixed_parts}
        if free.persons is not None:
            parts[parts == TRAIN] = _by_person(free.persons, shares, seed)
        elif secret is None:
            parts[parts == TRAIN] = _shuffled(len(free), shares, generator(seed, "split", name))
        else:
            parts[parts == TRAIN] = _hashed(free, shares, seed, name, secret)
        train, validation, test = (index[parts == part] for part in (TRAIN, VALIDATION, TEST))
    if evaluate_on == "validation":
        # The test rows are left out altogether, and nothing is fitted on the rows that judge it.
        validation, test = index[:0], validation
    judged = _grouped(Rows(data, test))
    return ClientRows(
        name,
        Rows(data, train),
        _grouped(Rows(data, validation)),
        judged,
        dropped_rows=data.dropped_rows,
        left_out=data.left_out,
        ungrouped_test_rows=len(test) - len(judged),
    )


def hold_out_clients(clients: Sequence[ClientRows], share: float, seed: int) -> list[ClientRows]:
    """Take the training rows from a `share` of the clients. Without a fixed test set, all test."""
    candidates = [at for at, client in enumerate(clients) if len(client.train)]
    if len(candidates) < 2:
        raise InputError("split.test_clients needs at least two clients: one must train.")
    count = min(max(round(share * len(candidates)), 1), len(candidates) - 1)
    result = list(clients)
    for at in generator(seed, "test clients").choice(candidates, count, replace=False):
        client, data = clients[at], clients[at].test.dataset
        nothing = Rows(data, client.test.index[:0])
        result[at] = replace(client, train=nothing, validation=nothing)
        if TEST not in data.fixed_parts:
            parts = (client.train, client.validation, client.test)
            every = Rows(data, np.unique(np.concatenate([part.index for part in parts])))
            test = _grouped(every)
            ungrouped = client.ungrouped_test_rows + len(every) - len(test)
            result[at] = replace(result[at], test=test, ungrouped_test_rows=ungrouped)
    # A test client's people may also be another client's, whose rows the model has met.
    met = _persons_in(rows for client in result for rows in (client.train, client.validation))
    for at, client in enumerate(result):
        if (persons := client.test.persons) is not None and not len(client.train):
            unmet = client.test.index[~np.isin(persons, met)]
            result[at] = replace(client, test=Rows(client.test.dataset, unmet))
    return result


def refuse_people_in_two_parts(clients: Sequence[ClientRows]) -> None:
    """A split that the user has fixed may test the model on people whom it was trained on."""
    if all(client.train.dataset.parts is None for client in clients):
        return
    parts = ("train", "validation", "test")
    people = {part: _persons_in(getattr(client, part) for client in clients) for part in parts}
    for one, other in combinations(parts, 2):
        if both := len(np.intersect1d(people[one], people[other])):
            raise InputError(
                f"{both:,} of the people in data.person have both {one} and {other} rows. Keep "
                "each person in one part, or let the run split the rows."
            )


def refuse_rows_in_two_parts(data: Dataset) -> None:
    """Rows can be equal by chance, as often between two parts as within one. More is a leak."""
    if data.parts is None:
        return
    kinds = np.unique(_row_hashes(data), return_inverse=True)[1]
    rows = {
        words[0]: np.bincount(kinds[data.parts == part], minlength=len(kinds))
        for part, words in _WORDS.items()
        if part in data.parts
    }
    for (one, earlier), (other, later) in combinations(rows.items(), 2):
        if _is_leak(earlier, later):
            raise InputError(
                f"{later[earlier > 0].sum():,} of the {later.sum():,} {other} rows are also among "
                f"the {one} rows, so they are not held out. Take them out of the {one} rows. If "
                "they are other people with equal values, name a column of IDs in data.person."
            )


def refuse_rows_at_two_sites(sites: Mapping[str, Dataset]) -> None:
    """Each site draws its own split, so a row that two have could both train and test."""
    if len(sites) < 2 or any(data.persons is not None for data in sites.values()):
        return
    hashes = {name: _row_hashes(data) for name, data in sites.items()}
    every = np.concatenate([*hashes.values()])
    # A sample by hash takes a row at all of its sites or at none.
    limit = np.sort(every)[:_SAMPLE_ROWS][-1]
    distinct, everywhere = np.unique(every[every <= limit], return_counts=True)
    for name, own in hashes.items():
        here = np.bincount(np.searchsorted(distinct, own[own <= limit]), minlength=len(distinct))
        others = everywhere - here
        if here.any() and others.any() and _is_leak(others, here):
            raise InputError(
                f"About {here[others > 0].sum() / here.sum():.0%} of the rows of {name!r} are also "
                "at other sites, so they would count twice, or both train and test the model. Keep "
                "each row at one site, or name a column of IDs in data.person."
            )


def _row_hashes(data: Dataset) -> NDArray[Any]:
    """Equal rows get equal hashes, also in tables that number their names differently."""
    import pandas as pd  # A site loads this module for every message.

    def named(names: Sequence[Name], codes: NDArray[np.integer]) -> NDArray[np.uint64]:
        texts = np.array([*map(str, names), ""], dtype=object)
        return pd.util.hash_array(texts)[codes]

    layout = data.layout
    columns: dict[str, Any] = dict(zip(layout.numeric, data.numbers.T, strict=True))
    for at, (name, vocabulary) in enumerate(layout.categorical.items()):
        columns[name] = named(vocabulary.names, data.codes[:, at] - layout.starts[at] - 1)
    ordered = [columns[name] for name in sorted(columns, key=column_key)]
    ordered += [named(data.group_names, data.groups), named(data.class_names, data.labels)]
    if data.persons is not None:
        ordered.append(data.persons)
    if data.items is not None:
        ordered.append(np.concatenate([p.checksums for p in data.items.parts])[data.items.rows])
    table = pd.DataFrame(dict(enumerate(ordered)))
    return pd.util.hash_pandas_object(table, index=False).to_numpy(np.uint64)


def _is_leak(earlier: NDArray[np.intp], later: NDArray[np.intp]) -> bool:
    """Both say how often each distinct row occurs in one part."""
    rows, fewer = later.sum(), min(earlier.sum(), later.sum())
    by_chance = earlier[earlier > 1].sum() / earlier.sum()
    error = np.sqrt((by_chance * (1 - by_chance) + 1 / fewer) / fewer)
    excess = later[earlier > 0].sum() / rows - by_chance - 4 * error
    # A part from another population may have an excess too. But of the rows that occur twice,
    # chance splits at most twice the geometric mean of those within each part (Cauchy-Schwarz).
    first, split, second = np.bincount(later[earlier + later == 2], minlength=3)
    copies = split - 2 * (np.sqrt(first) + 1) * (np.sqrt(second) + 1)
    return bool(excess > _GROSS_OVERLAP or (excess > 0 and copies > _HARMLESS_OVERLAP * rows))


def check_fixed_parts(clients: Sequence[ClientRows]) -> None:
    """Held-out rows from another file may be coded in another way, or belong to nobody."""
    if all(client.train.dataset.parts is None for client in clients):
        return
    if idle := [client for client in clients if len(client.validation) and not len(client.train)]:
        warn(
            f"{sum(len(client.validation) for client in idle):,} validation rows are not used, "
            f"since no row trains at {listed([client.name for client in idle])}."
        )
    training = [client for client in clients if len(client.train)]
    classes, columns = _values_in(client.train for client in training)
    for part in ("validation", "test"):
        own_classes, own_columns = _values_in(getattr(client, part) for client in training)
        if new := [name for name in own_classes if name not in classes]:
            raise InputError(
                f"The {part} rows have the class {listed(new)}, and the training rows "
                f"only {listed(list(classes))}. Code the labels alike, or leave such rows out."
            )
        for column, own in own_columns.items():
            known = columns.get(column, Counter())
            new, gone = [v for v in own if v not in known], [v for v in known if v not in own]
            if _share(new, own) > _RECODED and _share(gone, known) > _RECODED:
                problem = (
                    f"In {column}, the {part} rows have {listed(new)} where the training rows "
                    f"have {listed(gone)}. If these mean the same, spell them alike."
                )
                # An input may really change between the parts, as a year does.
                if column == _GROUPS:
                    raise InputError(problem)
                warn(problem)


def _values_in(parts: Iterable[Rows]) -> tuple[Counter[Name], dict[str, Counter[Name]]]:
    """How many rows have each class, and each group and category."""
    tables: dict[Dataset, list[NDArray[np.intp]]] = {}
    for rows in parts:
        tables.setdefault(rows.dataset, []).append(rows.index)
    classes, columns = Counter[Name](), dict[str, Counter[Name]]()
    for data, indices in tables.items():
        index, key = np.concatenate(indices), data.conventions.key
        for code, rows in zip(*np.unique(data.labels[index], return_counts=True), strict=True):
            classes[key(data.class_names[code], label=True)] += rows
        coded: dict[str, tuple[NDArray[np.integer], Sequence[Name]]] = {}
        coded[_GROUPS] = data.groups[index], data.group_names
        for at, (name, vocabulary) in enumerate(data.layout.categorical.items()):
            if name not in data.layout.ids:
                codes = data.codes[index, at] - data.layout.starts[at] - 1
                coded[f"the column {name!r}"] = codes, vocabulary.names
        for column, (codes, names) in coded.items():
            own = columns.setdefault(column, Counter())
            for code, rows in zip(*np.unique(codes[codes >= 0], return_counts=True), strict=True):
                own[key(names[code])] += rows
    return classes, columns


def _share(values: Iterable[Name], among: Counter[Name]) -> float:
    """A value of a few rows may be missing from the other part by chance."""
    return sum(among[value] for value in values if among[value] >= 10) / max(among.total(), 1)


def _persons_in(parts: Iterable[Rows]) -> NDArray[np.uint64]:
    known = [rows.persons for rows in parts if rows.persons is not None]
    return np.concatenate([np.zeros(0, dtype=np.uint64), *known])


def refuse_clients_named_as_parts(names: Iterable[str]) -> None:
    """Clients such as `adult_train` and `adult_test` are a split, and both would be trained on."""
    seen: dict[tuple[str, ...], tuple[int, str]] = {}
    for name in names:
        words = re.split(r"[\W_]+", name.casefold())
        for part in {_PART_OF[word] for word in words if word in _PART_OF}:
            rest = tuple(word for word in words if word not in _PART_OF)
            other_part, other = seen.setdefault(rest, (part, name))
            if other_part != part and other != name:
                raise InputError(
                    f"The clients {other!r} and {name!r} look like parts of a split, and the run "
                    "would train on both. In Python, give held-out rows as test_data= and "
                    "validation_data=. In a table, name the column that says train, validation or "
                    "test in data.split_column. If they really are clients, rename them."
                )


def refuse_changing_inputs(clients: Iterable[ClientRows]) -> None:
    """Figures of augmented inputs would pass for those of real ones."""
    for part in ("test", "validation"):
        for rows in (getattr(client, part) for client in clients):
            items = rows.dataset.items
            if items is not None and (origin := items.select(rows.index).changing()):
                ways = {
                    "test": "test_data= and validation_data=",
                    "validation": "validation_data=, or do without them by split.validation=0",
                }
                raise InputError(
                    f"{origin} gives another input each time that an item is read, as random "
                    f"augmentation does, so it cannot hold {part} rows. Give Datasets without the "
                    f"random changes as {ways[part]}."
                )


def _shuffled(size: int, shares: dict[int, float], rng: np.random.Generator) -> NDArray[np.int64]:
    """Shares are rounded, but one row is always kept to train on, and the next to test on."""
    spare = max(size - 1, 0)
    test = min(max(round(size * shares[TEST]), 1), spare) if TEST in shares else 0
    held_out = min(test + round(size * shares.get(VALIDATION, 0)), spare)
    parts, order = np.full(size, TRAIN), rng.permutation(size)
    parts[order[:test]], parts[order[test:held_out]] = TEST, VALIDATION
    return parts


def _hashed(
    rows: Rows, shares: dict[int, float], seed: int, name: str, secret: str
) -> NDArray[np.int64]:
    """Each row's part from a hash of its own values, as a private run needs.

    A shuffle would move many rows to other parts when one is added. Here one part gains one row,
    which is what lets each part spend the whole budget. Equal rows are numbered, and so spread out.

    With a site's `secret` in the hash, nobody else can choose a split that isolates a known row.
    """
    data, index = rows.dataset, rows.index
    numbers = np.nan_to_num(data.numbers[index], nan=np.inf)  # NaN has many bit patterns
    table = np.column_stack([numbers, data.codes[index], data.groups[index], data.labels[index]])
    seen, lots = Counter[bytes](), np.empty(len(index))
    for place, values in enumerate(row.tobytes() for row in table.astype("<f8")):
        seen[values] += 1
        lots[place] = derive_seed(seed, f"split{secret}", name, values.hex(), seen[values]) / 2**56
    return _parts_by_lot(lots, shares)


def _by_person(
    persons: NDArray[np.uint64], shares: dict[int, float], seed: int
) -> NDArray[np.int64]:
    """Each row's part from its person's ID, so that all clients agree without telling anybody."""
    import pandas as pd  # A site loads this module for every message.

    lots = pd.util.hash_array(persons ^ np.uint64(derive_seed(seed, "split"))) / 2**64
    return _parts_by_lot(lots, shares)


def _parts_by_lot(lots: NDArray[np.float64], shares: dict[int, float]) -> NDArray[np.int64]:
    edges = np.cumsum([shares.get(TEST, 0), shares.get(VALIDATION, 0)])
    return np.array([TEST, VALIDATION, TRAIN])[np.searchsorted(edges, lots, side="right")]


def _grouped(rows: Rows) -> Rows:
    return Rows(rows.dataset, rows.index[rows.dataset.groups[rows.index] != NO_GROUP])
