"""Hydra's overrides as text, and the places where its grammar would change what was meant."""

import re
from collections.abc import Iterable

from hydra.core.override_parser.types import Quote, QuotedString

from fl_fair.errors import InputError

_NUMBER_LIKE_PATH = re.compile(r"(\+*(?:output_dir|data\.path))=([-+]?[\d_.]+(?:[eE][-+]?\d+)?)")


def key_of(override: str) -> str:
    return re.split("[=@]", override.lstrip("+~"))[0]


def is_hydra(override: str) -> bool:
    return key_of(override).startswith(("hydra.", "hydra/"))


def escaped(text: str) -> str:
    """As a value that OmegaConf takes for no interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def quoted(text: str) -> str:
    """As an override's value that stays this very text."""
    return QuotedString(escaped(text), Quote.single).with_quotes()


def as_typed(overrides: Iterable[str]) -> list[str]:
    """Hydra would read the folder 2024_01 as the number 202401, and 1.10 as 1.1."""
    return [
        f"{path[1]}={quoted(path[2])}" if (path := _NUMBER_LIKE_PATH.fullmatch(text)) else text
        for text in overrides
    ]


def refuse_unused(overrides: Iterable[str], *, sweep: bool) -> None:
    """Hydra accepts all of its own settings, but only some have an effect here."""
    for key in map(key_of, filter(is_hydra, overrides)):
        if key.startswith(("hydra.sweep.", "hydra.run.", "hydra.job.chdir")):
            raise InputError(f"{key} is not used. Name the folder with output_dir.")
        if not sweep and not key.startswith(("hydra.searchpath", "hydra.sweeper.params")):
            raise InputError(f"{key} is used only in a sweep. Add -m, or leave it out.")
