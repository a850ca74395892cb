"""Which runs the paper's tables and figures need."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fl_fair.experiments.config import ConfigSource, load_settings
from fl_fair.experiments.sweeps import SweepJob, job_name, plan
from fl_fair.runs.claiming import flatten

# The configs in conf/experiment/ behind each experiment, in the order of the page.
EXPERIMENTS = {
    "examples": (),
    "table1": ("table1",),
    "table2": ("table2",),
    "table3": ("table3",),
    "table4": ("table4",),
    "figure3": ("figure3_synthetic", "figure3_adult"),
    "figure4": ("table1", "table2", "table3"),
    "figure5": ("figure5",),
    "figure6": ("table4",),
}
QUICK = ("rounds=1", "seed=0")


def plan_experiments(
    experiments: Iterable[str], overrides: Sequence[str], source: ConfigSource
) -> dict[str, list[SweepJob]]:
    """The jobs of each config. Jobs with the same settings have the same name, in any config."""
    defaults = dict(flatten(load_settings().config))
    return {
        config: [
            replace(job, name=_name(job.config, defaults))
            for job in plan([f"+experiment={config}", *overrides], source)
        ]
        for config in dict.fromkeys(name for each in experiments for name in EXPERIMENTS[each])
    }


def _name(config: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    return job_name(
        f"{key.removesuffix('.name')}={_whole(value)}"
        for key, value in flatten(config)
        if value != defaults.get(key) and key not in ("output_dir", "resume")
    )


def _whole(value: Any) -> Any:
    """1.0 and 1 are the same setting."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
