"""Hydra's overrides as text, and the places where its grammar would change what was meant."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from fl_fair.core.errors import InputError

_PATHS = ("output_dir", "data.path")
# Hydra would read 2024_01 as the number 202401, 1.10 as 1.1, and \\server as \server.
_MISREAD_PATH = re.compile(r"[-+]?[\d_.]+(?:[eE][-+]?\d+)?|\\\\[^\\]+\\[^\\].*")
_CALL = re.compile(r"\s*\w+\(.*\)\s*")
# A quotation starts only where a value does, so an apostrophe within a name opens none.
_TOKEN = re.compile(r"""(?<![^,:=(\[{])\s*(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\\.|.""", re.S)
_DEPTH = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)


def key_of(override: str) -> str:
    """The key that an override sets, without its prefix: `+a.b=1` gives `a.b`."""
    return re.split("[=@]", override.lstrip("+~"))[0]


def is_hydra(override: str) -> bool:
    """Whether the override sets one of Hydra's own settings, such as its launcher."""
    return key_of(override).startswith(("hydra.", "hydra/"))


def escaped(text: str) -> str:
    """Escape each `${`, so that OmegaConf does not take it for an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def quoted(text: str) -> str:
    """Quote text for an override, so that Hydra reads back exactly this text."""
    return QuotedString(escaped(text), Quote.single).with_quotes()


def as_typed(overrides: Iterable[str], *, sweep: bool) -> list[str]:
    """Quote the text that Hydra's grammar would refuse, and the paths that it would change."""
    return [_override_as_typed(text, sweep=sweep) for text in overrides]


def _override_as_typed(override: str, *, sweep: bool) -> str:
    key, equals, value = override.partition("=")
    is_path = key.lstrip("+") in _PATHS
    if not equals or (not is_path and _parsed(value)):
        return override
    if is_path and not sweep:
        return f"{key}={_value(value, is_path=True)}"
    if (found := _parsed(value)) and found.is_sweep_override() and len(_split(value)) == 1:
        return override  # such as choice(a.csv,b.csv)
    return f"{key}={_values(value, is_path=is_path)}"


def _values(text: str, *, is_path: bool) -> str:
    return ",".join(_value(part, is_path=is_path) for part in _split(text))


def _value(text: str, *, is_path: bool) -> str:
    bare = text.strip(" \t")
    if bare.startswith("[") and bare.endswith("]") and _is_balanced(bare[1:-1]):
        return f"[{_values(bare[1:-1], is_path=is_path)}]"
    found = _parsed(bare)
    if is_path:
        is_text = not found or found.is_sweep_override() or bool(_MISREAD_PATH.fullmatch(bare))
    else:
        # A slip in a list, a mapping, a quotation or a call must stay an error.
        is_syntax = bare.startswith(tuple("[{'\"")) or _CALL.fullmatch(bare)
        is_text = not found and not is_syntax and _is_balanced(bare)
    # An interpolation stays one, as it does in text that needs no quotes.
    return QuotedString(bare, Quote.single).with_quotes() if is_text else text


def _split(text: str) -> list[str]:
    """Split at the commas that are not escaped, quoted or within brackets."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth = max(0, depth + _DEPTH.get(token, 0))
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return parts


def _is_balanced(text: str) -> bool:
    depths = [0, *accumulate(_DEPTH.get(token, 0) for token in _TOKEN.findall(text))]
    return min(depths) == depths[-1] == 0


@lru_cache(maxsize=1024)  # A sweep asks again for each job.
def _parsed(value: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return None


def refuse_unused(overrides: Iterable[str], *, sweep: bool) -> None:
    """Refuse those of Hydra's own settings that it would accept but that have no effect here."""
    for key in map(key_of, filter(is_hydra, overrides)):
        if key.startswith(("hydra.sweep.", "hydra.run.", "hydra.job.chdir")):
            raise InputError(f"{key} is not used. Name the folder with output_dir.")
        if not sweep and not key.startswith(("hydra.searchpath", "hydra.sweeper.params")):
            raise InputError(f"{key} is used only in a sweep. Add -m, or leave it out.")
