"""The runs that repeat the paper's experiments, and the figures that the paper gives for them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fl_fair.analysis.decomposition import PARTS
from fl_fair.experiments.config import ConfigSource, load_settings
from fl_fair.experiments.sweeps import SweepJob, job_name, plan
from fl_fair.paper import EXPERIMENTS
from fl_fair.runs.claiming import flatten


def plan_experiments(
    experiments: Iterable[str], overrides: Sequence[str], source: ConfigSource
) -> dict[str, list[SweepJob]]:
    """The jobs of each config. Jobs with the same settings have the same name, in any config."""
    defaults = dict(flatten(load_settings(["+experiment=paper", "evaluate_on=test"]).config))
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
    """Write 1.0 as 1, since they are the same setting."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


DISPARITIES = ("local_disparity", "global_disparity", *PARTS)
GROUP_MIX = "group_client_information"
PREDICTION_MIX = "prediction_client_information"
# The paper's clients change places from row to row, so they are compared by rank.
CLIENTS = ("lower_client", "higher_client")
SCENARIOS = {"iid": "Scenario 1", "segregated": "Scenario 2", "synergy": "Scenario 3"}


@dataclass(frozen=True)
class Entry:
    """One row of a table in the paper, with the settings that repeat it."""

    label: str
    settings: Mapping[str, Any]
    figures: Mapping[str, float]
    close: bool = True  # whether each disparity is expected within 0.01 bits


@dataclass(frozen=True)
class PublishedTable:
    """A table of the paper. `group_mix_within` is how close, in bits, our I(Z;S) should come."""

    title: str
    columns: tuple[str, ...]
    entries: tuple[Entry, ...]
    group_mix_within: float | None = None


def _table1() -> PublishedTable:
    columns = (*DISPARITIES, "accuracy")
    rows = {
        ("iid", "none"): (0.0359, 0.0359, 0.0359, 0.0000, 0.0000, 0.8445),
        ("iid", "fairtorch"): (0.0062, 0.0062, 0.0062, 0.0000, 0.0000),
        ("segregated", "none"): (0.0014, 0.0431, 0.0000, 0.0431, 0.0014),
        ("segregated", "fairtorch"): (0.0110, 0.0626, 0.0000, 0.0626, 0.0110),
        ("synergy", "none"): (0.1761, 0.0317, 0.0000, 0.0317, 0.1761),
        ("synergy", "fairtorch"): (0.0935, 0.0418, 0.0053, 0.0365, 0.0882),
    }
    entries = (
        Entry(
            SCENARIOS[partition] + (" + fairness" if regularizer != "none" else ""),
            {"partition": partition, "regularizer": regularizer},
            dict(zip(columns, values, strict=False)),  # The text gives one accuracy.
            close=partition == "iid",
        )
        for (partition, regularizer), values in rows.items()
    )
    return PublishedTable(
        "Table 1: a local regulariser in three scenarios", columns, tuple(entries)
    )


def _table2() -> PublishedTable:
    columns = (GROUP_MIX, *DISPARITIES, PREDICTION_MIX, "accuracy")
    rows = {
        0.1: (0.1877, 0.0262, 0.0342, 0.0000, 0.0342, 0.0262, 0.0080, 0.8654),
        0.2: (0.0575, 0.0336, 0.0364, 0.0064, 0.0301, 0.0273, 0.0028, 0.8695),
        0.3: (0.0032, 0.0363, 0.0365, 0.0332, 0.0032, 0.0031, 0.0002, 0.8686),
        0.33: (0.0000, 0.0340, 0.0340, 0.0340, 0.0000, 0.0000, 0.0000, 0.8734),
        0.4: (0.0154, 0.0311, 0.0319, 0.0186, 0.0133, 0.0125, 0.0009, 0.8670),
        0.5: (0.0957, 0.0368, 0.0413, 0.0023, 0.0390, 0.0345, 0.0045, 0.8677),
        0.6: (0.2613, 0.0242, 0.0346, 0.0000, 0.0346, 0.0242, 0.0104, 0.8661),
        0.66: (0.4392, 0.0185, 0.0325, 0.0000, 0.0325, 0.0185, 0.0140, 0.8636),
    }
    return PublishedTable("Table 2: heterogeneity", columns, _by_alpha(columns, rows), 0.001)


def _table3() -> PublishedTable:
    columns = (GROUP_MIX, *DISPARITIES, PREDICTION_MIX, *CLIENTS, "accuracy")
    levels = {0: 0.568, 0.25: 0.612, 0.5: 0.684, 0.75: 0.803, 1: 1.0}
    rows = (
        (0.0035, 0.0402, 0.0373, 0.0338, 0.0035, 0.0063, 0.0005, 0.0196, 0.0608, 0.8512),
        (0.0113, 0.0486, 0.0419, 0.0308, 0.0111, 0.0178, 0.0009, 0.0152, 0.0819, 0.8554),
        (0.0299, 0.0536, 0.0335, 0.0127, 0.0208, 0.0410, 0.0033, 0.0017, 0.1056, 0.8524),
        (0.0846, 0.0932, 0.0366, 0.0023, 0.0343, 0.0909, 0.0068, 0.0024, 0.1840, 0.8526),
        (0.2409, 0.1644, 0.0149, 0.0000, 0.0150, 0.1644, 0.0201, 0.0839, 0.2450, 0.8430),
    )
    entries = (
        Entry(
            f"λ = {name}",
            {"partition.level": level},
            dict(zip(columns, values, strict=True)),
            close=level < 1,
        )
        for (name, level), values in zip(levels.items(), rows, strict=True)
    )
    return PublishedTable("Table 3: synergy", columns, tuple(entries), 0.003)


def _table4() -> PublishedTable:
    columns = (*DISPARITIES, "accuracy")
    rows = {
        0.25: (0.0409, 0.0409, 0.0219, 0.0190, 0.0178, 0.8485),
        0.33: (0.0376, 0.0376, 0.0376, 0.0000, 0.0000, 0.8558),
        0.4: (0.0405, 0.0410, 0.0268, 0.0141, 0.0137, 0.8485),
        0.45: (0.0377, 0.0390, 0.0107, 0.0289, 0.0270, 0.8485),
    }
    return PublishedTable(
        "Table 4: heterogeneity among ten clients", columns, _by_alpha(columns, rows)
    )


def _by_alpha(columns: tuple[str, ...], rows: Mapping[float, Any]) -> tuple[Entry, ...]:
    return tuple(
        Entry(f"α = {alpha}", {"partition.alpha": alpha}, dict(zip(columns, values, strict=True)))
        for alpha, values in rows.items()
    )


TABLES = {"table1": _table1(), "table2": _table2(), "table3": _table3(), "table4": _table4()}
