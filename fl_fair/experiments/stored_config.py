"""A run's `config.yaml` as a source of configs for Hydra, so that overrides work as on `conf/`."""

from functools import cached_property
from pathlib import Path
from typing import Any

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from fl_fair.core.defaults import with_defaults
from fl_fair.experiments.overrides import escaped
from fl_fair.runs import layout

_CHOICE = "stored"


class StoredRun(ConfigSource):
    """Each group's section becomes a choice, which another then replaces whole.

    OmegaConf's own reader would take the category 1E1 for a number, and resolve `${...}` again.
    """

    @staticmethod
    def scheme() -> str:
        return "fl-fair-run"

    @cached_property
    def _configs(self) -> dict[str, dict[str, Any]]:
        from fl_fair.runs.reading import read_config

        config = _as_values(with_defaults(read_config(Path(self.path))))
        bound = config.get("bound")
        for key in ("global_notion", "local_notion") if isinstance(bound, dict) else ():
            if bound.get(key) == config.get("notion"):
                bound[key] = "${notion}"
        groups = [
            key for key, value in config.items() if isinstance(value, dict) and "name" in value
        ]
        choices = {f"{group}/{_CHOICE}.yaml": config.pop(group) for group in groups}
        defaults = ["_self_", *({group: _CHOICE} for group in groups)]
        return {layout.CONFIG: {"defaults": defaults, **config}, **choices}

    def load_config(self, config_path: str) -> ConfigResult:
        config = OmegaConf.create(self._configs[self._normalize_file_name(config_path)])
        return ConfigResult(self.provider, self.full_path(), config, header={"package": None})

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
