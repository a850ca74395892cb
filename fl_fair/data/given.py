"""Data that is handed over in Python: data frames or Datasets, one or one for each client."""

import hashlib
from collections.abc import Hashable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.errors import InputError
from fl_fair.core.names import as_name, display, listed
from fl_fair.data.columns import (
    ArrayColumns,
    Coded,
    Columns,
    PooledColumns,
    code_texts,
    find_column,
    frame_columns,
)
from fl_fair.data.datasets import DataSource, column_names
from fl_fair.data.items import (
    GROUP,
    LABEL,
    ItemKeys,
    LazyInputs,
    ScannedDataset,
    Seeded,
    check_alike,
    class_names,
    first_item,
    is_hugging_face,
)
from fl_fair.data.roles import Roles
from fl_fair.data.splits import refuse_clients_named_as_parts
from fl_fair.tables.header import column_key

# The columns that are added when held-out data joins the training data in one table.
_PART, _CLIENT = "(part)", "(client)"
_ARGUMENTS = {"train": "data", "validation": "validation_data", "test": "test_data"}
# Two clients' held-out rows may be equal by chance if they are fewer.
_MANY_ROWS = 20


@dataclass(frozen=True)
class _Piece:
    """One frame or Dataset. `client` is its key, if it came in a dict."""

    part: str
    client: str | None
    columns: ArrayColumns
    dataset: ScannedDataset | None
    content: bytes  # for the fingerprint


class Given:
    """The caller's data, checked and read into columns.

    Attributes:
        tables: By name. If there are several, each is a client. Held-out data makes one of all.
        items: For Datasets, the inputs of each table.
        options: The options of `data` that the items imply.
        by_client: Whether the training data is a dict.
        fingerprint: Tells this data from other data, in the run's config.
    """

    def __init__(
        self, parts: Mapping[str, Any], config: Mapping[str, Any], seeded: Seeded = nullcontext
    ) -> None:
        """`parts` has what was given to train on, and for validation or test."""
        self.by_client = isinstance(parts["train"], Mapping)
        self._held_out = parts.keys() - {"train"}
        named = {
            (part, client): data
            for part, given in parts.items()
            for client, data in _by_client(given, _ARGUMENTS[part]).items()
        }
        if self.by_client and len(parts["train"]) == 1:
            raise InputError("A dict of data needs two or more clients. Give one table by itself.")
        if self._held_out and config["data"]["split_column"] is not None:
            raise InputError("Give data.split_column, or test_data and validation_data, not both.")
        self.options = _implied_options(next(iter(named.values())), config)
        keys = item_keys({**config, "data": config["data"] | self.options})
        pieces = [_read(part, client, data, keys, seeded) for (part, client), data in named.items()]
        _check_pieces(pieces)
        _check_class_codes(list(named.values()), keys)

        datasets = [piece.dataset for piece in pieces if piece.dataset is not None]
        self.tables: dict[str, Columns]
        if self._held_out:
            column = _CLIENT if self.by_client else client_column(config)
            self.tables = {"data": _Joined([_marked(p, pieces[0], column) for p in pieces])}
            self.items = {"data": LazyInputs.of(datasets)} if datasets else {}
            _check_copies(pieces)
        else:
            self.tables = {piece.client or "data": piece.columns for piece in pieces}
            self.items = {
                n: LazyInputs.of([d]) for n, d in zip(self.tables, datasets, strict=False)
            }
        self.augments = any(dataset.changes for dataset in datasets)

        digest = hashlib.sha256()
        for piece in pieces:
            digest.update(piece.content if piece.part == "train" else _labelled(piece))
        size = sum(map(len, self.tables.values()))
        self.fingerprint = f"{size} rows, {digest.hexdigest()[:12]}"

    def adapt(self, roles: Roles) -> Roles:
        """The roles, with the added columns. No column of a Dataset is an input."""
        if self.items:
            roles = replace(roles, features=(), exclude=(), use_sensitive=False)
        if self._held_out:
            roles = replace(roles, split_column=_PART, test_is_fixed="test" in self._held_out)
        if self._held_out and self.by_client:
            roles = replace(roles, client=_CLIENT)
        return roles


