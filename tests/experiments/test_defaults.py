from pathlib import Path

import numpy as np
import pytest
import yaml

import fl_fair as ff
from fl_fair.core import migrations
from fl_fair.experiments.config import load_config, load_settings
from fl_fair.settings.run import Settings, Split

PROMISES = Path(__file__).parents[1] / "promises"
STORED = [path for path in sorted(PROMISES.glob("*/*/config.yaml")) if "monitor" not in path.parts]


@pytest.mark.parametrize("path", STORED, ids=lambda path: "/".join(path.parts[-3:-1]))
def test_a_stored_config_gets_every_key_that_was_added_since(path):
    """If this fails for a new key, add it to `_ADDED_KEYS` in core/migrations.py."""
    config = migrations.config(yaml.safe_load(path.read_bytes()))
    sections = {key: value for key, value in config.items() if isinstance(value, dict)}
    today = load_config([f"{key}={own['name']}" for key, own in sections.items() if "name" in own])
    assert config.keys() == today.keys()
    for key, section in sections.items():
        assert section.keys() == today[key].keys(), key
    Settings.from_config(config)


def test_an_added_key_does_what_its_absence_did():
    config = migrations.config(yaml.safe_load((PROMISES / "format_1/run/config.yaml").read_bytes()))
    settings = Settings.from_config(config)
    assert (settings.confidence, settings.postprocess.objective) == (None, "accuracy")
    assert (settings.training.optimizer, settings.training.learning_rate) == ("adam", 0.05)


def test_given_values_and_other_peoples_sections_stay():
    own = {"name": "dirichlet", "_target_": "m.f"}
    config = {
        "data": {"name": "adult"},
        "model": {},
        "partition": own,
        "bound": {"confidence": 0.9},
    }
    filled = migrations.config(config)
    assert (filled["partition"], filled["bound"]) == (own, {"confidence": 0.9})
    assert (filled["data"]["bands"], config["data"]) == (None, {"name": "adult"})
    assert migrations.config({"notion": "equalized_odds"}) == {"notion": "equalized_odds"}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.epochs=true", "training.epochs must be a whole number; got True"),
        ("training.validate=1", "training.validate must be true or false; got 1"),
        ("training.learning_rate=nan", "training.learning_rate must be a finite number; got nan"),
        ("training.class_weights={a:0}", "training.class_weights.a must be above 0; got 0"),
        ("training.class_weights=even", "training.class_weights must be balanced, or .*'even'"),
        ("bound.confidence=95", "bound.confidence must be below 1, or be auto; got 95"),
        ("bound.local_budget={a:-1}", "bound.local_budget.a must be at least 0; got -1"),
        ("+split.tset=0.1", "no setting split.tset. Did you mean 'test'"),
        ("~split.test", "split.test must be set"),
    ],
)
def test_a_refusal_names_the_key_the_cause_and_the_value(override, message):
    with pytest.raises(ff.InputError, match=message):
        load_settings([override])


def test_numpy_numbers_become_plain_ones_and_python_gets_the_same_refusals():
    split = Split(validation=np.int64(0), test=np.float32(0.25))
    assert (type(split.test), split.test, split.validation) == (float, 0.25, 0)
    with pytest.raises(ff.InputError, match=r"split\.test must be above 0; got 0"):
        Split(validation=0.1, test=0)
