"""Hydra's edge: overrides in, validated settings out. No `DictConfig` goes further."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize_config_dir
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from fl_fair.errors import InputError, MissingFileError
from fl_fair.settings.checks import suggest
from fl_fair.settings.run import Settings

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package when installed from a wheel, and beside it in a checkout.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


@dataclass(frozen=True, kw_only=True)
class ConfigSource:
    """Where configs are found, as with Hydra's flags of the same names."""

    config_path: Path = CONF  # the folder of the primary config
    config_name: str = "config"
    config_dir: Path | None = None  # a further folder of the user's config groups

    def folders(self) -> list[Path]:
        """Those to search after `config_path`."""
        for folder in (self.config_path, self.config_dir):
            if folder is not None and not folder.is_dir():
                raise MissingFileError(f"There is no config folder {folder}.")
        further = [folder.resolve() for folder in (self.config_dir, CONF) if folder is not None]
        return [folder for folder in further if folder != self.config_path.resolve()]

    def search_override(self) -> str:
        quoted = (str(folder).replace("'", "\\'") for folder in self.folders())
        return "hydra.searchpath=[" + ",".join(f"'file://{folder}'" for folder in quoted) + "]"


def load_settings(overrides: Sequence[str] = (), source: ConfigSource | None = None) -> Settings:
    source = source or ConfigSource()
    with explained_errors(overrides, source):
        return settings_from(_compose(overrides, source))


def settings_from(config: DictConfig) -> Settings:
    plain = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return Settings.from_config(cast(dict[str, Any], plain))


@contextmanager
def explained_errors(overrides: Sequence[str], source: ConfigSource) -> Iterator[None]:
    """Turn Hydra's errors into an `InputError` that says what is allowed."""
    try:
        yield
    except MissingConfigException as error:
        if not error.options or not error.missing_cfg_file:
            raise InputError(str(error).split("\n\n")[0]) from None
        group, _, choice = error.missing_cfg_file.rpartition("/")
        raise InputError(
            f"There is no {group}={choice}.{suggest(choice, error.options)} "
            f"Choose from: {', '.join(error.options)}."
        ) from None
    except OverrideParseException as error:
        raise InputError(
            f"Cannot read the override {error.override!r}: {str(error).splitlines()[0]}. "
            """Write KEY=VALUE, and quote a value with special characters: "KEY='a (b)'"."""
        ) from None
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        unknown = re.match(r"Could not override '([^']+)'\.\s+To append", str(error))
        raise InputError(
            _no_such_key(unknown[1], overrides, source) if unknown else str(error)
        ) from None


def _compose(overrides: Sequence[str], source: ConfigSource) -> DictConfig:
    search = source.search_override()
    with initialize_config_dir(str(source.config_path.resolve()), version_base="1.3"):
        return compose(source.config_name, [*overrides, search])


def _no_such_key(key: str, overrides: Sequence[str], source: ConfigSource) -> str:
    folders = [source.config_path, *source.folders()]
    choices = [
        override
        for override in overrides
        if "," not in override
        and any((folder / override.lstrip("+").partition("=")[0]).is_dir() for folder in folders)
    ]
    section: Any = OmegaConf.to_container(_compose(choices, source))
    path = []
    for part in key.split(".")[:-1]:
        if isinstance(section.get(part), dict):
            section = section[part]
            path.append(part)
    allowed = [".".join([*path, name]) for name in section if name != "name"]
    under = f" with {path[0]}={section['name']}" if len(path) == 1 and "name" in section else ""
    hint = (
        f" An option of your own _target_ is added as +{key}=..." if "_target_" in section else ""
    )
    return (
        f"There is no setting {key}{under}.{suggest(key, allowed)} "
        f"Allowed here: {', '.join(allowed) or 'nothing'}.{hint}"
    )