@dataclass(frozen=True)
class GivenData(DataSource):
    """`Given` data, with the roles that the options of `data=table` give its columns."""

    table: DataSource
    given: Given = field(repr=False)

    def roles(self) -> Roles:
        return self.given.adapt(self.table.roles())

    def version(self, *, seed: int) -> Hashable:
        return self.given

    def read(self, roles: Roles, *, seed: int) -> dict[str, Columns]:
        return self.given.tables

    def items(self) -> Mapping[str, LazyInputs]:
        return self.given.items


def client_column(config: Mapping[str, Any]) -> str | None:
    """The column that names each row's client, if the run's config has one."""
    column = config["partition"].get("column") or config["data"].get("client")
    return None if column is None else str(column)


def item_keys(config: Mapping[str, Any]) -> ItemKeys:
    """What a run with this config reads from a Dataset's items."""
    data = config["data"]
    others = (*map(data.get, ("sensitive", "person", "split_column")), client_column(config))
    return ItemKeys(
        label=None if data.get("label") is None else str(data["label"]),
        names=list(dict.fromkeys(name for each in others for name in column_names(each))),
        features=column_names(data.get("features")),
        exclude=column_names(data.get("exclude")),
    )


def as_frame(data: Any, keys: ItemKeys) -> Any:
    """A table as a pandas frame, or `None` for a Dataset.

    A Hugging Face Dataset is a table if every entry of an item is a single value.
    """
    if not is_hugging_face(data):
        if not hasattr(data, "columns"):
            return None
        return data.to_pandas() if hasattr(data, "to_pandas") else data
    if ItemKeys(label=None, names=()).inputs(first_item(data, "The Dataset")):
        return None
    frame = data.to_pandas()
    for name, classes in class_names(data).items():
        codes = range(len(classes))
        values = codes if name == keys.label else classes
        frame[name] = frame[name].map(dict(zip(codes, values, strict=True)))
    return frame


class _Joined(PooledColumns):
    @property
    def origin(self) -> str:
        return "the data"


def _by_client(given: Any, argument: str) -> dict[str | None, Any]:
    if not isinstance(given, Mapping):
        return {None: given}
    named = {display(as_name(name)): data for name, data in given.items()}
    if not named or len(named) < len(given):
        raise InputError(f"{argument} must give each client a name of its own.")
    refuse_clients_named_as_parts(named)
    return dict(named.items())


def _implied_options(first: Any, config: Mapping[str, Any]) -> dict[str, Any]:
    """The names of the label and the group, where the items need none from the caller."""
    data, keys = config["data"], item_keys(config)
    if hasattr(first, "columns"):
        found = {}
    elif isinstance(item := first_item(first, "data"), Mapping):
        usual = {"label": LABEL if LABEL in item else "labels", "sensitive": GROUP}
        found = {key: name for key, name in usual.items() if name in item}
    elif keys.label is not None or keys.names:
        key = "label" if keys.label is not None else repr(keys.names[0])
        raise InputError(
            f"{key} names a column of a data frame, or a key of items that are dicts. A tuple "
            "holds its own label and group, and a dict gives each client its own Dataset."
        )
    else:
        return {"label": LABEL, "sensitive": GROUP, "use_sensitive": False}
    options = {key: name for key, name in found.items() if data[key] is None}
    if any((data | options)[key] is None for key in ("label", "sensitive")):
        raise InputError("Name the data's columns with label= and sensitive=.")
    return options


def _read(part: str, client: str | None, data: Any, keys: ItemKeys, seeded: Seeded) -> _Piece:
    origin = _ARGUMENTS[part] if client is None else f"{_ARGUMENTS[part]}[{client!r}]"
    name = client or "data"
    if (frame := as_frame(data, keys)) is not None:
        import pandas as pd

        columns = frame_columns(frame, origin)
        rows = pd.util.hash_pandas_object(frame, index=False).to_numpy()
        content = repr((name, list(frame))).encode() + rows.tobytes()
        return _Piece(part, client, columns, None, content)
    dataset = ScannedDataset(data, origin, keys, seeded)
    columns = ArrayColumns(origin, {key: code_texts(v) for key, v in dataset.columns.items()})
    content = repr((name, dataset.shapes, *dataset.columns.values(), dataset.digest)).encode()
    return _Piece(part, client, columns, dataset, content)


