"""The nodes that read raw columns as `predict` does, and turn them into a model's inputs."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from fl_fair.core.bands import band_names
from fl_fair.core.errors import without_warnings
from fl_fair.core.names import Name, display, listed
from fl_fair.data.columns import ArrayColumns, code_texts, of_column, read_names
from fl_fair.data.encoding import Encoding
from fl_fair.data.inputs import LARGEST_INPUT, Translation, translation
from fl_fair.data.roles import Conventions
from fl_fair.data.rows import Layout, Vocabulary
from fl_fair.export.graph import Graph
from fl_fair.rules.decider import places_among

# In the syntax of RE2, which ONNX uses.
_SPACE = r"[\s\p{Z}]"
_ALIKE = ("'‘’‚ʼ", '"“”„', "-‐‑–—−")


def model_inputs(graph: Graph, encoding: Encoding) -> tuple[str, str]:
    """The inputs as `[rows, width]`, and how many of each row's categories set none."""
    conventions = encoding.conventions
    layout = Layout(
        dict.fromkeys(column.name for column in encoding.numeric),
        {column.name: Vocabulary(column.categories) for column in encoding.categorical},
    )
    translate = translation(layout, encoding.inputs, conventions)
    numbers, bins = _numeric_inputs(graph, encoding, translate) if encoding.numeric else ([], [])
    indicators, unseen = [], []
    for column in encoding.categorical:
        missing = len(column.categories) if column.missing else -1
        places = graph.column(
            name_places(graph, column.name, column.categories, conventions, missing)
        )
        is_set = graph.op("Equal", places, np.arange(column.width))
        indicators.append(graph.op("Cast", is_set, to=TensorProto.FLOAT))
        unseen.append(graph.op("Less", places, 0))
    inputs = graph.op("Concat", *numbers, *indicators, *bins, axis=1)
    if translate.places is not None:
        others = np.setdiff1d(np.arange(translate.width), translate.places)
        inputs = graph.op("Gather", inputs, np.argsort([*translate.places, *others]), axis=1)
    # A model without categories still needs a column to count in.
    never = graph.op("IsNaN", graph.op("Gather", inputs, [0], axis=1))
    return inputs, graph.count(graph.op("Concat", never, *unseen, axis=1))


def _numeric_inputs(
    graph: Graph, encoding: Encoding, translate: Translation
) -> tuple[list[str], list[str]]:
    """The standardised numbers with their marks, and the bins. This follows `Translation`."""
    columns = []
    for column in encoding.numeric:
        about = "days since 1970" if column.dates else "a number"
        columns.append(graph.column(_numbers(graph, column.name, encoding.conventions, about)))
    centred = graph.op("Sub", graph.op("Concat", *columns, axis=1), translate.means)
    values = graph.op("Div", centred, translate.scales)
    missing = graph.op("IsNaN", values)
    values = graph.op(
        "Clip", graph.op("Where", missing, 0.0, values), -LARGEST_INPUT, LARGEST_INPUT
    )
    values = graph.op("Cast", values, to=TensorProto.FLOAT)
    numbers = [values]
    if len(translate.marked):
        marks = graph.op("Cast", missing, to=TensorProto.FLOAT)
        numbers.append(graph.op("Gather", marks, translate.marked, axis=1))
    if (bins := translate.bins) is None:
        return numbers, []
    above = graph.op("Sub", graph.op("Gather", values, bins.columns, axis=1), bins.starts)
    filled = graph.op("Clip", graph.op("Mul", above, bins.slopes), np.float32(0), np.float32(1))
    return numbers, [graph.op("Sub", filled, bins.centres)]


def _numbers(graph: Graph, column: str, conventions: Conventions, about: str = "a number") -> str:
    values = graph.input(column, TensorProto.DOUBLE, f"{about}, or NaN")
    for code in of_column(conventions.missing_codes, column, []):
        values = graph.op("Where", graph.op("Equal", values, float(code)), np.nan, values)
    return values


def name_places(
    graph: Graph, column: str, known: Sequence[Name], conventions: Conventions, missing: int = -1
) -> str:
    """Each row's place among the `known` names. It is -1 for any other, and `missing` for none."""

    def place_of(name: Name | None) -> int:
        return missing if name is None else int(places_among(known, [name], conventions.key)[0])

    if edges := of_column(conventions.bands, column, []):
        values = _numbers(graph, column, conventions)
        bands = graph.count(
            graph.op("GreaterOrEqual", graph.column(values), np.array(edges, float))
        )
        places = graph.op("Gather", [place_of(name) for name in band_names(edges)], bands)
        return graph.op("Where", graph.op("IsNaN", values), missing, places)
    codes = of_column(conventions.value_names, column, {})
    shown = listed(codes or known, most=3)
    texts = graph.input(column, TensorProto.STRING, f'text, such as {shown}, or ""')
    spellings = ["", *conventions.missing, *codes, *map(display, known)]
    return _text_places(graph, texts, column, spellings, conventions, place_of)


def _text_places(
    graph: Graph,
    texts: str,
    column: str,
    spellings: Sequence[str],
    conventions: Conventions,
    place_of: Callable[[Name | None], int],
) -> str:
    # `predict`'s own reader says what each spelling means.
    with without_warnings():
        table = ArrayColumns("the export", {column: code_texts(spellings)})
        read = read_names(table, column, conventions)
    # A later pattern wins, so a real name goes before what onnxruntime makes of pandas's gaps.
    patterns = {place_of(None): ["nan", "None", "<NA>"]}
    for text, code in zip(spellings, read.codes.tolist(), strict=True):
        place = place_of(None if code < 0 else read.names[code])
        loose = conventions.merge_spellings or code < 0
        patterns.setdefault(place, []).append(_loose(text) if loose else _escaped(text))
    distinct, _, rows = graph.ops(3, "Unique", texts, sorted=0)
    places = graph.op("Expand", -1, graph.op("Shape", distinct))
    for place, each in patterns.items():
        matches = graph.op("RegexFullMatch", distinct, pattern="|".join(dict.fromkeys(each)))
        places = graph.op("Where", matches, place, places)
    return graph.op("Gather", places, rows)


def _loose(text: str) -> str:
    """A pattern for the text in any letter case and spacing, and with a full stop or `.0` added."""
    text = " ".join(text.split())
    if not text:
        return f"{_SPACE}*"
    text = text.removesuffix(".") or text
    forms = {unicodedata.normalize(form, text) for form in ("NFC", "NFD")} | {text.casefold()}
    either = "|".join("".join(map(_loose_character, form)) for form in sorted(forms))
    ending = r"[.,]00?|\." if re.fullmatch(r"-?(0|[1-9][0-9]*)", text) else r"\."
    return f"{_SPACE}*(?i:{either})(?:{ending})?{_SPACE}*"


def _loose_character(character: str) -> str:
    if character == " ":
        return f"{_SPACE}+"
    alike = next((marks for marks in _ALIKE if character in marks), character)
    return f"[{_escaped(alike)}]"


def _escaped(text: str) -> str:
    """Each character by its number, so that none has a meaning in the pattern."""
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)
