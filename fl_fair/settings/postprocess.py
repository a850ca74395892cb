"""Whether and how a decision rule is fitted after the last round."""

from collections.abc import Mapping
from dataclasses import dataclass

from fl_fair.errors import InputError
from fl_fair.settings.checks import check_choice, check_keys, check_whole

MAX_BINS = 1_000
# A simulation that fits no rule counts its test rows in so many bins, to say what one would cost.
PRICING_BINS = 64


@dataclass(frozen=True, kw_only=True)
class Postprocess:
    """The config's section for `postprocess=budget`."""

    bins: int
    fit_on: str

    def __post_init__(self) -> None:
        check_bins("postprocess.bins", self.bins)
        check_choice("postprocess.fit_on", self.fit_on, ("training_and_validation", "validation"))

    @classmethod
    def from_config(cls, section: object) -> "Postprocess | None":
        name = section.get("name") if isinstance(section, Mapping) else section
        check_choice("postprocess", name, ("none", "budget"))
        if name == "none":
            check_keys("postprocess", section, ["name"])
            return None
        values = check_keys("postprocess", section, ["name", "bins", "fit_on"])
        return cls(bins=values["bins"], fit_on=values["fit_on"])


def check_bins(name: str, bins: int) -> None:
    check_whole(name, bins, least=2)
    if bins > MAX_BINS:
        raise InputError(f"{name} must be at most {MAX_BINS:,}; got {bins:,}.")
