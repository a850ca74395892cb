"""JSON Lines, ARFF and Stata. Values become text, so that they merge with other formats'."""

import csv
import io
import json
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fl_fair.core.errors import InputError
from fl_fair.tables.formats.delimited import Text, open_bytes
from fl_fair.tables.formats.sheet import BATCH_ROWS, Sheet, TextBatch, as_text, batches_of
from fl_fair.tables.header import header_names
from fl_fair.tables.source import CellError, InputFile

_QUOTED = re.compile(r"""(['"])(\\.|[^\\])*?\1""")
_ARFF_DATE = re.compile(
    r"""(?im)^([ \t]*@attribute[ \t]+(?:'.*?'|".*?"|\S+)[ \t]+date)\b[ \t]*(.*?)[ \t]*$"""
)
# Numbers keep their digits, and NaN is missing.
_JSON = json.JSONDecoder(
    parse_float=str, parse_int=str, parse_constant=lambda word: None if word == "NaN" else word
)


@contextmanager
def open_json_lines(source: InputFile, required: Sequence[str]) -> Iterator[Sheet]:
    source.typed = True
    # Writers leave out a key whose value is null, so no one row is sure to have all columns.
    keys = list(dict.fromkeys(key for _, record in _objects(source) for key in record))

    def cell(row: int, key: str, value: Any) -> str:
        if isinstance(value, list | dict):
            raise source.cell_error(key, row, json.dumps(value), "is not text or a number.")
        return "" if value is None else str(value)

    def read(places: Sequence[int]) -> Iterator[TextBatch]:
        wanted = [keys[place] for place in places]
        # The last cell keeps a row that lacks all these values from being taken as an empty line.
        rows = (
            (row, [*(cell(row, key, record.get(key)) for key in wanted), "row"])
            for row, record in _objects(source)
        )
        return batches_of(rows, range(len(wanted)))

    yield Sheet(header_names(keys), read, editable=False)


def _objects(source: InputFile) -> Iterator[tuple[int, dict[str, Any]]]:
    with open_bytes(source) as file:
        for row, line in enumerate(Text(source, file).lines(), 1):
            if not line.strip():
                continue
            try:
                record = _JSON.decode(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                cause = (
                    f"row {row} is not one JSON object. Is it a comment, or is the file cut short?"
                )
                raise CellError(f"{source.path}, {cause}", f"In the file, {cause}")
            yield row, record


@contextmanager
def open_arff(source: InputFile, required: Sequence[str]) -> Iterator[Sheet]:
    from scipy.io import arff

    source.typed = True
    with open_bytes(source) as file:
        text = "".join(Text(source, file).lines())
    faults = ValueError, IndexError, NotImplementedError, StopIteration, csv.Error, arff.ArffError
    with _unreadable(source, "ARFF", faults):
        rows, meta = arff.loadarff(io.StringIO(_ARFF_DATE.sub(_date_format, text)))
    # SciPy drops values beyond the last attribute, as it would the 5 of 0,5 or a row's weight.
    lines = re.split(r"(?im)^[ \t]*@data\b.*\n", text, maxsplit=1)[-1].split("\n")
    for row, line in enumerate((line for line in lines if line.strip()[:1] not in ("", "%")), 1):
        if _QUOTED.sub("", line).partition("%")[0].rstrip(", ").count(",") >= len(meta.names()):
            raise InputError(f"{source.path}, row {row} has more values than there are attributes.")

    def column(name: str) -> pa.Array:
        if rows[name].dtype.kind != "S":
            return as_text(source, name, pa.array(rows[name]))
        texts = pa.array(rows[name].astype(str))
        return pc.if_else(pc.equal(texts, "?"), "", texts)

    def read(places: Sequence[int]) -> Iterator[TextBatch]:
        if len(rows):
            yield TextBatch(
                [column(meta.names()[at]) for at in places], np.arange(1, len(rows) + 1)
            )

    yield Sheet(header_names([name.strip("'\"") for name in meta.names()]), read, editable=False)


def _date_format(attribute: re.Match[str]) -> str:
    """SciPy knows neither ARFF's default format, nor the quotes around a letter in a format."""
    pattern = attribute[2] or "yyyy-MM-dd'T'HH:mm:ss"
    return f"{attribute[1]} " + pattern.replace("'T'", "T")


@contextmanager
def open_stata(source: InputFile, required: Sequence[str]) -> Iterator[Sheet]:
    import pandas as pd

    source.typed = True
    faults = ValueError, LookupError, struct.error
    reader: Any  # The type stubs of pandas lack its `read`.
    with open_bytes(source) as file, pd.read_stata(file, iterator=True) as reader:
        with _unreadable(source, "Stata", faults):
            stored, label_sets = list(reader.variable_labels()), reader.value_labels()
        # pandas has no public name for a variable's format, or for the set of labels that it uses.
        set_names, formats = reader._lbllist, reader._fmtlist  # noqa: SLF001
        labels = dict(zip(stored, map(label_sets.get, set_names), strict=True))
        for name, form in zip(stored, formats, strict=True):
            if period := re.match(r"%t([qhwy])", form):
                source.period_kinds[name] = period[1]

        def column(name: str, values: Any) -> pa.Array:
            texts = as_text(source, name, pa.array(values.to_numpy(), from_pandas=True))
            if not (own := labels[name]):
                return texts
            # Two values may share a label, which pandas refuses. One without stays its number.
            codes = pa.array([str(code) for code in own])
            return pc.coalesce(pa.array(own.values()).take(pc.index_in(texts, codes)), texts)

        def read(places: Sequence[int]) -> Iterator[TextBatch]:
            wanted = [stored[place] for place in places]
            for row in count(1, BATCH_ROWS):
                with _unreadable(source, "Stata", faults):
                    try:
                        frame = reader.read(BATCH_ROWS, columns=wanted, convert_categoricals=False)
                    except StopIteration:
                        return
                if frame.empty:
                    return
                arrays = [column(name, frame[name]) for name in wanted]
                yield TextBatch(arrays, np.arange(row, row + len(frame)))

        yield Sheet(header_names(stored), read, editable=False)


@contextmanager
def _unreadable(
    source: InputFile, kind: str, faults: tuple[type[Exception], ...]
) -> Iterator[None]:
    try:
        yield
    except faults as error:
        cause = f"is damaged, or uses a part of the {kind} format that is not read. Save it as CSV."
        detail = " ".join(str(error).split())[:200]
        raise CellError(f"{source.path} {cause} ({detail})", f"The file {cause}") from None
