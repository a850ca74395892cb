import pytest

from fl_fair.core import migrations
from fl_fair.core.defaults import CONF, with_defaults
from fl_fair.experiments.config import load_settings

CHOICES = [
    f"{path.parent.name}={path.stem}"
    for path in sorted(CONF.glob("*/*.yaml"))
    if path.parent.name != "experiment"
]


@pytest.mark.parametrize("choice", CHOICES)
def test_missing_keys_get_what_hydra_gives_them(choice):
    config = load_settings([choice, "notion=equalized_odds"]).config
    named = {"data", "model", "partition", choice.partition("=")[0]}
    bare = {group: {"name": config[group]["name"]} for group in named}
    if choice in ("strategy=budget", "privacy=dp"):  # Their runs store the schedule that they set.
        bare |= {key: config[key] for key in ("rounds", "training")}
    # An older run had no margin, and its rule maximised plain accuracy with lots.
    expected = {**config, "bound": config["bound"] | {"unit": None, "confidence": None}}
    if choice == "postprocess=budget":
        expected["postprocess"] |= {"objective": "accuracy", "deterministic": False}
    assert migrations.config(bare | {"notion": "equalized_odds", "bound": {}}) == expected


def test_given_values_and_other_peoples_sections_stay():
    config = {
        "data": {"name": "adult", "min_count": 7},
        "model": {"name": "mlp", "_target_": "m.f"},
    }
    filled = with_defaults(config)
    assert (filled["data"]["min_count"], filled["data"]["bands"]) == (7, None)
    assert filled["model"] == config["model"]
    assert "bands" not in config["data"]
    assert "hidden" in with_defaults(config, to_compare=True)["model"]
    assert migrations.config({"notion": "equalized_odds"}) == {"notion": "equalized_odds"}
