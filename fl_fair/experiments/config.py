"""Turns configs and overrides into checked settings. No `DictConfig` of Hydra's goes further."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.object_type import ObjectType
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.plugins import config_source
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from fl_fair.core import migrations
from fl_fair.core.errors import InputError, MissingFileError
from fl_fair.core.installation import CONF
from fl_fair.core.names import suggest
from fl_fair.experiments.overrides import as_typed, escaped, key_of, refuse_unused
from fl_fair.runs import layout
from fl_fair.runs.claiming import as_begun, flatten
from fl_fair.settings.run import Settings


@dataclass(frozen=True, kw_only=True)
class ConfigSource:
    """Where configs are found, as with Hydra's flags of the same names.

    A user's file comes before a built-in one of the same name, so a changed copy takes effect.
    """

    config_path: Path | None = None  # the folder of the primary config
    config_name: str = "config"
    config_dir: Path | None = None  # a further folder of the user's config groups

    @cached_property
    def loader(self) -> ConfigLoaderImpl:
        # Not `hydra.initialize`: it takes one folder, and fails inside a user's own Hydra app.
        version.setbase("1.3")
        setup_globals()
        JobRuntime().set("name", "fl-fair")
        SourcesRegistry.instance().register(StoredRun)
        search = create_config_search_path(None)
        primary = f"{self.config_name.removesuffix('.yaml')}.yaml"
        for folder in filter(None, (self.config_path, self.config_dir, CONF)):
            if not folder.is_dir():
                raise MissingFileError(f"There is no config folder {folder}.")
            is_run = primary == layout.CONFIG and (folder / layout.SUMMARY).is_file()
            place = f"{StoredRun.scheme() if is_run else 'file'}://{folder.resolve()}"
            search.prepend("main", place, SearchPathQuery(provider="schema"))
        if self.config_path is not None and not (self.config_path / primary).is_file():
            raise MissingFileError(
                f"{self.config_path} has no {primary}. A folder of config groups is --config-dir."
            )
        if self.config_path is not None and not (self.config_path / primary).read_bytes().strip():
            raise InputError(f"{self.config_path / primary} is empty, so it holds no settings.")
        return ConfigLoaderImpl(search)

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """One job's config, with Hydra's own section."""
        config = self.loader.load_configuration(self.config_name, list(overrides), RunMode.RUN)
        # A key that an older config lacks gets its default, which must not undo a deletion.
        for key in (key_of(text) for text in overrides if text.startswith("~")):
            own = cast(dict[str, Any], OmegaConf.to_container(config))
            added = dict(flatten(migrations.config(own))).keys() - dict(flatten(own)).keys()
            if any(f"{each}.".startswith(f"{key}.") for each in added):
                raise InputError(f"{key} is missing, and a run needs it. Give it a value instead.")
        return config

    def choices(self, overrides: Sequence[str]) -> list[str]:
        """The overrides that pick from a config group."""
        return [text for text in overrides if self.loader.repository.group_exists(key_of(text))]


def load_settings(overrides: Sequence[str] = (), source: ConfigSource | None = None) -> Settings:
    """The checked settings of one run: the config of `source`, changed by Hydra's overrides."""
    return settings_of(load_config(overrides, source))


def settings_of(config: dict[str, Any]) -> Settings:
    """The checked settings. Those that continue a stored run have the defaults of its release."""
    if config.get("resume") and config.get("output_dir") is not None:
        config = as_begun(Path(str(config["output_dir"])).expanduser(), config)
    return Settings.from_config(config)


def load_config(overrides: Sequence[str], source: ConfigSource | None = None) -> dict[str, Any]:
    """The same as plain data, not yet checked."""
    source = source or ConfigSource()
    refuse_unused(overrides, sweep=False)
    with explained_errors(overrides, source):
        config = source.compose(as_typed(overrides, sweep=False))
        if config.hydra.sweeper.get("params"):
            raise InputError("This config describes a sweep. Add -m to run it.")
        return plain(config)


def plain(config: DictConfig, *, cache: DictConfig | None = None) -> dict[str, Any]:
    """The resolved settings as plain data, without Hydra's own section.

    Configs that share a `cache` get the same value from a resolver such as `${now:...}`.
    """
    ours = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    OmegaConf.copy_cache(config if cache is None else cache, ours)
    resolved = OmegaConf.to_container(ours, resolve=True, throw_on_missing=True)
    if cache is not None:
        OmegaConf.copy_cache(ours, cache)
    return migrations.config(cast(dict[str, Any], resolved))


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
        message = str(error) or str(error.__cause__)
        if unknown := re.match(r"Could not override '([^']+)'\.\s+To append", message):
            with suppress(HydraException):
                message = _no_such_key(unknown[1], overrides, source)
        raise InputError(message) from None
    except InputError:
        raise
    except (ValueError, TypeError, KeyError) as error:  # Hydra raises these too
        raise InputError(f"Cannot apply the overrides {' '.join(overrides)}: {error}") from None


def _no_such_key(key: str, overrides: Sequence[str], source: ConfigSource) -> str:
    section: Any = OmegaConf.to_container(source.compose(source.choices(overrides)))
    path = []
    for part in key.split(".")[:-1]:
        if isinstance(section.get(part), dict):
            section = section[part]
            path.append(part)
    allowed = [".".join([*path, name]) for name in section if name not in ("name", "hydra")]
    under = f" with {path[0]}={section['name']}" if len(path) == 1 and "name" in section else ""
    hint = (
        f" An option of your own _target_ is added as +{key}=..." if "_target_" in section else ""
    )
    return (
        f"There is no setting {key}{under}.{suggest(key, allowed)} "
        f"Allowed here: {', '.join(allowed) or 'nothing'}.{hint}"
    )


_CHOICE = "stored"


class StoredRun(config_source.ConfigSource):
    """Offers a run's `config.yaml` to Hydra, so that overrides work on it as they do on `conf/`.

    Each group's section becomes a choice, which an override such as `model=...` replaces whole.
    OmegaConf's own reader would take the category 1E1 for a number, and resolve `${...}` again.
    """

    @staticmethod
    def scheme() -> str:
        return "fl-fair-run"

    @cached_property
    def _configs(self) -> dict[str, dict[str, Any]]:
        from fl_fair.runs.reading import read_config

        config = _as_values(read_config(Path(self.path)))
        bound = config.get("bound")
        if isinstance(bound, dict):
            for key in ("global_notion", "local_notion"):
                if bound.get(key) == config.get("notion"):
                    bound[key] = "${notion}"
        groups = [
            key for key, value in config.items() if isinstance(value, dict) and "name" in value
        ]
        choices = {f"{group}/{_CHOICE}.yaml": config.pop(group) for group in groups}
        defaults = ["_self_", *({group: _CHOICE} for group in groups)]
        return {layout.CONFIG: {"defaults": defaults, **config}, **choices}

    def load_config(self, config_path: str) -> config_source.ConfigResult:
        config = OmegaConf.create(self._configs[self._normalize_file_name(config_path)])
        return config_source.ConfigResult(
            self.provider, self.full_path(), config, header={"package": None}
        )

    def is_config(self, config_path: str) -> bool:
        return self._normalize_file_name(config_path) in self._configs

    def is_group(self, config_path: str) -> bool:
        return not config_path

    def available(self) -> bool:
        return True

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return []  # so that glob(*) does not sweep over the stored choice


def _as_values(plain: Any) -> Any:
    if isinstance(plain, dict):
        return {key: _as_values(value) for key, value in plain.items()}
    if isinstance(plain, list):
        return [_as_values(value) for value in plain]
    return escaped(plain) if isinstance(plain, str) else plain
