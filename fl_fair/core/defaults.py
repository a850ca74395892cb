"""Gives a config the keys that it lacks, with their defaults in `conf/`."""

import copy
import re
from collections.abc import Mapping
from functools import cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any

import yaml

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package when installed from a wheel, and beside it in a checkout.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def with_defaults(config: Mapping[str, Any], *, to_compare: bool = False) -> dict[str, Any]:
    """A copy of a run's config with the default of every key that it lacks.

    A section with a `_target_` is filled only `to_compare` it with another, since the user's own
    function would refuse an option that it does not know. A monitor's config stays as it is.
    """
    filled = copy.deepcopy(dict(config))
    if not all(isinstance(filled.get(key), dict) for key in ("data", "model")):
        return filled
    primary = dict(_shipped("config"))
    groups = [entry for entry in primary.pop("defaults") if isinstance(entry, dict)]
    _fill(filled, primary, filled)
    for group, choice in (pair for entry in groups for pair in entry.items()):
        section = filled.setdefault(group, {"name": choice})
        if isinstance(section, dict) and (to_compare or section.get("_target_") is None):
            _fill(section, _choice(group, section.get("name")), filled)
    return filled


def _choice(group: str, name: object) -> dict[str, Any]:
    """The options of a shipped choice, with those of any other that it builds on."""
    own = dict(_shipped(f"{group}/{name}"))
    own = dict(own.get(group, own))  # as where a choice changes other keys too
    bases = [_choice(group, base) for base in own.pop("defaults", ()) if isinstance(base, str)]
    return {key: value for options in (*bases, own) for key, value in options.items()}


def _fill(section: dict[str, Any], defaults: Mapping[str, Any], root: Mapping[str, Any]) -> None:
    for key, default in defaults.items():
        if isinstance(default, dict):
            if isinstance(section.setdefault(key, {}), dict):
                _fill(section[key], default, root)
        elif key not in section:
            # A default such as ${notion} copies another setting.
            copied = isinstance(default, str) and re.fullmatch(r"\$\{([\w.]+)\}", default)
            value: Any = reduce(getitem, copied[1].split("."), root) if copied else default
            section[key] = copy.deepcopy(value)


@cache
def _shipped(name: str) -> dict[str, Any]:
    """The file of `conf/` with a name such as `data/table`. It is empty if there is none."""
    path = _files().get(name)
    return {} if path is None else yaml.safe_load(path.read_bytes())


@cache
def _files() -> dict[str, Path]:
    return {p.relative_to(CONF).with_suffix("").as_posix(): p for p in CONF.rglob("*.yaml")}