def _labelled(piece: _Piece) -> bytes:
    return piece.part.encode() + piece.content


def _check_pieces(pieces: list[_Piece]) -> None:
    first, seen = pieces[0], dict[bytes, str]()
    for piece in pieces:
        origin = piece.columns.origin
        if (piece.dataset is None) != (first.dataset is None):
            raise InputError(
                f"Of {first.columns.origin} and {origin}, only one is a data frame. Make them all "
                "a data frame or all a Dataset."
            )
        if piece.dataset is not None and first.dataset is not None:
            check_alike(piece.dataset.shapes, first.dataset.shapes, origin, first.columns.origin)
        if (twin := seen.setdefault(piece.content, origin)) != origin:
            raise InputError(f"{origin} holds the same rows as {twin}, so they are not held out.")


def _check_class_codes(datasets: list[Any], keys: ItemKeys) -> None:
    """A `ClassLabel` label goes by its numbers, which may differ if Datasets were coded apart."""
    known = [names for data in datasets if (names := class_names(data).get(str(keys.label)))]
    for names in known:
        longest = max(known, key=len)
        if names != longest[: len(names)]:
            raise InputError(
                f"The Datasets number the classes of {keys.label!r} differently: {listed(longest)} "
                f"in one, and {listed(names)} in another. Give them one ClassLabel."
            )


def _check_copies(pieces: list[_Piece]) -> None:
    """Rows that are held out at every client would count many times, and make noise look real."""
    seen: dict[tuple[str, bytes], str] = {}
    for piece in pieces:
        if piece.part == "train" or len(piece.columns) < _MANY_ROWS:
            continue
        rows = np.sort(_row_hashes(piece, sorted(piece.columns.names))).tobytes()
        origin = piece.columns.origin
        if (twin := seen.setdefault((piece.part, rows), origin)) != origin:
            raise InputError(
                f"{origin} holds the same rows as {twin}, so each person would count twice. Give "
                f"each client its own rows, or give {_ARGUMENTS[piece.part]} as one table."
            )


def _row_hashes(piece: _Piece, names: list[str]) -> NDArray[np.uint64]:
    import pandas as pd

    parts = [] if piece.dataset is None else [piece.dataset.checksums]
    for column in (piece.columns.arrays[name] for name in names):
        if isinstance(column, Coded):
            texts = np.array([*column.names, ""], dtype=object)
            parts.append(pd.util.hash_array(texts)[column.codes])
        else:
            parts.append(pd.util.hash_array(column.astype(np.float64)))
    hashes = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(parts))), index=False)
    return hashes.to_numpy().astype(np.uint64)


def _marked(piece: _Piece, first: _Piece, client: str | None) -> ArrayColumns:
    """The piece with the columns of the training data, and with its part and its client."""
    columns, rows = piece.columns, len(piece.columns)
    wanted = set(map(column_key, first.columns.names))
    arrays = {name: array for name, array in columns.arrays.items() if column_key(name) in wanted}
    arrays[_PART] = Coded(np.zeros(rows, dtype=np.int32), (piece.part,))
    if client is None and piece.client is not None:
        raise InputError(
            f"{columns.origin} names a client, but data has none of its own. Give both as dicts "
            f"by client, or give {_ARGUMENTS[piece.part]} as one table."
        )
    if client is not None and column_key(client) not in map(column_key, arrays):
        if client != _CLIENT:
            client = find_column(first.columns, client, setting="client")
        arrays[client] = Coded(np.zeros(rows, dtype=np.int32), (piece.client or "",))
    for name in first.columns.names:
        find_column(ArrayColumns(columns.origin, arrays), name, setting="The training data")
    return ArrayColumns(columns.origin, arrays)
